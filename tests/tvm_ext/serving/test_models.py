"""`compile`, `load` and calls on Relay."""

import pathlib
import shutil
import sys
import weakref

import ml_dtypes
import numpy as np
import pytest
import torch
import tvm
from tvm import relay, te

import relay_ops
import tvm_ext
from relay_ops import Ragged, Type
from tests.executors import as_module
from tests.onnx_models import assert_same, floats, on_runtime, parse
from tests.served import *  # noqa: F403
from tests.served import LAYER, aligned, feeds
from tvm_ext.serving import relax_vm
from tvm_ext.testing.cuda_emulator import emulated_cuda
from tvm_ext.toolchain import cuda

ROWS = np.arange(8, dtype="float32").reshape(4, 2)


def sums(rows=None, offsets=None):
    rows = relay.var("x", shape=(rows or relay.Any(), 2))
    offsets = relay.var("x.lod0", shape=(offsets or relay.Any(),), dtype="int64")
    return tvm.IRModule.from_expr(relay_ops.sequence_pool(rows, offsets, "sum"))


@pytest.fixture(scope="module")
def ragged():
    return tvm_ext.compile(sums())


def test_the_executor_follows_the_shapes(model):
    assert model.executor == ("graph" if model.inputs[0].is_static else "relax_vm")


def test_layer_names_stay_text(model):
    profile = model.profile(feeds(), 1)
    assert (LAYER,) in [row.layers for row in profile.rows]
    assert "<b>&\\x1b[2J" in str(profile) and "\x1b" not in str(profile)
    assert "&lt;b&gt;&amp;" in profile._repr_html_() and "<b>" not in profile._repr_html_()


def test_ragged_values(ragged):
    value = Ragged(ROWS, np.int32([0, 1, 1, 4]))
    for result in (ragged(value), ragged(x=value), ragged.run(value.feed("x"))[0]):
        assert result.tolist() == [[0, 1], [0, 0], [12, 15]]
    with pytest.raises(ValueError, match=r"input x takes 1 levels of offsets .* has 2"):
        ragged(Ragged(ROWS, [[0, 1], [0, 4]]))
    with pytest.raises(TypeError, match=r"input x.lod0 is given twice"):
        ragged.run({"x": value, "x.lod0": [0, 4]})


def test_a_failed_check_gives_its_sentence_and_frees_the_machine(ragged, monkeypatch):
    machines, run = [], relax_vm.RelaxExecutor.run
    monkeypatch.setattr(
        relax_vm.RelaxExecutor,
        "run",
        lambda self, *x: machines.append(weakref.ref(self)) or run(self, *x),
    )
    static = tvm_ext.compile(sums(), shapes={"x": (4, 2), "x.lod0": [3]})
    assert static.executor == "graph"
    for model in (ragged, static):
        with pytest.raises(ValueError) as caught:
            model(ROWS, [0, 5, 4])
        assert str(caught.value) == "sequence_pool: offsets must not decrease"
        assert machines[0]() is None  # although the error is still held
        assert model(ROWS, [0, 3, 4]).tolist() == [[6, 9], [6, 7]]


def test_weights_odd_dtypes_and_a_name_that_tvm_gives_to_weights():
    x, flag = relay.var("p0", shape=(2,), dtype="bfloat16"), relay.var("f", shape=(), dtype="bool")
    w = relay.var("w", shape=(2,))
    results = [relay.cast(x, "float32") + w, relay.logical_not(flag), x]
    function = relay.Function([x, w, flag], relay.Tuple(results))
    model = tvm_ext.compile((function, {"w": np.float32([10, 20])}))
    for given in (np.array([1, 2], ml_dtypes.bfloat16), torch.tensor([1, 2]).bfloat16()):
        total, negated, same = model(given, True)
        assert (total.tolist(), negated.tolist(), same.tolist()) == ([11, 22], False, [1, 2])
        assert (negated.dtype, same.dtype) == (bool, ml_dtypes.bfloat16)


def test_an_earlier_library_whose_outputs_share_memory(tmp_path):
    x = relay.var("x", shape=(2**18,))
    y = relay.negative(x)
    mod = as_module([x, y, y, relay.reshape(y, (2, -1))])
    relay.build(mod, "llvm").export_library(tmp_path / "old.so")
    model = tvm_ext.load(tmp_path / "old.so")
    for value in (1, 2):
        results = model(aligned(np.full(2**18, value, "float32")))
        assert [set(each.flat) for each in results] == [{value}] + [{-value}] * 3


