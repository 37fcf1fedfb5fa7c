"""Pooling short axes in straight-line code, on vectors whose lanes lie across them.

Windows share a pivot as in `slide`. Here every position is known, so padding costs nothing, and
uneven bins and dilated windows share their work too.
"""

import collections
import functools
from collections.abc import Callable, Iterator, Sequence

from ...builder.nest import Array, Nest
from ...compat import Expr
from ...reduce.reductions import Reduction
from ...scalar import Int, product, unravel
from ...window import Axis
from ..plan import Plan

#: Windows in order, each as its output and the range of its cells.
_Spans = collections.deque[tuple[int, int, int]]
#: Given the cell of a plane where a line starts, gives the vector at any distance from it.
Read = Callable[[Int], Callable[[int], Expr]]
#: A plane of so few cells takes no loop, so that it stays in registers and unused cells go unread.
FEW_CELLS = 32


def reader(array: Array, lanes: int) -> Read:
    """Reads a plane that lies in `array`."""
    return lambda start: lambda at: array.load((start + at) * lanes, lanes)


def plane(
    nest: Nest, plan: Plan, depth: int, lanes: int, read: Read, home: Array | None = None
) -> Iterator[tuple[Int, Expr]]:
    """Yields (position, result) for a plane of `depth` vectors to a pixel.

    Each axis is a pass, the last one first, so that memory is read in order. A pass that keeps
    the extent of its axis overwrites its input, which may be the plane's `home`.
    """
    first, *others = plan.axes
    shape = [*(axis.extent for axis in plan.axes), depth]
    for at, axis in reversed(list(enumerate(others, 1))):
        if home is None or axis.outputs != axis.extent:
            size = product(shape) // axis.extent * axis.outputs
            home = nest.scratch(size * lanes, plan.reduction.dtype, "totals")
        for source, target, _, step in _lines(nest, shape, at, axis):
            for output, total in _line(nest, plan.reduction, axis, read(source), step):
                nest.store(home, (target + output * step) * lanes, total)
        read, shape[at] = reader(home, lanes), axis.outputs
    for source, target, place, step in _lines(nest, shape, 0, first):
        count = nest.keep(plan.count(others, unravel(place, shape[1:])[:-1]))
        finisher = functools.cache(lambda cells: plan.finisher(nest, count * cells, lanes))
        for output, total in _line(nest, plan.reduction, first, read(source), step):
            yield target + output * step, finisher(plan.count([first], [output]))(total)


def _lines(
    nest: Nest, shape: Sequence[int], at: int, axis: Axis
) -> Iterator[tuple[Int, Int, Int, int]]:
    """Each line along axis `at`: its first cell, its first output, its place, and its step."""
    step = product(shape[at + 1 :])
    loop = range if product(shape) <= FEW_CELLS else nest.range
    for row in loop(product(shape[:at])):
        for place in loop(step):
            source, target = (
                nest.keep(row * n * step + place) for n in (axis.extent, axis.outputs)
            )
            yield source, target, place, step


def _line(
    nest: Nest, reduction: Reduction, axis: Axis, line: Callable[[int], Expr], step: int
) -> Iterator[tuple[int, Expr]]:
    """`windows`, for totals that may be stored over the cells."""
    load = functools.cache(lambda cell: nest.keep(line(cell * step)))
    for output, total in windows(nest, reduction, axis, load):
        if axis.outputs == axis.extent:
            load(output)  # before its total takes its place
        yield output, total


def windows(
    nest: Nest, reduction: Reduction, axis: Axis, load: Callable[[int], Expr]
) -> Iterator[tuple[int, Expr]]:
    """Yields (output, total) per window. None may be empty. `load` must cache."""
    for cells, spans in _interleaved(axis):
        while spans:
            pivot = spans[0][2]
            before = _Run(nest, reduction, load, cells[:pivot][::-1])
            after = _Run(nest, reduction, load, cells[pivot:])
            while spans and spans[0][1] <= pivot:
                output, start, stop = spans.popleft()
                parts = [*before.total(pivot - start), *after.total(stop - pivot)]
                yield output, reduction.combine(parts)


def _interleaved(axis: Axis) -> list[tuple[range, _Spans]]:
    """The sets of cells that dilation cuts an axis into, each with its windows."""
    step = axis.dilation
    spans: dict[int, _Spans] = collections.defaultdict(collections.deque)
    for output in range(axis.outputs):
        first, stop = axis.taps(output)
        start, phase = divmod(axis.start(output), step)
        spans[phase].append((output, start + first, start + stop))
    return [(range(phase, axis.extent, step), each) for phase, each in spans.items()]


class _Run:
    """The totals of the first 1, 2, 3, ... of `cells`. Each is emitted when it is first needed."""

    def __init__(
        self, nest: Nest, reduction: Reduction, load: Callable[[int], Expr], cells: Sequence[int]
    ) -> None:
        self.nest, self.reduction, self.load, self.cells = nest, reduction, load, cells
        self.totals: list[Expr] = []

    def total(self, count: int) -> list[Expr]:
        """The total of `count` cells, as a list that is empty for none."""
        for cell in self.cells[len(self.totals) : count]:
            value = self.load(cell)
            if self.totals:
                value = self.nest.keep(self.reduction.combine([self.totals[-1], value]))
            self.totals.append(value)
        return self.totals[:count][-1:]
