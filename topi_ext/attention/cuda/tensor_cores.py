"""Attention of 16-bit floats on tensor cores.

Each warp has 16 queries. The scores come out in the registers that the second product takes them
from, so they are only rounded on the way. The next keys and values are copied meanwhile.
"""

import itertools
import math
import operator
from collections.abc import Iterator, Sequence

from ...builder.nest import Array
from ...builder.views import Output, View
from ...compat import Expr, tir
from ...scalar import Int, as_expr, ceil_div, equal, negate
from ...targets import ptx
from ...targets.grid import WARP, Grid, alignment
from ...targets.ptx import LINES, Table
from ...targets.warps import Team
from ...vectors import constant
from ..geometry import Heads, layouts
from .blocks import KEYS, THREADS, WARPS, Block

#: By dtype, the lowest bit of the exponent.
_EXPONENTS = {"float16": 0x0400, "bfloat16": 0x0080}
#: The elements of a vector.
_LANES = 8
#: A wider head would not fit shared memory.
_WIDEST = 128


def applies(grid: Grid, tensors: Sequence[View], heads: Heads) -> bool:
    """Whether all rows are whole vectors of such floats."""
    places = layouts([each.shape for each in tensors], heads)
    whole = all(alignment(_LANES, x.size, x.pitch, x.start) == _LANES for x in places)
    dtype, *others = {each.dtype for each in tensors}
    fits = dtype in _EXPONENTS and not others and max(heads.size, heads.value_size) <= _WIDEST
    return grid.has_tensor_cores and whole and fits


def _word(value: int) -> Expr:
    return constant(value, "uint32")


