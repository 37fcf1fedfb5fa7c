"""The CUDA schedules that move elements and change none: slice and split."""

import functools
from collections.abc import Callable, Sequence
from operator import mul
from typing import Any

from ..builder.lowering import loop_nest
from ..builder.nest import Nest
from ..builder.views import Output, View
from ..compat import Expr, dtype_of, tir
from ..scalar import Int, Keep, fold, known, product, quotient
from ..targets.gpu import BUSY_THREADS, THREADS, Gpu
from ..targets.grid import Grid, alignment, widest
from .bounds import Run, merge_runs, slice_runs
from .compute import sized_runs

#: The vectors that a tuner may give each thread; 0 is `in_flight`'s rule.
UNROLL = (0, 1, 2, 4, 8)
#: A kernel has 4 KiB for its parameters, and a part takes a pointer and perhaps a size.
_PARTS_PER_LAUNCH = 256
#: With more parts, unrolling costs more code than it is worth.
_FEW_PARTS = 8


def in_flight(unroll: int, count: Int, lanes: int, dtype: str) -> int:
    """How many of `count` vectors a thread takes: 32 bytes hide the latency of memory."""
    wanted = min(2 * widest(dtype) // lanes, 4)
    return unroll or (min(wanted, max(count // BUSY_THREADS, 1)) if known(count) else wanted)


def _copy_runs(
    grid: Grid, data: View, output: Output, runs: Callable[[Keep], Sequence[Run]], unroll: int
) -> None:
    """`runs` may read bounds from the device, so only their counts are of use outside a kernel."""
    *rows, length = (count for count, _ in merge_runs(data.shape, runs(_opaque))[1])
    most = widest(data.dtype)
    lanes = alignment(most, length)
    shape = [*rows, quotient(length, lanes)]
    for items in grid.items(product(shape), in_flight(unroll, product(shape), lanes, data.dtype)):
        base, axes, _ = merge_runs(data.shape, runs(grid.keep))
        *strides, step = (stride for _, stride in axes)
        # Loads are as wide as every vector leaves them aligned, and never reach past the end.
        width = 1
        if known(step) and abs(step) <= 2:
            width = alignment(most, lanes * step, product(data.shape), *strides)
        phase = base % width if known(base) else 0
        width = alignment(width, base - phase)
        origin, step, *strides = map(grid.index, [base - phase, step, *strides])
        offsets, vectors = [phase + lane * step for lane in range(lanes)], []
        for item in items:
            *at, vector = grid.coordinates(item, shape)
            start = grid.index(origin + sum(map(mul, at, strides)) + vector * lanes * step)
            vectors.append(_gather(grid, data, start, offsets, width))
        for item, values in zip(items, vectors, strict=True):
            grid.write(output, item * lanes, values)


def _opaque(value: Int) -> Int:
    """A `Keep` that emits nothing, and of whose result one knows as little as of a register."""
    return fold(value) if known(fold(value)) else tir.Var("kept", dtype_of(value))


def _gather(grid: Grid, data: View, start: Int, offsets: Sequence[Int], width: int) -> list[Expr]:
    """The elements at `offsets` from `start`, out of aligned loads of `width`."""
    if width == 1:
        return [grid.read(data, start + offset)[0] for offset in offsets]
    groups = sorted({offset // width for offset in offsets})
    loaded = {group: grid.read(data, start + group * width, width) for group in groups}
    return [loaded[offset // width][offset % width] for offset in offsets]


@loop_nest(threads=THREADS, unroll=UNROLL)
def schedule_slice(
    nest: Nest, gpu: Gpu, data: View, output: Output, *, threads: int, unroll: int, **bounds: Any
) -> None:
    """A thread per vector of the output, with the axes that are taken whole merged."""
    for grid in gpu.grid(nest, [data], threads):
        _copy_runs(grid, data, output, lambda _: slice_runs(data.shape, **bounds), unroll)


@loop_nest(threads=THREADS, unroll=UNROLL)
def schedule_dynamic_slice(
    nest: Nest,
    gpu: Gpu,
    data: View,
    *others: Any,
    axes: Sequence[int] | None,
    onnx: bool,
    threads: int,
    unroll: int,
    **_: object,
) -> None:
    """As `schedule_slice`; each thread reads the bounds itself."""
    *bounds, output = others
    runs = functools.partial(sized_runs, data.shape, bounds, axes, onnx, output.shape)
    for grid in gpu.grid(nest, [data], threads):
        _copy_runs(grid, data, output, runs, unroll)


@loop_nest(threads=THREADS, unroll=UNROLL)
def schedule_split(
    nest: Nest,
    gpu: Gpu,
    data: View,
    *others: Any,
    axis: int,
    threads: int,
    unroll: int,
    **_: object,
) -> None:
    """Read the input once, in order; each thread searches for the part that its vector is in."""
    axis %= len(data.shape)
    rows, tail = product(data.shape[:axis]), product(data.shape[axis + 1 :])
    parts = [(output, product([output.shape[axis], tail])) for output in others[-1]]
    parts = [(output, length) for output, length in parts if not known(length) or length]
    lanes = alignment(widest(data.dtype), *(length for _, length in parts))
    width, skipped = data.shape[axis] * tail, 0
    for grid in gpu.grid(nest, [data], threads):
        for first in range(0, len(parts), _PARTS_PER_LAUNCH):
            batch = parts[first : first + _PARTS_PER_LAUNCH]
            span = _balanced_sum([length for _, length in batch])
            shape = [rows, quotient(span, lanes)]
            rule = in_flight(unroll, product(shape), lanes, data.dtype)
            for items in grid.items(product(shape), rule if len(parts) <= _FEW_PARTS else 1):
                edges = [0]
                for _, length in batch[:-1]:
                    edges.append(grid.index(edges[-1] + length))
                places = [grid.coordinates(item, shape) for item in items]
                vectors = [
                    grid.read(data, row * width + skipped + vector * lanes, lanes)
                    for row, vector in places
                ]
                for (row, vector), values in zip(places, vectors, strict=True):
                    _deliver(grid, batch, edges, row, vector * lanes, values)
            skipped = skipped + span


def _balanced_sum(terms: Sequence[Int]) -> Int:
    """The sum, as an expression shallow enough for TVM's recursive passes."""
    half = len(terms) // 2
    return _balanced_sum(terms[:half]) + _balanced_sum(terms[half:]) if half else terms[0]


def _deliver(
    grid: Grid,
    parts: Sequence[tuple[Output, Int]],
    edges: Sequence[Int],
    row: Int,
    column: Int,
    values: Sequence[Expr],
) -> None:
    """Store `values` in the last of `parts` whose edge is not after `column`."""
    if len(parts) == 1:
        output, length = parts[0]
        grid.write(output, row * length + (column - edges[0]), values)
        return
    half = len(parts) // 2
    for early in grid.branch(column < edges[half]):
        side = slice(half) if early else slice(half, None)
        _deliver(grid, parts[side], edges[side], row, column, values)
