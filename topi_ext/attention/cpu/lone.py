"""A few queries on a CPU, as in a decoder's step: lanes run along the head, not across queries.

The keys come in *chunks*, which threads can share. Each gives a *part* for each query: its weighted
sum of values, its largest score, and the total of its powers. Queries that share a head of keys
take a chunk together, so that the cache is read once.
"""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ...builder.nest import Array, Nest
from ...builder.polynomials import decay, fma
from ...builder.shuffles import fold_pairs
from ...builder.views import View
from ...compat import Expr, tir
from ...scalar import Int, ceil_div, minimum
from ...targets.cpu import LINE_BYTES, Cpu
from ...vectors import constant, convert, fitting_lanes, fold_lanes, like, splat
from ..geometry import Heads

CHUNK = 128
#: Keys are prefetched so many rows ahead.
_LEAD = 32
_LINE = LINE_BYTES // 4


def part_size(heads: Heads) -> int:
    """The floats of a part."""
    return ceil_div(heads.value_size + 2, _LINE) * _LINE


@dataclass(frozen=True)
class Rows:
    """Rows of `view` from the element `origin` on, `pitch` apart."""

    view: View
    origin: Int
    pitch: Int

    def at(self, row: Int) -> Int:
        """Where a row starts."""
        return self.origin + row * self.pitch

    def load(self, position: Int, lanes: int) -> Expr:
        """A vector of float32."""
        return convert(self.view.load(position, lanes), "float32")


