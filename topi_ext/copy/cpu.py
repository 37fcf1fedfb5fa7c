"""The CPU schedules that move elements and change none: slice, split, concat and transpose."""

from collections.abc import Iterator, Sequence
from functools import partial
from operator import mul
from typing import Any

from ..builder.lowering import loop_nest
from ..builder.nest import Nest
from ..builder.shuffles import joined, strided, strided_halves, transposed
from ..builder.views import Output, View
from ..scalar import (
    Int,
    Pieces,
    all_of,
    as_expr,
    ceil_div,
    equal,
    fold,
    known,
    maximum,
    minimum,
    product,
    quotient,
    strides_of,
    unravel,
)
from ..targets.cpu import Cpu
from ..vectors import bits_of, holding_lanes
from .bounds import Run, merge_runs, slice_runs
from .compute import sized_runs
from .short import ShortRows

UNROLL = (4, 1, 2, 8)
#: A run longer than this many elements is shared among threads.
_PIECE = 16384
#: A shorter row does not repay the divisions that would find it.
_LONG_ROW = 256
#: So much input stays in the first cache while each part takes its share.
_NEAR_BYTES = 4096
#: The rows that a transposition takes at a time.
_STRIP = 64
#: With a larger step, each vector load would give too few of the wanted elements, or of the bytes.
_MOST_STEP, _MOST_BYTE_STEP = 8, 15


def vectors(nest: Nest, count: Int, lanes: int, unroll: int) -> Iterator[tuple[Int, int]]:
    """Cover [0, count) with vectors, `unroll` to a loop iteration; yields (position, lanes)."""
    if known(count) and lanes < count < 2 * unroll * lanes and count % lanes:
        last = holding_lanes(count % lanes)  # a wider one would more often straddle two lines
        yield from nest.sweep(count - count % lanes, lanes)
        yield count - last, last
        return
    for long in nest.branch(count >= 2 * unroll * lanes):
        if not long:
            yield from nest.sweep(count, lanes)
            continue
        rounds = nest.keep(quotient(count, unroll * lanes))
        for step in nest.range(rounds):
            for i in range(unroll):
                yield (step * unroll + i) * lanes, lanes
        for i in nest.range(rounds * unroll, ceil_div(count, lanes)):
            yield minimum(i * lanes, count - lanes), lanes


def stream(
    nest: Nest, cpu: Cpu, output: Output, target: Int, count: Int, unroll: int
) -> Iterator[tuple[Int, int]]:
    """`vectors`, for a body that writes the `count` elements of `output` from `target` on."""
    for at, lanes in vectors(nest, count, cpu.lanes(output.dtype), unroll):
        if lanes > 1:
            cpu.lead(nest, output.view, target + at)
        yield at, lanes


