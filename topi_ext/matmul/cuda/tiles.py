"""The launch of a product.

A block has a tile of the result in its registers. It multiplies one slice of both operands in
shared memory while the next are on their way. Where tiles are too few to fill the GPU, the depth is
cut into pieces, which a second launch adds in order.
"""

import functools
from collections.abc import Callable, Sequence

from ...compat import Expr
from ...scalar import Int, all_of, ceil_div, clamp, equal, estimate, known, product, select
from ...targets import ptx
from ...targets.gpu import BUSY_BLOCKS
from ...targets.grid import Grid, alignment, in_vector, widest
from ...vectors import bits_of, constant
from .operands import Product
from .staging import DEPTH, Side, Stager
from .sums import PlainSums, TensorSums

#: The rows or columns of a tile that a tuner may try; 0 is a rule.
SIDES = (0, 16, 64, 128)

#: The fewest slices of a piece.
_PIECE = 4


def multiply(grid: Grid, work: Product, rows: int = 0, columns: int = 0) -> None:
    """Emit `work`, in tiles of `rows` by `columns`."""
    extents, usual = (work.left.extent, work.right.extent), _sides(work)
    sizes = rows or usual[0], columns or usual[1]
    tiles = product([work.batches, *map(ceil_div, extents, sizes)])
    narrow = grid.has_tensor_cores and work.left.dtype in ptx.FACTORS
    sides = [
        Side(operand, size, operand.dtype if narrow else work.dtype, narrow)
        for operand, size in zip((work.left, work.right), sizes, strict=True)
    ]
    pieces = 1
    if known(work.depth):
        most = work.depth // (_PIECE * DEPTH * in_vector(sides[0].dtype))
        pieces = max(min(BUSY_BLOCKS // estimate(tiles, BUSY_BLOCKS), most), 1)
    grid.method(("tensor cores" if narrow else "tiles") + " in pieces" * (pieces > 1))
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
    is_gathered = bits_of(work.right.dtype) == 8 and work.right.memory is None
    for axis in range(2 if bits_of(work.dtype) == 32 and not is_gathered else 0):
        larger = [*sides[:axis], 128, *sides[axis + 1 :]]
        tiles = estimate(work.batches, 1) * product(map(ceil_div, extents, larger))
        if extents[axis] > 96 and tiles >= BUSY_BLOCKS:
            sides = larger
    return sides[0], sides[1]


def _launch(
    grid: Grid, work: Product, sides: Sequence[Side], pieces: int, store: Callable[..., None]
) -> None:
    kind = TensorSums if sides[0].on_tensor_cores else PlainSums
    deep, threads = DEPTH * in_vector(sides[0].dtype), kind.threads(sides)
    slices, extents = ceil_div(work.depth, deep), [side.operand.extent for side in sides]
    counts = [ceil_div(side.operand.extent, side.lines) for side in sides]
    shape, share = [pieces, work.batches, *counts], ceil_div(slices, pieces)
    # Registers hold one slice that is on its way; asynchronous copies can have two.
    ahead = 2 if all(side.is_copied(grid) for side in sides) else 1
    vectors = [side.lines * DEPTH for side in sides]
    for (piece, batch, *tile), thread in grid.tiles(shape, threads):
        firsts = [at * side.lines for at, side in zip(tile, sides, strict=True)]
        array = grid.shared((ahead + 1) * sum(vectors) * in_vector(work.dtype), work.dtype).array
        stagers = [
            Stager(grid, side, work.depth, batch, first, thread, threads)
            for side, first in zip(sides, firsts, strict=True)
        ]
        sums = kind(grid, work, sides, thread)
        count = slices if pieces == 1 else grid.index(clamp(slices - piece * share, 0, share))

        def tables(turn: Int) -> list[ptx.Table]:
            start = grid.int32(turn % (ahead + 1) * sum(vectors))
            return [
                side.table(grid, array, start + at * vectors[0]) for at, side in enumerate(sides)
            ]

        for turn in grid.range(count + ahead):
            fetched = [
                (each, table, each.fetch(table, (piece * share + turn) * deep))
                for _ in grid.when(turn < count)
                for each, table in zip(stagers, tables(turn), strict=True)
            ]
            for _ in grid.when(turn >= ahead):
                sums.add(tables(turn + 1))
            for _ in grid.when(turn < count):
                for each, table, held in fetched:
                    each.publish(table, held)
            if any(each.is_copied for each in stagers):
                ptx.wait(grid, ahead - 1)
            else:
                grid.barrier()
        finish = functools.partial(store, piece, batch)
        for down, across, values in sums.runs(
            batch, firsts, select(equal(piece, 0), work.depth, 0)
        ):
            row, lanes = firsts[0] + down, alignment(len(values), extents[1])
            for at in range(0, len(values), lanes):
                column = firsts[1] + across + at
                for _ in grid.when(all_of(row < extents[0], column < extents[1])):
                    finish(row, column, values[at : at + lanes])
