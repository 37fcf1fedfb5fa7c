"""Pooling along a short axis in straight-line code, on vectors whose lanes lie across it.

Windows share a pivot as in `slide`. Here every position is known, so padding costs nothing, and
uneven bins and dilated windows share their work too.
"""

import collections
from collections.abc import Callable, Iterator, Sequence

from ..compat import Expr
from ..nest import Nest
from ..reductions import Reduction
from ..window import Axis

#: Windows in order, each as its output and the range of its cells.
_Spans = collections.deque[tuple[int, int, int]]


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
