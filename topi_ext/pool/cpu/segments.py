"""How the staged kernel cuts a long row, so that its scratch memory does not grow with it."""

from dataclasses import dataclass
from functools import cached_property

from ...builder.nest import Nest
from ...scalar import Bool, Int, all_of, ceil_div, clamp, estimate, known, maximum, minimum
from ...window import Axis, Slide

#: The input of a segment, in elements; or, if that is more, in pixels and in windows.
_ELEMENTS, _PIXELS, _WINDOWS = 1024, 128, 6
#: So many outputs are a whole number of vectors.
_ROUND = 64


@dataclass(frozen=True)
class Segment:
    """The outputs from `first` on. They read the pixels [low, high), and maybe padding."""

    first: Int
    low: Int
    high: Int
    interior: Bool


@dataclass(frozen=True)
class Segments:
    """Equal runs of the outputs of `axis`, on pixels of `depth` elements.

    The last overlaps the one before it.
    """

    axis: Axis
    depth: Int

    @cached_property
    def is_one(self) -> bool:
        """Whether the row is short enough to be taken whole."""
        return (
            known(self.axis.extent) and max(self.axis.extent, self.axis.outputs) <= 2 * self._pixels
        )

    @cached_property
    def outputs(self) -> Int:
        """The outputs of a segment."""
        axis = self.axis
        if self.is_one:
            return axis.outputs
        if not isinstance(axis, Slide):
            return clamp(ceil_div(self._pixels, maximum(axis.kernel, 1)), 1, axis.outputs)
        most = ceil_div(self._pixels, axis.stride)
        return minimum(most // _ROUND * _ROUND or most, axis.outputs)

    @property
    def count(self) -> Int:
        """The segments of a row."""
        return 1 if self.is_one else ceil_div(self.axis.outputs, maximum(self.outputs, 1))

    @property
    def reach(self) -> Int:
        """An upper bound on the pixels that a segment's windows span, with their padding."""
        axis = self.axis
        apart = axis.stride if isinstance(axis, Slide) else axis.kernel
        return maximum(self.outputs - 1, 0) * apart + (axis.kernel - 1) * axis.dilation + 1

    @property
    def inputs(self) -> Int:
        """An upper bound on the pixels that a segment reads."""
        return self.axis.extent if self.is_one else minimum(self.reach, self.axis.extent)

    def at(self, nest: Nest, index: Int) -> Segment:
        """One segment."""
        axis = self.axis
        if self.is_one:
            return Segment(0, 0, axis.extent, False)
        first = nest.keep(minimum(index * self.outputs, axis.outputs - self.outputs))
        start = nest.keep(axis.start(first))
        low = nest.keep(clamp(start, 0, axis.extent))
        high = nest.keep(clamp(start + self.reach, low, axis.extent))
        return Segment(first, low, high, all_of(isinstance(axis, Slide), high - low >= self.reach))

    @property
    def _pixels(self) -> int:
        window = estimate(self.axis.kernel, 1) * self.axis.dilation
        return max(_ELEMENTS // max(estimate(self.depth, _ELEMENTS), 1), _PIXELS, _WINDOWS * window)
