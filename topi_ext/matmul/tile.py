"""The register tile: a few rows of one operand times one panel of the other.

A row is only a start address and some runs, so windows, strides, groups and slices of channels
need no copy. A last tile that is too tall does its last row again.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from ..builder.functions import fma
from ..builder.nest import Array, Nest, Variable
from ..builder.scalar import Int, ceil_div, estimate, evened, known, minimum
from ..builder.vectors import constant, lanes_of, splat
from ..compat import Expr
from ..targets.cpu import LINE_BYTES, Cpu
from .panels import Panels

Sums = list[list[Variable]]
#: Takes a row, and gives what takes the number of a vector of that row and its value.
Finish = Callable[[Int], Callable[[Int, Expr], None]]


@dataclass(frozen=True)
class Operand:
    """Rows in memory, whose elements meet the rows of a panel.

    Each row is some runs of `length` elements that lie `step` apart. `runs(first, stop)` yields
    the runs [first, stop) of `count`, each as its offset in the row and its first row of weights.
    """

    array: Array
    start: Callable[[Int], Int]
    length: Int
    count: Int = 1
    runs: Callable[[Int, Int], Iterator[tuple[Int, Int]]] = lambda *_: iter([(0, 0)])
    step: Int = 1


@dataclass(frozen=True)
class Panel:
    """`depth` rows of weights from `start` on, and perhaps a row of biases at `bias`."""

    array: Array
    start: Int
    depth: Int
    shape: Panels
    bias: Int | None = None
    #: Whether the weights behind these are wanted next, and may be far away.
    leads: Int = 0


def accumulate(
    nest: Nest,
    sums: Sums,
    array: Array,
    starts: Sequence[Int],
    step: Int,
    weights: Array,
    first: Int,
    length: Int,
    each: Callable[[Int], None] = lambda _: None,
) -> None:
    """Add `length` products to `sums`: rows of `array` from `starts`, by `weights` from `first`."""
    lanes, vectors = lanes_of(sums[0][0].value), len(sums[0])
    for k in nest.range(length):
        at = nest.keep(first + k * (lanes * vectors))
        row = [nest.keep(weights.load(at + vector * lanes, lanes)) for vector in range(vectors)]
        along = k * step
        for start, totals in zip(starts, sums, strict=True):
            x = nest.keep(splat(array.load(start + along), lanes))
            for weight, total in zip(row, totals, strict=True):
                total.set(fma(x, weight, total.value))
        each(k)


def multiply(
    nest: Nest,
    cpu: Cpu,
    operands: Sequence[Operand],
    count: Int,
    height: int,
    panel: Panel,
    finish: Finish,
    unrolled: bool = True,
    most: Int | None = None,
    prepare: Callable[[Int], None] | None = None,
) -> None:
    """`count` rows times `panel`, in tiles of `height` rows.

    Parameters
    ----------
    operands : The parts of each row.
    unrolled : Whether `finish` is short enough to be emitted for each register.
    most : A bound on `count` that depends on shapes only. It lets a panel that is too large for
        the cache be taken in blocks.
    prepare : Called for each row before its tile, to prefetch what `finish` will touch.
    """
    shape, tiles = panel.shape, nest.keep(ceil_div(count, height))
    lanes, vectors = shape.lanes, shape.vectors
    limit = cpu.cache_bytes // (4 * 4 * shape.width)
    in_blocks = most is not None and len(operands) == 1 and estimate(panel.depth, 0) > limit
    in_blocks = in_blocks and operands[0].count is not None and estimate(most, height + 1) > height

    def rows_of(tile: Int) -> list[Int]:
        if known(count) and count % height == 0:
            return [tile * height + row for row in range(height)]
        if known(count) and count > height:
            first = nest.keep(minimum(tile * height, count - height))
            return [first + row for row in range(height)]
        return [nest.keep(minimum(tile * height + row, count - 1)) for row in range(height)]

    def initial(vector: Int) -> Expr:
        if panel.bias is None:
            return constant(0, "float32", lanes)
        return panel.array.load(panel.bias + vector * lanes, lanes)

    def run(tile: Int, rows: Sequence[Int], sums: Sums, block: _Block | None) -> None:
        size = block.size if block else panel.depth
        pace = nest.keep(minimum(ceil_div(shape.width, tiles), LINE_BYTES // 4) * panel.leads)
        for operand in operands:
            starts = [nest.keep(operand.start(row)) for row in rows]
            first, length = (block.first, block.length) if block else (0, operand.length)
            for offset, line in operand.runs(*(block.runs if block else (0, operand.count))):
                line, origin = line + first, block.line if block else 0
                ahead = nest.keep(
                    panel.start
                    + (origin + size) * shape.width
                    + (tile * size + line - origin) * pace
                )

                def lead(k: Int) -> None:
                    if not known(pace) or pace:
                        cpu.prefetch(nest, panel.array, ahead + k * pace, level=2)

                moved = [start + (offset + first * operand.step) for start in starts]
                at = panel.start + line * shape.width
                accumulate(
                    nest, sums, operand.array, moved, operand.step, panel.array, at, length, lead
                )

    if in_blocks:
        partial = nest.scratch((most + height) * shape.width, "float32", "partial")
        for row in nest.range(tiles * height):
            for vector in range(vectors):
                nest.store(partial, row * shape.width + vector * lanes, initial(vector))
        for block in _blocks(nest, operands[0], limit):
            for tile in nest.range(tiles):
                places = [
                    [(tile * height + r) * shape.width + v * lanes for v in range(vectors)]
                    for r in range(height)
                ]
                sums = [[nest.variable(partial.load(at, lanes)) for at in row] for row in places]
                run(
                    tile,
                    [nest.keep(minimum(tile * height + r, count - 1)) for r in range(height)],
                    sums,
                    block,
                )
                for row, totals in zip(places, sums, strict=True):
                    for at, total in zip(row, totals, strict=True):
                        nest.store(partial, at, total.value)
        _finish_from(nest, partial, 0, count, shape, finish)
        return
    spill = None if unrolled else nest.scratch(height * shape.width, "float32", "tile")
    for tile in nest.range(tiles):
        rows = rows_of(tile)
        for row in rows if prepare else ():
            prepare(row)
        biases = [nest.keep(initial(vector)) for vector in range(vectors)]
        sums = [[nest.variable(bias) for bias in biases] for _ in rows]
        run(tile, rows, sums, None)
        for index, (row, totals) in enumerate(zip(rows, sums, strict=True)):
            store = finish(row) if spill is None else None
            for vector, total in enumerate(totals):
                if store:
                    store(vector, total.value)
                else:
                    nest.store(spill, index * shape.width + vector * lanes, total.value)
        if spill is not None:
            _finish_from(nest, spill, rows[0], minimum(count - rows[0], height), shape, finish)


def _finish_from(
    nest: Nest, sums: Array, first: Int, count: Int, shape: Panels, finish: Finish
) -> None:
    for row in nest.range(count):
        store = finish(first + row)
        for vector in nest.range(shape.vectors):
            store(vector, sums.load(row * shape.width + vector * shape.lanes, shape.lanes))


@dataclass(frozen=True)
class _Block:
    """Part of the depth: `length` elements from `first` on, of some `runs`."""

    runs: tuple[Int, Int]
    first: Int
    length: Int
    #: Its first row of weights, and about how many it has.
    line: Int
    size: Int


def _blocks(nest: Nest, operand: Operand, limit: int) -> Iterator[_Block]:
    """Blocks of at most `limit` rows of weights: several short runs, or a piece of a long one."""
    piece = evened(operand.length, limit)
    together = evened(operand.count, max(limit // operand.length, 1))
    for group in nest.range(ceil_div(operand.count, together)):
        runs = group * together, minimum((group + 1) * together, operand.count)
        for part in nest.range(ceil_div(operand.length, piece)):
            first = part * piece
            length = (
                piece
                if operand.length % piece == 0
                else nest.keep(minimum(operand.length - first, piece))
            )
            yield _Block(runs, first, length, runs[0] * operand.length + first, piece * together)
