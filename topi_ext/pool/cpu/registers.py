"""Output rows of a small window, computed in registers.

Input vectors are reduced down the window's rows as they are loaded, and then across it by
shuffles. Loads and stores stream side by side as in a copy, and padding is only a shuffle operand.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...builder.nest import Nest
from ...builder.records import Vectors, unzipped
from ...builder.views import Output, View
from ...compat import Expr
from ...reduce.runs import reduce_runs
from ...scalar import Int, as_expr, ceil_div, known, part_of
from ...targets.cpu import LINE_BYTES
from ...vectors import bits_of, holding_lanes, lanes_of, masked, shuffle, splat
from ...window import Slide
from . import unrolled
from .chunking import Chunking

#: Prefetching wide pixels takes many instructions: it pays on tensors that come from main memory.
_FAR_BYTES = 6 * 2**20
#: In elements. A long row is led along itself, and a short one by the rows that come next.
_WIDE_LEAD, _LONG_ROW = 512, 16 * 1024


@dataclass(frozen=True)
class Source:
    """One input row under the window: where it starts, and a mask if it may be padding."""

    start: Int
    mask: Expr | None


def pool_rows(
    nest: Nest,
    cut: Chunking,
    sources: Sequence[Source],
    count: Int,
    output: Output,
    target: Int,
    rows: int = 1,
    part: tuple[Int, int] = (0, 1),
) -> None:
    """Pool `sources` into `rows` output rows from `target` on.

    `count` is the factor of the divisor that a row's sources give. Of a row that threads share,
    `part` is the number of this one's part, and how many there are.
    """
    plan, target = cut.plan, nest.keep(target)
    output = output.within(plan.inner_axis if cut.deep else plan.row_axis)
    count = count if known(count) else nest.int32(count)
    finisher = functools.cache(functools.partial(_finisher, nest, cut, count))
    size = bits_of(output.view.dtype) // 8
    for begin, end, repeats in cut.pieces():
        finishers = [(at, finisher(_counts(cut, at))) for at in cut.vectors(begin, end)]
        for step in nest.range(*part_of(repeats, *part)) if finishers else ():
            for channel, _ in nest.sweep(plan.inner if cut.deep else 1, cut.lanes):
                shift = step * cut.pixels * plan.inner
                chunk = _Chunk(nest, cut, sources, shift * cut.stride + channel, rows, begin)
                for offset, finish in finishers:
                    for line in range(rows):
                        at = cut.address(line * cut.across.outputs * cut.depth + offset)
                        total = chunk.total(line, offset)
                        position = target + shift + channel + at
                        if at * size % LINE_BYTES < cut.lanes * size or cut.wide:
                            _lead(nest, cut, output.view, position, 1)
                        output.store(position, finish(total))


def _counts(cut: Chunking, offset: int) -> tuple[int, ...]:
    """For each lane of an output vector, the factor of the divisor that its columns give."""
    pixels = ((offset + lane) // cut.depth for lane in range(cut.lanes))
    return tuple(cut.plan.count([cut.across], [pixel]) for pixel in pixels)


def _finisher(
    nest: Nest, cut: Chunking, rows: Int, columns: tuple[int, ...]
) -> Callable[[Expr], Expr]:
    distinct = sorted(set(columns))
    if known(rows) and len(distinct) == 1:
        return cut.plan.finisher(nest, rows * distinct[0], cut.lanes)
    options = [nest.variable(splat(as_expr(rows * n, "int32"), cut.lanes)) for n in distinct]
    picks = [distinct.index(n) * cut.lanes + lane for lane, n in enumerate(columns)]
    counts = nest.keep(shuffle([option.value for option in options], picks))
    return cut.plan.finisher(nest, counts, cut.lanes)


def _lead(
    nest: Nest, cut: Chunking, view: View, position: Int, stride: int, ahead: int = 0
) -> None:
    """`Cpu.lead`. Wide pixels are not read in order, so they are led by whole chunks."""
    if not cut.wide:
        cut.cpu.lead(nest, view, position, ahead)
    elif cut.cpu.streams(cut.plan.data, _FAR_BYTES):
        chunk = cut.pixels * stride * cut.plan.inner
        cut.cpu.lead(nest, view, position, chunk * ceil_div(_WIDE_LEAD, chunk))


class _Chunk:
    """The input of the chunk from output `begin` on. Each step is emitted once, when first needed:

    `load` a vector of each source, reduce those `down` the window, `deal` them out if the stride
    asks for it, and `gather` each tap's lanes from the results. Windows that lie far apart on
    a single source are `folded` instead.
    """

    def __init__(
        self,
        nest: Nest,
        cut: Chunking,
        sources: Sequence[Source],
        shift: Int,
        rows: int,
        begin: int,
    ) -> None:
        self.nest, self.cut, self.sources, self.rows = nest, cut, sources, rows
        self.reduction, self.length = cut.plan.reduction, cut.across.extent * cut.depth
        self.starts = [source.start + shift for source in sources]
        #: The cache lines that have had their prefetch.
        self.led: set[int] = set()
        #: Wide pixels in front of this one were the chunk before's to prefetch.
        self.first_fresh = 0
        if begin and cut.wide:
            self.first_fresh = (cut.across.start(begin - 1) + cut.across.kernel) * cut.depth
        self.load, self.deal = functools.cache(self._load), functools.cache(self._deal)
        self.unzip, self.window = functools.cache(self._unzip), functools.cache(self._window)
        self.column = functools.cache(lambda start: self._down(self.load(start, cut.source_lanes)))

    def total(self, line: int, offset: int) -> Expr:
        """The totals of the output vector at `offset` in row `line`."""
        cut, across, parts = self.cut, self.cut.across, []
        places = [divmod(offset + lane, cut.depth) for lane in cut.order]
        if cut.folds and all(across.taps(pixel) == (0, across.kernel) for pixel, _ in places):
            return self._folded(places)
        for tap in range(across.kernel):
            wanted = []
            for pixel, channel in places:
                first, stop = across.taps(pixel)
                column = across.start(pixel) + tap * across.dilation
                wanted.append(column * cut.depth + channel if first <= tap < stop else None)
            if any(at is not None for at in wanted):
                parts.append(self._gather(line, wanted))
        return shuffle([self.reduction.combine(parts)], [*map(cut.order.index, range(cut.lanes))])

    def _folded(self, places: Sequence[tuple[int, int]]) -> Expr:
        """The totals for the (pixel, channel) of each lane, from whole windows on one source."""
        nest, cut, (start,) = self.nest, self.cut, self.starts
        nest.method("folds")
        pixels = sorted({pixel for pixel, _ in places})
        columns = list(map(cut.across.start, pixels))
        for column in columns:
            self._prefetch(column * cut.depth)
        if cut.depth == 1:
            load, runs = functools.partial(cut.plan.load, nest), [start + at for at in columns]
            return reduce_runs(nest, self.reduction, load, runs, cut.across.kernel)
        totals, firsts = zip(*map(self.window, columns), strict=True)
        homes = [(pixels.index(pixel), channel) for pixel, channel in places]
        return shuffle(totals, [at * lanes_of(totals[0]) + firsts[at] + i for at, i in homes])

    def _window(self, column: int) -> tuple[Expr, int]:
        """The total of odd pixels from `column` on, and its first lane. Loads stay in the row."""
        nest, cut, lanes = self.nest, self.cut, holding_lanes(self.cut.depth)
        spare = lanes - cut.depth if column else 0
        taps = (self.starts[0] + (column + tap) * cut.depth for tap in range(cut.across.kernel))
        parts = [nest.keep(cut.plan.load(nest, at - spare, lanes)) for at in taps]
        return nest.keep(self.reduction.combine(parts)), spare

    def _gather(self, line: int, wanted: Sequence[int | None]) -> Expr:
        """The elements at `wanted` for an output row, and the identity for each None."""
        cut, span = self.cut, self.cut.source_lanes * self.cut.ways
        origin = wanted[0] // cut.stride * cut.stride if cut.reloads and wanted[0] else 0
        homes: list[tuple[int, int] | None] = []
        picks = []
        for lane, at in enumerate(wanted):
            home = None
            if at is not None:
                start = min(at - (at - origin) % span, self.length - span)
                lane, phase = divmod(at - start, cut.ways)
                home = start, phase
            if home not in homes:
                homes.append(home)
            picks.append(homes.index(home) * cut.source_lanes + lane)
        identity = self.reduction.identity(cut.source_lanes)
        vectors = [identity if home is None else self.deal(*home)[line] for home in homes]
        gathered = shuffle(vectors, picks)
        return gathered if gathered is vectors[0] else self.nest.keep(gathered)

    def _deal(self, start: int, phase: int) -> list[Expr]:
        """For each output row: the elements start + phase, and every `ways`-th from there."""
        lanes, ways = self.cut.source_lanes, self.cut.ways
        picks = range(phase, lanes * ways, ways)
        if ways == 1:
            return self.column(start)
        if self.cut.loads_unzip:
            return self._down([shuffle([each], picks) for each in self.load(start, lanes * ways)])
        return [line(phase) for line in self.unzip(start)]

    def _unzip(self, start: int) -> list[Vectors]:
        def vector(line: int, index: int) -> Expr:
            return self.column(start + index * self.cut.source_lanes)[line]

        lines = (functools.partial(vector, line) for line in range(self.rows))
        return [unzipped(self.nest, line, self.cut.ways) for line in lines]

    def _down(self, parts: list[Expr]) -> list[Expr]:
        """Reduce each run of `parts` that an output row sees. What they share is reduced once."""
        nest, step = self.nest, self.cut.step
        parts = [
            part if source.mask is None else masked(part, source.mask)
            for part, source in zip(parts, self.sources, strict=True)
        ]
        if self.rows == 1:
            return [nest.keep(self.reduction.combine(parts))]
        axis = Slide(len(parts), self.rows, len(parts) - (self.rows - 1) * step, step)
        totals = unrolled.windows(nest, self.reduction, axis, parts.__getitem__)
        return [nest.keep(total) for _, total in totals]

    def _load(self, start: int, lanes: int) -> list[Expr]:
        self._prefetch(start)
        nest, at = self.nest, self.cut.address(start)
        return [nest.keep(self.cut.plan.load(nest, each + at, lanes)) for each in self.starts]

    def _prefetch(self, start: int) -> None:
        nest, cut, at = self.nest, self.cut, self.cut.address(start)
        fresh = cut.step * self.rows  # the rows that were not read before
        line = at * bits_of(cut.plan.data.dtype) // 8 // LINE_BYTES
        if line not in self.led and start >= self.first_fresh:
            self.led.add(line)
            ahead = fresh * self.length * (len(self.starts) > 1 and self.length < _LONG_ROW)
            for each in self.starts[-fresh:]:
                _lead(nest, cut, cut.plan.data, each + at, cut.stride, ahead)
