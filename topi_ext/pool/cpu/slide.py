"""Pooling along one axis, on vectors whose lanes lie across it, at a cost flat in the window.

Consecutive windows that overlap all hold one position, the pivot. Each is a run that ends at the
pivot plus a run that starts there, and each such run extends its neighbour (van Herk, Gil and
Werman). Nothing is ever subtracted, so an inf in one window does not reach another.
"""

import math
from collections.abc import Callable, Iterator, Sequence

from ...builder.nest import Array, Nest, Variable
from ...compat import Expr
from ...reduce.reductions import Reduction
from ...scalar import Int, all_of, ceil_div, known, maximum, minimum
from ...window import Axis, Slide

#: Gives the vectors at a position on the axis.
Load = Callable[[Int], Sequence[Expr]]
#: With more, a group of windows would be too long for its scratch memory to stay in cache.
_MOST_PHASES = 32


def _lattice(axis: Slide) -> tuple[int, int]:
    """Dilated windows share cells only with every `phases`-th, which starts `step` taps later."""
    common = math.gcd(axis.stride, axis.dilation)
    return axis.dilation // common, axis.stride // common


def group_size(axis: Axis) -> int:
    """How many consecutive windows share a pivot for each phase; 1 if sharing would not pay."""
    if not isinstance(axis, Slide) or not known(axis.kernel):
        return 1
    phases, step = _lattice(axis)
    if axis.kernel // step < 3 or phases > _MOST_PHASES:
        return 1
    size = axis.kernel // step * phases
    return min(size, axis.outputs) if known(axis.outputs) else size


def absorb(
    nest: Nest, reduction: Reduction, totals: Sequence[Variable], values: Sequence[Expr]
) -> None:
    """Combine each of `values` into its total."""
    for total, value in zip(totals, values, strict=True):
        total.set(reduction.combine([total.value, nest.keep(value)]))


class Slider:
    """Slides a window along `axis`, over up to `capacity` lanes at a time."""

    def __init__(self, nest: Nest, reduction: Reduction, axis: Axis, capacity: int) -> None:
        self.nest, self.reduction, self.axis = nest, reduction, axis
        self.group = group_size(axis)
        self.suffixes: Array | None = None
        if self.group > 1:
            self.suffixes = nest.scratch(self.group * capacity, reduction.dtype, "suffixes")

    def outputs_of(self, index: Int, outputs: Int | None = None) -> tuple[Int, Int]:
        """The first output of a group, and how many it has, out of all or so many `outputs`."""
        size, outputs = self.group, self.axis.outputs if outputs is None else outputs
        even = size == 1 or (known(outputs) and outputs % size == 0)
        return index * size, size if even else self.nest.keep(minimum(outputs - index * size, size))

    def windows(
        self, first: Int, count: Int, load: Load, vectors: int, lanes: int
    ) -> Iterator[tuple[Int, list[Expr]]]:
        """Yields (output, totals) for the `count` outputs from `first` on: at most one group."""
        nest, reduction, axis = self.nest, self.reduction, self.axis
        if self.suffixes is None:
            totals = [nest.variable(reduction.identity(lanes)) for _ in range(vectors)]
            start = nest.keep(axis.start(first))
            for tap in nest.range(*map(nest.keep, axis.taps(first))):
                absorb(nest, self.reduction, totals, load(start + tap * axis.dilation))
            yield first, [total.value for total in totals]
            return
        assert isinstance(axis, Slide)
        phases, _ = _lattice(axis)
        for phase in nest.range(1 if phases == 1 else minimum(phases, count)):
            some = count if phases == 1 else nest.keep(ceil_div(count - phase, phases))
            for index, results in self._shared(first + phase, some, load, vectors, lanes):
                yield first + phase + index * phases, results

    def _shared(
        self, first: Int, count: Int, load: Load, vectors: int, lanes: int
    ) -> Iterator[tuple[Int, list[Expr]]]:
        """Yields (index, totals) for `count` windows that share a pivot."""
        nest, reduction, axis, suffixes = self.nest, self.reduction, self.axis, self.suffixes
        assert isinstance(axis, Slide) and suffixes is not None
        totals = [nest.variable(reduction.identity(lanes)) for _ in range(vectors)]
        start, (_, step) = nest.keep(axis.start(first)), _lattice(axis)

        def extend(tap: Int, taps: Int) -> None:
            self._extend(totals, load, start + tap * axis.dilation, taps)

        for back in nest.range(count):
            index = count - 1 - back
            for i, total in enumerate(totals):
                nest.store(suffixes, (index * vectors + i) * lanes, total.value)
            for _ in nest.when(index > 0):
                extend((index - 1) * step, step)
        for total in totals:
            total.set(reduction.identity(lanes))
        extend((count - 1) * step, axis.kernel - count * step)
        for index in nest.range(count):
            extend(axis.kernel + (index - 1) * step, step)
            saved = [suffixes.load((index * vectors + i) * lanes, lanes) for i in range(vectors)]
            pairs = zip(totals, saved, strict=True)
            yield index, [reduction.combine([a.value, b]) for a, b in pairs]

    def _extend(self, totals: Sequence[Variable], load: Load, start: Int, count: Int) -> None:
        """Take in `count` taps from position `start` on, less those in the padding."""
        nest, extent, apart = self.nest, self.axis.extent, self.axis.dilation
        if known(count) and count <= 3:  # too few for a loop, which LLVM would unroll by eight
            for position in (start + i * apart for i in range(count)):
                for _ in nest.when(all_of(position >= 0, position < extent)):
                    absorb(nest, self.reduction, totals, load(position))
            return
        skipped = nest.keep(ceil_div(maximum(-start, 0), apart))
        for tap in nest.range(skipped, minimum(count, ceil_div(maximum(extent - start, 0), apart))):
            absorb(nest, self.reduction, totals, load(start + tap * apart))
