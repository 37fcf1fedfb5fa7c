"""Any pool, one axis at a time: large, adaptive and dilated windows, and dynamic extents.

Rows are pooled down the window into a small ring buffer, and from there across it.
"""

from collections.abc import Iterator, Sequence

from ..compat import Expr
from ..nest import Array, Nest
from ..plan import Plan
from ..scalar import (
    Int,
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
from ..vectors import bits_of
from ..views import Output
from ..window import Axis, Slide
from .across import Across, choose_across
from .machine import LINE_BYTES, Cpu
from .slide import Slider, group_size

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


class _Down:
    """Pools the axes above the rows. The last of them slides; any others are visited tap by tap."""

    def __init__(
        self, nest: Nest, cpu: Cpu, plan: Plan, axes: Sequence[Axis], width: Int, capacity: int
    ) -> None:
        *self.leading, self.axis = axes or [Slide(1, 1, 1)]
        self.nest, self.cpu, self.plan, self.width = nest, cpu, plan, width
        self.slider = Slider(nest, plan.reduction, self.axis, capacity)
        #: Planes that are pooled along the leading axis already, and the output that is the first.
        self.slab: tuple[Array, Int] | None = None
        self.element_bytes = bits_of(plan.data.dtype) // 8
        far = estimate(width, 0) * self.element_bytes >= _FAR_ROW_BYTES
        self.prefetches = far and self.slider.group > 1

    def group(self, index: Int) -> tuple[Int, Int]:
        """The first output of a group, and how many it has."""
        size, outputs = self.slider.group, self.axis.outputs
        even = size == 1 or (known(outputs) and outputs % size == 0)
        return index * size, size if even else self.nest.keep(minimum(outputs - index * size, size))

    def rows(
        self,
        plane: Int,
        at: Sequence[Int],
        group: tuple[Int, Int],
        columns: Sequence[Int],
        lanes: int,
    ) -> Iterator[tuple[Int, list[Expr]]]:
        """Yields (output, totals) for the vectors at `columns` of each row in `group`."""
        nest, plan = self.nest, self.plan
        shape = [plan.outer, *(axis.extent for axis in self.leading), self.axis.extent]

        def load(line: Int, taps: Sequence[Int] = ()) -> list[Expr]:
            if self.slab:
                array, first = self.slab
                start = nest.keep(((at[0] - first) * self.axis.extent + line) * self.width)
                return [array.load(start + column, lanes) for column in columns]
            if len(taps) == len(self.leading):
                start = nest.keep(ravel([plane, *taps, line], shape) * self.width)
                if self.prefetches:
                    strip = len(columns) * lanes
                    for ahead in range(2 * strip, 3 * strip, LINE_BYTES // self.element_bytes):
                        self.cpu.prefetch(nest, plan.data, start + columns[0] + ahead)
                return [plan.load(nest, start + column, lanes) for column in columns]
            axis, output = self.leading[len(taps)], at[len(taps)]
            totals = [nest.variable(plan.reduction.identity(lanes)) for _ in columns]
            for tap in nest.range(*map(nest.keep, axis.taps(output))):
                self.slider.absorb(
                    totals, load(line, [*taps, axis.start(output) + tap * axis.dilation])
                )
            return [total.value for total in totals]

        return self.slider.windows(*group, load, len(columns), lanes)


def _down_only(nest: Nest, cpu: Cpu, plan: Plan, output: Output, unroll: int) -> None:
    """One pooled axis over deep pixels: a pixel is a row, and nothing is left to pool across."""
    (axis,), inner = plan.axes, plan.inner
    lanes = cpu.lanes(plan.reduction.dtype)
    block = minimum(inner, 4 * unroll * lanes)
    shape = [plan.outer, ceil_div(axis.outputs, group_size(axis)), ceil_div(inner, block)]
    traffic = axis.kernel * block * (bits_of(plan.data.dtype) // 8)
    for begin, end in cpu.share(nest, product(shape), traffic):
        down = _Down(nest, cpu, plan, [axis], inner, unroll * lanes)
        for item in nest.range(begin, end):
            plane, index, part = map(nest.keep, unravel(item, shape))
            group, channel = down.group(index), minimum(part * block, inner - block)
            for columns, width in nest.strips(block, lanes, unroll):
                columns = [channel + column for column in columns]
                for line, totals in down.rows(plane, [], group, columns, width):
                    finish = plan.finisher(nest, plan.count([axis], [line]), width)
                    for column, total in zip(columns, totals, strict=True):
                        at = (plane * axis.outputs + line) * inner + column
                        output.within(plan.inner_axis).store(at, finish(total))


def _down_and_across(nest: Nest, cpu: Cpu, plan: Plan, output: Output, unroll: int) -> None:
    """The unit of work is a group of rows, in one block of channels."""
    *above, last = plan.axes
    inner, lanes = plan.inner, cpu.lanes(plan.reduction.dtype)
    blocks = ceil_div(inner, _BLOCK_BYTES * 8 // bits_of(plan.reduction.dtype))
    depth = minimum(ceil_div(ceil_div(inner, blocks), lanes) * lanes, inner)
    axis = above[-1] if above else Slide(1, 1, 1)
    groups = ceil_div(axis.outputs, group_size(axis))
    items = product([plan.outer, *(a.outputs for a in above[:-1]), groups])
    # A task ends with a batch that may be part empty, so it should hold several.
    across = choose_across(nest, cpu, plan, output, depth, unroll)
    if len(above) > 1 and group_size(above[0]) > _MOST_PLANES:
        _by_slabs(nest, cpu, plan, across, blocks)
        return
    bundle = ceil_div(2 * across.batch, group_size(axis))
    bundles = ceil_div(items, bundle)
    rows_read = estimate(ceil_div(axis.extent, groups), 4) + group_size(axis)
    traffic = bundle * rows_read * last.extent * depth * (bits_of(plan.data.dtype) // 8)
    for begin, end in cpu.share(nest, blocks * bundles, traffic, setup=4):
        down = _Down(nest, cpu, plan, above, last.extent * inner, unroll * lanes)
        across.begin(down.slider.group)
        for block in nest.range(nest.keep(quotient(begin, bundles)), ceil_div(end, bundles)):
            channel = nest.keep(minimum(block * depth, inner - depth))
            first = nest.keep(maximum(begin - block * bundles, 0) * bundle)
            stop = nest.keep(minimum((end - block * bundles) * bundle, items))
            _stream(nest, down, across, first, stop, channel)


def _by_slabs(nest: Nest, cpu: Cpu, plan: Plan, across: Across, blocks: Int) -> None:
    """A deep 3-D window slides too: a group of planes is pooled along it first, into a slab."""
    (deep, axis, last), lanes, unroll = plan.axes, across.lanes, across.unroll
    area, groups = axis.extent * last.extent * plan.inner, ceil_div(axis.outputs, group_size(axis))
    shape = [plan.outer, ceil_div(deep.outputs, group_size(deep))]
    traffic = 2 * group_size(deep) * area * (bits_of(plan.data.dtype) // 8)
    for begin, end in cpu.share(nest, product(shape), traffic, setup=4):
        planes = _Down(nest, cpu, plan, [deep], area, unroll * lanes)
        down = _Down(nest, cpu, plan, [deep, axis], last.extent * plan.inner, unroll * lanes)
        slab = nest.scratch(group_size(deep) * area, plan.reduction.dtype, "slab")
        across.begin(down.slider.group)
        for item in nest.range(begin, end):
            plane, index = map(nest.keep, unravel(item, shape))
            first, count = planes.group(index)
            for columns, width in nest.strips(area, lanes, unroll):
                for at, totals in planes.rows(plane, [], (first, count), columns, width):
                    for column, total in zip(columns, totals, strict=True):
                        nest.store(slab, (at - first) * area + column, total)
            down.slab = slab, first
            start = nest.keep((plane * deep.outputs + first) * groups)
            for block in nest.range(blocks):
                channel = nest.keep(minimum(block * across.depth, plan.inner - across.depth))
                _stream(nest, down, across, start, start + count * groups, channel)


def _stream(nest: Nest, down: _Down, across: Across, first: Int, stop: Int, channel: Int) -> None:
    """Pool the groups [first, stop) down into the ring, and across whenever a batch is ready."""
    plan, height = down.plan, down.axis.outputs
    slabs = [plan.outer, *(axis.outputs for axis in down.leading)]
    shape = [product(slabs), ceil_div(height, down.slider.group)]
    slab, index = unravel(first, shape)
    done = nest.variable(as_expr(slab * height + index * down.slider.group))
    for item in nest.range(first, stop):
        slab, index = map(nest.keep, unravel(item, shape))
        plane, *at = map(nest.keep, unravel(slab, slabs))
        group = down.group(index)
        for sources, targets, lanes in _strips(
            nest, plan, across.depth, channel, across.lanes, across.unroll
        ):
            for line, totals in down.rows(plane, at, group, sources, lanes):
                start = nest.keep(across.slot(slab * height + line))
                for target, total in zip(targets, totals, strict=True):
                    nest.store(across.ring, start + target, total)
        ready = nest.keep(as_expr(slab * height + group[0] + group[1]))
        wanted = nest.keep(as_expr(select(item + 1 < stop, across.batch, 1)))
        for _ in nest.repeat_while(ready - done.value >= wanted):
            across.emit(done.value, ready, channel)
            done.set(done.value + across.batch)


def _strips(
    nest: Nest, plan: Plan, depth: Int, channel: Int, lanes: int, unroll: int
) -> Iterator[tuple[list[Int], list[Int], int]]:
    """Cover one block of channels of a row; yields (input offsets, ring offsets, lanes)."""
    pixels = plan.axes[-1].extent
    if known(depth, plan.inner) and depth == plan.inner:
        for columns, width in nest.strips(pixels * depth, lanes, unroll):
            yield columns, columns, width
        return
    for pixel in nest.range(pixels):
        for columns, width in nest.strips(depth, lanes, unroll):
            sources = [pixel * plan.inner + channel + column for column in columns]
            yield sources, [pixel * depth + column for column in columns], width
