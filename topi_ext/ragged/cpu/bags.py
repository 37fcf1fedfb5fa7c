"""The CPU schedules of sequence_pool, embedding_bag and a stack of bags.

Work is measured in steps, one per row and one per sequence, and each task takes as many. A
sequence that spans tasks leaves a partial result in each, and these are combined at the end; so one
long sequence keeps all threads busy, and the result does not depend on their number.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ...builder.lowering import LoopNest, loop_nest
from ...builder.nest import Nest, Variable
from ...builder.views import Output
from ...compat import Expr, tir
from ...copy.cpu import vectors
from ...reduce.runs import reduce_run
from ...scalar import (
    Int,
    all_of,
    as_expr,
    ceil_div,
    clamp,
    estimate,
    known,
    maximum,
    minimum,
    product,
    quotient,
    select,
)
from ...targets.cpu import LINE_BYTES, Cpu
from ...vectors import bits_of, constant, convert, holding_lanes, ramp, splat
from .. import stacks
from ..bags import Bags, reduces
from ..search import last_not_after

_MOST_TASKS = 48
_TASK_BYTES = 96 * 1024
#: Shorter rows that lie in order are left to the hardware's prefetcher.
_LONG_ROW_BYTES = 512
#: In vectors. On rows this short, clipping each sequence to its task takes a third of the time.
_NARROW_ROW = 4
_UNROLL, _PREFETCH = (0, 2, 4, 8), (16, 0, 4, 8, 32)


def schedule_bags(make: Callable[..., Bags], gathers: bool) -> LoopNest:
    """The schedule of the op that `make` describes. `prefetch` is a number of rows ahead."""

    def emit(
        nest: Nest, cpu: Cpu, *views: Any, unroll: int, prefetch: int, **attributes: Any
    ) -> None:
        *inputs, output = views
        _Kernel(nest, cpu, make(*inputs, **attributes), output, unroll, prefetch).emit()

    knobs = {"unroll": _UNROLL, "prefetch": _PREFETCH if gathers else (4, 0, 8)}
    return LoopNest(emit, knobs, reduces)


@loop_nest(unroll=_UNROLL, prefetch=_PREFETCH)
def schedule_stack(
    nest: Nest, cpu: Cpu, *views: Any, parts: stacks.Parts, unroll: int, prefetch: int
) -> None:
    """One part after the other, each into its own columns."""
    *operands, output = views
    (rows, pitch), first = output.shape, 0
    for source in stacks.sources(operands, parts):
        if isinstance(source, Bags):
            _Kernel(nest, cpu, source, output, unroll, prefetch, first).emit()
            first += source.width
            continue
        width = source.shape[1]
        for begin, end in cpu.share(nest, rows, 2 * width * (bits_of(source.dtype) // 8)):
            for row in nest.range(begin, end):
                for at, lanes in vectors(nest, width, cpu.lanes(source.dtype), 4):
                    value = source.load(row * width + at, lanes)
                    output.within(1).store(row * pitch + first + at, value)
        first += width


class _Kernel:
    """Writes `bags` to the rows of `output`, from column `first` on."""

    def __init__(
        self,
        nest: Nest,
        cpu: Cpu,
        bags: Bags,
        output: Output,
        unroll: int,
        prefetch: int,
        first: Int = 0,
    ) -> None:
        self.nest, self.cpu, self.bags, self.output = nest, cpu, bags, output.within(1)
        self.first, self.pitch = first, product(output.shape[1:])
        self.reduction = cpu.refine(bags.reduction)
        self.lanes = cpu.lanes(self.reduction.dtype)
        # A total that spills costs less than a second walk over the rows.
        self.unroll = unroll or max(cpu.registers - 3, 16)
        self.steps = bags.entries + bags.count
        row_bytes = bags.width * (bits_of(bags.table.dtype) // 8)
        in_stream = bags.ids is None and estimate(row_bytes, 0) < _LONG_ROW_BYTES
        self.prefetch = 0 if in_stream else prefetch
        self.tasks = clamp(quotient(self.steps * (row_bytes + 8), _TASK_BYTES), 1, _MOST_TASKS)
        self.grain = ceil_div(self.steps, self.tasks)

    def emit(self) -> None:
        nest, bags = self.nest, self.bags
        if known(self.tasks) and self.tasks == 1:
            self._inside(0, bags.count)
            return
        size = maximum(2 * _MOST_TASKS * bags.width, 1)
        self.partials = nest.scratch(size, self.reduction.dtype, "partials")
        narrow = known(bags.width) and bags.width <= _NARROW_ROW * self.lanes
        for task in nest.range(self.tasks, kind="PARALLEL"):
            begin, end = self._steps_of(task)
            first, last = self._sequence_at(begin), self._sequence_at(end - 1)
            if narrow:
                self._inside(first + 1, last)
            count = last + 1 - first
            for i in nest.range(minimum(count, 2) if narrow else count):
                self._clipped(nest.keep(first + i * (count - 1 if narrow else 1)), task, begin, end)
        self._combine_partials()

    def _inside(self, first: Int, stop: Int) -> None:
        """The sequences [first, stop), of which no other task has a part."""
        nest, bags = self.nest, self.bags
        for sequence in nest.range(first, stop):
            rows = nest.keep(bags.edge(sequence)), nest.keep(bags.edge(sequence + 1))
            for columns, lanes in nest.strips(bags.width, self.lanes, self.unroll):
                self._finish(sequence, *rows, columns, self._reduce(*rows, columns, lanes), lanes)

    def _clipped(self, sequence: Int, task: Int, begin: Int, end: Int) -> None:
        """The part of a sequence that falls to `task`, whose steps are [begin, end)."""
        nest, bags = self.nest, self.bags
        start, stop = nest.keep(bags.edge(sequence)), nest.keep(bags.edge(sequence + 1))
        first = nest.keep(maximum(start, begin - sequence))
        last = nest.keep(minimum(stop, end - sequence))
        starts_here, ends_here = start + sequence >= begin, stop + sequence < end
        for columns, lanes in nest.strips(bags.width, self.lanes, self.unroll):
            totals = self._reduce(first, last, columns, lanes)
            for whole in nest.branch(all_of(starts_here, ends_here)):
                if whole:
                    self._finish(sequence, start, stop, columns, totals, lanes)
                    continue
                slot = nest.keep((2 * task + select(starts_here, 1, 0)) * bags.width)
                for column, total in zip(columns, totals, strict=True):
                    nest.store(self.partials, slot + column, total)

    def _steps_of(self, task: Int) -> tuple[Int, Int]:
        keep = self.nest.keep
        return keep(task * self.grain), keep(minimum((task + 1) * self.grain, self.steps))

    def _sequence_at(self, step: Int) -> Int:
        return last_not_after(self.nest, self.bags.count, lambda i: self.bags.edge(i) + i, step)

    def _combine_partials(self) -> None:
        """Finish each sequence that starts in one task and ends in a later one."""
        nest, bags, width = self.nest, self.bags, self.bags.width
        for task in nest.range(self.tasks - 1):
            begin, end = self._steps_of(task)
            sequence = self._sequence_at(end - 1)
            start, stop = nest.keep(bags.edge(sequence)), nest.keep(bags.edge(sequence + 1))
            for _ in nest.when(all_of(start + sequence >= begin, stop + sequence >= end)):
                for (column,), lanes in nest.strips(width, self.lanes, 1):
                    total = nest.variable(
                        self.partials.load((2 * task + 1) * width + column, lanes)
                    )
                    for later in nest.range(task + 1, quotient(stop + sequence, self.grain) + 1):
                        part = self.partials.load(2 * later * width + column, lanes)
                        total.set(self.reduction.combine([total.value, part]))
                    self._finish(sequence, start, stop, [column], [total.value], lanes)

    def _reduce(self, first: Int, stop: Int, columns: Sequence[Int], lanes: int) -> list[Expr]:
        """The totals of the entries [first, stop), for the vectors at `columns`."""
        nest, bags, reduction = self.nest, self.bags, self.reduction
        totals = [nest.variable(reduction.identity(lanes)) for _ in columns]
        narrow = known(bags.width) and bags.width == lanes < self.lanes and bags.ids is None
        size, window = (stop - first) * lanes, self._window(lanes)
        fits = narrow and all_of(size <= window, first + window // lanes <= bags.entries)
        for short in nest.branch(fits):
            if short:
                totals[0].set(self._reduce_window(first * lanes, size, lanes, window))
                continue
            for long in nest.branch(narrow and size >= 2 * self.lanes):
                if long:
                    totals[0].set(self._reduce_narrow(first, stop, lanes))
                else:
                    self._add_rows(first, stop, columns, lanes, totals)
        return [total.value for total in totals]

    def _add_rows(
        self, first: Int, stop: Int, columns: Sequence[Int], lanes: int, totals: Sequence[Variable]
    ) -> None:
        nest, bags, reduction = self.nest, self.bags, self.reduction
        for entry in nest.range(first, stop):
            self._prefetch(entry, columns, lanes)
            for _ in nest.when(bags.counts(entry)):
                row = nest.keep(bags.row(entry) * bags.width)
                if bags.weights is not None:
                    weight = nest.keep(splat(convert(bags.weights[entry], reduction.dtype), lanes))
                for column, total in zip(columns, totals, strict=True):
                    value = reduction.enter(nest.keep, bags.table.load(row + column, lanes))
                    value = nest.keep(value if bags.weights is None else value * weight)
                    total.set(reduction.combine([total.value, value]))

    def _window(self, width: int) -> int:
        """So many elements hold most sequences of narrow rows, and fill two vectors at most."""
        bags = self.bags
        usual = bags.entries / max(bags.count, 1) if known(bags.entries, bags.count) else self.lanes
        return min(holding_lanes(math.ceil(max(2 * usual, 2)) * width), 2 * self.lanes)

    def _reduce_window(self, start: Int, size: Int, width: int, window: int) -> Expr:
        """A short sequence is read with what follows it, and masked: its end is hard to predict."""
        nest, reduction, lanes = self.nest, self.reduction, min(window, self.lanes)
        end, parts = splat(nest.int32(size), lanes), []
        for at in range(0, window, lanes):
            value = reduction.enter(nest.keep, self.bags.table.load(start + at, lanes))
            inside = ramp(constant(at, "int32"), lanes) < end
            parts.append(nest.keep(tir.Select(inside, value, reduction.identity(lanes))))
        return reduction.fold(nest.keep, reduction.combine(parts), width)

    def _reduce_narrow(self, first: Int, stop: Int, width: int) -> Expr:
        """Rows narrower than a vector are read several at a time, and folded at the end."""
        nest, reduction, lanes = self.nest, self.reduction, self.lanes

        def read(at: Int) -> Expr:
            return reduction.enter(nest.keep, self.bags.table.load(first * width + at, lanes))

        total = reduce_run(nest, reduction, read, (stop - first) * width, lanes, 4)
        return reduction.fold(nest.keep, total, width)

    def _prefetch(self, entry: Int, columns: Sequence[Int], lanes: int) -> None:
        bags = self.bags
        if not self.prefetch:
            return
        ahead = self.nest.keep(
            bags.row(minimum(entry + self.prefetch, bags.entries - 1)) * bags.width
        )
        per_line = max(LINE_BYTES * 8 // (bits_of(bags.table.dtype) * lanes), 1)
        wanted = list(columns[::per_line])
        if not known(bags.width) or bags.width % (per_line * lanes):  # rows straddle cache lines
            wanted.append(columns[-1] + lanes - 1)
        for column in wanted:
            self.cpu.prefetch(self.nest, bags.table, ahead + column)

    def _finish(
        self,
        sequence: Int,
        start: Int,
        stop: Int,
        columns: Sequence[Int],
        totals: Sequence[Expr],
        lanes: int,
    ) -> None:
        nest, bags, reduction = self.nest, self.bags, self.reduction
        size = stop - start
        if bags.padding_idx is not None:
            counted = nest.variable(constant(0, "int64"))
            for entry in nest.range(start, stop):
                counted.set(counted.value + as_expr(select(bags.counts(entry), 1, 0)))
            size = counted.value
        scale = None
        if reduction.counts:
            scale = nest.keep(splat(reduction.scale(nest.int32(size), 1), lanes))
        zero_already = not reduction.idempotent and bags.pad_value == 0
        for filled in nest.branch(True if zero_already else size > 0):
            for column, total in zip(columns, totals, strict=True):
                value = reduction.leave(nest.keep, total, scale) if filled else bags.padding(lanes)
                self.output.store(sequence * self.pitch + self.first + column, value)
