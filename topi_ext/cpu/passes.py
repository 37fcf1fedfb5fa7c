"""Pooling a small plane of vectors, one `unrolled` axis after the other."""

import functools
from collections.abc import Callable, Iterator

from ..compat import Expr
from ..nest import Array, Nest
from ..plan import Plan
from ..scalar import Int, product, unravel
from . import unrolled

#: Given the cell where a line starts, gives the vector at any distance from it.
Read = Callable[[Int], Callable[[int], Expr]]


def reader(array: Array, lanes: int) -> Read:
    """Reads a plane that lies in `array`."""
    return lambda start: lambda at: array.load((start + at) * lanes, lanes)


class Passes:
    """Pools a plane that has `depth` vectors to a pixel. It may overwrite the plane's `home`."""

    def __init__(
        self, nest: Nest, plan: Plan, depth: int, lanes: int, home: Array | None = None
    ) -> None:
        self.nest, self.plan, self.lanes, self.home = nest, plan, lanes, home
        self.shape = [*(axis.extent for axis in plan.axes), depth]

    def run(self, read: Read) -> Iterator[tuple[Int, Expr]]:
        """Yields (position, result). The last axis goes first, so that memory is read in order."""
        nest, plan, lanes = self.nest, self.plan, self.lanes
        for at, axis in reversed(list(enumerate(plan.axes))[1:]):
            if self.home is None or axis.outputs != axis.extent:
                size = product(self.shape) // axis.extent * axis.outputs
                self.home = nest.scratch(size * lanes, plan.reduction.dtype, "totals")
            home = self.home
            for _, line in self._lines(at, read):
                for _, position, total in line:
                    nest.store(home, position * lanes, total)
            read = reader(home, lanes)
        first, *others = plan.axes
        for place, line in self._lines(0, read):
            count = nest.keep(plan.count(others, unravel(place, self.shape[1:])[:-1]))
            finisher = functools.cache(lambda cells: plan.finisher(nest, count * cells, lanes))
            for output, position, total in line:
                yield position, finisher(plan.count([first], [output]))(total)

    def _lines(self, at: int, read: Read) -> Iterator[tuple[Int, Iterator[tuple[int, Int, Expr]]]]:
        """Yields each line along an axis: its place behind that, and its windows."""
        nest, axis = self.nest, self.plan.axes[at]
        step = product(self.shape[at + 1 :])

        def windows(source: Int, target: Int) -> Iterator[tuple[int, Int, Expr]]:
            line = read(source)
            load = functools.cache(lambda cell: nest.keep(line(cell * step)))
            for output, total in unrolled.windows(nest, self.plan.reduction, axis, load):
                if axis.outputs == axis.extent:
                    load(output)  # before its total takes its place
                yield output, target + output * step, total

        for row in nest.range(product(self.shape[:at])):
            for place in nest.range(step):
                starts = (row * size * step + place for size in (axis.extent, axis.outputs))
                yield place, windows(*map(nest.keep, starts))
        self.shape[at] = axis.outputs
