"""The tile that every product takes on a GPU: matrices, convolutions, floats and integers.

A block of 16 by 16 threads has a tile of the result in its registers. It copies a slice of both
operands into shared memory, and loads the next slice while it multiplies that one. Where tiles are
too few to fill the GPU, the depth is cut into pieces, which a second launch adds in order.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..compat import Expr, tir
from ..scalar import Bool, Int, all_of, as_expr, ceil_div, clamp, estimate, known, minimum, product
from ..targets.gpu import BUSY_BLOCKS
from ..targets.grid import Grid, alignment, widest
from ..vectors import bits_of, constant, convert, like

#: The rows or columns of a tile that a tuner may try; 0 is a rule.
SIDES = (0, 16, 64, 128)

_THREADS_ACROSS = 16
_THREADS = _THREADS_ACROSS**2
_SLICE = 16
#: The least depth of a piece.
_PIECE = 64


@dataclass(frozen=True)
class Operand:
    """`extent` lines, which are the rows or the columns of the result, as deep as the product."""

    extent: Int
    #: Whether neighbours in memory are one step of the depth apart, and not one line.
    along_depth: bool
    #: How many neighbours one access may take: a power of two.
    lanes: int
    #: From (batch, line, lanes): the function that loads as many neighbours at a depth.
    open: Callable[[Int, Int, int], Callable[[Int], Sequence[Expr]]]


@dataclass(frozen=True)
class Product:
    """`batches` products, summed in `dtype`."""

    batches: Int
    left: Operand
    right: Operand
    depth: Int
    dtype: str
    #: From (batch, row, column, the sums of neighbouring columns).
    store: Callable[[Int, Int, Int, Sequence[Expr]], None]


def zero_unless(condition: Bool, values: Sequence[Expr]) -> list[Expr]:
    """Unlike `Grid.choose`, it emits nothing, and so does not wait for the loads of `values`."""
    return [tir.Select(as_expr(condition, "bool"), each, like(each, 0)) for each in values]


def multiply(grid: Grid, work: Product, rows: int = 0, columns: int = 0) -> None:
    """Emit `work`, in tiles of `rows` by `columns`."""
    extents, usual = (work.left.extent, work.right.extent), _sides(work)
    sides = rows or usual[0], columns or usual[1]
    tiles = product([work.batches, *map(ceil_div, extents, sides)])
    pieces = 1
    if known(work.depth):
        pieces = max(min(BUSY_BLOCKS // estimate(tiles, BUSY_BLOCKS), work.depth // _PIECE), 1)
    grid.method("tiles" if pieces == 1 else "tiles in pieces")
    if pieces == 1:
        _launch(grid, work, sides, 1, lambda _, *result: work.store(*result))
        return
    lanes, size = alignment(widest(work.dtype), extents[1]), work.batches * product(extents)
    for partials in grid.workspace(pieces * size, work.dtype):

        def keep(piece: Int, batch: Int, row: Int, column: Int, sums: Sequence[Expr]) -> None:
            at = piece * size + (batch * extents[0] + row) * extents[1] + column
            grid.write(partials, at, sums)

        _launch(grid, work, sides, pieces, keep)
        for (item,) in grid.items(size // lanes):
            totals = [grid.variable(constant(0, work.dtype)) for _ in range(lanes)]
            for piece in grid.range(pieces):
                values = grid.read(partials, piece * size + item * lanes, lanes)
                for total, value in zip(totals, values, strict=True):
                    total.set(total.value + value)
            *at, vector = grid.coordinates(item, [work.batches, extents[0], extents[1] // lanes])
            work.store(at[0], at[1], vector * lanes, [total.value for total in totals])


def _sides(work: Product) -> tuple[int, int]:
    """A larger tile loads less for each product, but leaves fewer blocks."""
    extents = [estimate(each.extent, 256) for each in (work.left, work.right)]
    sides = [16 if extent <= 32 else 64 for extent in extents]
    for axis in range(2 if bits_of(work.dtype) == 32 else 0):
        larger = [*sides[:axis], 128, *sides[axis + 1 :]]
        tiles = estimate(work.batches, 1) * product(map(ceil_div, extents, larger))
        if extents[axis] > 96 and tiles >= BUSY_BLOCKS:
            sides = larger
    return sides[0], sides[1]


class _Side:
    """One operand's part in a block: `side` lines from `first` on, in a slice of shared memory."""

    def __init__(
        self,
        grid: Grid,
        work: Product,
        operand: Operand,
        side: int,
        batch: Int,
        first: Int,
        thread: Int,
    ) -> None:
        self.grid, self.work, self.operand, self.side = grid, work, operand, side
        #: The neighbouring lines that a thread multiplies.
        self.run = min(side // _THREADS_ACROSS, widest(work.dtype))
        self.pitch = side + widest(work.dtype)  # so that a store down a column spreads over banks
        self.slice = grid.shared(_SLICE * self.pitch, work.dtype)
        self.lanes = lanes = min(operand.lanes, self.run)
        #: For each vector that this thread copies: its line and depth in the slice, and its load.
        self.copies = []
        for turn in range(side * _SLICE // lanes // _THREADS):
            item = turn * _THREADS + thread
            if operand.along_depth:
                line, step = item // (_SLICE // lanes), item % (_SLICE // lanes) * lanes
            else:
                line, step = item % (side // lanes) * lanes, item // (side // lanes)
            last = operand.extent - (1 if operand.along_depth else lanes)
            load = operand.open(batch, grid.index(minimum(first + line, last)), lanes)
            self.copies.append((line, step, load))

    def fetch(self, start: Int) -> list[list[Expr]]:
        """Start to load this thread's part of the slice from depth `start` on."""
        grid, depth, fetched = self.grid, self.work.depth, []
        last = depth - (self.lanes if self.operand.along_depth else 1)
        whole = known(depth) and depth % _SLICE == 0
        for _, step, load in self.copies:
            values = load(grid.index(start + step if whole else minimum(start + step, last)))
            values = [convert(each, self.work.dtype) for each in values]
            fetched.append(zero_unless(whole or start + step < depth, values))
        return fetched

    def publish(self, fetched: Sequence[Sequence[Expr]]) -> None:
        """Put that into shared memory, where lines lie side by side."""
        for (line, step, _), values in zip(self.copies, fetched, strict=True):
            if not self.operand.along_depth:
                self.grid.write(self.slice, step * self.pitch + line, values)
                continue
            for lane, value in enumerate(values):
                self.grid.store(self.slice.array, (step + lane) * self.pitch + line, value)

    def runs(self, place: Int) -> list[Int]:
        """Where the lines start that the threads at `place` multiply."""
        return [at + place * self.run for at in range(0, self.side, _THREADS_ACROSS * self.run)]

    def read(self, step: Int, place: Int) -> list[Expr]:
        """Those lines, at one depth of the slice."""
        starts = (step * self.pitch + start for start in self.runs(place))
        return [each for at in starts for each in self.grid.read(self.slice, at, self.run)]


def _launch(
    grid: Grid, work: Product, sides: Sequence[int], pieces: int, store: Callable[..., None]
) -> None:
    operands, slices = (work.left, work.right), ceil_div(work.depth, _SLICE)
    counts = [ceil_div(each.extent, side) for each, side in zip(operands, sides, strict=True)]
    shape, share = [pieces, work.batches, *counts], ceil_div(slices, pieces)
    for block, thread in grid.blocks(product(shape), _THREADS):
        piece, batch, *tile = grid.coordinates(block, shape)
        top, front = firsts = [at * side for at, side in zip(tile, sides, strict=True)]
        left, right = both = [
            _Side(grid, work, operand, side, batch, first, thread)
            for operand, side, first in zip(operands, sides, firsts, strict=True)
        ]
        down, across = thread // _THREADS_ACROSS, thread % _THREADS_ACROSS
        height, width = (side // _THREADS_ACROSS for side in sides)
        zero = constant(0, work.dtype)
        sums = [[grid.variable(zero) for _ in range(width)] for _ in range(height)]
        count = slices if pieces == 1 else grid.index(clamp(slices - piece * share, 0, share))

        for turn in grid.range(count + 1):
            fetched = [
                (each, each.fetch((piece * share + turn) * _SLICE))
                for _ in grid.when(turn < count)
                for each in both
            ]
            for _ in grid.when(turn > 0):
                for step in grid.range(_SLICE):
                    values = right.read(step, across)
                    for totals, factor in zip(sums, left.read(step, down), strict=True):
                        for total, value in zip(totals, values, strict=True):
                            total.set(tir.Add(total.value, factor * value))
            grid.barrier()
            for _ in grid.when(turn < count):
                for each, values in fetched:
                    each.publish(values)
            grid.barrier()
        rows = [top + start + i for start in left.runs(down) for i in range(left.run)]
        lanes = alignment(right.run, work.right.extent)
        columns = [front + at + i for at in right.runs(across) for i in range(0, right.run, lanes)]
        finish = functools.partial(store, piece, batch)
        for row, totals in zip(rows, sums, strict=True):
            for number, column in enumerate(columns):
                for _ in grid.when(all_of(row < work.left.extent, column < work.right.extent)):
                    finish(row, column, [x.value for x in totals[number * lanes :][:lanes]])
