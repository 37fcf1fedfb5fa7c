"""A product as the tile sees it."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...builder.views import View
from ...compat import Expr, tir
from ...reduce.reductions import working_type
from ...scalar import Bool, Int, as_expr, estimate
from ...targets.grid import Grid, alignment, in_vector
from ...vectors import bits_of, convert, like
from ..compute import broadcast

#: From (batch, line): the function that gives for a depth its position, and whether it has one.
Locate = Callable[[Int, Int], Callable[[Int], tuple[Int, Bool]]]


def summed_as(dtype: str) -> str:
    """The type of a tile's registers. Narrow integers wrap alike in 32 bits."""
    return "int32" if "int" in dtype and bits_of(dtype) < 32 else working_type(dtype)


def zero_unless(condition: Bool, values: Sequence[Expr]) -> list[Expr]:
    """Unlike `Grid.choose`, it emits nothing, and so does not wait for the loads of `values`."""
    return [tir.Select(as_expr(condition, "bool"), each, like(each, 0)) for each in values]


@dataclass(frozen=True)
class Operand:
    """`extent` lines, which are the rows or the columns of the result, as deep as the product."""

    extent: Int
    dtype: str
    #: Whether neighbours in memory are one step of the depth apart, and not one line.
    along_depth: bool
    #: How many neighbours one access may take: a power of two.
    lanes: int
    #: From (batch, line, lanes): the function that loads as many neighbours at a depth.
    open: Callable[[Int, Int, int], Callable[[Int], Sequence[Expr]]]
    #: Where its values lie as they are, if they do.
    memory: tuple[View, Locate] | None = None
    #: From (batch, line): an int32 that is taken from all its values.
    zero: Callable[[Int, Int], Expr] | None = None

    @classmethod
    def stored(
        cls, grid: Grid, view: View, extent: Int, along_depth: bool, lanes: int, locate: Locate
    ) -> "Operand":
        """Elements of `view`, and zeros where there is none."""

        def open_line(batch: Int, line: Int, count: int) -> Callable[[Int], list[Expr]]:
            place = locate(batch, line)

            def load(at: Int) -> list[Expr]:
                position, inside = place(at)
                values = grid.read(view, position, count)
                return zero_unless(inside, [convert(x, summed_as(view.dtype)) for x in values])

            return load

        return cls(extent, view.dtype, along_depth, lanes, open_line, (view, locate))


@dataclass(frozen=True)
class Product:
    """`batches` products."""

    batches: Int
    left: Operand
    right: Operand
    depth: Int
    #: From (batch, row, column, the sums of neighbouring columns).
    store: Callable[[Int, Int, Int, Sequence[Expr]], None]

    @property
    def dtype(self) -> str:
        """That of the sums."""
        return summed_as(self.left.dtype)


def matrices(
    grid: Grid, view: View, shape: Sequence[Int], strides: Sequence[Int], batch: Sequence[Int]
) -> Operand:
    """`view` as an operand [..., lines, depth], whose leading axes broadcast to `batch`."""
    (*leading, lines, depth), (*steps, pitch, step) = shape, strides
    along_depth = estimate(step, 0) == 1 and estimate(depth, 0) != 1
    run, apart, other = (depth, step, pitch) if along_depth else (lines, pitch, step)
    most = alignment(in_vector(view.dtype), run, other, *steps) if estimate(apart, 0) == 1 else 1

    def locate(number: Int, line: Int) -> Callable[[Int], tuple[Int, Bool]]:
        index = broadcast(grid.coordinates(number, batch), leading)
        start = grid.index(sum(map(operator.mul, index, steps)) + line * pitch)
        return lambda at: (start + at * step, True)

    return Operand.stored(grid, view, lines, along_depth, most, locate)
