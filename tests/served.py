"""What `compile`, `load` and a model's calls must do on either TVM.

Each TVM's test file imports all of it.
"""

import concurrent.futures
import json
import os
import shutil
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import tvm

import tvm_ext
from tests.onnx_models import assert_same, floats, on_runtime, parse
from tvm_ext.toolchain import targets

LAYER = "<b>&\x1b[2J"
MODEL = parse(
    """g (float[batch, 2, 4, 4] "in.1", int32[batch, 1] self)
        => (float[batch, 2, 3, 3] y, int32[batch, 1] twice, int32[batch, 1] same) {
    y = MaxPool <kernel_shape = [2, 2]> ("in.1")
    twice = Add (self, self)
    same = Identity (self) }"""
)
MODEL.graph.node[0].name = LAYER


def feeds(batch=3, seed=0):
    return {"in.1": floats(batch, 2, 4, 4) + seed, "self": np.full((batch, 1), seed, "int32")}


def aligned(array):
    memory = np.empty(array.nbytes + 64, "uint8")
    result = np.ndarray(array.shape, array.dtype, memory, -memory.ctypes.data % 64)
    result[...] = array
    return result


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")
    for name, shapes in {"static": {"batch": 3}, "dynamic": None}.items():
        tvm_ext.compile(MODEL, shapes=shapes).save(folder / f"{name}.so")
    return folder


@pytest.fixture(scope="module", params=["static", "dynamic"])
def model(request, libraries):
    return tvm_ext.load(libraries / f"{request.param}.so")


def test_a_library_knows_its_names_and_types(model):
    batch = model.inputs[0].shape[0]
    assert batch in (3, "batch")
    assert [(each.name, each.dtype, each.shape) for each in (*model.inputs, *model.outputs)] == [
        ("in.1", "float32", (batch, 2, 4, 4)),
        ("self", "int32", (batch, 1)),
        ("y", "float32", (batch, 2, 3, 3)),
        ("twice", "int32", (batch, 1)),
        ("same", "int32", (batch, 1)),
    ]


def test_calls_by_name_and_by_position(model):
    given, want = feeds(seed=5), on_runtime(MODEL, feeds(seed=5))
    assert_same(model.run(given), want)
    assert_same(model(*given.values()), want)
    assert_same(model(given["in.1"], self=given["self"]), want)


