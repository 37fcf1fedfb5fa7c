"""Numbers on their way into a layer. For integers, ``real = (integer - zero) * scale``."""

from dataclasses import dataclass

from ...builder.nest import Array, Nest
from ...compat import Expr
from ...matmul import words
from ...quantize.linear import range_of, spread, to_bytes
from ...scalar import Int, as_expr
from ...vectors import convert, lanes_of, splat
from ..layers import Layer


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
            return cls(layer.operand_dtype)
        zero = layer.quantized_input[1] if zero is None else zero
        return cls(layer.operand_dtype, layer.blank(zero) - zero, zero, scale)

    def blank(self, lanes: int) -> Expr:
        """What stands for a real zero."""
        value = 0 if self.zero is None else self.zero + self.added
        return splat(convert(as_expr(value, "int32"), self.dtype), lanes)

    def held(self, value: Expr) -> Expr:
        """A vector of the input, as the layer holds it."""
        if self.zero is None:
            return words.rounded(value) if self.dtype == words.BFLOAT16 else value
        lanes = lanes_of(value)
        if self.scale is not None:
            value = to_bytes(value, self.scale, as_expr(self.zero, "int32"))
        return convert(
            convert(value, "int32") + splat(as_expr(self.added, "int32"), lanes), self.dtype
        )


def measured(nest: Nest, layer: Layer, data: Array, size: Int, lanes: int) -> Intake:
    """The intake of a `DYNAMIC` layer, from the range of `size` floats."""
    scale, zero = spread(*range_of(nest, data.load, size, lanes))
    return Intake.of(layer, nest.keep(scale), nest.keep(convert(zero, "int32")))
