"""The second stage of the staged kernel: pooling across rows that wait in a ring buffer."""

import abc
import math
from collections.abc import Callable, Iterator

from ...builder.nest import Array, Nest
from ...builder.scalar import (
    Int,
    as_expr,
    ceil_div,
    estimate,
    known,
    maximum,
    minimum,
    quotient,
    remainder,
    unravel,
)
from ...builder.shuffles import strided, transpose
from ...builder.vectors import bits_of, splat
from ...builder.views import Output
from ...compat import Expr
from ...targets.cpu import Cpu
from ...window import Slide
from ..plan import Plan
from .slide import Load, Slider

#: Past this product of kernel and stride, transposing is cheaper than visiting each tap.
_MOST_LOADS = 25


class Across(abc.ABC):
    """Owns the ring buffer, and turns `batch` of its rows at a time into output rows."""

    batch: int
    #: The elements in front of a row in the ring, and from one row to the next.
    margin: Int = 0
    pitch: Int
    ring: Array

    def __init__(
        self, nest: Nest, cpu: Cpu, plan: Plan, output: Output, depth: Int, unroll: int
    ) -> None:
        self.nest, self.plan, self.output = nest, plan, output
        self.depth, self.unroll = depth, unroll
        self.reduction, self.axis = plan.reduction, plan.axes[-1]
        self.lanes = cpu.lanes(plan.reduction.dtype)
        self._configure()

    def begin(self, group: int) -> None:
        """Set up a task that adds up to `group` rows at a time."""
        self.capacity = 1 << (group + self.batch - 2).bit_length()
        self.ring = self.nest.scratch(self.capacity * self.pitch, self.reduction.dtype, "ring")
        self._prepare()

    def slot(self, row: Int) -> Int:
        """Where the ring keeps an output row."""
        return remainder(row, self.capacity) * self.pitch + self.margin

    @abc.abstractmethod
    def emit(self, first: Int, stop: Int, channel: Int) -> None:
        """Finish the batch of rows from `first` on, less those from `stop` on."""

    @abc.abstractmethod
    def _configure(self) -> None:
        """Set `batch`, `pitch` and `margin`."""

    @abc.abstractmethod
    def _prepare(self) -> None:
        """Set up what else a task needs."""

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
        for index in self.nest.range(ceil_div(self.axis.outputs, slider.group)):
            yield from slider.windows(*slider.outputs_of(index), load, vectors, lanes)


