"""`from_onnx` itself: files, arguments, custom converters, and what it leaves behind."""

import sys

import numpy as np
import onnx
import pytest
import tvm
from tvm import relay
from tvm.relay.frontend import onnx as stock

import tvm_ext
from tests.executors import on_graph, on_vm
from tests.onnx_models import assert_same, floats, parse
from tvm_ext.importers.onnx import converter, converters

WEIGHT = floats(4, 6)


def scaling():
    text = "g (float[n, 6] x) => (y) { m = Mul (x, w) y = Slice (m, one, three) }"
    return parse(text, w=WEIGHT, one=np.array([1]), three=np.array([3]))


@pytest.mark.parametrize("frozen", [True, False])
def test_file_with_external_weights(tmp_path, frozen):
    path = tmp_path / "model.onnx"
    onnx.save(scaling(), path, save_as_external_data=True, location="weights", size_threshold=0)
    mod, params = tvm_ext.from_onnx(path, {"x": (4, 6)}, freeze_params=frozen)
    assert ("w" in params) != frozen
    assert_same(on_graph(mod, params)({"x": WEIGHT}), [(WEIGHT * WEIGHT)[1:3]])
    with pytest.raises(ValueError, match="give the model's path"):
        tvm_ext.from_onnx(onnx.load(path, load_external_data=False))
    (tmp_path / "weights").unlink()
    with pytest.raises(ValueError, match="cannot read the external weights"):
        tvm_ext.from_onnx(path)


def test_every_truncation_is_refused(tmp_path):
    path, model = tmp_path / "model.onnx", scaling()
    del model.opset_import[1:]
    whole = model.SerializeToString()
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="is truncated, or is not an ONNX model"):
            tvm_ext.from_onnx(path)


def test_shape_of_an_unknown_input_is_refused():
    with pytest.raises(
        ValueError, match=r"shape names \['z'\], but the model's inputs are \['x'\]"
    ):
        tvm_ext.from_onnx(scaling(), {"z": (1,)})


def test_unsupported_ops_come_in_one_message():
    model = parse("""g (float[2, 2] x, bool c) => (y) {
        a = my.Relu (x)  b = StringNormalizer (a)  unused = my.Unused (x)
        y = If (c) <then_branch = t () => (u) { u = my.Inner (b) },
                    else_branch = e () => (v) { v = StringNormalizer (x) }> }""")
    with pytest.raises(
        tvm.error.OpNotImplemented, match=r"ops: StringNormalizer, my\.Inner, my\.Relu$"
    ):
        tvm_ext.from_onnx(model)


def test_custom_converter():
    @converter("Times", domain="my")
    def times(node):
        return node.inputs[0] * relay.const(node.attributes["factor"])

    try:
        mod, _ = tvm_ext.from_onnx(
            parse("g (float[3] x) => (y) { y = my.Times <factor = 2.0> (x) }")
        )
    finally:
        del converters.CONVERTERS["my", "Times"]
    assert_same(on_graph(mod)({"x": floats(3)}), [2 * floats(3)])


def test_stock_and_the_model_are_left_unchanged():
    before, config, model = dict(vars(stock)), dict(stock.ONNX_DEFAULT_CONFIGS), scaling()
    tvm_ext.from_onnx(model, convert_config={"use_nt_batch_matmul": False})
    with pytest.raises(ValueError, match="MaxPool"):
        tvm_ext.from_onnx(parse("g (float[1, 1, 2] x) => (y) { y = MaxPool (x) }"))
    assert (vars(stock), stock.ONNX_DEFAULT_CONFIGS) == (before, config)
    assert "onnx.mapping" not in sys.modules
    assert model == scaling()


def test_a_slice_of_everything_leaves_no_node():
    text = "g (float[n, 6] x) => (y) { y = Slice (x, zero, far) }"
    mod, _ = tvm_ext.from_onnx(parse(text, zero=np.array([0]), far=np.array([2**63 - 1])))
    assert mod["main"].body.op.name == "ext.output"  # it must not be the input itself
    assert mod["main"].body.args[0].same_as(mod["main"].params[0])


def test_inputs_must_agree_on_a_named_dimension():
    model = parse("g (float[n, 2] a, float[n, 3] b) => (y) { y = Concat <axis = 1> (a, b) }")
    run, a = on_vm(tvm_ext.from_onnx(model)[0]), floats(7, 2)
    np.testing.assert_array_equal(run({"a": a, "b": floats(7, 3)})[0], np.c_[a, floats(7, 3)])
    with pytest.raises(tvm.TVMError, match="b and a differ in the dimension n"):
        run({"a": a, "b": floats(9, 3)})