class Foreign:
    """A tensor of a library that speaks DLPack, and nothing else."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize(
    "form",
    [
        aligned,
        np.asfortranarray,
        lambda a: a[::-1].copy()[::-1],
        lambda a: np.broadcast_to(aligned(a), a.shape),
        lambda a: a.astype(a.dtype.newbyteorder()),
        lambda a: a.astype("float64"),
        lambda a: a.tolist(),
        lambda a: Foreign(a.T.copy().T),
        getattr(tvm.runtime, "tensor", None) or tvm.nd.array,
    ],
    ids=[
        "aligned",
        "fortran",
        "reversed",
        "read-only",
        "swapped",
        "wider",
        "list",
        "dlpack",
        "tvm",
    ],
)
def test_any_form_of_the_same_values(model, form):
    given = feeds(seed=7)
    assert_same(model(*map(form, given.values())), on_runtime(MODEL, given))


@pytest.mark.parametrize(
    ("changes", "kind", "message"),
    [
        ({"self": ...}, ValueError, r"the call lacks \['self'\]"),
        ({"other": 1}, ValueError, r"names \['other'\], but the model's inputs are"),
        ({"self": np.full((3, 1), 0.5)}, TypeError, "input self takes int32, .* float64 value 0.5"),
        ({"self": np.full((3, 1), 2**31)}, TypeError, "input self takes int32, .* 2147483648"),
        ({"in.1": np.full((3, 2, 4, 4), 0.1)}, TypeError, "input in.1 takes float32"),
        ({"self": "3"}, TypeError, "input self takes int32, not <U1"),
        ({"self": None}, TypeError, "input self takes int32, not object"),
        ({"self": [[1], [2, 3]]}, TypeError, "input self: "),
        ({"self": np.int32([1, 2, 3])}, ValueError, r"input self takes the shape .*, not \[3\]"),
        ({"in.1": floats(3, 2, 4, 5)}, ValueError, r"input in.1 takes .*, not \[3, 2, 4, 5\]"),
    ],
)
def test_a_wrong_input_is_named(model, changes, kind, message):
    given = {name: each for name, each in (feeds() | changes).items() if each is not ...}
    with pytest.raises(kind, match=message):
        model.run(given)


def test_a_wrong_call_is_explained(model):
    x, n = feeds().values()
    with pytest.raises(TypeError, match=r"inputs are \['in.1', 'self'\], but it got 3"):
        model(x, n, n)
    with pytest.raises(TypeError, match="input self is given twice"):
        model(x, n, self=n)
    with pytest.raises(TypeError, match="expected a dict"):
        model.run(x)


def test_nothing_later_changes_a_result(model):
    given = {name: aligned(each) for name, each in feeds(seed=1).items()}
    first = model.run(given)
    given["self"][...] = 9
    model.run(given)
    assert_same(first, on_runtime(MODEL, feeds(seed=1)))


def test_threads_share_a_model(model):
    def right(seed):
        given, want = feeds(seed=seed), on_runtime(MODEL, feeds(seed=seed))
        return all(all(map(np.array_equal, model.run(given), want)) for _ in range(100))

    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        assert all(threads.map(right, range(4)))


def test_any_batch_even_an_empty_one(libraries):
    model = tvm_ext.load(libraries / "dynamic.so")
    for batch in range(1, 12):  # more shapes than the pool keeps buffers for
        assert_same(model.run(feeds(batch)), on_runtime(MODEL, feeds(batch)))
    assert [len(each) for each in model.run(feeds(0))] == [0, 0, 0]


def test_a_profile_lists_kernels(model, tmp_path):
    profile = model.profile(feeds(), repeat=2)
    (pool,) = (row for row in profile.rows if "ext.max_pool" in row.ops)
    assert pool.method in ("direct", "planes", "staged") and pool.output == "float32[3, 2, 3, 3]"
    assert pool.gbytes * pool.us * 1e3 == pytest.approx(4 * 6 * (16 + 9))
    assert sum(row.share for row in profile.rows) == pytest.approx(1)
    assert "vectors" in {row.method for row in profile.rows} and "ext.max_pool" in str(profile)
    profile.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert events[-1]["ts"] + events[-1]["dur"] == pytest.approx(profile.us)


def test_a_library_that_was_replaced_loads_anew(libraries, tmp_path):
    path, models = tmp_path / "model.SO", []
    for name in ("static", "dynamic"):
        shutil.copyfile(libraries / f"{name}.so", path)  # over the same file
        models.append(tvm_ext.load(path))
    assert len(models[1].run(feeds(5))[0]) == 5
    assert_same(models[0].run(feeds()), on_runtime(MODEL, feeds()))
    models[0].save(path)
    assert path.read_bytes() == (libraries / "static.so").read_bytes()


def test_a_library_without_a_manifest_loads(libraries, tmp_path):
    for name in ("static", "dynamic"):
        data = (libraries / f"{name}.so").read_bytes()
        (tmp_path / "old.so").write_bytes(data[: data.rindex(b"PK\x03\x04")])
        model = tvm_ext.load(tmp_path / "old.so")
        assert (model.target, model.inputs[1].name) == (None, "self")
        assert_same(model(*feeds().values()), on_runtime(MODEL, feeds()))
        given = dict(zip((each.name for each in model.inputs), feeds().values(), strict=True))
        assert any("max_pool" in row.symbol for row in model.profile(given, 1).rows)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[: len(data) // 2], "it is truncated"),
        (lambda data: b"", "it is not a shared library"),
        (lambda data: MODEL.SerializeToString(), "it is not a shared library"),
        (lambda data: data[:18] + b"\xf3" + data[19:], "it was built for riscv64"),
    ],
)
def test_a_file_that_cannot_load_says_why(libraries, tmp_path, damage, message):
    (tmp_path / "bad.so").write_bytes(damage((libraries / "static.so").read_bytes()))
    with pytest.raises(ValueError, match=f"cannot load .*bad.so: {message}"):
        tvm_ext.load(tmp_path / "bad.so")


def test_a_cpu_that_lacks_instructions_says_so(libraries, monkeypatch):
    present = targets._host_features()
    (needed, *_) = (each for each in ("avx2", "sse2", "neon") if present.get(each))
    monkeypatch.setattr(targets, "_host_features", lambda: present | {needed: False})
    with pytest.raises(ValueError, match=f"static.so: it was built for .* CPU lacks {needed}$"):
        tvm_ext.load(libraries / "static.so")
    assert needed not in targets.instruction_sets(targets.resolve("llvm -mcpu=native"))


ON_THE_RUNTIME = """
import json, numpy as np, pytest, tvm_ext
from tvm_ext.toolchain import targets

