"""The ops follow the layouts of the convolutions around them."""

import re

import numpy as np
import pytest
import tvm
from tvm import relay
from tvm.contrib import graph_executor

import relay_ops as ops

TARGET = "llvm -mcpu=" + tvm.target.codegen.llvm_get_system_cpu()
X = np.random.default_rng(0).standard_normal((1, 16, 12, 12), "float32")


def conv(x, channels_in, channels_out):
    weight = np.random.default_rng(1).standard_normal((channels_out, channels_in, 1, 1), "float32")
    return relay.nn.conv2d(x, relay.const(weight / 8), channels=channels_out, kernel_size=(1, 1))


def between_convolutions(make, channels):
    x = relay.var("x", shape=X.shape)
    return tvm.IRModule.from_expr(conv(make(conv(x, 16, 64)), channels, 16))


def run(mod, level):
    with tvm.transform.PassContext(opt_level=level):
        lib = relay.build(mod, TARGET)
    executor = graph_executor.GraphModule(lib["default"](tvm.cpu()))
    executor.run(x=X)
    return executor.get_output(0).numpy()


def indices(x):
    return relay.cast(ops.max_pool(x, 3, 2, return_indices=True, numbering="tensor")[1], "float32")


def mixed(x):
    x = ops.avg_pool(relay.nn.relu(ops.max_pool(x, 3, 1, 1)), 2, 1)
    first, second = ops.split(ops.slice(x, [1, 32], [None, 64], axes=[2, 1]), 2, axis=1)
    return ops.lp_pool(first, 2) * ops.adaptive_avg_pool(second, 1)


@pytest.mark.parametrize(
    ("make", "channels", "follows"),
    [
        (mixed, 16, True),
        (indices, 64, True),
        (lambda x: ops.slice(x, 3, 19, axes=1), 16, False),
        (lambda x: ops.split(x, [3, 16, -1], axis=1)[1], 16, False),
    ],
)
def test_blocked_layouts(make, channels, follows):
    mod = between_convolutions(make, channels)
    with tvm.transform.PassContext(opt_level=3):
        text = relay.optimize(mod, TARGET)[0].astext(show_meta_data=False)
    back = re.findall(r'layout_transform\(.*dst_layout="NCHW"', text)
    assert (len(back) == 1) == follows  # only the result goes back
    np.testing.assert_allclose(
        run(mod, 3), run(mod, 1), rtol=1e-4, atol=1e-2 if make is indices else 1e-4
    )


def convert(mod, wanted):
    with tvm.transform.PassContext(opt_level=3):
        return relay.transform.ConvertLayout(wanted)(relay.transform.InferType()(mod))


def test_convert_layout_passes_through():
    mod = between_convolutions(mixed, 16)
    converted = convert(mod, {"nn.conv2d": ["NHWC", "OIHW"]})
    assert converted.astext(show_meta_data=False).count("layout_transform") == 2
    converted = convert(mod, {"nn.conv2d": ["NHWC", "HWIO"]})
    np.testing.assert_allclose(run(converted, 1), run(mod, 1), rtol=1e-4, atol=1e-4)


def test_a_pool_can_be_asked_for_a_layout():
    mod = tvm.IRModule.from_expr(ops.max_pool(relay.var("x", shape=X.shape), (3, 2), 2))
    converted = convert(mod, {"ext.max_pool": ["NHWC"]})
    assert converted["main"].body.args[0].attrs["layout"] == "NHWC"
    np.testing.assert_array_equal(run(converted, 1), run(mod, 1))
