"""One output row of a small window, computed in registers.

Input vectors are reduced down the window's rows as they are loaded, and then across it by
shuffles. Loads and stores stream side by side as in a copy, and padding is only a shuffle operand.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..compat import Expr
from ..nest import Nest
from ..plan import Plan
from ..scalar import Int, as_expr, ceil_div, known, product
from ..vectors import bits_of, fitting_lanes, masked, shuffle, splat
from ..views import Output, View
from ..window import Slide
from . import unrolled
from .machine import LINE_BYTES, Cpu

#: Longer strides use too few of the elements that they would deal out.
_MOST_WAYS = 4
#: Prefetching wide pixels takes many instructions: it pays on tensors that come from main memory.
_FAR_BYTES = 6 * 2**20
#: In elements.
_WIDE_LEAD = 512


@dataclass(frozen=True)
class Source:
    """One input row under the window: where it starts, and a mask if it may be padding."""

    start: Int
    mask: Expr | None


class RowWriter:
    """Emits one output row, in chunks of whole vectors.

    A row is a run of pixels of `depth` elements. Pixels wider than a vector are taken one vector
    of channels at a time, so that `depth` is then the vector's width and no shuffle is left.
    """

    def __init__(self, nest: Nest, cpu: Cpu, plan: Plan, output: Output, unroll: int) -> None:
        across = plan.axes[-1]
        self.nest, self.cpu, self.plan, self.across = nest, cpu, plan, across
        lanes = cpu.lanes(plan.reduction.dtype)
        #: Input rows may fill wider vectors than output rows.
        self.source_lanes = fitting_lanes(lanes, across.extent * plan.inner)
        self.stride = across.stride if isinstance(across, Slide) else 0
        deals = plan.inner == 1 and 1 < self.stride <= _MOST_WAYS
        if deals and across.kernel > self.stride and bits_of(plan.reduction.dtype) < 32:
            # Only the regular shuffles of bytes and words are cheap, so leave room for them.
            self.source_lanes = fitting_lanes(lanes, across.extent // self.stride)
        self.lanes = fitting_lanes(self.source_lanes, across.outputs * plan.inner)
        self.depth = min(plan.inner, self.source_lanes)
        self.deep = plan.inner >= self.source_lanes
        self.wide = plan.inner > self.source_lanes
        self.output = output.within(plan.inner_axis if self.deep else plan.row_axis)
        planar, height = plan.inner == 1, product(axis.kernel for axis in plan.axes[:-1])
        # NEON loads even and odd elements into two registers at no cost.
        self.loads_unzip = cpu.arch in ("aarch64", "arm") and self.stride == 2
        #: With no rows to reduce first, a tap is quicker loaded in place than shuffled there.
        self.reloads = planar and height == 1 and self.stride in (1, 2) and not self.loads_unzip
        deals = deals and not self.reloads and across.extent >= self.stride * self.source_lanes
        #: Into how many vectors to deal the elements of as many, before taps are taken from them.
        self.ways = self.stride if deals else 1
        down = plan.axes[-2] if len(plan.axes) > 1 else None
        #: How many input rows apart the output rows lie.
        self.step = down.stride if isinstance(down, Slide) else height
        #: The output that each lane computes. Taking every other element of two vectors is one
        #: instruction only within each 128 bits, so results are put in order once, at the end.
        self.order = list(range(self.lanes))
        if self.reloads and self.stride == 2:
            half = max(64 // bits_of(plan.reduction.dtype), 1)
            self.order.sort(key=lambda lane: lane % max(self.lanes // 2, 1) // half)
        unroll = unroll or self._usual_unroll(height * self.stride + across.kernel)
        period = self.source_lanes // math.gcd(self.source_lanes, self.depth)
        self.pixels = period * max(unroll * self.lanes // (period * self.depth), 1)

    def emit(self, sources: Sequence[Source], count: Int, target: Int, rows: int = 1) -> None:
        """Pool `sources` into `rows` output rows from `target` on, `step` sources apart.

        `count` is the factor of the divisor that a row's sources give.
        """
        nest, across, pixels = self.nest, self.across, self.pixels
        target, size = nest.keep(target), bits_of(self.output.view.dtype) // 8
        count = count if known(count) else nest.int32(count)
        finisher = functools.cache(functools.partial(self._finisher, count))
        chunks = across.outputs // pixels if self.stride else 0  # no two bins are alike
        first = next((i for i in range(chunks) if self._is_interior(i)), chunks)
        last = next((i for i in range(chunks, first, -1) if self._is_interior(i - 1)), first)
        if last - first < 2 or across.outputs <= 2 * pixels:
            pieces = [(0, across.outputs, 1)]
        else:
            middle = (first * pixels, (first + 1) * pixels, last - first)
            pieces = [(0, first * pixels, 1), middle, (last * pixels, across.outputs, 1)]
        for begin, end, repeats in pieces:
            vectors = self._vectors(begin, end)
            finishers = [finisher(self._counts(offset)) for offset in vectors]
            for step in nest.range(repeats if vectors else 0):
                for channel, _ in nest.sweep(self.plan.inner if self.deep else 1, self.lanes):
                    shift = step * pixels * self.plan.inner
                    origin = shift * self.stride + channel
                    columns = _Columns(self, sources, origin, rows, begin)
                    for offset, finish in zip(vectors, finishers, strict=True):
                        for line in range(rows):
                            at = self.address(line * across.outputs * self.depth + offset)
                            total = self._total(columns, line, offset)
                            position = target + shift + channel + at
                            if at * size % LINE_BYTES < self.lanes * size or self.wide:
                                self.lead(self.output.view, position, 1)
                            self.output.store(position, finish(total))

    def lead(self, view: View, position: Int, stride: int, ahead: int = 0) -> None:
        """`Cpu.lead`. Wide pixels are not read in order, so they are led by whole chunks."""
        if not self.wide:
            self.cpu.lead(self.nest, view, position, ahead)
        elif self.cpu.streams(self.plan.data, _FAR_BYTES):
            chunk = self.pixels * stride * self.plan.inner
            self.cpu.lead(self.nest, view, position, chunk * ceil_div(_WIDE_LEAD, chunk))

    def address(self, offset: int) -> int:
        """Where the element at `offset` in a row of `depth`-deep pixels lies in memory."""
        return offset // self.depth * self.plan.inner + offset % self.depth

    def _usual_unroll(self, taps: int) -> int:
        if self.wide:  # each pixel more is one more stream of memory
            return 1 if self.across.kernel < 2 * self.stride else 4
        return 8 if taps <= 6 and not self.deep else 4

    def _is_interior(self, chunk: int) -> bool:
        """Whether `chunk` touches neither padding nor the overlapping last input vector."""
        across = self.across
        end = across.start((chunk + 1) * self.pixels - 1) + (across.kernel - 1) * across.dilation
        span = self.source_lanes * self.ways
        whole = across.extent * self.depth // span * span
        return across.start(chunk * self.pixels) >= 0 and (end + 1) * self.depth <= whole

    def _vectors(self, begin: int, end: int) -> list[int]:
        last = self.across.outputs * self.depth - self.lanes
        return [min(at, last) for at in range(begin * self.depth, end * self.depth, self.lanes)]

    def _counts(self, offset: int) -> tuple[int, ...]:
        pixels = ((offset + lane) // self.depth for lane in range(self.lanes))
        return tuple(self.plan.count([self.across], [pixel]) for pixel in pixels)

    def _finisher(self, rows: Int, columns: tuple[int, ...]) -> Callable[[Expr], Expr]:
        nest, distinct = self.nest, sorted(set(columns))
        if known(rows) and len(distinct) == 1:
            return self.plan.finisher(nest, rows * distinct[0], self.lanes)
        options = [nest.variable(splat(as_expr(rows * n, "int32"), self.lanes)) for n in distinct]
        picks = [distinct.index(n) * self.lanes + lane for lane, n in enumerate(columns)]
        counts = nest.keep(shuffle([option.value for option in options], picks))
        return self.plan.finisher(nest, counts, self.lanes)

    def _total(self, columns: "_Columns", line: int, offset: int) -> Expr:
        across, parts = self.across, []
        for tap in range(across.kernel):
            wanted = []
            for pixel, channel in (divmod(offset + i, self.depth) for i in self.order):
                first, stop = across.taps(pixel)
                column = across.start(pixel) + tap * across.dilation
                wanted.append(column * self.depth + channel if first <= tap < stop else None)
            if any(at is not None for at in wanted):
                parts.append(columns.gather(line, wanted))
        total = self.plan.reduction.combine(parts)
        return shuffle([total], list(map(self.order.index, range(self.lanes))))


class _Columns:
    """The input of a chunk from output `begin` on, reduced down the window's rows, once each."""

    def __init__(
        self, row: RowWriter, sources: Sequence[Source], shift: Int, rows: int, begin: int
    ) -> None:
        self.row, self.sources, self.rows = row, sources, rows
        self.starts = [source.start + shift for source in sources]
        self.length = row.across.extent * row.depth
        #: The cache lines that have had their prefetch.
        self.led: set[int] = set()
        #: Wide pixels in front of this one were the chunk before's to prefetch.
        self.first_fresh = 0
        if begin and row.wide:
            self.first_fresh = (row.across.start(begin - 1) + row.across.kernel) * row.depth
        self.loaded = functools.cache(self._loaded)
        self.vector = functools.cache(self._vector)
        self.reduced = functools.cache(self._reduced)

    def gather(self, line: int, wanted: Sequence[int | None]) -> Expr:
        """The elements at `wanted` for an output row, and the identity for each None."""
        row, span = self.row, self.row.source_lanes * self.row.ways
        origin = wanted[0] // row.stride * row.stride if row.reloads and wanted[0] else 0
        homes: list[tuple[int, int] | None] = []
        picks = []
        for lane, at in enumerate(wanted):
            home = None
            if at is not None:
                start = min(at - (at - origin) % span, self.length - span)
                lane, phase = divmod(at - start, row.ways)
                home = start, phase
            if home not in homes:
                homes.append(home)
            picks.append(homes.index(home) * row.source_lanes + lane)
        identity = row.plan.reduction.identity(row.source_lanes)
        vectors = [identity if home is None else self.vector(*home)[line] for home in homes]
        gathered = shuffle(vectors, picks)
        return gathered if gathered is vectors[0] else row.nest.keep(gathered)

    def _vector(self, start: int, phase: int) -> list[Expr]:
        """For each output row: the elements start + phase, and every `ways`-th from there."""
        row, lanes, ways = self.row, self.row.source_lanes, self.row.ways
        picks = range(phase, lanes * ways, ways)
        if ways == 1:
            return self.reduced(start)
        if row.loads_unzip:
            return self._down([shuffle([each], picks) for each in self.loaded(start, lanes * ways)])
        lines = zip(*(self.reduced(start + i * lanes) for i in range(ways)), strict=True)
        return [row.nest.keep(shuffle(line, picks)) for line in lines]

    def _reduced(self, start: int) -> list[Expr]:
        return self._down(self.loaded(start, self.row.source_lanes))

    def _loaded(self, start: int, lanes: int) -> list[Expr]:
        row, nest, at = self.row, self.row.nest, self.row.address(start)
        fresh = row.step * self.rows  # the rows that were not read before
        line = at * bits_of(row.plan.data.dtype) // 8 // LINE_BYTES
        if line not in self.led and start >= self.first_fresh:
            self.led.add(line)
            ahead = fresh * self.length if len(self.starts) > 1 else 0
            for each in self.starts[-fresh:]:
                row.lead(row.plan.data, each + at, row.stride, ahead)
        return [nest.keep(row.plan.load(nest, each + at, lanes)) for each in self.starts]

    def _down(self, parts: list[Expr]) -> list[Expr]:
        """Reduce each run of `parts` that an output row sees. What they share is reduced once."""
        row, nest = self.row, self.row.nest
        parts = [
            part if source.mask is None else masked(part, source.mask)
            for part, source in zip(parts, self.sources, strict=True)
        ]
        if self.rows == 1:
            return [nest.keep(row.plan.reduction.combine(parts))]
        axis = Slide(len(parts), self.rows, len(parts) - (self.rows - 1) * row.step, row.step)
        totals = unrolled.windows(nest, row.plan.reduction, axis, parts.__getitem__)
        return [nest.keep(total) for _, total in totals]