feeds = {"in.1": np.arange(96, dtype="float32").reshape(3, 2, 4, 4), "self": [[1], [2], [3]]}
for name in ("static.so", "dynamic.so"):
    model = tvm_ext.load(name)
    assert (model.run(feeds)[0] == feeds["in.1"][..., 1:, 1:]).all()
    assert any("ext.max_pool" in row.ops for row in model.profile(feeds).rows)
with pytest.raises(ImportError, match="tvm_ext.compile needs TVM's compiler"):
    tvm_ext.compile
print(json.dumps(targets._host_features()))
"""


def test_the_runtime_library_alone_serves_and_knows_the_cpu(libraries):
    done = subprocess.run(
        [sys.executable, "-c", ON_THE_RUNTIME],
        cwd=libraries,
        env=os.environ | {"TVM_USE_RUNTIME_LIB": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    by_linux = json.loads(done.stdout.splitlines()[-1])
    assert by_linux and by_linux.items() <= targets._host_features().items()


RELU = "g (float[256, 1024] x) => (float[256, 1024] y) { y = Relu (x) }"


def test_a_model_for_another_machine_saves_but_does_not_run(tmp_path):
    model = tvm_ext.compile(parse(RELU), "llvm -mtriple=aarch64-linux-gnu -mcpu=cortex-a76")
    model.save(tmp_path / "arm.so")
    assert (tmp_path / "arm.so").read_bytes()[18] == 183  # ELF's number for AArch64
    with pytest.raises(ValueError, match="it was built for aarch64"):
        model(floats(256, 1024))


def test_large_tensors_in_place_or_not_and_without_a_linker(monkeypatch, tmp_path):
    monkeypatch.setenv("CXX", "absent-compiler")
    model = tvm_ext.compile(parse(RELU))
    inputs = [aligned(floats(256, 1024)), floats(1024, 256).T, aligned(-floats(256, 1024))]
    results = list(map(model, inputs))
    assert_same(results, [np.maximum(each, 0) for each in inputs])
    tracemalloc.start()
    model(inputs[0])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.5 * inputs[0].nbytes  # the result, and no copy
    with pytest.raises(RuntimeError, match="CXX names absent-compiler"):
        model.save(tmp_path / "model.so")


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"source": 3}, TypeError, "expected the path of an ONNX or Paddle model.* not int"),
        ({"source": "absent.onnx"}, FileNotFoundError, "absent.onnx"),
        ({"example": (1,)}, TypeError, "example is for PyTorch"),
        ({"shapes": {"x": (1,)}}, ValueError, r"shapes names \['x'\]"),
        ({"shapes": {"n": 1}}, ValueError, r"named dimensions are \['batch'\]"),
        ({"shapes": {"self": (2, 2)}}, ValueError, r"takes the shape \[batch, 1\], not \[2, 2\]"),
        ({"shapes": {"self": (2.5, 1)}}, ValueError, "must list extents, names or None"),
        ({"shapes": {"self": (2, 1), "batch": 3}}, ValueError, "has 2 .* it is fixed at 3"),
        ({"target": "llvm -mcpu=cortex-a76"}, ValueError, "LLVM knows no -mcpu=cortex-a76 for x86"),
    ],
)
def test_compile_refuses(arguments, kind, message):
    with pytest.raises(kind, match=message):
        tvm_ext.compile(**{"source": MODEL} | arguments)
