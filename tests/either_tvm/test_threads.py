"""Convolutions, products and attention, on one thread and on three, which divide nothing evenly."""

import numpy as np
import pytest

import tvm_ext
from tests.onnx_models import floats, on_runtime, parse

POOL = "MaxPool <kernel_shape = [3,3], strides = [2,2], pads = [1,1,1,1]>"
ATTEND = (
    "t = Transpose <perm = [0,1,3,2]> (x)  s = MatMul (x, t)  p = Softmax (s)  y = MatMul (p, x)"
)
#: The shapes of the input and the weights, the graph, and a method that it takes on any x86.
CASES = {
    "square": ((1, 64, 37, 41), (48, 64, 3, 3), "y = Conv <pads = [1,1,1,1]> (x, w)", "winograd"),
    "stem": (
        (1, 3, 133, 101),
        (64, 3, 7, 7),
        f"c = Conv <strides = [2,2], pads = [3,3,3,3]> (x, w)  y = {POOL} (c)",
        "+max",
    ),
    "signal": ((2, 96, 701), (96, 96, 7), "y = Conv <dilations = [3]> (x, w)", "winograd3"),
    "small planes": ((1, 128, 9, 9), (160, 128, 1, 7), "y = Conv (x, w)", "winograd"),
    "pointwise": ((2, 200, 11, 13), (136, 200, 1, 1), "y = Conv (x, w)", "direct"),
    "rectified": ((1, 300, 9, 11), (200, 300, 1, 1), "r = Relu (x)  y = Conv (r, w)", "sparse"),
    "depthwise": (
        (1, 72, 47, 45),
        (72, 1, 5, 5),
        "c = Conv <group = 72> (x, w)  y = Gelu (c)",
        "depthwise",
    ),
    "transposed": (
        (1, 40, 23, 19),
        (40, 24, 4, 4),
        "y = ConvTranspose <strides = [2,2]> (x, w)",
        "transposed",
    ),
    "product": ((103, 1100), (1100, 210), "m = MatMul (x, w)  y = Gelu (m)", "direct"),
    "one row": ((1, 700), (700, 1000), "y = MatMul (x, w)", "direct"),
    "deep, to one pixel": ((1, 180, 3, 3), (40, 90, 3, 3), "y = Conv <group = 2> (x, w)", "direct"),
    "large pool": ((1, 24, 112, 112), (1,), f"y = {POOL} (x)", "direct"),
    "product of inputs": ((5, 90, 90), (1,), "y = MatMul (x, x)", "tiles"),
    "attention": ((1, 2, 151, 32), (1,), ATTEND, "blocks"),
}


@pytest.mark.parametrize("name", CASES)
def test_one_thread_and_three(name, tmp_path):
    shape, weights, body, method = CASES[name]
    proto = parse(f"g (float{list(shape)} x) => (y) {{ {body} }}", w=floats(*weights))
    feeds = {"x": floats(*shape) / 2}
    (want,) = on_runtime(proto, feeds)
    (one := tvm_ext.compile(proto, threads=1)).save(tmp_path / "model.so")
    assert any(method in row.method for row in one.profile(feeds, 1).rows)
    np.testing.assert_allclose(got := one(**feeds), want, 0, 2e-5 * abs(want).max())
    np.testing.assert_array_equal(tvm_ext.load(tmp_path / "model.so", threads=3)(**feeds), got)
