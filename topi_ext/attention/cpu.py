"""Attention in blocks, which never holds more than a few keys' scores.

Lanes run across the queries of a panel. So keys and values are the rows of the register tile, and
the softmax needs no sum across lanes. As each block of keys comes,
what has been summed is rescaled to the new maximum (Milakov and Gimelshein's online softmax).
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from typing import Any

from ..builder.lowering import loop_nest
from ..builder.nest import Array, Nest
from ..builder.polynomials import decay, fma, interleaved
from ..builder.shuffles import transposed
from ..builder.views import Output, View
from ..compat import Expr, tir
from ..matmul.compute import broadcast
from ..matmul.panels import Panels, most_rows, tile_rows
from ..matmul.tile import Finish, Operand, Panel, multiply
from ..scalar import (
    Bool,
    Int,
    as_expr,
    ceil_div,
    clamp,
    equal,
    estimate,
    known,
    maximum,
    minimum,
    part_of,
    product,
    quotient,
    ravel,
    select,
    unravel,
    wide,
)
from ..targets.cpu import Cpu
from ..vectors import constant, convert, fitting_lanes, fold_lanes, lanes_of, like, ramp, splat
from . import lone
from .compute import with_term
from .geometry import HUGE, Heads, edges, layouts

_BLOCKS = (48, 24, 96, 192)
#: Whole tiles cover so many keys.
_GRAIN = 6
#: What is added to the scores of a block, by key and vector.
_Mask = Callable[[Int, int], Expr]


@dataclass(frozen=True)
class _Sequence:
    """One item of a batch, or one ragged sequence: its first row and number of queries and keys."""

    item: Int
    queries: tuple[Int, Int]
    keys: tuple[Int, Int]
    #: 1 or 0, once `_Kernel.is_finite` has looked at the current head.
    finite: Any = None


def _is_float32(query: View, *_: Any, **__: Any) -> bool:
    return query.dtype == "float32"


@loop_nest(_is_float32, block=_BLOCKS)
def attention(
    nest: Nest,
    cpu: Cpu,
    query: View,
    key: View,
    value: View,
    mask: View | None,
    lengths: View | None,
    output: Output,
    *,
    heads: Heads,
    block: int,
    **_: Any,
) -> None:
    """Threads share the panels of all heads. A few queries would leave most lanes idle."""
    queries, keys = query.shape[-2], key.shape[-2]
    if known(keys) and keys > block and keys % block < block // 3:  # no block for a few stragglers
        block = ceil_div(keys, keys // block * _GRAIN) * _GRAIN
    kernel = _Kernel(nest, cpu, [query, key, value], mask, output, heads, block)

    def sequence(item: Int, finite: Any = None) -> _Sequence:
        seen = keys if lengths is None else nest.keep(wide(lengths[item]))
        return _Sequence(item, (0, queries), (0, seen), finite)

    for few in nest.branch(bool(kernel.few) and queries <= kernel.few):
        if few:
            kernel.by_chunks(query.shape[0], queries, sequence)
            continue
        shape = [query.shape[0], heads.heads, ceil_div(queries, kernel.width)]
        count = product(shape)
        for task, tasks in cpu.spread(nest, count * keys * kernel.cycles):
            finite, near = nest.variable(unknown := constant(-1, "int32")), _Near(kernel)
            for number in nest.range(*map(nest.keep, part_of(count, task, tasks))):
                item, head, panel = map(nest.keep, unravel(number, shape))
                for __ in nest.when(equal(panel, 0)):
                    finite.set(unknown)
                    near.forget()
                kernel.panel(sequence(item, finite), head, panel, near)


@loop_nest(_is_float32, block=_BLOCKS)
def sequence_attention(
    nest: Nest,
    cpu: Cpu,
    query: View,
    key: View,
    value: View,
    offsets: View,
    key_offsets: View,
    output: Output,
    *,
    heads: Heads,
    block: int,
    mask: View | None = None,
    **_: Any,
) -> None:
    """Threads take the heads of each sequence in turns, so that uneven lengths even out."""
    kernel = _Kernel(nest, cpu, [query, key, value], mask, output, heads, block)
    count = (offsets.shape[0] - 1) * heads.heads
    for task, tasks in cpu.spread(nest, query.shape[-2] * heads.heads * kernel.cycles):
        for turn in nest.range(quotient(count + tasks - 1 - task, tasks)):
            item, head = map(
                nest.keep, unravel(turn * tasks + task, [offsets.shape[0] - 1, heads.heads])
            )
            (first, queries), (start, keys) = (
                map(nest.keep, edges(each, item)) for each in (offsets, key_offsets)
            )
            near = _Near(kernel)
            for panel in nest.range(ceil_div(queries, kernel.width)):
                kernel.panel(_Sequence(0, (first, queries), (start, keys)), head, panel, near)


@loop_nest(_is_float32, block=_BLOCKS)
def packed_attention(nest: Nest, cpu: Cpu, *views: Any, **settings: Any) -> None:
    """As `sequence_attention`."""
    *tensors, offsets, mask, output = views
    sequence_attention.emit(nest, cpu, *tensors, offsets, offsets, output, mask=mask, **settings)


class _Kernel:
    def __init__(
        self,
        nest: Nest,
        cpu: Cpu,
        views: Sequence[View],
        mask: View | None,
        output: Output,
        heads: Heads,
        block: int,
    ) -> None:
        self.nest, self.cpu, self.views, self.mask = nest, cpu, views, mask
        self.output, self.heads, self.block = output.within(len(output.shape) - 1), heads, block
        self.places = layouts([*(each.shape for each in views), output.shape], heads)
        self.lanes, self.vectors = cpu.lanes("float32"), 4 if cpu.registers > 16 else 2
        self.width = self.lanes * self.vectors
        #: Of one key, for a whole panel.
        self.cycles = (heads.size + heads.value_size + 24) * self.vectors // 2
        #: So many queries are taken one by one.
        self.few = self.lanes // 4 * (heads.size % 4 == 0 and heads.size >= self.lanes)

    def panel(self, sequence: _Sequence, head: Int, panel: Int, near: "_Near") -> None:
        """One panel of queries. A last one, if at most half full, is taken a vector at a time.

        In a ragged sequence, a few queries are taken one by one.
        """
        nest, queries, first = self.nest, sequence.queries[1], panel * self.width
        nest.method("blocks")
        rest, few = queries - first, self.few * (sequence.finite is None)
        last = queries % self.width if known(queries) else None
        for alone in nest.branch(bool(few) and (last is None or 0 < last <= few) and rest <= few):
            if alone:
                for query in nest.range(rest):
                    self._alone(sequence, head, nest.keep(first + query))
                continue
            always = last is not None and not few < last <= self.width // 2
            never = known(queries) and queries <= self.width // 2
            for full in nest.branch(False if never else always or rest > self.width // 2):
                for part in nest.range(1 if full else nest.keep(ceil_div(rest, self.lanes))):
                    shape = Panels(self.width, self.lanes, self.vectors if full else 1)
                    _Panel(self, sequence, head, nest.keep(first + part * self.lanes), shape).emit(
                        near
                    )

    def origin(self, sequence: _Sequence, head: Int, which: int, row: Int) -> Int:
        """The position of a row of the query (0), key (1), value (2) or result (3)."""
        shared = which in (1, 2)
        head = quotient(head, self.heads.heads // self.heads.key_heads) if shared else head
        first = (sequence.keys if shared else sequence.queries)[0]
        return self.nest.keep(self.places[which].origin(sequence.item, head, first + row))

    def term(self, sequence: _Sequence, head: Int, query: Int, key: Int, lanes: int) -> Expr:
        """What the mask adds to a query's scores from `key` on."""
        mask = self.mask
        assert mask is not None
        index = broadcast([sequence.item, head, query, 0], mask.shape)
        value = mask.load(ravel(index, mask.shape) + sequence.keys[0] + key, lanes)
        if mask.dtype != "bool":
            return value
        kept, hidden = (constant(each, "float32", lanes) for each in (0, -math.inf))
        return tir.Select(tir.NE(value, like(value, 0)), kept, hidden)

    def masked(self, score: Expr, term: Expr) -> Expr:
        """`score` under a `term`. A mask of bool hides a NaN too."""
        if self.mask is None or self.mask.dtype != "bool":
            return with_term(self.heads, score, term)
        return tir.Select(term > like(term, -math.inf), score, like(term, -math.inf))

    def is_finite(self, sequence: _Sequence, head: Int) -> Bool:
        """Whether no hidden row of a head has a NaN or inf that would show through the mask."""
        nest = self.nest
        for _ in nest.when(sequence.finite.value < 0):
            total = nest.variable(constant(0, "float32"))
            for which in (2,) if self.mask and self.mask.dtype == "bool" else (1, 2):
                view, origin = self.views[which], self.origin(sequence, head, which, 0)
                size = self.places[which].size
                lanes = fitting_lanes(self.lanes, size)
                sums = nest.variable(constant(0, "float32", lanes))
                for row in nest.range(sequence.keys[1]):
                    starts = (min(at, size - lanes) for at in range(0, size, lanes))
                    first = origin + row * view.shape[-1]
                    parts = [convert(view.load(first + at, lanes), "float32") for at in starts]
                    sums.set(sums.value + sum(parts[1:], parts[0]))
                total.set(total.value + fold_lanes(nest.keep, sums.value, tir.Add))
            sequence.finite.set(
                convert(tir.abs(total.value) < like(total.value, math.inf), "int32")
            )
        return sequence.finite.value > 0

    def by_chunks(self, batch: Int, queries: Int, sequence_of: Callable[[Int], _Sequence]) -> None:
        """All queries one by one. Threads share the chunks of keys, whose parts are then merged."""
        nest, cpu, heads, size = self.nest, self.cpu, self.heads, lone.part_size(self.heads)
        group, room = heads.heads // heads.key_heads, self._most_chunks()
        parts = nest.allocate(
            maximum(batch * queries * heads.heads * room, 1) * size, "float32", "global", "parts"
        )
        longest = nest.variable(constant(0, "int64"))
        for item in nest.range(batch):
            longest.set(maximum(longest.value, sequence_of(item).keys[1]))
        chunks = nest.keep(minimum(ceil_div(longest.value, lone.CHUNK), room))
        shape = [batch, heads.key_heads, chunks, queries]
        cycles = batch * heads.key_heads * longest.value * ((heads.size + heads.value_size) // 2)

        def first_part(item: Int, head: Int, query: Int) -> Int:
            return nest.keep(
                ravel([item, query, head], [batch, queries, heads.heads]) * room * size
            )

        for task, tasks in cpu.spread(nest, cycles):
            for number in nest.range(*map(nest.keep, part_of(product(shape), task, tasks))):
                item, head, chunk, query = map(nest.keep, unravel(number, shape))
                at = first_part(item, head * group, query) + chunk * size
                self._chunk(sequence_of(item), head * group, group, query, chunk, parts, at)
        shape = [batch, queries, heads.heads]
        for task, tasks in cpu.spread(nest, product(shape) * chunks * heads.value_size // 8):
            for number in nest.range(*map(nest.keep, part_of(product(shape), task, tasks))):
                item, query, head = map(nest.keep, unravel(number, shape))
                self._merge(sequence_of(item), head, query, parts, first_part(item, head, query))

    def _most_chunks(self) -> Int:
        keys = self.views[1].shape[-2]
        return ceil_div(minimum(keys, self.heads.window) if self.heads.window else keys, lone.CHUNK)

    def _seen(self, sequence: _Sequence, query: Int) -> tuple[Int, Int]:
        """The first key that a query sees, and how many."""
        first, end = self.heads.span(query, sequence.queries[1], sequence.keys[1])
        return self.nest.keep(first), self.nest.keep(maximum(end - first, 0))

    def _chunk(
        self,
        sequence: _Sequence,
        head: Int,
        group: int,
        query: Int,
        chunk: Int,
        parts: Array,
        at: Int,
    ) -> None:
        """The parts of a query in `group` heads from `head` on, if it sees any of the chunk."""
        nest, (first, count) = self.nest, self._seen(sequence, query)
        nest.method("chunks")
        first, count = nest.keep(first + chunk * lone.CHUNK), nest.keep(count - chunk * lone.CHUNK)

        def masked(number: Int, key: Int, score: Expr) -> Expr:
            return self.masked(
                score, self.term(sequence, head + number, query, first + key, lanes_of(score))
            )

        for _ in nest.when(count > 0):
            place = self.places[0]
            pitches = [
                place.origin(0, 1, 0) - place.origin(0, 0, 0),
                *(x.pitch for x in self.places[1:3]),
            ]
            origins = [
                self.origin(sequence, head, *each) for each in enumerate((query, first, first))
            ]
            queries, keys, values = map(lone.Rows, self.views, origins, pitches)
            onward = self.places[1].origin(0, 1, 0) - self.places[1].origin(0, 0, first)
            following = nest.keep(
                keys.origin + select(count > lone.CHUNK, lone.CHUNK * keys.pitch, onward)
            )
            sizes = group, nest.keep(minimum(count, lone.CHUNK))
            work = lone.Chunk(
                nest,
                self.cpu,
                self.heads,
                *sizes,
                queries,
                keys,
                values,
                following,
                masked if self.mask else None,
            )
            work.emit(
                parts, nest.keep(at), nest.keep(self._most_chunks() * lone.part_size(self.heads))
            )

    def _merge(self, sequence: _Sequence, head: Int, query: Int, parts: Array, first: Int) -> None:
        count = self.nest.keep(ceil_div(self._seen(sequence, query)[1], lone.CHUNK))
        origin = self.origin(sequence, head, 3, query)
        for column, value in lone.merged(self.nest, self.cpu, self.heads, parts, first, count):
            self.output.store(origin + column, value)

    def _alone(self, sequence: _Sequence, head: Int, query: Int) -> None:
        nest, size = self.nest, lone.part_size(self.heads)
        parts = nest.scratch(maximum(self._most_chunks(), 1) * size, "float32", "parts")
        for chunk in nest.range(ceil_div(self._seen(sequence, query)[1], lone.CHUNK)):
            self._chunk(sequence, head, 1, query, chunk, parts, chunk * size)
        self._merge(sequence, head, query, parts, 0)


class _Near:
    """The keys and values of one head, side by side as float32, for all its panels.

    Where they lie, each row is a whole token from the next, and those share few sets of a cache.
    """

    def __init__(self, kernel: _Kernel) -> None:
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


class _Panel:
    """The queries from `first` on of one head. Lanes past the last query do that one again."""

    def __init__(
        self, kernel: _Kernel, sequence: _Sequence, head: Int, first: Int, shape: Panels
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

    def emit(self, near: _Near) -> None:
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
        for key in nest.range(count):
            for vector, limit in enumerate(limits):
                term = with_term(self.heads, like(limit, 0), masked(key, vector))
                found.set(tir.Select(term <= limit, found.value, like(found.value, 1)))
        counts = nest.variable(fold_lanes(nest.keep, found.value, tir.Max))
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
