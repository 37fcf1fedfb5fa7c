"""How the direct kernel cuts a row into vectors, and those into chunks of straight-line code."""

import math
from dataclasses import dataclass
from functools import cached_property

from ...scalar import product
from ...targets.cpu import Cpu
from ...vectors import bits_of, fitting_lanes, holding_lanes
from ...window import Axis, Slide
from ..plan import Plan

#: Longer strides use too few of the elements that they would deal out.
_MOST_WAYS = 16
#: Wider pixels that lie further apart are taken one by one, however few lanes they fill.
_FEW_SHUFFLES = 4
#: By lanes: from this stride on, dealing takes more shuffles than folding each window.
_FOLDED_STRIDES = {4: 4, 8: 3, 16: 7}


@dataclass(frozen=True)
class Chunking:
    """A row is a run of pixels of `depth` elements. A chunk is `unroll` vectors; 0 picks a number.

    Pixels wider than a vector are taken one vector of channels at a time, so that `depth` is then
    the vector's width and no shuffle is left.
    """

    plan: Plan
    cpu: Cpu
    unroll: int

    @property
    def across(self) -> Axis:
        """The axis along the row."""
        return self.plan.axes[-1]

    @property
    def stride(self) -> int:
        """The stride along the row; 0 for bins, of which no two are alike."""
        return self.across.stride if isinstance(self.across, Slide) else 0

    @property
    def height(self) -> int:
        """The input rows under one window."""
        return product(axis.kernel for axis in self.plan.axes[:-1])

    @property
    def step(self) -> int:
        """How many input rows apart the output rows lie."""
        down = self.plan.axes[-2] if len(self.plan.axes) > 1 else None
        return down.stride if isinstance(down, Slide) else self.height

    @cached_property
    def source_lanes(self) -> int:
        """The width of the input's vectors."""
        dtype, across = self.plan.reduction.dtype, self.across
        room = across.extent * self.plan.inner
        if self._can_deal and across.kernel > self.stride and bits_of(dtype) < 32:
            room //= self.stride  # only the regular shuffles of bytes and words are cheap
        if min(self.plan.inner, self.stride) > _FEW_SHUFFLES:
            room = self.plan.inner
        return fitting_lanes(self.cpu.lanes(dtype), room)

    @cached_property
    def lanes(self) -> int:
        """The width of the output's vectors, which a short row makes narrower."""
        return fitting_lanes(self.source_lanes, self.across.outputs * self.plan.inner)

    @property
    def depth(self) -> int:
        """The elements of a pixel that one pass along the row takes."""
        return min(self.plan.inner, self.source_lanes)

    @property
    def deep(self) -> bool:
        """Whether a pixel fills a vector."""
        return self.plan.inner >= self.source_lanes

    @property
    def wide(self) -> bool:
        """Whether a pixel takes several vectors."""
        return self.plan.inner > self.source_lanes

    @property
    def loads_unzip(self) -> bool:
        """NEON loads even and odd elements into two registers at no cost."""
        return self.cpu.arch in ("aarch64", "arm") and self.stride == 2

    @cached_property
    def reloads(self) -> bool:
        """With no rows to reduce first, a tap is quicker loaded in place than shuffled there."""
        single = self.plan.inner == 1 and self.height == 1
        return single and self.stride in (1, 2) and not self.loads_unzip

    @cached_property
    def folds(self) -> bool:
        """Whether each window is better reduced where it lies, before it takes its lanes."""
        plan, across = self.plan, self.across
        words = bits_of(plan.data.dtype) == bits_of(plan.reduction.dtype) == 32
        far = self.stride >= _FOLDED_STRIDES.get(self.lanes, math.inf)
        if not (words and far and self.height == across.dilation == 1) or self.deep:
            return False
        if plan.inner == 1:
            return across.kernel >= 4
        return plan.inner < holding_lanes(plan.inner) and across.kernel < across.extent

    @cached_property
    def ways(self) -> int:
        """Into how many vectors to deal the elements of as many, before taps are taken."""
        long = self.across.extent >= self.stride * self.source_lanes
        return self.stride if self._can_deal and long and not self.reloads else 1

    @cached_property
    def order(self) -> list[int]:
        """The output that each lane computes.

        Taking every other element of two vectors is one instruction only within each 128 bits,
        so results are put in order once, at the end.
        """
        if not (self.reloads and self.stride == 2):
            return list(range(self.lanes))
        half = max(64 // bits_of(self.plan.reduction.dtype), 1)
        return sorted(range(self.lanes), key=lambda lane: lane % max(self.lanes // 2, 1) // half)

    @cached_property
    def pixels(self) -> int:
        """The output pixels of a chunk: so many that each chunk starts on a whole vector."""
        period = self.source_lanes // math.gcd(self.source_lanes, self.depth)
        return period * max((self.unroll or self._unroll) * self.lanes // (period * self.depth), 1)

    def pieces(self) -> list[tuple[int, int, int]]:
        """The row as (first pixel, end pixel, repeats): its two ends, and a loop between them."""
        outputs, pixels = self.across.outputs, self.pixels
        inner = [i for i in range(outputs // pixels if self.stride else 0) if self._is_interior(i)]
        if len(inner) < 2 or outputs <= 2 * pixels:
            return [(0, outputs, 1)]
        begin, end = inner[0] * pixels, (inner[-1] + 1) * pixels
        return [(0, begin, 1), (begin, begin + pixels, len(inner)), (end, outputs, 1)]

    def vectors(self, begin: int, end: int) -> list[int]:
        """The offset of each output vector of some pixels. The row's last overlaps another."""
        last = self.across.outputs * self.depth - self.lanes
        return [min(at, last) for at in range(begin * self.depth, end * self.depth, self.lanes)]

    def address(self, offset: int) -> int:
        """Where the element at `offset` in a row of `depth`-deep pixels lies in memory."""
        return offset // self.depth * self.plan.inner + offset % self.depth

    @property
    def _can_deal(self) -> bool:
        return self.plan.inner == 1 and 1 < self.stride <= _MOST_WAYS

    @property
    def _unroll(self) -> int:
        if self.wide:  # each pixel more is one more stream of memory
            return 1 if self.across.kernel < 2 * self.stride else 4
        if self.ways > 4:
            return 2 if self.across.kernel > self.stride else 1
        return 8 if self.height * self.stride + self.across.kernel <= 6 and not self.deep else 4

    def _is_interior(self, chunk: int) -> bool:
        """Whether `chunk` touches neither padding nor the overlapping last input vector."""
        across = self.across
        end = across.start((chunk + 1) * self.pixels - 1) + (across.kernel - 1) * across.dilation
        span = self.source_lanes * self.ways
        whole = across.extent * self.depth // span * span
        return across.start(chunk * self.pixels) >= 0 and (end + 1) * self.depth <= whole
