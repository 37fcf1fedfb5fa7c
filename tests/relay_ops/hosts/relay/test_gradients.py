"""`relay.transform.gradient` through the ops, against PyTorch's autograd."""

import itertools

import numpy as np
import pytest
import torch
import tvm
from torch.nn import functional as F
from tvm import relay, te

import relay_ops as ops

OFFSETS = [0, 0, 3, 4, 4, 9]


@ops.define_op("test.weighted")
def weighted(data: ops.Type, weights: ops.Type) -> ops.Type:
    """A product whose gradient, unlike stock's, takes dynamic shapes."""
    return weights


weighted.implement(lambda data, weights: te.compute(weights.shape, lambda *i: data[i] * weights[i]))
relay.op.register_gradient(weighted.name, lambda call, seed: [seed * call.args[1], seed])


def ints(*values):
    """A vector that the op cannot take for a constant when it is called."""
    return relay.const(np.array(values), "int64") + relay.const(0, "int64")


def unpool(x, numbering="plane", layout=None, shape=None):
    window = {"kernel": (2, 2), "strides": 2, "numbering": numbering, "layout": layout}
    values, indices = ops.max_pool(x, return_indices=True, **window)
    return ops.max_unpool(values * values, indices, output_shape=shape, **window)


def torch_unpool(x, shape=None):
    values, indices = F.max_pool2d(x, 2, return_indices=True)
    return F.max_unpool2d(values * values, indices, 2, output_size=shape)


def channels_last(function):
    return lambda x: function(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def sequence_pool(mode, reduce):
    def reference(x):
        parts = [x[start:stop] for start, stop in itertools.pairwise(OFFSETS)]
        return torch.stack([reduce(part) if len(part) else x[0] * 0 for part in parts])

    return (9, 3), lambda x: ops.sequence_pool(x, ints(*OFFSETS), mode), reference


CASES = {
    "max, overlapping": (
        (1, 2, 6, 7),
        lambda x: ops.max_pool(x, 3, 2, 1, ceil_mode=True),
        lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
    ),
    "max, dilated 1-D": (
        (2, 2, 9),
        lambda x: ops.max_pool(x, 3, 1, 1, 2),
        lambda x: F.max_pool1d(x, 3, 1, 1, 2),
    ),
    "adaptive max, NHWC": (
        (1, 5, 7, 2),
        lambda x: ops.adaptive_max_pool(x, (3, 2), layout="NHWC"),
        channels_last(lambda x: F.adaptive_max_pool2d(x, (3, 2))),
    ),
    "avg, counting padding": (
        (1, 2, 6, 7),
        lambda x: ops.avg_pool(x, 3, 2, 1, ceil_mode=True, count_include_pad=True),
        lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
    ),
    "avg 3-D, divisor": (
        (1, 1, 3, 4, 5),
        lambda x: ops.avg_pool(x, 2, 1, divisor_override=5),
        lambda x: F.avg_pool3d(x, 2, 1, divisor_override=5),
    ),
    "adaptive avg, growing": (
        (1, 2, 3, 7),
        lambda x: ops.adaptive_avg_pool(x, (5, 3)),
        lambda x: F.adaptive_avg_pool2d(x, (5, 3)),
    ),
    "lp": (
        (1, 2, 5, 5),
        lambda x: ops.lp_pool(x, 3, 2, p=3),
        lambda x: F.lp_pool2d(x.abs(), 3, 3, 2),
    ),
    "global lp, of zeros too": (
        (1, 8, 2),
        lambda x: ops.lp_pool(relay.nn.relu(x)),
        lambda x: torch.linalg.vector_norm(x.relu(), dim=2, keepdim=True),
    ),
    "unpool": ((2, 2, 4, 6), unpool, torch_unpool),
    "unpool, ONNX's indices in NHWC": (
        (2, 4, 6, 2),
        lambda x: unpool(x, "tensor", "NHWC"),
        channels_last(torch_unpool),
    ),
    "unpool, run-time shape": (
        (1, 2, 5, 5),
        lambda x: unpool(x, shape=ints(5, 5)),
        lambda x: torch_unpool(x, (5, 5)),
    ),
    "slice": (
        (7, 8),
        lambda x: ops.slice(x, [1, -2], [None, 0], [2, -3]),
        lambda x: x[1::2][:, [6, 3]],
    ),
    "empty slice": ((7, 8), lambda x: ops.slice(x, 4, 2), lambda x: x[4:2]),
    "run-time slice": (
        (3, 8),
        lambda x: ops.slice(x, ints(6), ints(0), ints(-2), [1]),
        lambda x: x[:, [6, 4, 2]],
    ),
    "split": (
        (3, 7),
        lambda x: (lambda a, _, __, b: a * b)(*ops.split(x, [2, 0, -1, 2], axis=-1)),
        lambda x: x[:, :2] * x[:, 5:],
    ),
    "sum": sequence_pool("sum", lambda rows: rows.sum(0)),
    "mean": sequence_pool("mean", lambda rows: rows.mean(0)),
    "sqrt": sequence_pool("sqrt", lambda rows: rows.sum(0) / len(rows) ** 0.5),
    "max": sequence_pool("max", lambda rows: rows.amax(0)),
    "last": sequence_pool("last", lambda rows: rows[-1]),
}
RUNS = [(name, "first_order", False) for name in CASES]
RUNS += [(name, "higher_order", False) for name in ("max, overlapping", "split")]
RUNS += [(name, "first_order", True) for name in ("max, overlapping", "slice", "mean")]


@pytest.mark.parametrize(("name", "mode", "dynamic"), RUNS)
def test_gradient_is_that_of_autograd(name, mode, dynamic):
    shape, function, reference = CASES[name]
    random = np.random.default_rng(0)
    data = (random.integers(-4, 5, shape) / 2).astype("float32")  # full of ties and zeros
    leaf = torch.tensor(data, requires_grad=True)
    result = reference(leaf)
    weights = random.normal(size=result.shape).astype("float32")
    result.backward(torch.tensor(weights))

    x = relay.var("x", shape=(relay.Any(), *shape[1:]) if dynamic else shape)
    loss = relay.Function([x], weighted(function(x), relay.const(weights)))
    module = tvm.IRModule.from_expr(loss)
    if mode == "higher_order":  # which takes no graph with shared nodes
        module = relay.transform.ToANormalForm()(module)
    module = relay.transform.InferType()(module)
    both = relay.transform.gradient(module["main"], mode=mode)
    slope = relay.Function(both.params, relay.TupleGetItem(relay.TupleGetItem(both.body, 1), 0))
    executor = "vm" if mode == "first_order" else "debug"  # the VM has no references
    found = relay.create_executor(executor, tvm.IRModule.from_expr(slope)).evaluate()(data).numpy()
    np.testing.assert_allclose(found, leaf.grad.numpy(), rtol=1e-5, atol=1e-5)
