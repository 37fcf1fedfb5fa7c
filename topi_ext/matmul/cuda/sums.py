"""The sums of a tile, in the registers of its block: by plain multiply-adds, or on tensor cores."""

import itertools
from collections.abc import Iterator, Sequence

from ...builder.nest import Array
from ...builder.views import View
from ...compat import Expr, tir
from ...scalar import Int, equal, minimum
from ...targets import ptx
from ...targets.grid import WARP, Grid, in_vector
from ...targets.ptx import LINES, Table
from ...vectors import bits_of, constant
from .operands import Product
from .staging import DEPTH, Side

#: A row and a column of the tile, and the sums of neighbours from there on.
Run = tuple[Int, Int, Sequence[Expr]]

_ACROSS = 16


class PlainSums:
    """Each of 16 by 16 threads has some rows and some columns."""

    @staticmethod
    def threads(_: Sequence[Side]) -> int:
        """The size of a block."""
        return _ACROSS**2

    def __init__(self, grid: Grid, work: Product, sides: Sequence[Side], thread: Int) -> None:
        self.grid, self.sides, self.dtype = grid, sides, work.dtype
        self.places = thread // _ACROSS, thread % _ACROSS
        height, width = (side.lines // _ACROSS for side in sides)
        zero = constant(0, work.dtype)
        self.sums = [[grid.variable(zero) for _ in range(width)] for _ in range(height)]

    def _runs(self, side: Side, place: Int) -> tuple[list[Int], int]:
        """Where this thread's runs of neighbouring lines start, and their length."""
        run = 1 if side.along_depth else min(side.lines // _ACROSS, in_vector(self.dtype))
        return [at + place * run for at in range(0, side.lines, _ACROSS * run)], run

    def _read(self, side: Side, table: Table, place: Int, vector: Int) -> list[Sequence[Expr]]:
        """For each depth of a vector, this thread's lines."""
        grid, whole = self.grid, in_vector(self.dtype)
        view = View(table.array, (table.array.buffer.shape[0],), self.dtype)
        if side.along_depth:
            lines = (table.at(place, vector, down) for down in range(0, side.lines, _ACROSS))
            return list(zip(*(grid.read(view, at * whole, whole) for at in lines), strict=True))
        rows = (table.at(vector * whole + step, 0) * whole for step in range(whole))
        starts, run = self._runs(side, place)
        return [[x for at in starts for x in grid.read(view, row + at, run)] for row in rows]

    def add(self, tables: Sequence[Table]) -> None:
        """The product of one slice."""
        for vector in self.grid.range(DEPTH):
            parts = zip(self.sides, tables, self.places, strict=True)
            for factors, values in zip(*(self._read(*x, vector) for x in parts), strict=True):
                for totals, factor in zip(self.sums, factors, strict=True):
                    for total, value in zip(totals, values, strict=True):
                        total.set(tir.Add(total.value, factor * value))

    def runs(self, *_: object) -> Iterator[Run]:
        """This thread's results."""
        (tops, height), (fronts, width) = map(self._runs, self.sides, self.places)
        rows = [top + i for top in tops for i in range(height)]
        for row, totals in zip(rows, self.sums, strict=True):
            for number, column in enumerate(fronts):
                yield row, column, [x.value for x in totals[number * width :][:width]]


def _warps(sides: Sequence[Side]) -> tuple[int, int]:
    """Down and across. Bytes may wait in a register each, so they are spread over more threads."""
    down, across = (side.lines // LINES for side in sides)
    if bits_of(sides[0].dtype) == 8:
        return min(down, 4 if across == 1 else 2), min(across, 4)
    return min(down, 2), max(across // 2, 1)


class TensorSums:
    """Each warp has up to 64 by 32 sums.

    Zero points are taken off at the end, for which products with ones sum the rows and columns.
    """

    @staticmethod
    def threads(sides: Sequence[Side]) -> int:
        """The size of a block."""
        down, across = _warps(sides)
        return down * across * WARP

    def __init__(self, grid: Grid, work: Product, sides: Sequence[Side], thread: Int) -> None:
        self.grid, self.work, self.sides, self.lane = grid, work, sides, thread % WARP
        warps, warp = _warps(sides), thread // WARP
        sizes = [side.lines // count for side, count in zip(sides, warps, strict=True)]
        #: Where each of this warp's fragments starts.
        self.tops, self.fronts = (
            [place * size + at for at in range(0, size, LINES)]
            for place, size in zip((warp // warps[1], warp % warps[1]), sizes, strict=True)
        )
        self.is_centred = bool(work.left.zero or work.right.zero)
        height, width = len(self.tops) + self.is_centred, 2 * len(self.fronts) + self.is_centred
        zeros = [constant(0, work.dtype)] * 4
        self.sums = [
            [ptx.registers(grid, zeros, work.dtype) for _ in range(width)] for _ in range(height)
        ]

    def add(self, tables: Sequence[Table]) -> None:
        """The product of one slice."""
        grid, dtypes = self.grid, [side.dtype for side in self.sides]
        ones = [constant(0x01010101, "uint32")] * 4
        for step in range(DEPTH // 2):
            rows, columns = (
                [table.fragment(self.lane, at, step, not side.along_depth) for at in starts]
                for side, table, starts in zip(
                    self.sides, tables, (self.tops, self.fronts), strict=True
                )
            )
            halves = [[each.load(i), each.load(i + 2)] for each in columns for i in (0, 1)]
            if self.is_centred:
                rows.append(ptx.registers(grid, ones, "uint32"))
                halves.append(ones[:2])
            for (i, a), (j, b) in itertools.product(enumerate(rows), enumerate(halves)):
                if not self.is_centred or (i + 1, j + 1) != (len(rows), len(halves)):
                    ptx.multiply(grid, dtypes, self.sums[i][j], a, *b)

    def runs(self, batch: Int, firsts: Sequence[Int], depth: Int) -> Iterator[Run]:
        """This thread's results. Neighbours trade pairs, so that each stores four in a row."""
        grid, pair, is_even = self.grid, self.lane % 4, equal(self.lane % 2, 0)

        def zero(side: int, line: Int) -> Expr:
            operand = self.sides[side].operand
            line = minimum(firsts[side] + line, operand.extent - 1)
            return operand.zero(batch, line) if operand.zero else constant(0, "int32")

        def total(sums: Sequence[Array], row: Int, j: int, slot: int) -> Expr:
            if not self.is_centred:
                return sums[j].load(slot)
            a, b = zero(0, row), zero(1, self.fronts[0] + 8 * j + 2 * pair + slot % 2)
            rest = self.sums[-1][j].load(slot) - grid.int32(depth) * b
            return grid.keep(sums[j].load(slot) - b * sums[-1].load(slot) - a * rest)

        for (top, sums), lower in itertools.product(
            zip(self.tops, self.sums, strict=False), (0, 1)
        ):
            row = top + 8 * lower + self.lane // 4
            for j, front in enumerate(self.fronts):
                near, far = (
                    [total(sums, row, 2 * j + n, 2 * lower + i) for i in (0, 1)] for n in (0, 1)
                )
                given = (tir.Select(is_even, b, a) for a, b in zip(near, far, strict=True))
                got = [grid.shuffle("xor", each, 1) for each in given]
                values = [tir.Select(is_even, *x) for x in zip(near + got, got + far, strict=True)]
                yield row, front + pair % 2 * 8 + pair // 2 * 4, values
