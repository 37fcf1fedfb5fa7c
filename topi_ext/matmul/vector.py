"""A vector times a matrix that is read once, which packing it would not repay."""

from collections.abc import Callable, Iterator

from ..builder.nest import Array, Nest
from ..builder.polynomials import fma
from ..compat import Expr
from ..scalar import Int, ceil_div, maximum, minimum
from ..vectors import constant, splat

#: So many rows are walked side by side, which a prefetcher can still follow.
_ROWS = 16
_VECTORS = 8


def _add_rows(
    nest: Nest,
    lanes: int,
    sums: Array,
    shape: tuple[Int, Int],
    weight: Callable[[Int], Expr],
    load: Callable[[Int, Int, int], Expr],
) -> None:
    """Add to `sums` each row of a matrix times its `weight`. `load` takes (row, column, lanes)."""
    rows, columns = shape

    def add(first: Int, places: list[Int], width: int) -> None:
        totals = [nest.variable(sums.load(at, width)) for at in places]
        for row in nest.range(first, minimum(first + _ROWS, rows)):
            factor = nest.keep(splat(weight(row), width))
            for at, total in zip(places, totals, strict=True):
                total.set(fma(factor, load(row, at, width), total.value))
        for at, total in zip(places, totals, strict=True):
            nest.store(sums, at, total.value)

    for block in nest.range(ceil_div(rows, _ROWS)):
        for start, size in nest.cover(columns, _VECTORS * lanes):
            width = min(size, lanes)
            add(block * _ROWS, [start + at for at in range(0, size, width)], width)


def times(
    nest: Nest,
    lanes: int,
    shape: tuple[Int, Int],
    weight: Callable[[Int], Expr],
    load: Callable[[Int, Int, int], Expr],
) -> Iterator[tuple[Int, Expr]]:
    """`_add_rows` from zero; yields (column, vector) to cover the result."""
    sums = nest.scratch(maximum(shape[1], 2), "float32", "sums")
    for at, width in nest.sweep(shape[1], lanes):
        nest.store(sums, at, constant(0, "float32", width))
    _add_rows(nest, lanes, sums, shape, weight, load)
    for at, width in nest.sweep(shape[1], lanes):
        yield at, sums.load(at, width)
