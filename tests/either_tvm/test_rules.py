"""Each rule that could change a value: where it must apply, and beside that where it must not."""

import numpy as np
import pytest

import tvm_ext
from tests.onnx_models import assert_same, floats, on_runtime, parse

WHOLE = (floats(6, 16) * 9).round()
WEIGHTS = {
    "w": (floats(16, 8) * 2).round(),
    **{name: np.float32(x) for name, x in {"three": 3, "six": 6, "zero": 0, "odd": 49}.items()},
    **{name: np.float32(x) for name, x in {"big": 12582912, "tenth": 0.7, "half": 0.5}.items()},
    "far": np.full(16, 1e6, "float32"),
    "low": np.float32(-3.4028235e38),
    "mild": np.float32(-9),
    "seen": np.tri(6) > 0,
}
ATTEND = "t = Transpose (x)  s = MatMul (x, t)  m = {}  p = Softmax (m)  y = MatMul (p, x)"
HARD = "a = Add (x, three)  c = Clip (a, zero, six)  {} = Div (c, six)"
#: The graph, its input, an op, and whether a kernel has that op.
CASES = {
    "a division joins the weights": ("m = MatMul (x, w)  y = Div (m, odd)", WHOLE, "divide", False),
    "but not before a rounding": (
        "m = MatMul (x, w)  d = Div (m, odd)  y = Floor (d)",
        WHOLE * 49,
        "divide",
        True,
    ),
    "a shift joins the bias": ("m = MatMul (x, w)  y = Add (m, three)", WHOLE, "add", False),
    "but not one that rounds": (
        "m = MatMul (x, w)  a = Add (m, big)  y = Sub (a, big)",
        WHOLE / 8,
        "add",
        True,
    ),
    "an input's shift is staged": (
        "c = Sub (x, far)  y = MatMul (c, w)",
        WHOLE + 1e6,
        "subtract",
        False,
    ),
    "a hard sigmoid is found": (HARD.format("y"), WHOLE, "divide", False),
    "but not before a comparison": (
        HARD.format("h") + "  y = GreaterOrEqual (h, half)",
        WHOLE,
        "divide",
        True,
    ),
    "nor with a large constant": (
        "b = Add (x, big)  a = Sub (b, big)  h = Mul (a, half)  y = Clip (h, zero, six)",
        WHOLE / 8,
        "multiply",
        True,
    ),
    "a product is rounded first": (
        "p = Mul (x, tenth)  a = Add (p, half)  y = Floor (a)",
        WHOLE * 5,
        "floor",
        True,
    ),
    "a mask that selects is fused": (
        ATTEND.format("Where (seen, s, low)"),
        WHOLE / 30,
        "ext.attention",
        True,
    ),
    "and one that is mild": (
        ATTEND.format("Where (seen, s, mild)"),
        WHOLE / 30,
        "ext.attention",
        True,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_rule(name):
    body, x, op, present = CASES[name]
    proto = parse(f"g (float[6,16] x) => (y) {{ {body} }}", **WEIGHTS)
    model, extreme = tvm_ext.compile(proto), x.copy()
    assert any(op in row.ops for row in model.profile({"x": x}, 1).rows) == present
    extreme[3:, 2] = (1e30, -1e30, 1e-40) if "MatMul" not in body else (1e-40, -0.0, x[0, 0])
    for each in (x, extreme):
        assert_same(model.run({"x": each}), on_runtime(proto, {"x": each}, optimized=False))


@pytest.mark.parametrize(
    "mean",
    ["ReduceMean (x, axes)", "GlobalAveragePool (x)", "AveragePool <kernel_shape = [41, 1]> (x)"],
)
def test_a_mean_before_a_rounding_is_divided(mean):
    """41 times its reciprocal is less than 1."""
    text = f"g (float[n,64,41,1] x) => (y) {{ m = {mean}  y = Floor (m) }}"
    x = np.arange(64, dtype="float32").repeat(41).reshape(1, 64, 41, 1)
    assert tvm_ext.compile(parse(text, axes=np.int64([2, 3])))(x).ravel().tolist() == [*range(64)]


def test_a_layer_absorbs_what_follows_a_reshape():
    text = """g (float[6,16] x, float[2,3,8] r) => (y) { m = MatMul (x, w)  s = Reshape (m, shape)
        b = Add (s, bias)  a = Add (r, b)  y = Relu (a) }"""
    proto = parse(text, w=floats(16, 8), bias=floats(8), shape=np.int64([2, 3, 8]))
    model, feeds = tvm_ext.compile(proto), {"x": floats(6, 16), "r": floats(2, 3, 8)}
    assert_same(model.run(feeds), on_runtime(proto, feeds))
    assert not {"add", "ext.activation"} & {
        op for x in model.profile(feeds, 1).rows for op in x.ops
    }


@pytest.mark.parametrize(("between", "pixels"), [("Identity", 4), ("Relu", 8)])
def test_a_mean_comes_before_a_mix_of_channels_unless_something_lies_between(between, pixels):
    text = f"""g (float[1,48,8,8] x) => (y) {{ c = Conv (x, w)  a = {between} (c)
        y = AveragePool <kernel_shape = [3,3], strides = [2,2], pads = [1,1,1,1]> (a) }}"""
    proto, feeds = parse(text, w=floats(40, 48, 1, 1)), {"x": floats(1, 48, 8, 8)}
    model = tvm_ext.compile(proto)
    assert_same(model.run(feeds), on_runtime(proto, feeds))
    (mix,) = (row for row in model.profile(feeds, 1).rows if row.gflops)
    assert mix.output == f"float32[1, {pixels}, {pixels}, 40]"


def test_a_sum_of_two_layers_that_have_their_residuals_stays_where_it_is():
    text = """g (float[4,6] x, float[2,12] z) => (y) { a = MatMul (x, v)  b = Add (a, x)
        c = MatMul (z, w)  d = Add (c, z)  e = Reshape (d, shape)  y = Add (b, e) }"""
    proto = parse(text, v=floats(6, 6), w=floats(12, 12), shape=np.int64([4, 6]))
    feeds = {"x": floats(4, 6), "z": floats(2, 12)}
    assert_same(tvm_ext.compile(proto).run(feeds), on_runtime(proto, feeds))
