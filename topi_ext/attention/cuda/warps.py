"""The CUDA schedules of attention. No score leaves the chip.

A block takes some queries of one head, and meets the keys 32 at a time in shared memory. Each warp
has a few queries. For their scores a lane is a key, so the softmax is a warp's reduction; for the
weighted sum a lane is a column of the values. Sums are rescaled whenever the largest score grows.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..builder.lowering import loop_nest
from ..builder.nest import Nest, Variable
from ..builder.views import Output, View
from ..compat import Expr, tir
from ..matmul.compute import broadcast
from ..ragged.search import last_not_after
from ..reduce.reductions import working_type
from ..scalar import (
    Bool,
    Int,
    all_of,
    as_expr,
    ceil_div,
    clamp,
    estimate,
    evened,
    minimum,
    product,
    quotient,
)
from ..targets.gpu import BUSY_BLOCKS, Gpu
from ..targets.grid import WARP, Grid, alignment, widest
from ..targets.warps import Team
from ..vectors import bits_of, constant, convert
from .compute import with_term
from .geometry import Heads, edges, layouts

_WARPS = 4
#: The queries of a warp that a tuner may try; 0 is a rule.
_ROWS = (0, 1, 2, 4, 8)
#: A wider head is taken in chunks, to fit shared memory.
_CHUNK_BYTES = 512


@dataclass(frozen=True)
class _Sequence:
    """One item of a batch, or one ragged sequence: its first row and number of queries and keys."""

    item: Int
    queries: tuple[Int, Int]
    keys: tuple[Int, Int]


class _Kernel:
    """The sizes of the kernel, and then the work of one block."""

    def __init__(
        self, grid: Grid, tensors: Sequence[View], output: Output, heads: Heads, rows: int
    ) -> None:
        self.grid, self.tensors, self.output, self.heads = grid, tensors, output, heads
        self.places = layouts([*(each.shape for each in tensors), output.shape], heads)
        self.dtype = working_type(output.dtype)
        self.lanes, most = widest(self.dtype), _CHUNK_BYTES * 8 // bits_of(self.dtype)
        self.chunk, self.band = (
            ceil_div(evened(size, most), self.lanes) * self.lanes
            for size in (heads.size, heads.value_size)
        )
        #: Each band of the values' columns has blocks of its own.
        self.bands = ceil_div(heads.value_size, self.band)
        queries = estimate(quotient(product(output.shape), heads.value_size), 4096)
        most_rows = min(queries // BUSY_BLOCKS, estimate(self.places[0].rows, 64)) // _WARPS
        self.rows = rows or max(each for each in _ROWS[1:] if each <= max(most_rows, 1))
        self.height = self.rows * _WARPS
        grid.method("blocks")

    def run(
        self, thread: Int, sequence: _Sequence, part: Int, first: Int, mask: View | None
    ) -> None:
        """The queries of `sequence` from `first` on; `part` counts heads and their bands."""
        grid, heads, self.thread, self.sequence = self.grid, self.heads, thread, sequence
        self.head, band = grid.coordinates(part, [heads.heads, self.bands])
        self.warp, (_, queries), (_, keys) = Team(grid, thread, WARP, WARP), *self._spans
        self.own = [thread // WARP * self.rows + i for i in range(self.rows)]
        # An odd number of vectors, so that lanes which read down a column meet in no bank.
        self.pitch = (max(self.chunk, self.band) // self.lanes | 1) * self.lanes
        sizes = self.height * self.pitch, WARP * self.pitch, self.height * WARP
        self.queries, self.tile, self.shares = (grid.shared(n, self.dtype) for n in sizes)
        largest, totals = (self._variables(each, self.rows) for each in (-math.inf, 0))
        sums = [self._variables(0, ceil_div(self.band, WARP)) for _ in self.own]
        last = first + heads.lead(queries, keys) if heads.causal else keys
        if heads.size <= self.chunk:
            self._stage(0, self.queries, first, self.height, 0, self.chunk)
        for step in grid.range(grid.index(ceil_div(clamp(last + self.height, 0, keys), WARP))):
            key = step * WARP
            scores = self._scores(first, key, mask)
            for state in zip(self.own, scores, largest, totals, sums, strict=True):
                self._share(*state)
            self._stage(2, self.tile, key, WARP, band * self.band, self.band)
            grid.barrier()
            for whole in grid.branch(
                not heads.causal or (not heads.window and key + WARP - 1 <= last)
            ):
                self._weigh(sums, lambda row, at: whole or self._sees(first + row, key + at))
            grid.barrier()
        for row, total, columns in zip(self.own, totals, sums, strict=True):
            self._store(first + row, band * self.band, total.value, columns)

    @property
    def _spans(self) -> tuple[tuple[Int, Int], tuple[Int, Int]]:
        return self.sequence.queries, self.sequence.keys

    def _variables(self, start: float, count: int) -> list[Variable]:
        return [self.grid.variable(constant(start, self.dtype)) for _ in range(count)]

    def _sees(self, query: Int, key: Int) -> Bool:
        return self.heads.sees(query, key, self.sequence.queries[1], self.sequence.keys[1])

    def _stage(self, which: int, tile: View, row: Int, rows: int, column: Int, width: int) -> None:
        """Copy part of the query, key or value into `tile`, with zeros for what lies outside."""
        grid, view, place, heads = self.grid, self.tensors[which], self.places[which], self.heads
        head = quotient(self.head, heads.heads // heads.key_heads) if which else self.head
        start, count = self._spans[min(which, 1)]
        lanes = alignment(self.lanes, place.size, place.pitch, place.start)
        for item in grid.stride(rows * width // lanes, self.thread, _WARPS * WARP):
            down, vector = grid.coordinates(item, [rows, width // lanes])
            origin = place.origin(self.sequence.item, head, start + minimum(row + down, count - 1))
            across = column + vector * lanes
            values = grid.read(
                view, grid.index(origin + minimum(across, place.size - lanes)), lanes
            )
            inside, zero = all_of(row + down < count, across < place.size), constant(0, self.dtype)
            values = grid.choose(inside, [convert(each, self.dtype) for each in values], zero)
            grid.write(tile, down * self.pitch + vector * lanes, values)

    def _scores(self, first: Int, key: Int, mask: View | None) -> list[Expr]:
        """Of this warp's queries, on this lane's key."""
        grid, lane, heads = self.grid, self.warp.member, self.heads
        products = self._variables(0, self.rows)
        for chunk in grid.range(ceil_div(heads.size, self.chunk)):
            if heads.size > self.chunk:
                self._stage(0, self.queries, first, self.height, chunk * self.chunk, self.chunk)
            self._stage(1, self.tile, key, WARP, chunk * self.chunk, self.chunk)
            grid.barrier()
            for vector in grid.range(self.chunk // self.lanes):
                at = vector * self.lanes
                theirs = grid.read(self.tile, lane * self.pitch + at, self.lanes)
                for row, total in zip(self.own, products, strict=True):
                    ours = grid.read(self.queries, row * self.pitch + at, self.lanes)
                    total.set(sum(map(tir.Mul, ours, theirs), total.value))
            grid.barrier()
        scores = []
        for row, total in zip(self.own, products, strict=True):
            score = total.value * constant(heads.scale, self.dtype)
            seen = self._sees(first + row, key + lane)
            if mask is not None:
                pairs = zip((first + row, key + lane), self._spans, strict=True)
                index = [self.sequence.item, self.head, *(minimum(i, n - 1) for i, (_, n) in pairs)]
                given = mask[broadcast(index, mask.shape)]
                if mask.dtype == "bool":
                    seen = all_of(seen, given)
                else:
                    score = with_term(heads, score, convert(given, self.dtype))
            scores += grid.choose(seen, [score], constant(-math.inf, self.dtype))
        return scores

    def _share(
        self, row: Int, score: Expr, largest: Variable, total: Variable, sums: Sequence[Variable]
    ) -> None:
        """One query's step of the softmax. Each lane has a `total` of its own keys."""
        grid, nothing = self.grid, constant(-math.inf, self.dtype)
        grown = self.warp.fold_one(grid.keep(tir.Max(score, largest.value)), tir.Max)
        base = grid.keep(tir.Select(grown > nothing, grown, constant(0, self.dtype)))
        decay, share = (grid.keep(tir.exp(each - base)) for each in (largest.value, score))
        largest.set(grown)
        total.set(total.value * decay + share)
        for each in sums:
            each.set(each.value * decay)
        grid.store(self.shares.array, row * WARP + self.warp.member, share)

    def _weigh(self, sums: Sequence[Sequence[Variable]], sees: Callable[[Int, Int], Bool]) -> None:
        """Add the values in the tile. One that a query does not see may be NaN."""
        grid, lanes = self.grid, self.lanes
        columns = [
            minimum(self.warp.member + at, self.band - 1) for at in range(0, self.band, WARP)
        ]
        for vector in grid.range(WARP // lanes):
            keys = [vector * lanes + i for i in range(lanes)]
            values = [
                [grid.read(self.tile, k * self.pitch + at)[0] for at in columns] for k in keys
            ]
            for row, totals in zip(self.own, sums, strict=True):
                shares = grid.read(self.shares, row * WARP + keys[0], lanes)
                for key, share, line in zip(keys, shares, values, strict=True):
                    for _ in grid.when(sees(row, key)):
                        for total, value in zip(totals, line, strict=True):
                            total.set(total.value + share * value)

    def _store(self, query: Int, column: Int, total: Expr, sums: Sequence[Variable]) -> None:
        grid, (start, queries), zero = self.grid, self.sequence.queries, constant(0, self.dtype)
        total = self.warp.fold_one(total, tir.Add)
        origin = self.places[3].origin(self.sequence.item, self.head, start + query)
        for at, each in zip(range(0, self.band, WARP), sums, strict=True):
            at, counts = at + self.warp.member, not self.heads.zero_if_masked or total > zero
            inside = all_of(query < queries, at < self.band, column + at < self.heads.value_size)
            for _ in grid.when(inside):
                (value,) = grid.choose(counts, [each.value / total], zero)
                grid.write(self.output, origin + column + at, [convert(value, self.output.dtype)])


@loop_nest(rows=_ROWS)
def attention(nest: Nest, gpu: Gpu, *views: Any, heads: Heads, rows: int, **_: Any) -> None:
    """On a batch."""
    *tensors, mask, lengths, output = views
    for grid in gpu.grid(nest, [each for each in views if each is not None]):
        kernel = _Kernel(grid, tensors, output, heads, rows)
        queries, keys = (each.shape[-2] for each in tensors[:2])
        shape = [output.shape[0], heads.heads * kernel.bands, ceil_div(queries, kernel.height)]
        for block, thread in grid.blocks(product(shape), _WARPS * WARP):
            item, part, strip = grid.coordinates(block, shape)
            filled = grid.index(keys if lengths is None else as_expr(lengths[item]))
            sequence = _Sequence(item, (0, grid.index(queries)), (0, filled))
            kernel.run(thread, sequence, part, strip * kernel.height, mask)


@loop_nest(rows=_ROWS)
def sequence_attention(
    nest: Nest, gpu: Gpu, *views: Any, heads: Heads, rows: int, **_: Any
) -> None:
    """Each sequence has the strips that its rows touch, and one more, so a search finds it."""
    *tensors, offsets, key_offsets, output = views
    for grid in gpu.grid(nest, views):
        kernel, count = _Kernel(grid, tensors, output, heads, rows), offsets.shape[0] - 1
        shape = [heads.heads * kernel.bands, quotient(output.shape[0], kernel.height) + count]

        def first_strip(item: Int) -> Int:
            return quotient(as_expr(offsets[item], grid.index_type), kernel.height) + item

        for block, thread in grid.blocks(product(shape), _WARPS * WARP):
            part, strip = grid.coordinates(block, shape)
            item = grid.index(last_not_after(grid, count, first_strip, strip))
            spans = [tuple(map(grid.index, edges(each, item))) for each in (offsets, key_offsets)]
            first = grid.index((strip - first_strip(item)) * kernel.height)
            for __ in grid.when(first < spans[0][1]):
                kernel.run(thread, _Sequence(item, *spans), part, first, None)
