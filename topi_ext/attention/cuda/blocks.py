"""What the kernels share. A block takes some queries of one head, and meets the keys in turns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ...builder.nest import Variable
from ...builder.views import Output, View
from ...compat import Expr, tir
from ...matmul.compute import broadcast
from ...reduce.reductions import working_type
from ...scalar import Bool, Int, all_of, as_expr, ceil_div, clamp, minimum, quotient
from ...targets.grid import WARP, Grid
from ...targets.warps import Team
from ...vectors import constant, convert
from ..compute import with_term
from ..geometry import Heads, layouts

WARPS = 4
THREADS = WARPS * WARP
#: The keys of a turn.
KEYS = 32


@dataclass(frozen=True)
class Span:
    """One item of a batch, or one ragged sequence: its first row and number of queries and keys."""

    item: Int
    queries: tuple[Int, Int]
    keys: tuple[Int, Int]


class Block:
    """The sizes of a kernel, and then the work of one block."""

    #: The queries of a block.
    height: int
    #: Each band of the values' columns has blocks of its own.
    bands = 1

    def __init__(self, grid: Grid, tensors: Sequence[View], output: Output, heads: Heads) -> None:
        self.grid, self.tensors, self.output, self.heads = grid, tensors, output, heads
        self.places = layouts([*(each.shape for each in tensors), output.shape], heads)
        self.dtype = working_type(output.dtype)

    def run(self, thread: Int, span: Span, part: Int, first: Int, mask: View | None) -> None:
        """The queries of `span` from `first` on; `part` counts heads and their bands."""
        self.thread, self.span, self.first, self.mask = thread, span, first, mask
        self.head, band = self.grid.coordinates(part, [self.heads.heads, self.bands])
        (_, queries), (_, keys) = span.queries, span.keys
        # The inner loops compare these, which in 64 bits would take too many registers.
        self._first, *self._counts = map(self.grid.int32, (first, queries, keys))
        #: The last key that all queries see, if it is causal.
        self.last = first + self.heads.lead(queries, keys) if self.heads.causal else keys
        self.attend(band, self.grid.index(ceil_div(clamp(self.last + self.height, 0, keys), KEYS)))

    def attend(self, band: Int, turns: Int) -> None:
        """The work itself."""
        raise NotImplementedError

    def variables(self, start: float, count: int) -> list[Variable]:
        """Of the working type."""
        return [self.grid.variable(constant(start, self.dtype)) for _ in range(count)]

    def sees(self, row: Int, key: Int) -> Bool:
        """Whether a query of the block does, whatever the mask."""
        query, key = self._first + as_expr(row, "int32"), as_expr(key, "int32")
        return self.heads.sees(query, key, *self._counts)

    def all_see(self, key: Int) -> Bool:
        """Whether all queries see the turn from `key` on. A value that one does not may be NaN."""
        return not self.heads.causal or (not self.heads.window and key + KEYS - 1 <= self.last)

    def locate(self, which: int, row: Int, column: Int, lanes: int) -> tuple[Int, Bool]:
        """A position to read in the query, key or value, and whether it is the one asked for."""
        heads, place = self.heads, self.places[which]
        head = quotient(self.head, heads.heads // heads.key_heads) if which else self.head
        start, count = self.span.keys if which else self.span.queries
        origin = place.origin(self.span.item, head, start + minimum(row, count - 1))
        position = self.grid.index(origin + minimum(column, place.size - lanes))
        return position, all_of(row < count, column < place.size)

    def score(self, product: Expr, row: Int, key: Int) -> Expr:
        """`product`, scaled and masked."""
        score, seen = product * constant(self.heads.scale, self.dtype), self.sees(row, key)
        if (mask := self.mask) is not None:
            pairs = zip((self.first + row, key), (self.span.queries, self.span.keys), strict=True)
            index = [self.span.item, self.head, *(minimum(i, n - 1) for i, (_, n) in pairs)]
            given = mask[broadcast(index, mask.shape)]
            if mask.dtype == "bool":
                seen = all_of(seen, given)
            else:
                score = with_term(self.heads, score, convert(given, self.dtype))
        return self.grid.choose(seen, [score], constant(-math.inf, self.dtype))[0]

    def shares(
        self, team: Team, scores: Sequence[Expr], largest: Variable, total: Variable
    ) -> tuple[list[Expr], Expr]:
        """One query's step of the softmax, and the factor by which its earlier sums shrink.

        Each member of the `team` has some of the scores, and a `total` of its own.
        """
        grid, grown = self.grid, largest.value
        for each in scores:
            grown = tir.Max(each, grown)
        grown = team.fold_one(grid.keep(grown), tir.Max)
        nothing, zero = (constant(each, self.dtype) for each in (-math.inf, 0))
        base = grid.keep(tir.Select(grown > nothing, grown, zero))
        decay, *shares = (grid.keep(tir.exp(each - base)) for each in (largest.value, *scores))
        largest.set(grown)
        total.set(sum(shares, total.value * decay))
        return shares, decay

    def store(self, row: Int, column: Int, total: Expr, sums: Sequence[Expr]) -> None:
        """Neighbouring columns of one query, if it has them."""
        grid, (start, queries), zero = self.grid, self.span.queries, constant(0, self.dtype)
        origin = self.places[3].origin(self.span.item, self.head, start + self.first + row)
        counts = not self.heads.zero_if_masked or total > zero
        for _ in grid.when(all_of(self.first + row < queries, column < self.heads.value_size)):
            values = grid.choose(counts, [each / total for each in sums], zero)
            grid.write(
                self.output, origin + column, [convert(x, self.output.dtype) for x in values]
            )
