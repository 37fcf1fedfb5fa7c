"""The cache of kernels is never stale and never in the way; workers need nothing of the caller."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from tvm import te

import relay_ops
import tvm_ext
from tests.onnx_models import floats, parse
from topi_ext import compat
from tvm_ext.build import kernels
from tvm_ext.importers.onnx import converter, converters
from tvm_ext.toolchain import workers

X = floats(4, 8)
TEXT = "g (float[4,8] x) => (float[4,3] y) { s = Softmax (x)  y = MatMul (s, w) }"
#: It has no guard on `__main__`.
SCRIPT = f"""
import numpy as np, tvm_ext
from tests.onnx_models import parse
model = tvm_ext.compile(parse({TEXT!r}, w=np.ones((8, 3), "float32")))
assert np.allclose(model(np.zeros((4, 8), "float32")), 1)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TVM_EXT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiled(monkeypatch):
    """The symbols of the kernels that are compiled, which happens in this process."""
    symbols, build = [], compat.build
    monkeypatch.setattr(workers, "core_count", lambda: 0)
    monkeypatch.setattr(
        compat, "build", lambda found, *a: symbols.extend(found) or build(found, *a)
    )
    return symbols


def check(weight=None, **options):
    weight = floats(8, 3) if weight is None else weight
    shares = np.exp(X) / np.exp(X).sum(1, keepdims=True)
    model = tvm_ext.compile(parse(TEXT, w=weight), **options)
    np.testing.assert_allclose(model(X), shares @ weight, 1e-4, 1e-6)


def files(folder):
    return [each for each in folder.rglob("*") if each.is_file()]


def test_a_second_build_compiles_nothing_whatever_its_weights(compiled):
    check()
    assert len(compiled) == 2
    check(floats(8, 3) + 1)
    assert len(compiled) == 2


def test_equal_layers_are_compiled_once(compiled):
    layers = " ".join(f"m{i} = MatMul (x{i}, w{i})  x{i + 1} = Relu (m{i})" for i in range(9))
    weights = {f"w{i}": floats(8, 8) + i for i in range(9)}
    tvm_ext.compile(parse(f"g (float[4,8] x0) => (float[4,8] x9) {{ {layers} }}", **weights))
    assert len(compiled) == 1


def test_another_target_or_version_compiles_anew(compiled, monkeypatch):
    check()
    check(target="llvm")
    assert len(compiled) == 4
    monkeypatch.setattr(kernels, "source_digest", lambda: "a later release")
    check()
    assert len(compiled) == 6


def test_another_knob_compiles_anew(compiled, monkeypatch):
    check()
    knobs = {"ext.packed_matmul": {"rows": 2}}
    monkeypatch.setattr(kernels.Kernels, "_knobs", lambda _, anchor: knobs.get(anchor.op, {}))
    check()
    assert len(compiled) == 3


def test_a_users_op_that_has_changed_is_compiled_anew(monkeypatch):
    monkeypatch.setitem(converters.CONVERTERS, ("my", "Scaled"), [])
    for factor in (2.0, 3.0, 2.0):

        @relay_ops.define_op("my.cached_scale")
        def scaled(data: relay_ops.Type) -> relay_ops.Type:
            return data

        scaled.implement(lambda data: te.compute(data.shape, lambda *at: data(*at) * factor))
        converter("Scaled", domain="my")(lambda node: scaled(node.inputs[0]))
        model = tvm_ext.compile(parse("g (float[4,8] x) => (float[4,8] y) { y = my.Scaled (x) }"))
        np.testing.assert_array_equal(model(X), X * np.float32(factor))


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: data[::-1]])
def test_a_damaged_entry_is_replaced(folder, damage):
    check()
    for each in files(folder):
        each.write_bytes(damage(each.read_bytes()))
    check()


def test_it_stays_within_its_limit(folder, monkeypatch):
    monkeypatch.setenv("TVM_EXT_CACHE_MB", "0")
    check()
    assert not files(folder)


def test_without_a_writable_folder(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TVM_EXT_CACHE", str(tmp_path / "file" / "cache"))
    check()


def test_scripts_at_once_of_which_one_is_killed(folder, tmp_path, request):
    (tmp_path / "script.py").write_text(SCRIPT)
    settings = os.environ | {"PYTHONPATH": str(request.config.rootpath), "TMPDIR": str(tmp_path)}
    command = [sys.executable, tmp_path / "script.py"]
    victim, *others = (
        subprocess.Popen(command, env=settings, start_new_session=True) for _ in range(3)
    )
    while victim.poll() is None and not folder.exists():
        time.sleep(0.005)
    os.killpg(victim.pid, signal.SIGKILL)
    assert [each.wait() for each in others] == [0, 0] and victim.wait() == -signal.SIGKILL
    check()


def test_in_a_daemon_process():
    process = multiprocessing.get_context("spawn").Process(
        target=exec, args=(SCRIPT, {}), daemon=True
    )
    process.start()
    process.join()
    assert process.exitcode == 0


def test_a_call_leaves_all_cores_to_the_next_build(request):
    script = f"""import os; before = os.sched_getaffinity(0) {SCRIPT}
tvm_ext.compile(parse("g (float[999,999] x) => (y) {{ y = Exp (x) }}"))(np.ones((999, 999), "f"))
assert os.sched_getaffinity(0) == before"""
    settings = {k: v for k, v in os.environ.items() if k != "TVM_BIND_THREADS"}
    settings |= {"PYTHONPATH": str(request.config.rootpath), "TVM_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-c", script], env=settings, check=True)