def _copy_runs(
    nest: Nest, cpu: Cpu, data: View, output: Output, runs: Sequence[Run], unroll: int
) -> None:
    """Threads share pieces of the last loop; or if that is short, of the one around it."""
    base, loops, first_axis = merge_runs(data.shape, runs)
    length, step = loops[-1]
    end = fold(base + sum(maximum((extent - 1) * stride, 0) for extent, stride in loops) + step)
    slack = known(end, *data.shape) and end <= product(data.shape) and step <= 4
    short = ShortRows.of(cpu, output, loops)
    inner = short.loops if short else int(len(loops) > 1 and known(length) and length < _LONG_ROW)
    *outer, (extent, apart) = loops[: len(loops) - inner]
    unit = max(product(count for count, _ in loops[len(loops) - inner :]), 1)
    pieces = Pieces.of(extent, _PIECE // unit, 1 if inner and not short else 64)
    shape = [*(each for each, _ in outer), pieces.count]
    traffic = 2 * pieces.size * unit * (bits_of(data.dtype) // 8)
    move = partial(_copy_run, nest, cpu, data, output.within(first_axis), slack, unroll)
    for begin, end in cpu.share(nest, product(shape), traffic):
        origin, stride = nest.keep(base), nest.keep(apart)
        strides = [nest.keep(each) for _, each in outer]
        for item in nest.range(begin, end):
            *at, piece = unravel(item, shape)
            start, size = pieces.start(piece), pieces.size
            source = nest.keep(origin + sum(map(mul, at, strides)) + start * stride)
            target = nest.keep((quotient(item, pieces.count) * extent + start) * unit)
            if short:
                short.copy(nest, data, source, output, target, size)
            elif inner:
                kept = nest.keep(step)
                for row in nest.range(size):
                    move(Run(source + row * stride, kept, length), target + row * length)
            else:
                move(Run(source, stride, size), target)


def _copy_run(
    nest: Nest,
    cpu: Cpu,
    data: View,
    output: Output,
    slack: bool,
    unroll: int,
    run: Run,
    target: Int,
) -> None:
    usual, bits = run.step if known(run.step) else 1, bits_of(data.dtype)
    most, lanes = _MOST_BYTE_STEP if bits == 8 else _MOST_STEP, cpu.lanes(data.dtype)
    lanes = lanes if abs(usual) <= _MOST_STEP else min(lanes, 32)
    for shuffled in nest.branch(all_of(equal(run.step, usual), abs(usual) <= most)):
        if not shuffled:
            # With scalar stores, LLVM would make gathers of the loop, which are slower.
            for i, width in vectors(nest, run.count, 4, ceil_div(unroll, 2)):
                values = [data.load(run.start + (i + lane) * run.step) for lane in range(width)]
                output.store(target + i, joined(values))
            continue
        places = (
            stream(nest, cpu, output, target, run.count, unroll)
            if usual == 1
            else vectors(nest, run.count, lanes, ceil_div(unroll, 2))
        )
        for i, width in places:
            # AVX2 has no cheap way to move a byte or a word to the other half.
            halves = bits < 32 and width * bits == 256 and abs(usual) not in (1, 2, 4)
            take = strided_halves if halves else partial(strided, slack=slack)
            output.store(target + i, take(data.load, run.start + i * usual, usual, width))


@loop_nest(unroll=UNROLL)
def schedule_slice(
    nest: Nest, cpu: Cpu, data: View, output: Output, *, unroll: int, **bounds: Any
) -> None:
    """Copy row by row, with the axes that are taken whole merged into the rows."""
    _copy_runs(nest, cpu, data, output, slice_runs(data.shape, **bounds), unroll)


@loop_nest(unroll=UNROLL)
def schedule_dynamic_slice(
    nest: Nest,
    cpu: Cpu,
    data: View,
    *others: Any,
    axes: Sequence[int] | None,
    onnx: bool,
    unroll: int,
    **_: object,
) -> None:
    """As `schedule_slice`; a last step that turns out to be 1 is copied in vectors."""
    *bounds, output = others
    _copy_runs(
        nest,
        cpu,
        data,
        output,
        sized_runs(data.shape, bounds, axes, onnx, output.shape, nest.keep),
        unroll,
    )


@loop_nest(unroll=UNROLL)
def schedule_split(
    nest: Nest, cpu: Cpu, data: View, *others: Any, axis: int, unroll: int, **_: object
) -> None:
    """Read the input once, in order: each of its rows holds one run of every part."""
    outputs: list[Output] = others[-1]
    axis %= len(data.shape)
    rows, width = product(data.shape[:axis]), product(data.shape[axis:])
    lengths = [product(output.shape[axis:]) for output in outputs]
    shorts = [
        ShortRows.of(cpu, output, [(rows, width), (length, 1)])
        for output, length in zip(outputs, lengths, strict=True)
    ]
    if all(shorts):
        _split_short(nest, cpu, data, rows, list(zip(outputs, filter(None, shorts), strict=True)))
        return
    # Threads share each run only if the rows are too few; many parts keep their loops short.
    count = 1 if known(rows) and rows >= 16 else maximum(quotient(width, _PIECE * len(outputs)), 1)
    unroll = unroll if len(outputs) <= 8 else 1
    traffic = 2 * quotient(width, count) * (bits_of(data.dtype) // 8)
    for begin, end in cpu.share(nest, rows * count, traffic):
        for item in nest.range(begin, end):
            row, piece = unravel(item, [rows, count])
            source = nest.variable(as_expr(row * width))
            for output, length in zip(outputs, lengths, strict=True):
                pieces = Pieces(length, count)
                start = nest.keep(pieces.start(piece))
                target = row * length + start
                for i, lanes in stream(nest, cpu, output, target, pieces.size, unroll):
                    output.store(target + i, data.load(source.value + start + i, lanes))
                source.set(source.value + length)


def _split_short(
    nest: Nest, cpu: Cpu, data: View, rows: Int, parts: Sequence[tuple[Output, ShortRows]]
) -> None:
    """One part after the other, from as many rows as stay in the first cache."""
    width = parts[0][1].stride
    row_bytes = width * bits_of(data.dtype) // 8
    pieces = Pieces.of(rows, ceil_div(_NEAR_BYTES, row_bytes))
    for begin, end in cpu.share(nest, pieces.count, 2 * pieces.size * row_bytes):
        for piece in nest.range(begin, end):
            start, first = pieces.start(piece), 0
            for output, short in parts:
                length = len(short.offsets)
                short.copy(nest, data, start * width + first, output, start * length, pieces.size)
                first += length


@loop_nest(unroll=UNROLL)
def schedule_concat(nest: Nest, cpu: Cpu, *views: Any, axis: int, unroll: int, **_: object) -> None:
    """Write the output once, in order: each of its rows holds one run of every part."""
    *parts, output = views
    rows, width = product(output.shape[:axis]), product(output.shape[axis:])
    unroll, output = unroll if len(parts) <= 8 else 1, output.within(axis)
    for begin, end in cpu.share(nest, rows, 2 * width * (bits_of(output.dtype) // 8)):
        for row in nest.range(begin, end):
            target = row * width
            for part in parts:
                length = product(part.shape[axis:])
                for i, lanes in stream(nest, cpu, output, target, length, unroll):
                    output.store(target + i, part.load(row * length + i, lanes))
                target = nest.keep(target + length)


@loop_nest()
def schedule_transpose(
    nest: Nest, cpu: Cpu, data: View, output: Output, *, axes: Sequence[int]
) -> None:
    """Copy rows if the last axis stays; else turn squares in registers, a strip at a time."""
    loops: list[tuple[Int, Int, Int]] = []  # extent, and strides in the input and the output
    sources, targets, first, along = strides_of(data.shape), strides_of(output.shape), 0, 0
    for at, axis in enumerate(axes):
        joins = at > 0 and axis == axes[at - 1] + 1
        extent = data.shape[axis] * (loops.pop()[0] if joins else 1)
        loops.append((fold(extent), sources[axis], targets[at]))
        first = first if joins else at
        along = len(loops) - 1 if axis == len(axes) - 1 else along
    last = None if along == len(loops) - 1 else along
    height, pitch, _ = loops.pop()
    width, _, out_pitch = (1, 0, 0) if last is None else loops.pop(last)
    nest.method("rows" if last is None else "squares")
    output, lanes = output.within(first), min(cpu.lanes(data.dtype), 16)
    pieces = Pieces.of(height, _PIECE) if last is None else Pieces.of(height, _STRIP, 16)
    shape, piece = [*(extent for extent, _, _ in loops), pieces.count], pieces.size
    for begin, end in cpu.share(
        nest, product(shape), 2 * piece * width * (bits_of(data.dtype) // 8)
    ):
        for item in nest.range(begin, end):
            *place, part = unravel(item, shape)
            top = pieces.start(part)
            pairs = list(zip(place, loops, strict=True))
            source = nest.keep(top * pitch + sum(i * loop[1] for i, loop in pairs))
            target = nest.keep(top + sum(i * loop[2] for i, loop in pairs))
            if last is None:
                for i, count in nest.sweep(piece, lanes):
                    output.store(target + i, data.load(source + i, count))
                continue
            for row, column, vector in transposed(
                nest,
                lanes,
                piece,
                width,
                lambda i, j, count: data.load(source + i * pitch + j, count),
            ):
                output.store(target + column * out_pitch + row, vector)