@relay_ops.define_op("test.counted", fusion="none")
def counted(data: Type, extra: Type | None = None, *, cost: int) -> Type:
    return data


counted.implement(lambda data, extra, cost: te.compute(data.shape, lambda *i: data[i] + 1))
counted.flops(lambda result, data, extra, cost: cost * result.shape[0])


def named(name, call):
    span = tvm.ir.Span(tvm.ir.SourceName(name), 0, 0, 0, 0)
    return relay.Call(call.op, call.args, call.attrs, span=span)


def test_a_profile_counts_arithmetic_and_tells_equal_layers_apart():
    y = relay.var("x", shape=(relay.Any(), 4))
    for name in "ab":
        y = named(name, counted(y, cost=7))
    y = named("c", relay.nn.dense(y, relay.const(np.ones((80, 4), "float32"))))
    model, x = tvm_ext.compile(y), np.ones((5, 4), "float32")
    assert set(model(x).flat) == {12}
    *rows, rest = model.profile({"x": x}, 1).rows
    assert [row.layers for row in rows] == [("a",), ("b",), ("c",)]
    assert rows[0].symbol == rows[1].symbol and rest.ops == ("(shapes and allocation)",)
    assert [row.gflops * row.us * 1e3 for row in rows] == pytest.approx([35, 35, 2 * 5 * 80 * 4])


@pytest.mark.parametrize("winograd", [True, False])
def test_a_profile_shows_the_method_and_arithmetic_of_a_convolution(winograd):
    graph = "g (float[1, 32, 24, 24] x) => (y) { y = Conv <pads = [1, 1, 1, 1]> (x, w) }"
    proto, given = parse(graph, w=floats(32, 32, 3, 3) / 17), {"x": floats(1, 32, 24, 24)}
    model = tvm_ext.compile(proto, winograd=winograd)
    assert_same(model.run(given), on_runtime(proto, given), atol=5e-4)
    (row,) = (row for row in model.profile(given, 1).rows if "ext.packed_conv" in row.ops)
    assert row.method in (("winograd2", "winograd4") if winograd else ("direct",))
    assert row.gflops * row.us * 1e3 == pytest.approx(2 * 24 * 24 * 32 * 32 * 9)


def test_control_flow_with_progress_on_a_terminal(monkeypatch, capsys):
    x, flag = relay.var("x", shape=(2,)), relay.var("flag", shape=(), dtype="bool")
    body = relay.If(flag, named("up", relay.exp(x)), named("down", relay.negative(x)))
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    model = tvm_ext.compile(relay.Function([x, flag], body))
    assert "\rBuilding ... kernel 1 of 2" in capsys.readouterr().err
    assert model([1, 2], False).tolist() == [-1, -2]
    assert model.profile({"x": [1, 2], "flag": False}).rows[0].layers == ("down",)


@pytest.mark.parametrize("name", ["", "net", "net.PDMODEL"])
def test_a_paddle_model_by_folder_prefix_or_file(name, tmp_path):
    from tvm_ext.build.sources import open_source

    saved = pathlib.Path(__file__).parents[2] / "data/paddle_textcnn"
    shutil.copyfile(saved / "model.pdmodel", tmp_path / "net.PDMODEL")
    shutil.copyfile(saved / "model.pdiparams", tmp_path / "net.pdiparams")
    source = open_source(tmp_path / name)
    assert [each.name for each in source.inputs] == ["words", "words.lod0"]
    assert sorted(each.name for each in source.files) == ["net.PDMODEL", "net.pdiparams"]


@pytest.mark.parametrize("sizes", [(4, 3), ()], ids=["graph", "vm"])
def test_a_cuda_library_on_the_emulator(sizes, tmp_path):
    cuda.load_runtime()  # which brings a timer that needs a driver
    with emulated_cuda():
        tvm_ext.compile(sums(*sizes), "cuda -arch=sm_90").save(tmp_path / "gpu.so")
        model = tvm_ext.load(tmp_path / "gpu.so")
        for rows in (ROWS, tvm.nd.array(ROWS, tvm.cuda(0))):
            assert model(rows, [0, 3, 4]).tolist() == [[6, 9], [6, 7]]
        with pytest.raises(ValueError, match=r"^sequence_pool: offsets must not decrease$"):
            model(ROWS, [0, 5, 4])
        assert model.profile({"x": ROWS, "x.lod0": [0, 3, 4]}).rows[0].ops == ("ext.sequence_pool",)
        del model, rows
