"""Kernels that bind a float or a vector by `let` compile, and are right."""

import numpy as np
import torch
from torch.nn import functional
from tvm import relay

import tvm_ext
from relay_ops.hosts.relay import bridge
from tests.executors import as_module, on_graph

X = np.random.default_rng(0).normal(0, 9, (1, 8, 8, 8)).astype("float32")


def test_stocks_bilinear_resize_and_integer_mod():
    x = relay.var("x", shape=X.shape)
    remainder = relay.floor_mod(x.astype("int32"), (x * x).astype("int32") + relay.const(3))
    found = on_graph(as_module([relay.image.resize2d(x, (16, 16)), remainder]))({"x": X})
    resized = functional.interpolate(torch.tensor(X), 16, mode="bilinear")
    np.testing.assert_allclose(found[0], resized, atol=1e-5)
    np.testing.assert_array_equal(found[1], X.astype("int32") % ((X * X).astype("int32") + 3))


def test_an_epilogue_computes_each_stage_once(monkeypatch):
    lowered, lower = [], bridge.lower
    monkeypatch.setattr(
        bridge, "lower", lambda *xs, **ys: lowered.append(lower(*xs, **ys)) or lowered[-1]
    )
    y, right = relay.nn.max_pool2d(relay.var("x", shape=X.shape), 8), X.max((2, 3), keepdims=True)
    for _ in range(6):
        y, right = y * relay.cos(y), right * np.cos(right)
    with tvm_ext.enabled():
        np.testing.assert_allclose(on_graph(as_module([y]))({"x": X})[0], right, atol=1e-2)
    assert 6 <= str(lowered[0]).count("T.cos") <= 24
