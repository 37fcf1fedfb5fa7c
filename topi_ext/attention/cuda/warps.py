"""Attention by plain multiply-adds.

Each warp has a few queries. For their scores a lane is a key, so the softmax is a warp's reduction;
for the weighted sum a lane is a column of the values.
"""

import math
from collections.abc import Callable, Sequence

from ...builder.nest import Variable
from ...builder.views import Output, View
from ...compat import Expr, tir
from ...scalar import Bool, Int, ceil_div, estimate, evened, minimum, product, quotient
from ...targets.gpu import BUSY_BLOCKS
from ...targets.grid import WARP, Grid, alignment, widest
from ...targets.warps import Team
from ...vectors import bits_of, constant, convert
from ..geometry import Heads
from .blocks import KEYS, THREADS, WARPS, Block

#: The queries of a warp that a tuner may try; 0 is a rule.
ROWS = (0, 1, 2, 4, 8)
#: A wider head is taken in chunks, to fit shared memory.
_CHUNK_BYTES = 512


class PlainBlock(Block):
    """For any dtype and any size of a head."""

    def __init__(
        self, grid: Grid, tensors: Sequence[View], output: Output, heads: Heads, rows: int
    ) -> None:
        super().__init__(grid, tensors, output, heads)
        self.lanes, most = widest(self.dtype), _CHUNK_BYTES * 8 // bits_of(self.dtype)
        self.chunk, self.band = (
            ceil_div(evened(size, most), self.lanes) * self.lanes
            for size in (heads.size, heads.value_size)
        )
        self.bands = ceil_div(heads.value_size, self.band)
        queries = estimate(quotient(product(output.shape), heads.value_size), 4096)
        most_rows = min(queries // BUSY_BLOCKS, estimate(self.places[0].rows, 64)) // WARPS
        self.rows = rows or max(each for each in ROWS[1:] if each <= max(most_rows, 1))
        self.height = self.rows * WARPS
        grid.method("blocks")

    def attend(self, band: Int, turns: Int) -> None:
        grid, self.warp = self.grid, Team(self.grid, self.thread, WARP, WARP)
        self.own = [self.thread // WARP * self.rows + i for i in range(self.rows)]
        # An odd number of vectors, so that lanes which read down a column meet in no bank.
        self.pitch = (max(self.chunk, self.band) // self.lanes | 1) * self.lanes
        sizes = self.height * self.pitch, KEYS * self.pitch, self.height * KEYS
        self.queries, self.tile, self.weights = (grid.shared(n, self.dtype) for n in sizes)
        largest, totals = (self.variables(each, self.rows) for each in (-math.inf, 0))
        sums = [self.variables(0, ceil_div(self.band, WARP)) for _ in self.own]
        if self.heads.size <= self.chunk:
            self._stage(0, self.queries, self.first, self.height, 0, self.chunk)
        for turn in grid.range(turns):
            key = turn * KEYS
            for at, score in enumerate(self._scores(key)):
                (share,), decay = self.shares(self.warp, [score], largest[at], totals[at])
                for each in sums[at]:
                    each.set(each.value * decay)
                grid.store(self.weights.array, self.own[at] * KEYS + self.warp.member, share)
            self._stage(2, self.tile, key, KEYS, band * self.band, self.band)
            grid.barrier()
            for whole in grid.branch(self.all_see(key)):
                self._weigh(sums, lambda row, at: whole or self.sees(row, key + at))
            grid.barrier()
        for row, total, columns in zip(self.own, totals, sums, strict=True):
            folded = self.warp.fold_one(total.value, tir.Add)
            for at, each in zip(range(0, self.band, WARP), columns, strict=True):
                for _ in grid.when(at + self.warp.member < self.band):
                    self.store(row, band * self.band + at + self.warp.member, folded, [each.value])

    def _stage(self, which: int, tile: View, row: Int, rows: int, column: Int, width: int) -> None:
        """Copy part of the query, key or value into `tile`, with zeros for what lies outside."""
        grid, place = self.grid, self.places[which]
        lanes = alignment(self.lanes, place.size, place.pitch, place.start)
        for item in grid.stride(rows * width // lanes, self.thread, THREADS):
            down, vector = grid.coordinates(item, [rows, width // lanes])
            position, inside = self.locate(which, row + down, column + vector * lanes, lanes)
            values = [
                convert(x, self.dtype) for x in grid.read(self.tensors[which], position, lanes)
            ]
            values = grid.choose(inside, values, constant(0, self.dtype))
            grid.write(tile, down * self.pitch + vector * lanes, values)

    def _scores(self, key: Int) -> list[Expr]:
        """Of this warp's queries, on this lane's key."""
        grid, lane, size = self.grid, self.warp.member, self.heads.size
        products = self.variables(0, self.rows)
        for chunk in grid.range(ceil_div(size, self.chunk)):
            if size > self.chunk:
                self._stage(
                    0, self.queries, self.first, self.height, chunk * self.chunk, self.chunk
                )
            self._stage(1, self.tile, key, KEYS, chunk * self.chunk, self.chunk)
            grid.barrier()
            for vector in grid.range(self.chunk // self.lanes):
                at = vector * self.lanes
                theirs = grid.read(self.tile, lane * self.pitch + at, self.lanes)
                for row, total in zip(self.own, products, strict=True):
                    ours = grid.read(self.queries, row * self.pitch + at, self.lanes)
                    total.set(sum(map(tir.Mul, ours, theirs), total.value))
            grid.barrier()
        pairs = zip(self.own, products, strict=True)
        return [self.score(total.value, row, key + lane) for row, total in pairs]

    def _weigh(self, sums: Sequence[Sequence[Variable]], sees: Callable[[Int, Int], Bool]) -> None:
        """Add the values in the tile."""
        grid, lanes = self.grid, self.lanes
        columns = [
            minimum(self.warp.member + at, self.band - 1) for at in range(0, self.band, WARP)
        ]
        for vector in grid.range(KEYS // lanes):
            keys = [vector * lanes + i for i in range(lanes)]
            values = [
                [grid.read(self.tile, k * self.pitch + at)[0] for at in columns] for k in keys
            ]
            for row, totals in zip(self.own, sums, strict=True):
                shares = grid.read(self.weights, row * KEYS + keys[0], lanes)
                for key, share, line in zip(keys, shares, values, strict=True):
                    for _ in grid.when(sees(row, key)):
                        for total, value in zip(totals, line, strict=True):
                            total.set(total.value + share * value)