class _Deep(Across):
    """Pixels of a vector or more: slide along the row, on several rows or vectors at once."""

    def _configure(self) -> None:
        vectors = ceil_div(estimate(self.depth, self.lanes), self.lanes)
        self.batch = max(self.unroll // vectors, 1)
        self.pitch = self.axis.extent * self.depth

    def _prepare(self) -> None:
        self.slider = Slider(self.nest, self.reduction, self.axis, self.unroll * self.lanes)

    def emit(self, first: Int, stop: Int, channel: Int) -> None:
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
                    start = (row * self.axis.outputs + pixel) * plan.inner + channel
                    for j, at in enumerate(columns):
                        value = finish(totals[i * len(columns) + j])
                        self.output.within(plan.inner_axis).store(start + at, value)


class _Shallow(Across):
    """Pixels narrower than a vector: output vectors run along the row."""

    def _prepare(self) -> None:
        """Tabulate the divisor's factor for each element of a row, if it varies."""
        nest, width = self.nest, self.axis.outputs * self.depth
        self.counts = None
        for at in nest.range(width if known(width) and width <= 1 else maximum(width, 2)):
            self.count = self.plan.count([self.axis], [quotient(at, self.depth)])
            if not known(self.count):
                self.counts = nest.scratch(maximum(width, 2), "int32", "counts")
                nest.store(self.counts, at, as_expr(self.count, "int32"))

    def _write(self, row: Int, total: Callable[[Int, int], Expr]) -> None:
        """Store an output row, given the total of each vector."""
        nest, width = self.nest, self.axis.outputs * self.depth
        rows = self._row_count(row)
        for (at,), lanes in nest.strips(width, self.lanes, 1):
            if self.counts is not None:
                count = nest.keep(self.counts.load(at, lanes) * splat(nest.int32(rows), lanes))
            else:
                count = rows * self.count
            value = self.plan.finisher(nest, count, lanes)(total(at, lanes))
            self.output.within(self.plan.row_axis).store(row * width + at, value)


class _Taps(_Shallow):
    """A window of few columns: one load per tap, from rows that have the padding around them."""

    axis: Slide

    def _configure(self) -> None:
        axis = self.axis
        self.batch = 4  # a load that straddles two stores must wait for them, so let rows queue
        end = axis.start(axis.outputs - 1) + (axis.kernel - 1) * axis.dilation + 1
        self.margin = ceil_div(axis.before * self.depth, self.lanes) * self.lanes
        #: Wider windows are made of runs of this many columns, which are reduced first.
        self.run = math.isqrt(axis.kernel - 1) + 1 if axis.stride == 1 and axis.kernel > 7 else 1
        length = self.margin + maximum(end, axis.extent) * self.depth
        length += self.lanes if self.run > 1 else 0  # the last vector of runs reads past the end
        self.pitch = ceil_div(length, self.lanes) * self.lanes

    def _prepare(self) -> None:
        super()._prepare()
        if self.run > 1:
            self.runs = self.nest.scratch(self.batch * self.pitch, self.reduction.dtype, "runs")
        for vector in self.nest.range(quotient(self.capacity * self.pitch, self.lanes)):
            self.nest.store(self.ring, vector * self.lanes, self.reduction.identity(self.lanes))

    def emit(self, first: Int, stop: Int, channel: Int) -> None:
        nest, axis, lanes = self.nest, self.axis, self.lanes
        step, run, count = axis.dilation * self.depth, self.run, minimum(stop - first, self.batch)
        # A window is runs that may overlap, or in a sum, runs and then single columns.
        whole = axis.kernel // run * run
        runs, singles = list(range(0, whole, run)), list(range(whole, axis.kernel))
        if singles and self.reduction.idempotent:
            runs, singles = [*runs, axis.kernel - run], []
        if run > 1:
            for i in nest.range(count):
                start = nest.keep(self.slot(first + i) - axis.before * self.depth)
                for vector in nest.range(
                    ceil_div(axis.outputs * self.depth + runs[-1] * step, lanes)
                ):
                    taps = (start + vector * lanes + tap * step for tap in range(run))
                    total = self.reduction.combine(
                        [nest.keep(self.ring.load(t, lanes)) for t in taps]
                    )
                    nest.store(self.runs, i * self.pitch + vector * lanes, total)
        for i in nest.range(count):
            start = nest.keep(self.slot(first + i) - axis.before * self.depth)
            source = (self.runs, i * self.pitch) if run > 1 else (self.ring, start)
            reads = [(*source, tap) for tap in runs] + [(self.ring, start, tap) for tap in singles]

            def total_at(at: Int, width: int) -> Expr:
                parts = [
                    strided(array.load, origin + at * axis.stride + tap * step, axis.stride, width)
                    for array, origin, tap in reads
                ]
                return self.reduction.combine(list(map(nest.keep, parts)))

            self._write(first + i, total_at)


class _Transposed(_Shallow):
    """Any window: turn a batch of rows into columns, so that lanes lie across the axis again."""

    def _configure(self) -> None:
        self.batch = min(self.lanes, 16 if bits_of(self.reduction.dtype) == 8 else 8)
        self.pitch = ceil_div(self.axis.extent * self.depth, self.batch) * self.batch
        self.out_pitch = ceil_div(self.axis.outputs * self.depth, self.batch) * self.batch

    def _prepare(self) -> None:
        super()._prepare()
        nest, dtype, batch = self.nest, self.reduction.dtype, self.batch
        self.slider = Slider(nest, self.reduction, self.axis, batch * self.depth)
        self.columns = nest.scratch(self.pitch * batch, dtype, "columns")
        self.pooled = nest.scratch(self.out_pitch * batch, dtype, "pooled")

    def emit(self, first: Int, stop: Int, channel: Int) -> None:
        nest, batch, depth = self.nest, self.batch, self.depth
        slots = [nest.keep(self.slot(row)) for row in self._rows(first, stop)]
        for tile in nest.range(quotient(self.pitch, batch)):
            rows = [nest.keep(self.ring.load(slot + tile * batch, batch)) for slot in slots]
            for i, column in enumerate(transpose(nest, rows)):
                nest.store(self.columns, (tile * batch + i) * batch, column)

        def load(pixel: Int) -> list[Expr]:
            return [self.columns.load((pixel * depth + i) * batch, batch) for i in range(depth)]

        for pixel, totals in self._slide(self.slider, load, depth, batch):
            for i, total in enumerate(totals):
                nest.store(self.pooled, (pixel * depth + i) * batch, total)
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
    axis, lanes = plan.axes[-1], cpu.lanes(plan.reduction.dtype)
    kind: type[Across] = _Transposed
    if not known(depth) or depth >= min(max(lanes // 2, 2), 8):
        kind = _Deep
    elif isinstance(axis, Slide) and known(axis.kernel) and (axis.stride == 1 or depth == 1):
        modest = axis.kernel * axis.dilation + estimate(axis.before, 0) <= 256
        if modest and axis.kernel * axis.stride <= _MOST_LOADS:
            kind = _Taps
    return kind(nest, cpu, plan, output, depth, unroll)
