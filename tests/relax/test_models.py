"""`compile`, `load` and calls on the official apache-tvm."""

import numpy as np
import pytest
import tvm
from tvm import relax

import relay_ops
import tvm_ext
from relay_ops import Ragged
from tests.served import *  # noqa: F403


def test_a_module_with_weights_ragged_values_and_a_failed_check():
    rows, count = tvm.tirx.Var("rows", "int64"), tvm.tirx.Var("count", "int64")
    x = relax.Var("x", relax.TensorType((rows, 2), "float32"))
    offsets = relax.Var("x.lod0", relax.TensorType((count,), "int64"))
    w = relax.Var("w", relax.TensorType((2,), "float32"))
    builder = relax.BlockBuilder()
    with builder.function("main", [x, offsets, w]):
        with builder.dataflow():
            y = builder.emit_output(relax.op.add(relay_ops.sequence_pool(x, offsets, "sum"), w))
        builder.emit_func_output(y)
    model = tvm_ext.compile((builder.get(), {"w": np.float32([0, 10])}), shapes={"rows": 4})
    assert repr(model.inputs) == "[x: float32[4, 2], x.lod0: int64[count]]"
    data = np.ones((4, 2), "float32")
    with pytest.raises(ValueError, match=r"^sequence_pool: offsets must not decrease$"):
        model(data, [0, 5, 4])
    assert model(Ragged(data, [0, 1, 4])).tolist() == [[1, 11], [3, 13]]


def test_a_profile_shows_the_method_and_arithmetic_of_a_convolution():
    x, builder = relax.Var("x", relax.TensorType((1, 6, 4), "float32")), relax.BlockBuilder()
    with builder.function("main", [x]):
        with builder.dataflow():
            weight = relax.const(np.ones((8, 4, 3), "float32"))
            y = builder.emit_output(relay_ops.conv(x, weight, layout="NWC"))
        builder.emit_func_output(y)
    model, given = tvm_ext.compile(builder.get()), {"x": np.ones((1, 6, 4), "float32")}
    assert set(model(**given).flat) == {12}
    (row,) = (row for row in model.profile(given, 1).rows if row.gflops)
    assert row.method == "direct"
    assert row.gflops * row.us * 1e3 == pytest.approx(2 * 4 * 8 * 4 * 3)
