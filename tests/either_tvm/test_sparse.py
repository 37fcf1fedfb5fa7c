"""Layers that skip the zeros which a ReLU leaves in their input."""

import numpy as np
import pytest

import tvm_ext
from relay_ops.packing import zeros
from relay_ops.packing.choices import Choices, following
from tests.onnx_models import floats, on_runtime, parse

PRODUCT = "g (float[n,{}] x) => (y) {{ r = Relu (x)  y = MatMul (r, w) }}"


def methods_of(model, x):
    return [row.method for row in model.profile({"x": x}, 1).rows]


@pytest.mark.parametrize("depth", [200, 2500])
def test_the_bits_are_those_of_the_tile(depth):
    proto = parse(PRODUCT.format(depth), w=floats(depth, 250))
    with following(Choices()) as choices:
        model = tvm_ext.compile(proto)
    with following(Choices({key: {"method": "direct"} for key in choices.seen})):
        plain = tvm_ext.compile(proto)
    x = floats(150, depth)
    x[3, 5], x[7, -1], x[9] = np.nan, np.inf, -1
    assert "sparse" in methods_of(model, x) and "direct" in methods_of(plain, x)
    for rows, shift in ((150, -1), (150, 0), (150, 3), (25, -1), (2, -1), (1, -1), (0, 0)):
        np.testing.assert_array_equal(model(x[:rows] + shift), plain(x[:rows] + shift))
    np.testing.assert_allclose(model(x), *on_runtime(proto, {"x": x}), 0, 1e-3)


def test_a_weight_that_is_not_finite_meets_every_zero(monkeypatch):
    weight, x = floats(200, 250), floats(40, 200)
    weight[0, 0], x[:, 0] = np.inf, -9
    proto = parse(PRODUCT.format(200), w=weight)
    assert np.isnan(tvm_ext.compile(proto)(x)[:, 0]).all()
    # Without that rule, the weight shows which way each call goes.
    monkeypatch.setattr(zeros, "nonzero_share", lambda _: 0.5)
    model = tvm_ext.compile(proto)
    assert np.isfinite(model(x - 1)).all() and np.isnan(model(x + 3)[:, 0]).all()


@pytest.mark.parametrize(
    "body, method",
    [
        ("r = Relu (x)  s = Slice (r, a, b, one)  t = Concat <axis = 1> (r, s)", "sparse"),
        ("c = Conv (x, v)  t = Relu (c)", "sparse"),
        ("c = Conv (x, v)  t = Gelu (c)", "direct"),
        ("c = Conv (x, v)  r = Relu (c)  t = Cos (r)", "direct"),
    ],
)
def test_only_a_relu_is_taken_to_leave_zeros(body, method):
    indices = {name: np.int64([value]) for name, value in (("a", 8), ("b", 40), ("one", 1))}
    weights = {"v": floats(128, 96, 1, 1), "w": floats(128, 128, 1, 1)}
    proto = parse(
        f"g (float[1,96,9,7] x) => (y) {{ {body}  y = Conv (t, w) }}", **weights, **indices
    )
    model, x = tvm_ext.compile(proto), floats(1, 96, 9, 7)
    assert [each for each in methods_of(model, x) if each in ("sparse", "direct")][-1] == method
    np.testing.assert_allclose(model(x), *on_runtime(proto, {"x": x}), 0, 1e-3)
