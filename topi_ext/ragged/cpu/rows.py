"""The CPU schedules of ragged ops that move rows.

Threads share output rows, not sequences, so one long sequence keeps them all busy.
"""

from collections.abc import Callable, Iterator
from typing import Any

from ...builder.lowering import LoopNest, loop_nest
from ...builder.nest import Nest
from ...builder.shuffles import strided
from ...builder.views import Output, View
from ...copy.cpu import UNROLL, stream, vectors
from ...scalar import Int, all_of, as_expr, clamp, known, maximum, minimum, product
from ...targets.cpu import Cpu
from ...vectors import bits_of, constant, splat
from ..bags import filler
from ..rows import Piece, RowMap, edges
from ..search import last_not_after


def _sequences(
    nest: Nest, cpu: Cpu, rows: Int, row_bytes: Int, count: Int, edge: Callable[[Int], Int]
) -> Iterator[tuple[Int, Int, Int]]:
    """Yields (sequence, first row, end row) of each task, for the sequences that it touches."""
    for begin, end in cpu.share(nest, rows, row_bytes):
        begin, end = nest.keep(begin), nest.keep(end)
        first, last = (last_not_after(nest, count, edge, row) for row in (begin, end - 1))
        for sequence in nest.range(first, last + 1):
            yield sequence, begin, end


def schedule_row_map(make: Callable[..., RowMap]) -> LoopNest:
    """The schedule of the op that `make` describes."""

    def emit(nest: Nest, cpu: Cpu, *views: Any, unroll: int, **attributes: Any) -> None:
        *inputs, output = views
        rows = make(*inputs, **attributes)
        traffic = rows.width * (bits_of(output.dtype) // 4)
        for sequence, begin, end in _sequences(
            nest, cpu, rows.rows, traffic, rows.count, rows.edge
        ):
            start = nest.keep(rows.edge(sequence))
            for piece in rows.pieces(sequence):
                first = nest.keep(maximum(start, begin))
                stop = nest.keep(start + piece.count)
                count = nest.keep(minimum(stop, end) - first)
                source = nest.keep(piece.first + (first - start) * piece.step)
                _copy(nest, cpu, rows, piece, output, (source, first, count), unroll)
                start = stop

    return LoopNest(emit, {"unroll": UNROLL})


def _copy(
    nest: Nest,
    cpu: Cpu,
    rows: RowMap,
    piece: Piece,
    output: Output,
    span: tuple[Int, Int, Int],
    unroll: int,
) -> None:
    """Copy `count` rows of `piece` from row `source` on, to the output rows from `target` on."""
    source, target, count = span
    data, width = piece.source, rows.width
    single = known(width) and width == 1
    # A fused op with one value per column can be vectorized only within a row.
    by_row = not single and (
        output.epilogue is not None or (known(piece.count) and piece.count == 1)
    )
    if not by_row and (piece.step == 1 or piece.scalar or single):
        for at, size in stream(nest, cpu, output, target * width, count * width, unroll):
            if piece.step == 0:
                value = splat(data.load(0 if piece.scalar else source), size)
            else:
                value = strided(data.load, source * width + at * piece.step, piece.step, size)
            output.store(target * width + at, value)
        return
    for row in nest.range(count):
        for at, size in stream(nest, cpu, output, (target + row) * width, width, unroll):
            origin = (source + row * piece.step) * width
            value = splat(data.load(0), size) if piece.scalar else data.load(origin + at, size)
            output.within(rows.row_axes).store((target + row) * width + at, value)


@loop_nest(unroll=UNROLL)
def schedule_context(
    nest: Nest,
    cpu: Cpu,
    data: View,
    offsets: View,
    output: Output,
    *,
    start: int,
    size: int,
    pad_value: float,
    unroll: int,
) -> None:
    """The context of a row is one run of the input, clipped to its sequence."""
    rows, width, edge = data.shape[0], product(data.shape[1:]), edges(offsets)
    length, lanes, output = size * width, cpu.lanes(data.dtype), output.within(1)
    traffic = length * (bits_of(data.dtype) // 8)
    for sequence, begin, end in _sequences(nest, cpu, rows, traffic, offsets.shape[0] - 1, edge):
        low, high = nest.keep(edge(sequence)), nest.keep(edge(sequence + 1))
        for row in nest.range(nest.keep(maximum(low, begin)), minimum(high, end)):
            source = (row + start) * width
            for inside in nest.branch(all_of(row + start >= low, row + start + size <= high)):
                first, stop = 0, length
                if not inside:
                    for at, count in vectors(nest, length, lanes, 1):
                        output.store(row * length + at, filler(pad_value, data.dtype, count))
                    first, stop = (
                        nest.keep(clamp(at - row - start, 0, size) * width) for at in (low, high)
                    )
                for at, count in vectors(nest, stop - first, lanes, unroll if inside else 1):
                    output.store(row * length + first + at, data.load(source + first + at, count))


@loop_nest()
def schedule_lengths_to_offsets(nest: Nest, cpu: Cpu, lengths: View, output: Output) -> None:
    """One add and one store per sequence: quicker than waking a thread."""
    total = nest.variable(constant(0, "int64"))
    output.store(0, total.value)
    for sequence in nest.range(lengths.shape[0]):
        total.set(total.value + as_expr(lengths[sequence]))
        output.store(sequence + 1, total.value)
