"""Small planes: each lane pools a plane of its own, one axis at a time, close to the core.

Channels that fill a vector are such lanes as they stand. Other planes are transposed in batches,
after which a row of any width wastes no lane and no window needs a shuffle.
"""

import functools
from collections.abc import Callable

from ...builder import records
from ...builder.nest import Array, Nest, held_as
from ...builder.shuffles import transpose
from ...builder.views import Output
from ...compat import Expr
from ...scalar import Int, ceil_div, known, minimum, product, unravel
from ...targets.cpu import LINE_BYTES, Cpu
from ...vectors import bitcast, bits_of, convert, fitting_lanes
from ...window import Axis, Slide
from ..plan import Plan
from . import unrolled
from .unrolled import Read, reader

#: Each axis is unrolled.
_LONGEST_AXIS = 64
#: Of a plane with a vector in each cell. With its results, it stays in the second-level cache.
_MOST_BYTES = 256 * 1024
#: From this many windows on a cell, sharing their work is worth a pass through scratch memory.
_MUCH_OVERLAP = 4
#: In vectors. Longer rows waste few lanes, and are transposed only for windows larger still.
_SHORT_ROW = 2.5
#: So many elements fill not even the narrowest vector.
_FEW = 3


def can_compute(plan: Plan, cpu: Cpu) -> bool:
    """Whether the planes of `plan` are static and small."""
    plan = _refined(plan, cpu)
    if plan.may_be_empty or not known(plan.inner, *(axis.extent for axis in plan.axes)):
        return False
    cells, lanes = max(_cells(plan)), _lanes(plan, cpu)
    if not _is_deep(plan, cpu):
        cells *= plan.inner
    short = all(max(axis.extent, axis.outputs) <= _LONGEST_AXIS for axis in plan.axes)
    return short and cells * lanes * bits_of(plan.reduction.dtype) <= 8 * _MOST_BYTES


def are_tiny(plan: Plan, cpu: Cpu) -> bool:
    """Whether there are many planes, which any other kernel would take a few lanes at a time."""
    if not can_compute(plan, cpu) or plan.inner > _FEW or not _are_many(plan, cpu):
        return False
    across, cells = plan.axes[-1], _cells(plan)[0]
    if len(plan.axes) == 1 and across.is_whole:
        return cells < 8 if plan.inner == 1 else cells <= _FEW
    return cells * plan.inner <= 16 and across.outputs * plan.inner <= _FEW


def fits(plan: Plan, cpu: Cpu) -> bool:
    """Whether this kernel suits `plan`: windows overlap much, or rows are too short for vectors."""
    plan = _refined(plan, cpu)
    if not can_compute(plan, cpu):
        return False
    overlap, lanes, across = max(map(_overlap, plan.axes)), _lanes(plan, cpu), plan.axes[-1]
    if _is_deep(plan, cpu):
        return overlap >= _MUCH_OVERLAP
    if not _are_many(plan, cpu):
        return False
    if are_tiny(plan, cpu):
        return True
    row = across.extent * plan.inner
    if row > _SHORT_ROW * lanes:
        return overlap > _MUCH_OVERLAP + 1
    if isinstance(across, Slide) and across.kernel <= 4 and overlap <= 2 and row >= lanes:
        return False  # `direct` needs few shuffles for these
    few_outputs = across.outputs * plan.inner <= _SHORT_ROW / 2 * lanes
    return overlap >= _MUCH_OVERLAP or (overlap > 1 and few_outputs)


def pool(nest: Nest, cpu: Cpu, plan: Plan, output: Output) -> None:
    """Emit the kernel."""
    plan = _refined(plan, cpu)
    emit = _channels if _is_deep(plan, cpu) else _batches
    emit(nest, cpu, plan, output, _lanes(plan, cpu))


def _refined(plan: Plan, cpu: Cpu) -> Plan:
    reused = any(known(axis.extent) and _overlap(axis) > 2 for axis in plan.axes)
    return plan.using(cpu.refine(plan.reduction, reused))


def _overlap(axis: Axis) -> float:
    """About how many windows hold a cell."""
    return axis.kernel / (axis.stride if isinstance(axis, Slide) else axis.extent / axis.outputs)


def _cells(plan: Plan) -> tuple[int, int]:
    """The pixels in a plane of the input, and of the output."""
    return product(a.extent for a in plan.axes), product(a.outputs for a in plan.axes)


def _are_many(plan: Plan, cpu: Cpu) -> bool:
    return not known(plan.outer) or plan.outer >= _lanes(plan, cpu)


def _is_deep(plan: Plan, cpu: Cpu) -> bool:
    return plan.inner >= min(cpu.lanes(plan.reduction.dtype), 8)


def _lanes(plan: Plan, cpu: Cpu) -> int:
    """Channels are taken a cache line at a time, since the next cell may evict it."""
    native = cpu.lanes(plan.reduction.dtype)
    if not _is_deep(plan, cpu):
        return min(native, 16)
    line = LINE_BYTES * 8 // bits_of(plan.data.dtype)
    wide = plan.inner > line and plan.inner % line == 0
    return fitting_lanes(max(min(line, 2 * native), native) if wide else native, plan.inner)


