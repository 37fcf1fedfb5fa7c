"""Any pool, one axis at a time: large, adaptive and dilated windows, and dynamic extents.

Rows are pooled down the window into a small ring buffer, and from there across it. A `Slider`
goes down, on lines that a `_Read` gives it; an `Across` owns the ring and writes the output.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from ...builder.nest import Array, Nest
from ...builder.views import Output
from ...compat import Expr
from ...scalar import (
    Int,
    Pieces,
    as_expr,
    ceil_div,
    estimate,
    known,
    maximum,
    minimum,
    product,
    quotient,
    ravel,
    select,
    unravel,
)
from ...targets.cpu import LINE_BYTES, Cpu
from ...vectors import bits_of
from ...window import Axis, Slide
from ..plan import Plan
from .across import Across, choose_across
from .slide import Slider, absorb, group_size

#: Deep pixels are taken this many bytes at a time, so that the ring buffer stays in cache.
_BLOCK_BYTES = 512
#: Hardware prefetchers lose a walk down rows that lie this far apart.
_FAR_ROW_BYTES = 2048
#: A 3-D window that overlaps in up to this many planes visits each of them.
_MOST_PLANES = 4


def pool(nest: Nest, cpu: Cpu, plan: Plan, output: Output, unroll: int) -> None:
    """Emit the kernel, which works on `unroll` vectors at a time; 0 picks a number."""
    overlaps = any(group_size(axis) > 1 for axis in plan.axes)
    plan = plan.using(cpu.refine(plan.reduction, overlaps))
    lanes = cpu.lanes(plan.reduction.dtype)
    if len(plan.axes) == 1 and estimate(plan.inner, lanes) >= lanes // 2 > 0:
        _down_only(nest, cpu, plan, output, unroll or 8)
    else:
        usual = 4 if overlaps or cpu.arch == "arm" else 8  # on armv7, 8 take more instructions
        _down_and_across(nest, cpu, plan, output, unroll or usual)


#: Given a plane, its outputs along the leading axes, some columns, their lanes, and a line:
#: the partial results of that line.
_Read = Callable[[Int, Sequence[Int], Sequence[Int], int, Int], list[Expr]]


def _from_input(nest: Nest, cpu: Cpu, plan: Plan, axes: Sequence[Axis], width: Int) -> _Read:
    """Reads lines of `width` along the last of `axes`. Any others are visited tap by tap."""
    *leading, sliding = axes
    shape, size = [plan.outer, *(axis.extent for axis in axes)], bits_of(plan.data.dtype) // 8
    prefetches = estimate(width, 0) * size >= _FAR_ROW_BYTES and group_size(sliding) > 1

    def read(
        plane: Int, at: Sequence[Int], columns: Sequence[Int], lanes: int, line: Int, *taps: Int
    ) -> list[Expr]:
        if len(taps) == len(leading):
            start = nest.keep(ravel([plane, *taps, line], shape) * width)
            strip = len(columns) * lanes * prefetches
            for ahead in range(2 * strip, 3 * strip, LINE_BYTES // size):
                cpu.prefetch(nest, plan.data, start + columns[0] + ahead)
            return [plan.load(nest, start + column, lanes) for column in columns]
        axis, output = leading[len(taps)], at[len(taps)]
        totals = [nest.variable(plan.reduction.identity(lanes)) for _ in columns]
        for tap in nest.range(*map(nest.keep, axis.taps(output))):
            place = axis.start(output) + tap * axis.dilation
            values = read(plane, at, columns, lanes, line, *taps, place)
            absorb(nest, plan.reduction, totals, values)
        return [total.value for total in totals]

    return read


def _from_slab(nest: Nest, slab: Array, first: Int, height: Int, width: Int) -> _Read:
    """Reads planes that are pooled along the leading axis already, from output `first` on."""

    def read(
        _: Int, at: Sequence[Int], columns: Sequence[Int], lanes: int, line: Int
    ) -> list[Expr]:
        start = nest.keep(((at[0] - first) * height + line) * width)
        return [slab.load(start + column, lanes) for column in columns]

    return read


def _down_only(nest: Nest, cpu: Cpu, plan: Plan, output: Output, unroll: int) -> None:
    """One pooled axis over deep pixels: a pixel is a row, and nothing is left to pool across."""
    (axis,), inner = plan.axes, plan.inner
    lanes = cpu.lanes(plan.reduction.dtype)
    blocks = Pieces.of(inner, 4 * unroll * lanes, unroll * lanes)
    shape, block = [plan.outer, ceil_div(axis.outputs, group_size(axis)), blocks.count], blocks.size
    traffic = axis.kernel * block * (bits_of(plan.data.dtype) // 8)
    for begin, end in cpu.share(nest, product(shape), traffic):
        down = Slider(nest, plan.reduction, axis, unroll * lanes)
        read = _from_input(nest, cpu, plan, [axis], inner)
        for item in nest.range(begin, end):
            plane, index, part = map(nest.keep, unravel(item, shape))
            group, channel = down.outputs_of(index), blocks.start(part)
            for columns, width in nest.strips(block, lanes, unroll):
                columns = [channel + column for column in columns]
                load = partial(read, plane, [], columns, width)
                for line, totals in down.windows(*group, load, len(columns), width):
                    finish = plan.finisher(nest, plan.count([axis], [line]), width)
                    for column, total in zip(columns, totals, strict=True):
                        at = (plane * axis.outputs + line) * inner + column
                        output.within(plan.inner_axis).store(at, finish(total))


def _down_and_across(nest: Nest, cpu: Cpu, plan: Plan, output: Output, unroll: int) -> None:
    """The unit of work is a group of rows, in one block of channels and columns."""
    *above, last = plan.axes
    inner, lanes = plan.inner, cpu.lanes(plan.reduction.dtype)
    blocks = ceil_div(inner, _BLOCK_BYTES * 8 // bits_of(plan.reduction.dtype))
    depth = minimum(ceil_div(ceil_div(inner, blocks), lanes) * lanes, inner)
    above = above or [Slide(1, 1, 1)]
    axis = above[-1]
    groups = ceil_div(axis.outputs, group_size(axis))
    items = product([plan.outer, *(a.outputs for a in above[:-1]), groups])
    # A task ends with a batch that may be part empty, so it should hold several.
    across = choose_across(nest, cpu, plan, output, depth, unroll)
    if len(above) > 1 and group_size(above[0]) > _MOST_PLANES:
        _by_slabs(nest, cpu, plan, across)
        return
    bundle = ceil_div(2 * across.batch, group_size(axis))
    bundles = ceil_div(items, bundle)
    rows_read = estimate(ceil_div(axis.extent, groups), 4) + group_size(axis)
    row_bytes = across.segments.inputs * depth * (bits_of(plan.data.dtype) // 8)
    traffic = min(bundle, estimate(items, bundle)) * rows_read * row_bytes
    for begin, end in cpu.share(nest, across.blocks * bundles, traffic, setup=4):
        down = Slider(nest, plan.reduction, axis, unroll * lanes)
        read = _from_input(nest, cpu, plan, above, last.extent * inner)
        across.begin(down.group)
        for block in nest.range(nest.keep(quotient(begin, bundles)), ceil_div(end, bundles)):
            across.enter(block)
            first = nest.keep(maximum(begin - block * bundles, 0) * bundle)
            stop = nest.keep(minimum((end - block * bundles) * bundle, items))
            _stream(nest, read, down, across, first, stop)


def _by_slabs(nest: Nest, cpu: Cpu, plan: Plan, across: Across) -> None:
    """A deep 3-D window slides too: a group of planes is pooled along it first, into a slab."""
    (deep, axis, last), lanes, unroll = plan.axes, across.lanes, across.unroll
    area, groups = axis.extent * last.extent * plan.inner, ceil_div(axis.outputs, group_size(axis))
    shape = [plan.outer, ceil_div(deep.outputs, group_size(deep))]
    traffic = 2 * group_size(deep) * area * (bits_of(plan.data.dtype) // 8)
    for begin, end in cpu.share(nest, product(shape), traffic, setup=4):
        planes, down = (Slider(nest, plan.reduction, each, unroll * lanes) for each in (deep, axis))
        read_planes = _from_input(nest, cpu, plan, [deep], area)
        slab = nest.scratch(group_size(deep) * area, plan.reduction.dtype, "slab")
        across.begin(down.group)
        for item in nest.range(begin, end):
            plane, index = map(nest.keep, unravel(item, shape))
            first, count = planes.outputs_of(index)
            for columns, width in nest.strips(area, lanes, unroll):
                load = partial(read_planes, plane, [], columns, width)
                for at, totals in planes.windows(first, count, load, len(columns), width):
                    for column, total in zip(columns, totals, strict=True):
                        nest.store(slab, (at - first) * area + column, total)
            read = _from_slab(nest, slab, first, axis.extent, last.extent * plan.inner)
            start = nest.keep((plane * deep.outputs + first) * groups)
            for block in nest.range(across.blocks):
                across.enter(block)
                _stream(nest, read, down, across, start, start + count * groups)


def _stream(nest: Nest, read: _Read, down: Slider, across: Across, first: Int, stop: Int) -> None:
    """Pool the groups [first, stop) down into the ring, and across whenever a batch is ready."""
    plan, height = across.plan, down.axis.outputs
    slabs = [plan.outer, *(axis.outputs for axis in plan.axes[:-2])]
    shape = [product(slabs), ceil_div(height, down.group)]
    slab, index = unravel(first, shape)
    done = nest.variable(as_expr(slab * height + index * down.group))
    for item in nest.range(first, stop):
        slab, index = map(nest.keep, unravel(item, shape))
        plane, *at = map(nest.keep, unravel(slab, slabs))
        group = down.outputs_of(index)
        for sources, targets, lanes in _strips(nest, across):
            load = partial(read, plane, at, sources, lanes)
            for line, totals in down.windows(*group, load, len(sources), lanes):
                start = nest.keep(across.slot(slab * height + line))
                for target, total in zip(targets, totals, strict=True):
                    nest.store(across.ring, start + target, total)
        ready = nest.keep(as_expr(slab * height + group[0] + group[1]))
        wanted = nest.keep(as_expr(select(item + 1 < stop, across.batch, 1)))
        for _ in nest.repeat_while(ready - done.value >= wanted):
            across.emit(done.value, ready)
            done.set(done.value + across.batch)


def _strips(nest: Nest, across: Across) -> Iterator[tuple[list[Int], list[Int], int]]:
    """Cover one block of a row; yields (input offsets, ring offsets, lanes)."""
    inner, depth, low, high = (
        across.plan.inner,
        across.depth,
        across.segment.low,
        across.segment.high,
    )
    if known(depth, inner) and depth == inner:
        for columns, width in nest.strips((high - low) * depth, across.lanes, across.unroll):
            columns = [low * depth + column for column in columns]
            yield columns, columns, width
        return
    for pixel in nest.range(low, high):
        for columns, width in nest.strips(depth, across.lanes, across.unroll):
            sources = [pixel * inner + across.channel + column for column in columns]
            yield sources, [pixel * depth + column for column in columns], width
