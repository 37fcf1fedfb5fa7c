"""Constants fold to what Relay's own kernels compute, without any being compiled."""

import numpy as np
import tvm
from tvm import relay

import relay_ops
from relay_ops.hosts.relay.optimize import simplify

BLOCK = relay.const(np.arange(-12, 12).reshape(2, 3, 4) * 1.25, "float32")
ROW = relay.const([7, -2, 120, 0], "int8")
INDICES = relay.const([[-1, 0], [5, 2]], "int64")
NANS = relay.const([np.nan, 1, 2, np.nan])

BY_NUMPY = [
    relay.cast(BLOCK, "int32"),
    relay.cast(ROW, "bool"),
    relay.reshape(BLOCK, [0, -1]),
    relay.squeeze(relay.expand_dims(relay.copy(ROW), -1, 2), [1]),
    relay.transpose(BLOCK),
    relay.transpose(BLOCK, [1, -1, 0]),
    relay.concatenate([BLOCK, relay_ops.slice(BLOCK, [0, 1], [2, 9])], -2),
    relay_ops.slice(BLOCK, [2, 1], [0, 3], [-1, 1]),
    relay.take(BLOCK, INDICES),
    relay.take(BLOCK, INDICES, 1, mode="wrap"),
    relay.take(ROW, relay.const(2), 0),
    relay.broadcast_to(ROW, [2, 4]),
    relay.shape_of(BLOCK, "int32"),
    relay.maximum(ROW + ROW, relay.minimum(ROW * ROW, ROW - relay.const(9, "int8"))),
    relay.where(relay.less(ROW, relay.const(1, "int8")), BLOCK, BLOCK * BLOCK),
    relay.equal(relay.greater(INDICES, relay.const(0, "int64")), relay.const(True)),
]
BY_RELAY = [relay.maximum(NANS, BLOCK), relay.take(BLOCK, INDICES, 1, 1), relay.exp(BLOCK) + BLOCK]


def folded(fields):
    """The plugin puts a copy behind each output that is a constant."""
    body = simplify(tvm.IRModule.from_expr(relay.Tuple(fields)))["main"].body
    return [each.args[0].data.numpy() for each in body.fields]


def test_the_values_are_those_of_relays_kernels():
    whole = tvm.IRModule.from_expr(relay.Tuple(BY_NUMPY + BY_RELAY))
    right = relay.create_executor("graph", whole).evaluate()()
    for found, each in zip(folded(BY_NUMPY + BY_RELAY), right, strict=True):
        np.testing.assert_allclose(found, each.numpy(), 1e-6, strict=True)


def test_nothing_is_left_to_compile(monkeypatch):
    monkeypatch.delattr(relay.transform, "FoldConstantExpr")
    assert len(folded(BY_NUMPY)) == len(BY_NUMPY)