class TensorBlock(Block):
    """A thread has two queries, eight apart; four neighbours share them."""

    height = WARPS * LINES

    def __init__(self, grid: Grid, tensors: Sequence[View], output: Output, heads: Heads) -> None:
        super().__init__(grid, tensors, output, heads)
        self.dtypes = [tensors[0].dtype] * 2
        #: The fragments across a head of the keys, and of the values.
        self.deep, self.wide = (ceil_div(x, LINES) for x in (heads.size, heads.value_size))
        self.width = 2 ** math.ceil(math.log2(2 * max(self.deep, self.wide)))
        grid.method("tensor cores")

    def attend(self, band: Int, turns: Int) -> None:
        grid, self.lane, self.top = self.grid, self.thread % WARP, self.thread // WARP * LINES
        self.team = Team(grid, self.thread, THREADS, 4)
        self.rows = [self.top + self.lane // 4 + down for down in (0, 8)]
        array = grid.shared((self.height + 4 * KEYS) * self.width * 4, "uint32").array

        def table(row: Int) -> Table:
            return Table(grid, array, grid.int32(row * self.width), self.width)

        def tables(turn: Int) -> list[Table]:
            return [table(self.height + (turn % 2 * 2 + at) * KEYS) for at in (0, 1)]

        largest, totals = (self.variables(each, 2) for each in (-math.inf, 0))
        sums = self._zeros(2 * self.wide)
        self._stage(0, queries := table(0), self.first, self.height)
        for turn in grid.range(turns + 1):
            for _ in grid.when(turn < turns):
                for which, room in enumerate(tables(turn), 1):
                    self._stage(which, room, turn * KEYS, KEYS)
            for _ in grid.when(turn > 0):
                key, (keys, values) = (turn - 1) * KEYS, tables(turn + 1)
                products, shares = self._products(queries, keys), []
                for lower, row in enumerate(self.rows):
                    slots = [2 * lower, 2 * lower + 1]
                    scores = [
                        self.score(each.load(slot), row, key + self._column(j) + slot % 2)
                        for j, each in enumerate(products)
                        for slot in slots
                    ]
                    found, decay = self.shares(self.team, scores, largest[lower], totals[lower])
                    shares.append(ptx.packed(grid, found, self.dtypes[0]))
                    for each, slot in ((each, slot) for each in sums for slot in slots):
                        grid.store(each, slot, each.load(slot) * decay)
                words = [word for pair in zip(*shares, strict=True) for word in pair]
                fragments = [ptx.registers(grid, words[at : at + 4], "uint32") for at in (0, 4)]
                self._weigh(sums, fragments, values, key)
            ptx.wait(grid, 0)
        for lower, row in enumerate(self.rows):
            total = self.team.fold_one(totals[lower].value, tir.Add)
            for j, each in enumerate(sums):
                self.store(row, self._column(j), total, [each.load(2 * lower + i) for i in (0, 1)])

    def _column(self, half: Int) -> Int:
        """The first of this thread's two, in half a fragment."""
        return 8 * half + self.lane % 4 * 2

    def _zeros(self, count: int) -> list[Array]:
        zeros = [constant(0, self.dtype)] * 4
        return [ptx.registers(self.grid, zeros, self.dtype) for _ in range(count)]

    def _stage(self, which: int, table: Table, first: Int, rows: int) -> None:
        for item in self.grid.stride(rows * self.width, self.thread, THREADS):
            row, column = item // self.width, item % self.width * _LANES
            position, inside = self.locate(which, first + row, column, _LANES)
            table.copy(row, column, self.tensors[which].array, position, _LANES, inside)

    def _products(self, queries: Table, keys: Table) -> list[Array]:
        products = self._zeros(KEYS // 8)
        for step in range(self.deep):
            ours = queries.fragment(self.lane, self.top, step)
            for at in range(KEYS // LINES):
                theirs = keys.fragment(self.lane, at * LINES, step)
                for i in (0, 1):
                    half = theirs.load(i), theirs.load(i + 2)
                    ptx.multiply(self.grid, self.dtypes, products[2 * at + i], ours, *half)
        return products

    def _weigh(
        self, sums: Sequence[Array], shares: Sequence[Array], values: Table, key: Int
    ) -> None:
        """A share of 0 does not hide a NaN. So if a value is not finite, queries go one by one."""
        grid, is_tame = self.grid, True

        def halves() -> Iterator[tuple[int, int, list[Expr]]]:
            for step, at in itertools.product(range(len(shares)), range(self.wide)):
                words = values.fragment(self.lane, at * LINES, step, turned=True)
                yield from ((step, 2 * at + i, [words.load(i), words.load(i + 2)]) for i in (0, 1))

        if self.heads.causal:
            unit, tops = _EXPONENTS[self.dtypes[0]] * 0x10001, 0x80008000
            flags = grid.variable(_word(0))
            for _ in grid.when(negate(self.all_see(key))):
                for word in (each for *_, words in halves() for each in words):
                    flags.set(flags.value | (word & _word(tops - unit)) + _word(unit))
                flags.set(
                    Team(grid, self.thread, THREADS, WARP).fold_one(flags.value, operator.or_)
                )
            is_tame = tir.EQ(flags.value & _word(tops), _word(0))
        for _ in grid.when(is_tame):
            for step, at, words in halves():
                ptx.multiply(grid, self.dtypes, sums[at], shares[step], *words)
        for _ in grid.when(negate(is_tame)):
            for row in grid.range(self.top, self.top + LINES):
                kept = [self._seen(row, key + self._column(at)) for at in range(KEYS // 8)]
                for step, at, words in halves():
                    (part,), seen = self._zeros(1), map(operator.and_, words, kept[2 * step :])
                    ptx.multiply(grid, self.dtypes, part, shares[step], *seen)
                    for slot in range(4):
                        for __ in grid.when(equal(row, self.rows[slot // 2])):
                            grid.store(sums[at], slot, sums[at].load(slot) + part.load(slot))

    def _seen(self, row: Int, key: Int) -> Expr:
        """The bits of a pair of values that a query sees."""
        low, high = (
            tir.Select(as_expr(self.sees(row, key + i), "bool"), _word(0xFFFF << 16 * i), _word(0))
            for i in (0, 1)
        )
        return self.grid.keep(low | high)
