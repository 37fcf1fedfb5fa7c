"""The scales and zero points of `FakeQuantizationToInteger`, for `Op.quantized` rules."""

from collections.abc import Callable

import numpy as np
import tvm
from tvm import relay
from tvm.ir import TensorAffineType

from ...host import Expr
from ...infer_shape import Type


def channel_axis(data: Type, affine: TensorAffineType) -> int | None:
    """The axis along which the scale or the zero point varies, if either does."""
    return affine.axis % data.rank if any(map(_varies, (affine.scale, affine.zero_point))) else None


def _varies(parameter: Expr) -> bool:
    return any(size != 1 for size in relay.transform.InferTypeLocal(parameter).concrete_shape)


def per_channel(affine: TensorAffineType, change: Callable[[Expr], Expr]) -> TensorAffineType:
    """`affine`, with `change` applied to whichever of its parameters vary by channel."""
    given = affine.scale, affine.zero_point
    scale, zero_point = (change(each) if _varies(each) else each for each in given)
    return TensorAffineType(scale, zero_point, affine.dtype, affine.axis)


def picked(values: Expr, channels: np.ndarray) -> Expr:
    """The `values` of some channels."""
    return folded(relay.take(values, relay.const(channels, "int32")))


def folded(expr: Expr) -> Expr:
    """`expr` as a constant."""
    return relay.transform.FoldConstantExpr(expr, tvm.IRModule())