@dataclass(frozen=True)
class Chunk:
    """`group` rows of `queries` meet `count` rows of `keys` and `values`: one at least."""

    nest: Nest
    cpu: Cpu
    heads: Heads
    group: int
    count: Int
    queries: Rows
    keys: Rows
    values: Rows
    #: Where the keys start that are likely wanted next.
    following: Int
    #: Applies the mask to a vector of scores; takes a row of the queries and the first key.
    masked: Callable[[Int, Int, Expr], Expr] | None

    def emit(self, parts: Array, first: Int, apart: Int) -> None:
        """Write the part of each query, from `first` on and so far `apart`."""
        nest, size = self.nest, self.heads.value_size
        scores = nest.scratch(self.group * (CHUNK + _LINE), "float32", "scores")
        self._score(scores)
        for query in nest.range(self.group):
            for at, value in enumerate(self._soften(scores, query), size):
                nest.store(parts, first + query * apart + at, value)
        together = max(n for n in range(1, 5) if self.group % n == 0)
        for band in nest.range(self.group // together):
            self._weigh(
                scores, [band * together + at for at in range(together)], parts, first, apart
            )

    def _prefetch(self, rows: Rows, row: Int, size: int) -> None:
        for column in range(0, size, _LINE):
            self.cpu.prefetch(self.nest, rows.view, rows.at(row) + column, level=2)

    def _score(self, scores: Array) -> None:
        """A vector of keys at a time, whose sums across lanes share their shuffles."""
        nest, size = self.nest, self.heads.size
        lanes = min(self.cpu.lanes("float32"), size & -size)
        for step in nest.range(ceil_div(self.count, lanes)):
            rows = [nest.keep(minimum(step * lanes + at, self.count - 1)) for at in range(lanes)]
            starts = [nest.keep(self.keys.at(row)) for row in rows]
            for row in rows:
                self._prefetch(self.values, row, self.heads.value_size)
                self._prefetch(self.keys, minimum(row + _LEAD, self.count - 1), size)
            for query in nest.range(self.group):
                sums = [nest.variable(constant(0, "float32", lanes)) for _ in rows]
                for part in nest.range(size // lanes):
                    x = nest.keep(
                        self.queries.view.load(self.queries.at(query) + part * lanes, lanes)
                    )
                    for start, total in zip(starts, sums, strict=True):
                        total.set(fma(x, self.keys.load(start + part * lanes, lanes), total.value))
                total = fold_pairs(nest, [x.value for x in sums], lambda pair: tir.Add(*pair))
                nest.store(
                    scores,
                    query * (CHUNK + _LINE) + step * lanes,
                    total * like(total, self.heads.scale),
                )

    def _soften(self, scores: Array, query: Int) -> tuple[Expr, Expr]:
        """Turn a query's scores into powers; gives the largest score, and their total."""
        nest, lanes = self.nest, self.cpu.lanes("float32")
        start, nothing = nest.keep(query * (CHUNK + _LINE)), constant(-math.inf, "float32", lanes)
        if self.masked:
            for at, width in nest.cover(self.count, lanes):
                nest.store(
                    scores, start + at, self.masked(query, at, scores.load(start + at, width))
                )
        nest.store(scores, start + self.count, nothing)
        vectors = nest.keep(ceil_div(self.count, lanes))
        tops, totals = nest.variable(nothing), nest.variable(like(nothing, 0))
        for at in nest.range(vectors):  # a NaN that is dropped here spoils the total
            tops.set(tir.Max(tops.value, scores.load(start + at * lanes, lanes)))
        top = fold_lanes(nest.keep, tops.value, tir.Max)
        base = nest.keep(splat(_base(top), lanes))
        for at in nest.range(vectors):
            power = nest.keep(decay(scores.load(start + at * lanes, lanes) - base))
            nest.store(scores, start + at * lanes, power)
            totals.set(totals.value + power)
        return top, fold_lanes(nest.keep, totals.value, tir.Add)

    def _weigh(
        self, powers: Array, queries: list[Int], parts: Array, first: Int, apart: Int
    ) -> None:
        nest, size = self.nest, self.heads.value_size
        most = fitting_lanes(8, (self.cpu.registers - 4) // (len(queries) + 1) + 1)
        for columns, lanes in nest.strips(size, self.cpu.lanes("float32"), most):
            zeros = constant(0, "float32", lanes)
            sums = [[nest.variable(zeros) for _ in columns] for _ in queries]
            for row in nest.range(self.count):
                start = nest.keep(self.values.at(row))
                values = [nest.keep(self.values.load(start + at, lanes)) for at in columns]
                for column in columns[:: max(_LINE // lanes, 1)]:
                    self.cpu.prefetch(
                        nest,
                        self.keys.view,
                        self.following + row * self.keys.pitch + column,
                        level=2,
                    )
                for query, totals in zip(queries, sums, strict=True):
                    power = nest.keep(splat(powers.load(query * (CHUNK + _LINE) + row), lanes))
                    for value, total in zip(values, totals, strict=True):
                        total.set(fma(power, value, total.value))
            for query, totals in zip(queries, sums, strict=True):
                for column, total in zip(columns, totals, strict=True):
                    nest.store(parts, first + query * apart + column, total.value)


def _base(top: Expr) -> Expr:
    return tir.Select(top > like(top, -math.inf), top, like(top, 0))


def merged(
    nest: Nest, cpu: Cpu, heads: Heads, parts: Array, first: Int, count: Int
) -> Iterator[tuple[Int, Expr]]:
    """Yields (column, vector) to cover a query's result, from its `count` parts in a row."""
    size, place = heads.value_size, functools.partial(_place, heads, first)
    top, total = (nest.variable(constant(x, "float32")) for x in (-math.inf, 0))
    for part in nest.range(count):
        top.set(tir.Max(top.value, parts.load(place(part) + size)))
    base = nest.keep(_base(top.value))
    for part in nest.range(count):  # the factor of a part takes the place of its largest score
        factor = nest.keep(decay(parts.load(place(part) + size) - base))
        nest.store(parts, place(part) + size, factor)
        total.set(fma(factor, parts.load(place(part) + (size + 1)), total.value))
    for column, lanes in nest.sweep(size, cpu.lanes("float32")):
        sums, whole = nest.variable(constant(0, "float32", lanes)), splat(total.value, lanes)
        for part in nest.range(count):
            factor = splat(parts.load(place(part) + size), lanes)
            sums.set(fma(factor, parts.load(place(part) + column, lanes), sums.value))
        result = sums.value / whole
        if heads.zero_if_masked:
            result = tir.Select(whole > like(whole, 0), result, like(whole, 0))
        yield column, result


def _place(heads: Heads, first: Int, part: Int) -> Int:
    return first + part * part_size(heads)
