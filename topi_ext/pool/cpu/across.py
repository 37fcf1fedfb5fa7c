"""The second stage of the staged kernel: pooling across rows that wait in a ring buffer."""

import abc
import math
from collections.abc import Callable, Iterator

from ...builder.nest import Array, Nest
from ...builder.shuffles import strided, transpose
from ...builder.views import Output
from ...compat import Expr
from ...scalar import (
    Int,
    as_expr,
    ceil_div,
    estimate,
    known,
    maximum,
    minimum,
    negate,
    product,
    quotient,
    remainder,
    unravel,
)
from ...targets.cpu import Cpu
from ...vectors import bits_of, holding_lanes, splat
from ...window import Slide
from ..plan import Plan
from .segments import Segment, Segments
from .slide import Load, Slider

#: Past this product of kernel and stride, transposing many short rows is cheaper than taps.
_MOST_LOADS = 25
#: A window of more taps is made of runs, each of which is up to `_RADIX` shorter runs.
_MOST_TAPS, _RADIX = 7, 5
#: Past this stride, a vector of taps takes more shuffles than it has lanes to show for them.
_MOST_STRIDE = 5


class Across(abc.ABC):
    """Owns the ring buffer, and turns `batch` of its rows at a time into output rows.

    The ring holds one block of the rows: `depth` channels of one segment.
    """

    batch: int
    #: The elements from one row of the ring to the next.
    pitch: Int
    ring: Array

    def __init__(
        self, nest: Nest, cpu: Cpu, plan: Plan, output: Output, depth: Int, unroll: int
    ) -> None:
        self.nest, self.plan, self.output = nest, plan, output
        self.depth, self.unroll = depth, unroll
        self.reduction, self.axis = plan.reduction, plan.axes[-1]
        self.lanes = cpu.lanes(plan.reduction.dtype)
        self.segments = Segments(self.axis, depth)
        self._blocks = [self.segments.count, ceil_div(plan.inner, depth)]
        self._configure()

    @property
    def blocks(self) -> Int:
        """The blocks of a row."""
        return product(self._blocks)

    def begin(self, group: int) -> None:
        """Set up a task that adds up to `group` rows at a time."""
        rows = product([self.plan.outer, *(axis.outputs for axis in self.plan.axes[:-1])])
        held = min(group + self.batch - 1, max(estimate(rows, 2**31), 1))
        self.capacity = holding_lanes(held)
        self.ring = self.nest.scratch(self.capacity * self.pitch, self.reduction.dtype, "ring")
        self._prepare()

    def enter(self, block: Int) -> None:
        """Turn to a block."""
        index, part = unravel(block, self._blocks)
        self.segment = self.segments.at(self.nest, index)
        self.channel = self.nest.keep(minimum(part * self.depth, self.plan.inner - self.depth))
        self._shift = self.nest.keep(self._enter(self.segment))

    def slot(self, row: Int) -> Int:
        """Where the ring would keep the first pixel of an output row."""
        return remainder(row, self.capacity) * self.pitch + self._shift

    @abc.abstractmethod
    def emit(self, first: Int, stop: Int) -> None:
        """Finish the batch of rows from `first` on, less those from `stop` on."""

    @abc.abstractmethod
    def _configure(self) -> None:
        """Set `batch` and `pitch`."""

    @abc.abstractmethod
    def _prepare(self) -> None:
        """Set up what else a task needs."""

    def _enter(self, segment: Segment) -> Int:
        """Set up what a segment needs; gives the `slot` of the first row."""
        return -segment.low * self.depth

    def _rows(self, first: Int, stop: Int) -> list[Int]:
        """The rows of a batch. A short one does its last row again, and so needs no branch."""
        return [self.nest.keep(minimum(first + i, stop - 1)) for i in range(self.batch)]

    def _row_count(self, row: Int) -> Int:
        above = self.plan.axes[:-1]
        _, *at = unravel(row, [self.plan.outer, *(axis.outputs for axis in above)])
        return self.nest.keep(self.plan.count(above, at))

    def _slide(
        self, slider: Slider, load: Load, vectors: int, lanes: int
    ) -> Iterator[tuple[Int, list[Expr]]]:
        outputs = self.segments.outputs
        for index in self.nest.range(ceil_div(outputs, slider.group)):
            first, count = slider.outputs_of(index, outputs)
            yield from slider.windows(self.segment.first + first, count, load, vectors, lanes)


