"""How Relay's gradient and quantization passes go through the pools."""

from typing import Any

import tvm
from tvm import relay
from tvm.ir import TensorAffineType

from topi_ext.pool.compute import index_order
from topi_ext.reduce.reductions import working_type
from topi_ext.window import Window

from ...host import Expr
from ...hosts.relay.affine import channel_axis, folded
from ...hosts.relay.types import from_relay
from ...infer_shape import Type
from .spread import max_pool_spread_op, pool_scale_op, pool_spread_op
from .unpool import dynamic_max_unpool_op, max_unpool_op
from .windows import avg_pool_op, lp_pool_op, max_pool_indices_op, max_pool_op

#: Integer means round toward zero, so a quantized one is taken with this many finer steps.
_SUBSTEPS = 256

max_pool_indices_op.gradient(lambda *_, **__: None)


@max_pool_op.gradient
def _max_gradient(seed: Expr, result: Expr, data: Expr, *, window: Window) -> Expr:
    indices = max_pool_indices_op(data, window=window)
    return max_pool_spread_op(seed, data, indices, window=window)


@avg_pool_op.gradient
def _mean_gradient(seed: Expr, result: Expr, data: Expr, *, window: Window, **divisor: Any) -> Expr:
    shares = pool_scale_op(seed, data, window=window, **divisor)
    return pool_spread_op(shares, data, window=window)


@lp_pool_op.gradient
def _norm_gradient(seed: Expr, result: Expr, data: Expr, *, window: Window, p: float) -> Expr:
    """sign(x) |x|^(p - 1) / y^(p - 1), summed over the windows; 0 where x or y is."""
    found = from_relay(data.checked_type)
    dtype = working_type(found.dtype)  # the two powers overflow float16 long before their quotient

    def power(base: Expr, exponent: float) -> Expr:
        base, zero = base.astype(dtype), relay.const(0, dtype)
        size = relay.maximum(base, zero - base)  # stock's abs and sign take no dynamic shapes
        signed = base / size * relay.power(size, relay.const(exponent, dtype))
        return relay.where(relay.equal(base, zero), zero, signed)

    spread = pool_spread_op(seed.astype(dtype) * power(result, 1 - p), data, window=window)
    return (spread * power(data, p - 1)).astype(found.dtype)


@max_unpool_op.gradient
@dynamic_max_unpool_op.gradient
def _unpool_gradient(
    seed: Expr,
    result: Expr,
    data: Expr,
    indices: Expr,
    *__: Expr,
    window: Window,
    numbering: str,
    **_: Any,
) -> Expr:
    """Each element gets what lies at its index."""
    rank = from_relay(data.checked_type).rank
    counted = index_order(rank, window, numbering, column_major=False)
    order = [axis for axis in range(rank) if axis not in counted] + counted
    planes = rank - len(counted)
    flat = relay.reshape(relay.transpose(seed, order), [0] * planes + [-1])
    taken = relay.take(flat, relay.transpose(indices, order), planes, batch_dims=planes)
    return relay.transpose(taken, [order.index(axis) for axis in range(rank)])


def _expect_one_scale(op: str, data: Type, affine: TensorAffineType, window: Window) -> None:
    """The pass leaves a region in floats if a rule raises."""
    if channel_axis(data, affine) in window.positions(data.rank):
        raise ValueError(f"{op}: it pools along axis {affine.axis}, where the scale varies")


@max_pool_op.quantized
def _quantized_max(call: Expr, data: Type, affine: Any, *, window: Window) -> list[Any]:
    _expect_one_scale("max_pool", data, affine, window)
    return [call, affine]


@avg_pool_op.quantized
def _quantized_mean(call: Expr, data: Type, affine: Any, *, window: Window, **_: Any) -> list[Any]:
    _expect_one_scale("avg_pool", data, affine, window)
    column = [-1 if axis == affine.axis % data.rank else 1 for axis in range(data.rank)]
    zero_point = relay.reshape(affine.zero_point, column)
    substeps = _SUBSTEPS if tvm.DataType(data.dtype).bits < 32 else 1
    # Centred, so that padding counts as a real zero.
    steps = (call.args[0].astype("int32") - zero_point) * relay.const(substeps, "int32")
    scale = folded(affine.scale / relay.const(substeps, "float32"))
    finer = TensorAffineType(scale, relay.const(0, "int32"), "int32", affine.axis)
    return [relay.Call(call.op, [steps], call.attrs), finer]
