"""Norms, softmax and activations against PyTorch in float64, on hard values."""

import numpy as np
import pytest
import torch
from torch.nn import functional
from tvm import relay

import relay_ops
from relay_ops.ops.activation.activation import activation_op
from tests.executors import HOST, as_module, on_graph, on_vm
from topi_ext import methods
from topi_ext.targets.cpu import Cpu
from tvm_ext.testing.sample import seeded


def test_norms_do_not_cancel_at_a_large_mean():
    x, other = (relay.var(name, shape=(3, relay.Any())) for name in ("x", "other"))
    outputs = [relay_ops.layer_norm(x), relay_ops.rms_norm(x, residual=other)]
    run = on_vm(as_module(outputs), target=HOST)
    for width in (1, 7, 64, 1001):
        rows = seeded(3, width) + np.array([[0], [1e4], [-3e6]], "float32")
        exact = torch.tensor(rows).double()
        centred, scaled = run({"x": rows, "other": rows})
        np.testing.assert_allclose(centred, functional.layer_norm(exact, [width]), 0, 1e-5)
        np.testing.assert_allclose(scaled, functional.rms_norm(2 * exact, [width], eps=1e-5), 1e-5)


def test_softmax_of_huge_and_infinite_logits_on_each_axis():
    data = seeded(3, 19, 21) * 3000
    data[0, :, 2] = data[1, 4] = data[2, 5, :9] = -np.inf
    x, cases = relay.var("x", shape=data.shape), [(1, False), (2, False), (0, True), (2, True)]
    outputs = [relay_ops.softmax(x, axis, log=log) for axis, log in cases]
    results = on_graph(as_module(outputs), target=HOST)({"x": data})
    for ours, (axis, log) in zip(results, cases, strict=True):
        right = (torch.log_softmax if log else torch.softmax)(torch.tensor(data).double(), axis)
        np.testing.assert_allclose(ours, right, 1e-5, 1e-6)


def test_vector_functions_stay_within_four_ulp_over_all_floats():
    spread = np.arange(0, 2**32, 4099).astype("uint32").view("float32")
    near = np.linspace(-20, 20, 10**6, dtype="float32")
    data = np.concatenate([spread, near, np.array([np.inf, -np.inf, np.nan, -0.0], "float32")])
    x, names = relay.var("x", shape=data.shape), ["exp", "erf", "tanh", "sigmoid", "gelu"]
    outputs = [activation_op(x, activation=(name,)) for name in names]
    *results, gelu = on_graph(as_module(outputs), target=HOST)({"x": data})
    exact, finite = torch.tensor(data).double(), np.isfinite(data)
    for name, ours in zip(names, results, strict=False):
        right = getattr(torch, name)(exact)
        rounded = right.float().numpy()
        with np.errstate(invalid="ignore"):
            close = np.abs(ours - right.numpy()) <= np.maximum(4 * np.spacing(abs(rounded)), 1e-7)
        wrong = ~(close | (ours == rounded) | (np.isnan(ours) & np.isnan(rounded)))
        assert not wrong.any(), f"{name} of {data[wrong][:5]}"
    np.testing.assert_allclose(gelu[finite], functional.gelu(exact)[finite], 2e-7, 4e-7)
    np.testing.assert_allclose(gelu[-4:], [np.inf, 0, np.nan, 0], 0, 1e-7)


@pytest.mark.parametrize("width", [1, 2, 3, 7])
def test_short_rows_with_a_fused_bias(width):
    data, (scale, shift, bias) = seeded(37, width) * 30 + 1e4, seeded(3, width)
    data[5, 0], data[9], data[11, -1] = np.nan, -np.inf, -np.inf
    x = relay.var("x", shape=(relay.Any(), width))
    normed = relay_ops.layer_norm(x, relay.const(scale), relay.const(shift))
    run = on_vm(as_module([normed, relay_ops.softmax(x) + relay.const(bias)]), target=HOST)
    for rows in (data, data[:3]):
        exact, *weights = (torch.tensor(each).double() for each in (rows, scale, shift))
        normed, shares = run({"x": rows})
        np.testing.assert_allclose(normed, functional.layer_norm(exact, [width], *weights), 0, 1e-5)
        np.testing.assert_allclose(shares, exact.softmax(-1).numpy() + bias, 0, 1e-6)


@pytest.mark.parametrize("width", [8, 13, 23])
def test_many_rows_of_about_a_vector(width):
    data, (scale, shift) = seeded(37, width) * 30 + 1e4, seeded(2, width)
    data[5, 0], data[9], data[11, -1] = np.nan, -np.inf, -np.inf
    x = relay.var("x", shape=data.shape)
    outputs = [relay_ops.layer_norm(x, *map(relay.const, (scale, shift))), relay_ops.softmax(x)]
    normed, shares = on_graph(as_module(outputs), target=HOST)({"x": data})
    exact, *weights = (torch.tensor(each).double() for each in (data, scale, shift))
    np.testing.assert_allclose(normed, functional.layer_norm(exact, [width], *weights), 0, 1e-5)
    np.testing.assert_allclose(shares, exact.softmax(-1), 0, 1e-6)


@pytest.mark.parametrize("width", [16, 32, 64])
@pytest.mark.parametrize("shape", [(3, 2, 2), (3, 7, 3), (3, 8, 3), (3, 41, 2), (3, 13, 7)])
def test_softmax_down_few_columns(monkeypatch, shape, width):
    monkeypatch.setattr(Cpu, "of", lambda _: Cpu("x86", width, width, 16))
    data = seeded(*shape) * 30 - 1e4
    data[0, -1, 0], data[1, :, 1], data[1, 0, 0], data[2, -1, -1] = np.nan, -np.inf, -np.inf, 0
    x, bias = relay.var("x", shape=shape), seeded(*shape[1:])
    outputs = [relay_ops.softmax(x, 1) + relay.const(bias), relay_ops.softmax(x, 1, log=True)]
    with methods() as chosen:
        shares, logs = on_graph(as_module(outputs), target=HOST)({"x": data})
    assert set(chosen) == {"few columns" if 4 * shape[2] < width else "columns"}
    exact = torch.tensor(data).double()
    np.testing.assert_allclose(shares, exact.softmax(1).numpy() + bias, 0, 1e-6)
    np.testing.assert_allclose(logs, exact.log_softmax(1), 1e-6, 1e-6)
