"""The computes between floats and integers: ``real = (integer - zero_point) * scale``."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
from tvm import te

from ..builder.nest import Nest
from ..builder.polynomials import nearest
from ..compat import Expr, Tensor, tir
from ..reduce.reductions import working_type
from ..scalar import Int, ceil_div, dims, minimum, quotient, te_shape
from ..vectors import constant, convert, element_of, fold_lanes, lanes_of, like, splat

#: Comparisons that run side by side, to hide their latency.
_CHAINS = 4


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


def range_of(nest: Nest, load: Callable[[Int, int], Expr], size: Int, lanes: int) -> list[Expr]:
    """The least and the most of `size` floats and 0. NaN is passed over."""
    beats = [lambda a, b: tir.Select(a < b, a, b), lambda a, b: tir.Select(a > b, a, b)]
    bounds = [nest.variable(constant(0, "float32")) for _ in beats]
    for wide in nest.branch(size >= lanes):
        width = lanes if wide else 1
        zero = constant(0, "float32", width)
        chains = [[nest.variable(zero) for _ in beats] for _ in range(_CHAINS if wide else 1)]
        for step in nest.range(ceil_div(size, len(chains) * width)):
            for at, chain in enumerate(chains):
                start = minimum((step * len(chains) + at) * width, size - width)
                value = nest.keep(load(start, width))
                for best, better in zip(chain, beats, strict=True):
                    best.set(better(value, best.value))
        for bound, better, found in zip(bounds, beats, zip(*chains, strict=True), strict=True):
            together = functools.reduce(
                lambda a, b: nest.keep(better(a, b)), (v.value for v in found)
            )
            bound.set(fold_lanes(nest.keep, together, better))
    return [bound.value for bound in bounds]


def to_bytes(value: Expr, scale: Expr, zero: Expr) -> Expr:
    """A vector of floats as uint8 would hold it, in lanes of int32 like `zero`."""
    lanes = lanes_of(value)
    low, high = (splat(convert(end - zero, "float32"), lanes) for end in (0, 255))
    return nearest(tir.Min(high, tir.Max(value / splat(scale, lanes), low))) + splat(zero, lanes)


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