def _channels(nest: Nest, cpu: Cpu, plan: Plan, output: Output, lanes: int) -> None:
    inner, cells = plan.inner, _cells(plan)
    shape = [plan.outer, ceil_div(inner, lanes)]
    traffic = sum(cells) * lanes * bits_of(plan.data.dtype) // 8
    for begin, end in cpu.share(nest, product(shape), traffic, setup=4):
        for item in nest.range(begin, end):
            plane, vector = unravel(item, shape)
            channel = minimum(vector * lanes, inner - lanes)
            source, target = (nest.keep(plane * each * inner + channel) for each in cells)

            def read(start: Int) -> Callable[[int], Expr]:
                return lambda at: plan.load(nest, source + (start + at) * inner, lanes)

            for cell, value in unrolled.plane(nest, plan, 1, lanes, read):
                if inner > lanes and cpu.streams(plan.data):  # the next channels of this cell
                    cpu.prefetch(nest, plan.data, source + cell * inner + lanes)
                    cpu.prefetch(nest, output.view, target + cell * inner + lanes)
                output.within(plan.inner_axis).store(target + cell * inner, value)


def _batches(nest: Nest, cpu: Cpu, plan: Plan, output: Output, lanes: int) -> None:
    size, out_size = (each * plan.inner for each in _cells(plan))
    total, result = plan.reduction.dtype, held_as(output.dtype)
    # Results that are as wide as totals travel as such, and may then take their place.
    carrier = total if bits_of(result) == bits_of(total) else result
    in_place = carrier == total and all(axis.outputs == axis.extent for axis in plan.axes)
    traffic = (size + out_size) * lanes * bits_of(plan.data.dtype) // 8
    for begin, end in cpu.share(nest, ceil_div(plan.outer, lanes), traffic, setup=4):
        cells = nest.scratch(size * lanes, total, "cells")
        results = cells if in_place else nest.scratch(out_size * lanes, carrier, "results")
        for batch in nest.range(begin, end):
            planes = _planes_of(nest, batch, lanes, plan.outer)
            tiles = _Tiles(nest, cpu, plan, output, planes)
            read = tiles.row if tiles.fill_rows else tiles.whole(cells)
            for cell, value in unrolled.plane(nest, plan, plan.inner, lanes, read, cells):
                nest.store(results, cell * lanes, bitcast(convert(value, result), carrier))
            tiles.write(results)


def _planes_of(nest: Nest, batch: Int, lanes: int, planes: Int) -> list[Int]:
    """The plane of each lane. The last batch does some planes again, and so needs no branch."""
    if known(planes) and planes >= lanes:
        first = nest.keep(minimum(batch * lanes, planes - lanes))
        return [first + lane for lane in range(lanes)]
    return [nest.keep(minimum(batch * lanes + lane, planes - 1)) for lane in range(lanes)]


class _Tiles:
    """Reads a batch of `planes` in square tiles, transposed: a vector for each cell."""

    def __init__(self, nest: Nest, cpu: Cpu, plan: Plan, output: Output, planes: list[Int]) -> None:
        self.nest, self.cpu, self.plan, self.output, self.planes = nest, cpu, plan, output, planes
        self.lanes, self.width = len(planes), plan.axes[-1].extent
        self.size, self.out_size = (each * plan.inner for each in _cells(plan))
        self.adjacent = known(plan.outer) and plan.outer >= self.lanes
        covered = ceil_div(self.width, self.lanes) * self.lanes
        #: Whether tiles cover a row with little overlap, so that it need not be stored first.
        self.fill_rows = plan.inner == 1 and self.width >= max(self.lanes, 0.8 * covered)

    def row(self, start: Int) -> Callable[[int], Expr]:
        """A `Read` for the lines along the last axis."""
        tile = functools.cache(lambda first: self._tile(start + first))

        def load(at: int) -> Expr:
            first = min(at - at % self.lanes, self.width - self.lanes)
            return tile(first)[at - first]

        return load

    def whole(self, cells: Array) -> Read:
        """A `Read` for the whole batch. Unless planes are tiny, it goes through `cells`."""
        nest, size, lanes = self.nest, self.size, self.lanes
        if size <= unrolled.FEW_CELLS:
            load = functools.partial(self.plan.load, nest)
            if self.adjacent:
                cell = records.dealt(nest, load, self.planes[0] * size, size, lanes, cells.dtype)
            else:
                cell = records.fields(nest, load, [plane * size for plane in self.planes], size)
            return lambda start: lambda at: cell(start + at)
        for (at,), _ in nest.strips(size, lanes, 1):
            for i, column in enumerate(self._tile(at)):
                nest.store(cells, (at + i) * lanes, column)
        return reader(cells, lanes)

    def write(self, results: Array) -> None:
        """Store `results`, which have a vector for each cell of the output."""
        nest, size, lanes, output = self.nest, self.out_size, self.lanes, self.output
        dtype = held_as(output.dtype)

        def columns(first: Int, count: int) -> list[Expr]:
            return [nest.keep(results.load((first + i) * lanes, lanes)) for i in range(count)]

        if size < lanes and self.adjacent and output.first_dense_axis() == 0:
            for at, value in records.woven(nest, columns(0, size)):
                output.within(0).store(self.planes[0] * size + at, bitcast(value, dtype))
            return
        for (first,), width in nest.strips(size, lanes, 1):
            for lane, _, value in records.pieces(nest, columns(first, width)):
                at = self.planes[lane] * size + first
                output.within(self.plan.plane_axis).store(at, bitcast(value, dtype))

    def _tile(self, at: Int) -> list[Expr]:
        nest, plan, size, lanes = self.nest, self.plan, self.size, self.lanes
        rows = [nest.keep(plan.load(nest, plane * size + at, lanes)) for plane in self.planes]
        # In order, unlike the reads: the next batch, and where this one's results will go.
        for offset in range(0, lanes * lanes, LINE_BYTES * 8 // bits_of(plan.data.dtype)):
            position = self.planes[0] * size + at * lanes + offset
            self.cpu.lead(nest, plan.data, position, size * lanes)
            if self.out_size == size:
                self.cpu.lead(nest, self.output.view, position)
        return transpose(nest, rows)
