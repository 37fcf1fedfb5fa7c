"""The CUDA schedules of ragged ops that move rows, and the scan of their lengths.

Threads share output vectors, not sequences, so one long sequence keeps the whole GPU busy. Each
finds its sequence by a binary search of the offsets, which stay in the cache.
"""

from collections.abc import Callable
from typing import Any

from ...builder.lowering import LoopNest, loop_nest
from ...builder.nest import Nest
from ...builder.views import Output, View
from ...compat import Expr, tir
from ...copy.cuda import UNROLL, in_flight
from ...scalar import (
    Int,
    all_of,
    as_expr,
    ceil_div,
    clamp,
    equal,
    estimate,
    product,
    provably_equal,
    quotient,
    select,
)
from ...targets.gpu import THREADS, Gpu
from ...targets.grid import WARP, Grid, alignment, widest
from ...vectors import constant
from ..bags import filler
from ..rows import RowMap, edges
from ..search import last_not_after

#: The lengths that each thread of the scan sums by itself.
_SCANNED = 4


def _sequence_of(grid: Grid, count: Int, edge: Callable[[Int], Int], row: Int) -> Int:
    """The sequence that holds `row`. If all have one length, that takes no search."""
    any_sequence = tir.Var("sequence", "int64")
    if provably_equal(edge(any_sequence), any_sequence * edge(1)):
        return grid.index(quotient(row, edge(1)))
    return last_not_after(
        grid, count, lambda sequence: as_expr(edge(sequence), grid.index_type), row
    )


def schedule_row_map(make: Callable[..., RowMap]) -> LoopNest:
    """The schedule of the op that `make` describes."""

    def emit(
        nest: Nest, gpu: Gpu, *views: Any, threads: int, unroll: int, **attributes: Any
    ) -> None:
        *inputs, output = views
        rows = make(*inputs, **attributes)
        lanes = alignment(widest(output.dtype), rows.width)
        shape = [rows.rows, quotient(rows.width, lanes)]
        unroll = in_flight(unroll, product(shape), lanes, output.dtype)
        for grid in gpu.grid(nest, views, threads):
            for items in grid.items(product(shape), unroll):
                places = [grid.coordinates(item, shape) for item in items]
                vectors = [_fetch(grid, rows, row, at * lanes, lanes) for row, at in places]
                for item, values in zip(items, vectors, strict=True):
                    grid.write(output, item * lanes, values)

    return LoopNest(emit, {"threads": THREADS, "unroll": UNROLL})


def _fetch(grid: Grid, rows: RowMap, row: Int, column: Int, lanes: int) -> list[Expr]:
    """A vector of an output row, from the piece of its sequence that holds it."""
    sequence = _sequence_of(grid, rows.count, rows.edge, row)
    pieces, place = rows.pieces(sequence), grid.index(row - rows.edge(sequence))
    result = [grid.variable(constant(0, pieces[0].source.array.dtype)) for _ in range(lanes)]
    for piece in pieces:
        count = grid.index(piece.count)
        for _ in grid.when(len(pieces) == 1 or all_of(place >= 0, place < count)):
            if piece.scalar:
                values = grid.read(piece.source, 0) * lanes
            else:
                source = grid.index(piece.first + place * piece.step)
                values = grid.read(piece.source, source * rows.width + column, lanes)
            for variable, value in zip(result, values, strict=True):
                variable.set(value)
        place = place - count
    return [variable.value for variable in result]


@loop_nest(threads=THREADS)
def schedule_context(
    nest: Nest,
    gpu: Gpu,
    data: View,
    offsets: View,
    output: Output,
    *,
    start: int,
    size: int,
    pad_value: float,
    threads: int,
) -> None:
    """A thread finds the sequence of its row once, and copies its vector of each neighbour."""
    rows, width, edge = data.shape[0], product(data.shape[1:]), edges(offsets)
    lanes = alignment(widest(data.dtype), width)
    shape = [rows, quotient(width, lanes)]
    for grid in gpu.grid(nest, [data, offsets, output], threads):
        for (item,) in grid.items(product(shape)):
            row, vector = grid.coordinates(item, shape)
            sequence = _sequence_of(grid, offsets.shape[0] - 1, edge, row)
            low, high = grid.index(edge(sequence)), grid.index(edge(sequence + 1))
            for i in grid.range(size):
                wanted = as_expr(row) + (i + as_expr(start))
                source = grid.index(clamp(wanted, low, high - 1))
                values = grid.read(data, source * width + vector * lanes, lanes)
                values = grid.choose(equal(source, wanted), values, filler(pad_value, data.dtype))
                grid.write(output, (row * size + i) * width + vector * lanes, values)


@loop_nest(threads=(1024, *THREADS))
def schedule_lengths_to_offsets(
    nest: Nest, gpu: Gpu, lengths: View, output: Output, *, threads: int
) -> None:
    """One block scans a stretch at a time: within threads, within warps, and across them."""
    count, zero = lengths.shape[0], constant(0, "int64")
    for grid in gpu.grid(nest, [lengths, output], threads):
        warps = min(grid.threads // WARP, ceil_div(estimate(count, 2**31) + 1, WARP * _SCANNED))
        stretch = warps * WARP * _SCANNED
        for _, thread in grid.blocks(1, warps * WARP):
            board, carry = grid.shared(warps, "int64"), grid.variable(zero)
            for turn in grid.range(ceil_div(count + 1, stretch)):
                first, sums = grid.index(turn * stretch + thread * _SCANNED), [zero]
                for i in range(_SCANNED):
                    length = tir.if_then_else(first + i < count, as_expr(lengths[first + i]), zero)
                    sums.append(grid.keep(sums[-1] + length))
                in_warp = _warp_scan(grid, sums[-1], thread)
                for _ in grid.when(equal(thread % WARP, WARP - 1)):
                    grid.write(board, thread // WARP, [in_warp])
                grid.barrier()
                before = grid.variable(carry.value + in_warp - sums[-1])
                for warp in grid.range(warps):
                    (total,) = grid.read(board, warp)
                    before.set(before.value + select(warp < thread // WARP, total, 0))
                    carry.set(carry.value + total)
                grid.barrier()
                for i in range(_SCANNED):
                    for _ in grid.when(first + i <= count):
                        grid.write(output, first + i, [before.value + sums[i]])


def _warp_scan(grid: Grid, value: Expr, thread: Int) -> Expr:
    """The sum of `value` over the lanes of the warp up to and including this one."""
    for power in range(WARP.bit_length() - 1):
        earlier = grid.shuffle("up", value, 2**power)
        value = grid.keep(value + select(thread % WARP >= 2**power, earlier, 0))
    return value