class _Deep(Across):
    """Pixels of a vector or more: slide along the row, on several rows or vectors at once."""

    def _configure(self) -> None:
        vectors = ceil_div(estimate(self.depth, self.lanes), self.lanes)
        self.batch = max(self.unroll // vectors, 1)
        self.pitch = self.segments.inputs * self.depth

    def _prepare(self) -> None:
        self.slider = Slider(self.nest, self.reduction, self.axis, self.unroll * self.lanes)

    def emit(self, first: Int, stop: Int) -> None:
        nest, plan = self.nest, self.plan
        rows = self._rows(first, stop)
        slots = [nest.keep(self.slot(row)) for row in rows]
        counts = [self._row_count(row) for row in rows]
        for columns, lanes in nest.strips(self.depth, self.lanes, self.unroll // self.batch):

            def load(pixel: Int) -> list[Expr]:
                starts = [slot + pixel * self.depth for slot in slots]
                return [self.ring.load(start + at, lanes) for start in starts for at in columns]

            for pixel, totals in self._slide(self.slider, load, len(rows) * len(columns), lanes):
                across = nest.keep(plan.count([self.axis], [pixel]))
                for i, row in enumerate(rows):
                    finish = plan.finisher(nest, counts[i] * across, lanes)
                    start = (row * self.axis.outputs + pixel) * plan.inner + self.channel
                    for j, at in enumerate(columns):
                        value = finish(totals[i * len(columns) + j])
                        self.output.within(plan.inner_axis).store(start + at, value)


class _Shallow(Across):
    """Pixels narrower than a vector: output vectors run along the row."""

    def _prepare(self) -> None:
        self.width = self.segments.outputs * self.depth
        self.counts: Array | None = None
        if self.segments.is_one:
            self._tabulate(0)

    def _enter(self, segment: Segment) -> Int:
        for _ in self.nest.when(not self.segments.is_one and negate(segment.interior)):
            self._tabulate(segment.first)
        return super()._enter(segment)

    def _tabulate(self, first: Int) -> None:
        """Store the divisor's factor for each element of a segment, if it varies."""
        nest, width = self.nest, self.width
        for at in nest.range(width):
            self.count = self.plan.count([self.axis], [first + quotient(at, self.depth)])
            if not known(self.count):
                self.counts = nest.scratch(maximum(width, 2), "int32", "counts")
                nest.store(self.counts, at, as_expr(self.count, "int32"))

    def _write(self, row: Int, total: Callable[[Int, int], Expr]) -> None:
        """Store a segment of an output row, given the total of each vector."""
        nest, output = self.nest, self.output.within(self.plan.row_axis)
        rows = self._row_count(row)
        start = nest.keep((row * self.axis.outputs + self.segment.first) * self.depth)
        for even in nest.branch(self.counts is None or self.segment.interior):
            for (at,), lanes in nest.strips(self.width, self.lanes, 1):
                if self.counts is None:
                    count = rows * self.count
                elif even:
                    count = rows * self.axis.kernel
                else:
                    count = nest.keep(self.counts.load(at, lanes) * splat(nest.int32(rows), lanes))
                output.store(start + at, self.plan.finisher(nest, count, lanes)(total(at, lanes)))


class _Taps(_Shallow):
    """One load per tap, from rows that have the padding around them.

    A wide window is a few runs of columns, and each run a few shorter ones. Those come first.
    """

    axis: Slide

    def _configure(self) -> None:
        axis, lanes = self.axis, self.lanes
        self.batch = 4  # a load that straddles two stores must wait for them, so let rows queue
        #: The elements in front of the first tap, which align the input of a whole row.
        self.margin = -axis.before * self.depth % lanes if self.segments.is_one else 0
        padded = axis.before + axis.extent if self.segments.is_one else 0
        length = self.margin + maximum(self.segments.reach, padded) * self.depth
        self.pitch = (ceil_div(length, lanes) + 1) * lanes  # a last vector may read past the end
        levels = 1 if axis.kernel <= _MOST_TAPS else math.ceil(math.log(axis.kernel - 0.5, _RADIX))
        self.radix = math.ceil((axis.kernel - 0.5) ** (1 / levels))
        #: The length of the runs at each level.
        self.sizes = [self.radix**i for i in range(levels) if self.radix**i <= axis.kernel]

    def _prepare(self) -> None:
        super()._prepare()
        size, dtype = min(self.batch, self.capacity) * self.pitch, self.reduction.dtype
        self.runs = [self.nest.scratch(size, dtype, "runs") for _ in self.sizes[1:]]
        self._pad()

    def _enter(self, segment: Segment) -> Int:
        super()._enter(segment)
        for _ in self.nest.when(not self.segments.is_one and negate(segment.interior)):
            self._pad()
        return self.margin - self.axis.start(segment.first) * self.depth

    def _pad(self) -> None:
        for vector in self.nest.range(quotient(self.capacity * self.pitch, self.lanes)):
            self.nest.store(self.ring, vector * self.lanes, self.reduction.identity(self.lanes))

    def _parts(self) -> list[tuple[int, int]]:
        """A window as (level, first tap) of runs. They may overlap, but not in a sum."""
        kernel, parts, done = self.axis.kernel, [], 0
        for level, size in reversed(list(enumerate(self.sizes))):
            while done + size <= kernel or (done < kernel and self.reduction.idempotent):
                parts.append((level, min(done, kernel - size)))
                done += size
        return parts

    def emit(self, first: Int, stop: Int) -> None:
        nest, axis, lanes = self.nest, self.axis, self.lanes
        step, count = axis.dilation * self.depth, minimum(stop - first, self.batch)

        def source(level: int, i: Int) -> tuple[Array, Int]:
            if level:
                return self.runs[level - 1], i * self.pitch
            return self.ring, nest.keep(
                remainder(first + i, self.capacity) * self.pitch + self.margin
            )

        for level, size in enumerate(self.sizes[:-1]):
            length = self.segments.reach * self.depth - (size * self.radix - 1) * step
            for i in nest.range(count):
                array, start = source(level, i)
                for vector in nest.range(ceil_div(length, lanes)):
                    taps = (start + vector * lanes + j * size * step for j in range(self.radix))
                    total = self.reduction.combine([nest.keep(array.load(t, lanes)) for t in taps])
                    nest.store(self.runs[level], i * self.pitch + vector * lanes, total)
        for i in nest.range(count):
            sources = [source(level, i) for level in range(len(self.sizes))]
            reads = [(sources[n][0], sources[n][1] + tap * step) for n, tap in self._parts()]
            self._write(first + i, self._totals(reads))

    def _totals(self, reads: list[tuple[Array, Int]]) -> Callable[[Int, int], Expr]:
        """The totals of an output vector, given where the parts of the first window lie."""
        nest, stride, depth = self.nest, self.axis.stride, self.depth

        def total(at: Int, lanes: int, step: int = stride) -> Expr:
            parts = [
                strided(array.load, start + at * stride, step, lanes) for array, start in reads
            ]
            return self.reduction.combine(list(map(nest.keep, parts)))

        if stride == 1 or (depth == 1 and stride <= _MOST_STRIDE):
            return total
        lanes = holding_lanes(depth)  # each pixel overwrites the last's excess
        results = nest.scratch(self.width + lanes, self.reduction.dtype, "pixels")
        for pixel in nest.range(self.segments.outputs):
            nest.store(results, pixel * depth, total(pixel * depth, lanes, 1))
        return results.load


class _Transposed(_Shallow):
    """Any window: turn a batch of rows into columns, so that lanes lie across the axis again."""

    def _configure(self) -> None:
        self.batch = min(self.lanes, 16 if bits_of(self.reduction.dtype) == 8 else 8)
        self.pitch = ceil_div(self.segments.inputs * self.depth, self.batch) * self.batch
        self.out_pitch = ceil_div(self.segments.outputs * self.depth, self.batch) * self.batch

    def _prepare(self) -> None:
        super()._prepare()
        nest, dtype, batch = self.nest, self.reduction.dtype, self.batch
        self.slider = Slider(nest, self.reduction, self.axis, batch * self.depth)
        self.columns = nest.scratch(self.pitch * batch, dtype, "columns")
        self.pooled = nest.scratch(self.out_pitch * batch, dtype, "pooled")

    def emit(self, first: Int, stop: Int) -> None:
        nest, batch, depth = self.nest, self.batch, self.depth
        low, origin = self.segment.low, self.segment.first
        slots = [nest.keep(self.slot(row) + low * depth) for row in self._rows(first, stop)]
        for tile in nest.range(quotient(self.pitch, batch)):
            rows = [nest.keep(self.ring.load(slot + tile * batch, batch)) for slot in slots]
            for i, column in enumerate(transpose(nest, rows)):
                nest.store(self.columns, (tile * batch + i) * batch, column)

        def load(pixel: Int) -> list[Expr]:
            return [
                self.columns.load(((pixel - low) * depth + i) * batch, batch) for i in range(depth)
            ]

        for pixel, totals in self._slide(self.slider, load, depth, batch):
            for i, total in enumerate(totals):
                nest.store(self.pooled, ((pixel - origin) * depth + i) * batch, total)
        results = nest.scratch(self.out_pitch * batch, self.reduction.dtype, "rows")
        for tile in nest.range(quotient(self.out_pitch, batch)):
            columns = [
                nest.keep(self.pooled.load((tile * batch + i) * batch, batch)) for i in range(batch)
            ]
            for i, row in enumerate(transpose(nest, columns)):
                nest.store(results, i * self.out_pitch + tile * batch, row)
        for i in nest.range(nest.keep(minimum(stop - first, batch))):
            self._write(first + i, lambda at, lanes: results.load(i * self.out_pitch + at, lanes))


def choose_across(
    nest: Nest, cpu: Cpu, plan: Plan, output: Output, depth: Int, unroll: int
) -> Across:
    """The cheapest way across the rows of `plan`."""
    (*above, axis), lanes = plan.axes, cpu.lanes(plan.reduction.dtype)
    kind: type[Across] = _Transposed
    if not known(depth) or depth >= min(max(lanes // 2, 2), 8):
        kind = _Deep
    elif isinstance(axis, Slide) and known(axis.kernel):
        rows = estimate(plan.outer, 1) * product(estimate(each.outputs, 64) for each in above)
        modest = axis.kernel * axis.dilation + estimate(axis.before, 0) <= 256
        cheap = axis.kernel * axis.stride <= _MOST_LOADS and 1 in (axis.stride, depth)
        long = axis.stride == 1 and estimate(axis.extent, 0) >= 8 * axis.kernel * axis.dilation
        if (modest and cheap) or long or rows < 6:
            kind = _Taps
    return kind(nest, cpu, plan, output, depth, unroll)
