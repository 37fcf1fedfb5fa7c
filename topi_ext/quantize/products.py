"""Exact int32 products of 8-bit integers, each less its zero point."""

from collections.abc import Sequence
from typing import Any

from tvm import te

from ..compat import Expr, Tensor, tir
from ..scalar import Int, all_of, as_expr, dims, quotient, te_shape
from ..vectors import constant, convert
from ..window import Window


def _centred(value: Expr, zero_points: Tensor, at: Sequence[Int]) -> Expr:
    """`value` less its zero point. These have the last axes of `at`, or none."""
    zero = zero_points(*at[len(at) - len(zero_points.shape) :])
    return convert(value, "int32") - convert(zero, "int32")


def integer_matmul(a: Tensor, b: Tensor, a_zero_point: Tensor, b_zero_point: Tensor) -> Tensor:
    """``a @ b``, where `b` is one matrix, or one for each of `a`."""

    def element(*at: Expr) -> Expr:
        k = te.reduce_axis((0, a.shape[-1]), "k")
        batch = at[: b.ndim - 2]
        left = _centred(a(*at[:-1], k), a_zero_point, at[:-1])
        return te.sum(left * _centred(b(*batch, k, at[-1]), b_zero_point, [*batch, at[-1]]), axis=k)

    return te.compute([*a.shape[:-1], b.shape[-1]], element, name="integer_matmul")


def integer_conv(
    data: Tensor,
    weight: Tensor,
    data_zero_point: Tensor,
    weight_zero_point: Tensor,
    *,
    window: Window,
    groups: int,
) -> Tensor:
    """A channels-first convolution. The padding stands for real zeros."""
    slides: list[Any] = list(window.axes(dims(data)).values())
    filters, depth = dims(weight)[:2]

    def element(image: Expr, filter_: Expr, *at: Expr) -> Expr:
        channel = te.reduce_axis((0, weight.shape[1]), "channel")
        taps = [te.reduce_axis((0, each.kernel), "tap") for each in slides]
        places = [s.start(o) + t.var * s.dilation for s, o, t in zip(slides, at, taps, strict=True)]
        bounds = [all_of(p >= 0, p < s.extent) for s, p in zip(slides, places, strict=True)]
        first = quotient(filter_, quotient(filters, groups)) * depth if groups > 1 else 0
        value = _centred(data(image, first + channel.var, *places), data_zero_point, [])
        value = tir.if_then_else(as_expr(all_of(*bounds), "bool"), value, constant(0, "int32"))
        factor = _centred(weight(filter_, channel, *taps), weight_zero_point, [filter_])
        return te.sum(value * factor, axis=[channel, *taps])

    shape = [dims(data)[0], filters, *(each.outputs for each in slides)]
    return te.compute(te_shape(shape), element, name="integer_conv")
