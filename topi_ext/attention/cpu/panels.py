"""A panel of queries meets the keys in blocks.

Lanes run across the queries of a panel. So keys and values are the rows of the register tile, and
the softmax needs no sum across lanes. As each block of keys comes,
what has been summed is rescaled to the new maximum (Milakov and Gimelshein's online softmax).
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle

from ...builder.nest import Array
from ...builder.polynomials import decay, fma, interleaved
from ...builder.shuffles import transposed
from ...compat import Expr, tir
from ...matmul.operands import Finish, Operand, Panel
from ...matmul.panels import Panels, most_rows, tile_rows
from ...matmul.tile import multiply
from ...scalar import (
    Bool,
    Int,
    as_expr,
    ceil_div,
    clamp,
    estimate,
    maximum,
    minimum,
    quotient,
)
from ...vectors import constant, convert, fold_lanes, like, ramp, splat
from ..compute import with_term
from ..geometry import HUGE
from .kernel import Kernel, Span

#: What is added to the scores of a block, by key and vector.
_Mask = Callable[[Int, int], Expr]


class Near:
    """The keys and values of one head, side by side as float32, for all its panels.

    Where they lie, each row is a whole token from the next, and those share few sets of a cache.
    """

    def __init__(self, kernel: Kernel) -> None:
        nest, self.kernel = kernel.nest, kernel
        self.sizes, rows = (kernel.heads.size, kernel.heads.value_size), kernel.views[1].shape[-2]
        self.keys, self.values = (
            nest.scratch(maximum(rows * size, 1), "float32", "near") for size in self.sizes
        )
        self._end = nest.variable(constant(0, "int64"))

    def forget(self) -> None:
        """Another head begins."""
        self._end.set(constant(0, "int64"))

    def fetch(self, origin: Callable[[int, Int], Int], start: Int, count: Int) -> None:
        """Copy some rows, unless an earlier panel has. No later one starts before this."""
        kernel, nest = self.kernel, self.kernel.nest
        first = nest.keep(maximum(self._end.value, start))
        for _ in nest.when(first < start + count):
            for which, into, size in zip((1, 2), (self.keys, self.values), self.sizes, strict=True):
                view, base = kernel.views[which], origin(which, 0)
                for row in nest.range(first, start + count):
                    for at, lanes in nest.sweep(size, kernel.lanes):
                        value = view.load(base + row * view.shape[-1] + at, lanes)
                        nest.store(into, row * size + at, convert(value, "float32"))
            self._end.set(as_expr(start + count))


class Queries:
    """The queries from `first` on of one head. Lanes past the last query do that one again."""

    def __init__(
        self, kernel: Kernel, sequence: Span, head: Int, first: Int, shape: Panels
    ) -> None:
        self.kernel, self.nest, self.heads = kernel, kernel.nest, kernel.heads
        self.sequence, self.head, self.first, self.shape = sequence, head, first, shape
        nest, heads = self.nest, self.heads
        self._origin = partial(kernel.origin, sequence, head)
        self.queries = nest.scratch(heads.size * shape.width, "float32", "queries")
        self.scores = nest.scratch(kernel.block * shape.width, "float32", "scores")
        self.sums = nest.scratch(heads.value_size * shape.width, "float32", "sums")
        self.largest, self.totals = (
            [nest.variable(constant(start, "float32", shape.lanes)) for _ in range(shape.vectors)]
            for start in (-math.inf, 0)
        )
        self.lead = nest.keep(heads.lead(sequence.queries[1], sequence.keys[1]))

    def emit(self, near: Near) -> None:
        """All blocks that they see, and then their results."""
        nest, shape, keys = self.nest, self.shape, self.sequence.keys[1]
        self._load()
        for at in nest.range(self.heads.value_size * shape.vectors):
            nest.store(self.sums, at * shape.lanes, constant(0, "float32", shape.lanes))
        if self.heads.causal:
            keys = nest.keep(clamp(self.first + shape.width + self.lead, 0, keys))
        first = self.heads.span(self.first, self.sequence.queries[1], self.sequence.keys[1])[0]
        for block in nest.range(
            nest.keep(quotient(first, self.kernel.block)), ceil_div(keys, self.kernel.block)
        ):
            start = nest.keep(block * self.kernel.block)
            count = nest.keep(minimum(keys - start, self.kernel.block))
            near.fetch(self._origin, start, count)
            masked = self._mask(start, count)
            may_skip = masked and self.sequence.finite is not None
            for _ in nest.when(self._matters(masked, count) if masked and may_skip else True):
                tops = self._score(near.keys, start, count, masked)
                self._add_values(near.values, start, count, self._soften(count, tops))
        self._store()

    def _query(self, lane: Int) -> Int:
        return minimum(self.first + lane, self.sequence.queries[1] - 1)

    def _load(self) -> None:
        nest, view, origin = self.nest, self.kernel.views[0], self._origin(0, 0)

        def load(lane: Int, column: Int, lanes: int) -> Expr:
            value = view.load(origin + self._query(lane) * view.shape[-1] + column, lanes)
            return value * like(value, self.heads.scale)

        for lane, column, value in transposed(
            nest, self.shape.lanes, self.shape.width, self.heads.size, load
        ):
            nest.store(self.queries, column * self.shape.width + lane, value)

    def _mask(self, start: Int, count: Int) -> _Mask | None:
        nest, shape, mask = self.nest, self.shape, self.kernel.mask
        if mask is None:
            return None

        def load(lane: Int, key: Int, lanes: int) -> Expr:
            return self.kernel.term(self.sequence, self.head, self._query(lane), start + key, lanes)

        if estimate(mask.shape[2], 0) == 1:
            return lambda key, _: splat(load(0, key, 1), shape.lanes)
        turned = nest.scratch(self.kernel.block * shape.width, "float32", "turned")
        for lane, key, value in transposed(nest, shape.lanes, shape.width, count, load):
            nest.store(turned, key * shape.width + lane, value)
        return lambda key, vector: turned.load(
            key * shape.width + vector * shape.lanes, shape.lanes
        )

    def _matters(self, masked: _Mask, count: Int) -> Bool:
        """Whether a block counts. A term below -`HUGE` hides a key once half that is passed."""
        nest, lanes = self.nest, self.shape.lanes
        half, low, nothing = (constant(x, "float32", lanes) for x in (-HUGE / 2, -HUGE, -math.inf))
        limits = [nest.keep(tir.Select(each.value > half, low, nothing)) for each in self.largest]
        found = nest.variable(constant(0, "int32", lanes))
        counts = nest.variable(constant(0, "int32"))
        for keys in ((0, 1), (1, count)):  # the first key mostly tells
            for _ in nest.when(counts.value <= 0):
                for key in nest.range(*keys):
                    for vector, limit in enumerate(limits):
                        term = with_term(self.heads, like(limit, 0), masked(key, vector))
                        found.set(tir.Select(term <= limit, found.value, like(found.value, 1)))
                counts.set(fold_lanes(nest.keep, found.value, tir.Max))
        for _ in nest.when(counts.value <= 0):
            counts.set(1 - convert(self.kernel.is_finite(self.sequence, self.head), "int32"))
        return counts.value > 0

    def _score(self, array: Array, start: Int, count: Int, masked: _Mask | None) -> list[Expr]:
        """Fill `scores`; gives the largest so far."""
        nest, kernel, shape = self.nest, self.kernel, self.shape
        tops = [nest.variable(each.value) for each in self.largest]
        nothing = constant(-math.inf, "float32", shape.lanes)

        def store(key: Int, vector: int, value: Expr) -> None:
            if masked:
                value = kernel.masked(value, nest.keep(masked(key, vector)))
            if self.heads.causal:
                gap = nest.int32(start + key - self.first - self.lead - vector * shape.lanes)
                seen = ramp(constant(0, "int32"), shape.lanes) >= splat(gap, shape.lanes)
                value = tir.Select(seen, value, nothing)
                if self.heads.window:
                    near = ramp(constant(-self.heads.window, "int32"), shape.lanes) < splat(
                        gap, shape.lanes
                    )
                    value = tir.Select(near, value, nothing)
            value = nest.keep(value)
            nest.store(self.scores, key * shape.width + vector * shape.lanes, value)
            tops[vector].set(tir.Max(tops[vector].value, value))  # a NaN spoils the total

        keys = Operand(array, lambda key: (start + key) * self.heads.size, self.heads.size)
        height = tile_rows(kernel.cpu, shape, kernel.block)
        queries = Panel(self.queries, 0, self.heads.size, shape)
        finish = Finish(lambda key: partial(store, key))
        multiply(nest, kernel.cpu, [keys], count, height, queries, finish)
        return [top.value for top in tops]

    def _soften(self, count: Int, tops: Sequence[Expr]) -> list[Expr]:
        """Turn `scores` into powers; gives the factors by which the earlier ones shrink."""
        nest, shape, factors = self.nest, self.shape, []
        zero, nothing = (constant(each, "float32", shape.lanes) for each in (0, -math.inf))
        bases = [nest.keep(tir.Select(top > nothing, top, zero)) for top in tops]
        for largest, total, top, base in zip(self.largest, self.totals, tops, bases, strict=True):
            factors.append(nest.keep(decay(largest.value - base)))
            largest.set(top)
            total.set(total.value * factors[-1])
        for key, keys in nest.cover(count, max(4 // shape.vectors, 1)):
            places = [key * shape.width + at for at in range(0, keys * shape.width, shape.lanes)]
            pairs = zip(places, cycle(bases))
            gaps = [self.scores.load(at, shape.lanes) - base for at, base in pairs]
            powers = interleaved(nest.keep, decay, gaps)
            for at, power, total in zip(places, powers, cycle(self.totals)):
                nest.store(self.scores, at, power)
                total.set(total.value + power)
        return factors

    def _add_values(self, array: Array, start: Int, count: Int, factors: Sequence[Expr]) -> None:
        nest, kernel, shape, size = self.nest, self.kernel, self.shape, self.heads.value_size
        # A tile may do a row again, which must then find the old sum.
        height = max(n for n in range(1, most_rows(kernel.cpu, shape.vectors) + 1) if size % n == 0)

        def store(column: Int, vector: int, value: Expr) -> None:
            at = column * shape.width + vector * shape.lanes
            nest.store(self.sums, at, fma(self.sums.load(at, shape.lanes), factors[vector], value))

        values = Operand(array, lambda column: start * size + column, count, step=size)
        powers, finish = Panel(self.scores, 0, count, shape), Finish(lambda at: partial(store, at))
        multiply(nest, kernel.cpu, [values], size, height, powers, finish)

    def _store(self) -> None:
        nest, shape, output = self.nest, self.shape, self.kernel.output
        size, origin = self.heads.value_size, self._origin(3, 0)
        inverses = [nest.keep(like(total.value, 1) / total.value) for total in self.totals]
        for column in nest.range(size):
            for vector, (total, inverse) in enumerate(zip(self.totals, inverses, strict=True)):
                at = column * shape.width + vector * shape.lanes
                value = self.sums.load(at, shape.lanes) * inverse
                if self.heads.zero_if_masked:
                    value = tir.Select(total.value > like(value, 0), value, like(value, 0))
                nest.store(self.sums, at, value)
        for column, lane, value in transposed(
            nest,
            shape.lanes,
            size,
            shape.width,
            lambda i, j, lanes: self.sums.load(i * shape.width + j, lanes),
        ):
            for _ in nest.when(self.first + lane < self.sequence.queries[1]):
                output.store(origin + (self.first + lane) * output.shape[-1] + column, value)
