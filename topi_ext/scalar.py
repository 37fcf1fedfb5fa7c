"""Arithmetic on values that are known either now (Python) or only at run time (TIR).

Geometry written with these functions serves type relations, shape functions and kernels alike.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from .compat import HAS_RELAY, Analyzer, Expr, Tensor, dtype_of, tir

__all__ = [
    "Bool",
    "Int",
    "Keep",
    "all_of",
    "any_of",
    "as_expr",
    "ceil_div",
    "clamp",
    "dims",
    "equal",
    "estimate",
    "fold",
    "inline",
    "known",
    "maximum",
    "minimum",
    "negate",
    "product",
    "provably_equal",
    "quotient",
    "ravel",
    "remainder",
    "select",
    "te_shape",
    "unequal",
    "unravel",
    "wide",
]

#: A Python int, or an integer expression.
Int: TypeAlias = Any
#: A Python bool, or a boolean expression.
Bool: TypeAlias = Any
#: Names a value that is used more than once: `Nest.keep`, or `inline` in a compute.
Keep = Callable[[Expr], Expr]


def inline(value: Expr) -> Expr:
    """The `Keep` of a compute, which has no registers."""
    return value


def known(*values: Any) -> bool:
    """Whether all `values` are known at compile time."""
    return (
        isinstance(values[0], int) if len(values) == 1 else all(map(int.__instancecheck__, values))
    )


def fold(value: Any) -> Any:
    """`value` as a Python int if it is a constant, else as an expression."""
    if type(value) is int:
        return value
    if hasattr(type(value), "asobject"):  # `==` on expressions gives a deferred object
        value = value.asobject()
    return int(value.value) if isinstance(value, tir.IntImm) else value


def wide(value: Int) -> Int:
    """`value` in a form whose arithmetic does not wrap at 32 bits."""
    value = fold(value)
    return value if known(value) else value.astype("int64")


def as_expr(value: Int, dtype: str = "int64") -> Expr:
    """`value` as an expression of `dtype`."""
    if isinstance(value, int | float):
        return tir.const(value, dtype)
    return value if dtype_of(value) == dtype else tir.Cast(dtype, value)


def dims(tensor: Tensor) -> tuple[Int, ...]:
    """The extents of a tensor or buffer."""
    return tuple(wide(_uncast(extent)) for extent in tensor.shape)


def te_shape(shape: Iterable[Int]) -> list[Int]:
    """The inverse of `dims`: TOPI recognizes equal extents only as the same variable.

    Relay's dynamic extents are int32, and it cannot bind a buffer that has wider ones beside them.
    """
    extents = [_uncast(fold(extent)) for extent in shape]
    return [x if known(x) or not HAS_RELAY else as_expr(x, "int32") for x in extents]


def _uncast(extent: Int) -> Int:
    whole = isinstance(extent, tir.Cast) and dtype_of(extent.value) in ("int32", "int64")
    return extent.value if whole else extent


def _pair(static: Callable[..., int], dynamic: Callable[..., Expr]) -> Callable[[Int, Int], Int]:
    def apply(a: Int, b: Int) -> Int:
        a, b = fold(a), fold(b)
        return static(a, b) if known(a, b) else fold(dynamic(*_matched(a, b)))

    return apply


def _matched(a: Int, b: Int) -> tuple[Expr, Expr]:
    types = {dtype_of(v) for v in (a, b) if not known(v)}
    fits = all(abs(v) < 2**31 for v in (a, b) if known(v))
    dtype = types.pop() if len(types) == 1 and fits else "int64"
    return as_expr(a, dtype), as_expr(b, dtype)


minimum = _pair(min, tir.Min)
maximum = _pair(max, tir.Max)
equal = _pair(operator.eq, tir.EQ)
unequal = _pair(operator.ne, tir.NE)
#: Division and remainder of values that are not negative: no sign correction is emitted.
quotient = _pair(operator.floordiv, tir.truncdiv)
remainder = _pair(operator.mod, tir.truncmod)


def clamp(value: Int, low: Int, high: Int) -> Int:
    """`value` moved into [low, high]; `high` wins if the range is empty."""
    return minimum(maximum(value, low), high)


def ceil_div(a: Int, b: Int) -> Int:
    """`a / b` rounded up, for a >= 0 and b > 0."""
    return quotient(a + (b - 1), b)


def select(condition: Bool, yes: Int, no: Int) -> Int:
    """`yes if condition else no`, for integers."""
    condition = fold(condition)
    if known(condition):
        return yes if condition else no
    return tir.Select(condition, *_matched(fold(yes), fold(no)))


def all_of(*conditions: Bool) -> Bool:
    """The conjunction of `conditions`."""
    folded = [fold(condition) for condition in conditions]
    if not all(condition for condition in folded if known(condition)):
        return False
    unknown = [condition for condition in folded if not known(condition)]
    return functools.reduce(tir.And, unknown) if unknown else True


def negate(condition: Bool) -> Bool:
    """The negation of `condition`."""
    condition = fold(condition)
    return not condition if known(condition) else tir.Not(condition)


def any_of(*conditions: Bool) -> Bool:
    """The disjunction of `conditions`."""
    return negate(all_of(*map(negate, conditions)))


def product(values: Iterable[Int]) -> Int:
    """The product of `values`."""
    return fold(math.prod(values))


def provably_equal(a: Int, b: Int) -> bool:
    """Whether `a` equals `b` whatever happens at run time."""
    a, b = wide(a), wide(b)
    if known(a, b):
        return bool(a == b)
    return bool(Analyzer().can_prove_equal(as_expr(a), as_expr(b)))


def estimate(value: Int, guess: int) -> int:
    """`value` if it is known, else `guess`. For choices that affect speed only."""
    value = fold(value)
    return value if known(value) else guess


def ravel(indices: Sequence[Int], shape: Sequence[Int]) -> Int:
    """The row-major position of `indices` in `shape`."""
    position = 0
    for index, extent in zip(indices, shape, strict=True):
        position = position * extent + index
    return fold(position)


def unravel(position: Int, shape: Sequence[Int]) -> list[Int]:
    """The inverse of `ravel`, for a position inside `shape`."""
    indices = []
    for extent in reversed(shape[1:]):
        extent = max(extent, 1) if known(extent) else extent  # nothing is inside an empty shape
        indices.append(remainder(position, extent))
        position = quotient(position, extent)
    return [position, *reversed(indices)][: len(shape)]


def part_of(count: Int, index: Int, parts: Int) -> tuple[Int, Int]:
    """The range of part `index`, if [0, count) is cut into nearly equal `parts`."""
    return quotient(count * index, parts), quotient(count * (index + 1), parts)


def evened(extent: Int, most: Int) -> Int:
    """The size of the fewest equal pieces of at most `most` that cover `extent`."""
    return maximum(ceil_div(extent, maximum(ceil_div(extent, most), 1)), 1)


class Pieces:
    """A run of `length`, cut into `count` pieces of one `size`.

    That is a multiple of `grain`, so the last does again up to one of those for each piece.
    """

    def __init__(self, length: Int, count: Int, grain: int = 64) -> None:
        self.length, self.count = length, count
        self._whole = known(count) and count == 1
        rounded = ceil_div(ceil_div(length, count), grain) * grain
        self.size = length if self._whole else minimum(rounded, length)

    @classmethod
    def of(cls, length: Int, most: int, grain: int = 64) -> "Pieces":
        """The fewest pieces of at most `most`, rounded up to a multiple of `grain`."""
        return cls(length, maximum(ceil_div(length, ceil_div(most, grain) * grain), 1), grain)

    def start(self, piece: Int) -> Int:
        """Where a piece starts."""
        return 0 if self._whole else minimum(piece * self.size, self.length - self.size)


def strides_of(shape: Sequence[Int]) -> list[Int]:
    """How far apart the elements of a dense tensor lie along each axis."""
    return [product(shape[axis + 1 :]) for axis in range(len(shape))]
