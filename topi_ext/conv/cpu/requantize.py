"""Integers on their way into a layer and out of it: ``real = (integer - zero) * scale``."""

import functools
from dataclasses import dataclass

from ...builder.nest import Array, Nest
from ...builder.polynomials import nearest
from ...compat import Expr, tir
from ...quantize.linear import spread
from ...scalar import Int, as_expr, ceil_div, minimum
from ...vectors import constant, convert, fold_lanes, lanes_of, splat
from ..layers import Layer

#: Comparisons that run side by side, to hide their latency.
_CHAINS = 4


@dataclass(frozen=True)
class Intake:
    """How a layer holds its input: in `dtype`, with a number `added` to each integer."""

    dtype: str = "float32"
    added: Int = 0
    #: The zero point of the integers; None if the layer works on floats.
    zero: Int | None = None
    #: The scale, if the layer is the one that makes uint8 of floats.
    scale: Expr | None = None

    @classmethod
    def of(cls, layer: Layer, scale: Expr | None = None, zero: Expr | None = None) -> "Intake":
        """`scale` and `zero` are those found at run time."""
        if not layer.quantized_input:
            return cls()
        zero = layer.quantized_input[1] if zero is None else zero
        return cls(layer.operand_dtype, layer.blank(zero) - zero, zero, scale)

    def blank(self, lanes: int) -> Expr:
        """What stands for a real zero."""
        value = 0 if self.zero is None else self.zero + self.added
        return splat(convert(as_expr(value, "int32"), self.dtype), lanes)

    def held(self, value: Expr) -> Expr:
        """A vector of the input, as the layer holds it."""
        if self.zero is None:
            return value
        lanes = lanes_of(value)
        if self.scale is not None:
            zero = as_expr(self.zero, "int32")
            low, high = (splat(convert(end - zero, "float32"), lanes) for end in (0, 255))
            steps = tir.Min(high, tir.Max(value / splat(self.scale, lanes), low))
            value = nearest(steps) + splat(zero, lanes)
        return convert(
            convert(value, "int32") + splat(as_expr(self.added, "int32"), lanes), self.dtype
        )


def measured(nest: Nest, layer: Layer, data: Array, size: Int, lanes: int) -> Intake:
    """The intake of a `DYNAMIC` layer, from the range of `size` floats. NaN is passed over."""
    beats = [lambda a, b: tir.Select(a < b, a, b), lambda a, b: tir.Select(a > b, a, b)]
    bounds = [nest.variable(constant(0, "float32")) for _ in beats]
    for wide in nest.branch(size >= lanes):
        width = lanes if wide else 1
        zero = constant(0, "float32", width)
        chains = [[nest.variable(zero) for _ in beats] for _ in range(_CHAINS if wide else 1)]
        for step in nest.range(ceil_div(size, len(chains) * width)):
            for at, chain in enumerate(chains):
                start = minimum((step * len(chains) + at) * width, size - width)
                value = nest.keep(data.load(start, width))
                for best, better in zip(chain, beats, strict=True):
                    best.set(better(value, best.value))
        for bound, better, found in zip(bounds, beats, zip(*chains, strict=True), strict=True):
            together = functools.reduce(
                lambda a, b: nest.keep(better(a, b)), (v.value for v in found)
            )
            bound.set(fold_lanes(nest.keep, together, better))
    scale, zero = spread(*(bound.value for bound in bounds))
    return Intake.of(layer, nest.keep(scale), nest.keep(convert(zero, "int32")))
