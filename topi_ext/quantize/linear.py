"""The computes between floats and integers: ``real = (integer - zero_point) * scale``."""

from collections.abc import Sequence

import numpy as np
from tvm import te

from ..compat import Expr, Tensor, tir
from ..reduce.reductions import working_type
from ..scalar import dims, quotient, te_shape
from ..vectors import constant, convert, element_of, like


def _parameter(values: Tensor, at: Sequence[Expr], axis: int, block_size: int) -> Expr:
    """The scale or zero point of the element at `at`: one for all, per slice, or per block."""
    if block_size:
        return values(*at[:axis], quotient(at[axis], block_size), *at[axis + 1 :])
    return values(at[axis]) if values.ndim else values()


def _saturated(value: Expr, dtype: str) -> Expr:
    """A whole float as an integer of `dtype`. NaN gives the lowest."""
    limits = np.iinfo(dtype)
    raised = tir.Select(value > like(value, limits.min), value, like(value, limits.min))
    return convert(tir.Min(raised, like(value, limits.max)), dtype)


def _quantized(value: Expr, scale: Expr, zero_point: Expr) -> Expr:
    dtype = working_type(element_of(value))
    steps = tir.nearbyint(convert(value, dtype) / convert(scale, dtype))
    return _saturated(steps + convert(zero_point, dtype), element_of(zero_point))


def quantize(
    data: Tensor, scale: Tensor, zero_point: Tensor, *, axis: int, block_size: int
) -> Tensor:
    """The nearest integers, with ties to even before the zero point is added."""

    def element(*at: Expr) -> Expr:
        parameters = (_parameter(each, at, axis, block_size) for each in (scale, zero_point))
        return _quantized(data(*at), *parameters)

    return te.compute(data.shape, element, name="quantize", tag="broadcast")


def dequantize(
    data: Tensor, scale: Tensor, zero_point: Tensor, *, axis: int, block_size: int
) -> Tensor:
    """The floats that integers stand for."""
    dtype = working_type(str(scale.dtype))

    def element(*at: Expr) -> Expr:
        step, zero = (_parameter(each, at, axis, block_size) for each in (scale, zero_point))
        steps = convert(convert(data(*at), "int32") - convert(zero, "int32"), dtype)
        return convert(steps * convert(step, dtype), str(scale.dtype))

    return te.compute(data.shape, element, name="dequantize", tag="broadcast")


def spread(low: Expr, high: Expr) -> tuple[Expr, Expr]:
    """The scale and zero point that spread a range around 0 over uint8."""
    scale = tir.Select(high > low, (high - low) / like(low, 255), like(low, 1))
    return scale, _saturated(tir.nearbyint(-low / scale), "uint8")


def dynamic_quantize(data: Tensor) -> list[Tensor]:
    """uint8, and the scale and zero point that spread the range of `data` and 0 over it."""
    zero = constant(0, "float32")

    def bound(beats: type, name: str) -> Tensor:
        reducer = te.comm_reducer(lambda a, b: tir.Select(beats(b, a), b, a), lambda _: zero)
        over = [te.reduce_axis((0, extent), "over") for extent in te_shape(dims(data))]
        if not over:
            return te.compute((), lambda: tir.Select(beats(data(), zero), data(), zero), name=name)
        return te.compute((), lambda: reducer(data(*over), axis=over), name=name)

    low, high = bound(tir.LT, "low"), bound(tir.GT, "high")
    scale = te.compute((), lambda: spread(low(), high())[0], name="scale")
    zero_point = te.compute((), lambda: spread(low(), high())[1], name="zero_point")
    return [quantize(data, scale, zero_point, axis=0, block_size=0), scale, zero_point]
