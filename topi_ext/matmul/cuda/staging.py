"""An operand's way into shared memory, one slice of its depth at a time.

It keeps the order that it has in memory, so that most can be copied asynchronously. The others
pass through registers: those that are converted or poorly aligned, and all on a GPU before sm_80.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...builder.nest import Array
from ...compat import Expr
from ...scalar import Bool, Int, all_of, ceil_div, known, minimum
from ...targets.grid import Grid, in_vector
from ...targets.ptx import Table
from ...vectors import bits_of, convert
from .operands import Operand, summed_as, zero_unless

#: The depth of a slice, in vectors.
DEPTH = 4


@dataclass(frozen=True)
class Side:
    """`lines` of an operand, which shared memory holds as `dtype`."""

    operand: Operand
    lines: int
    dtype: str
    on_tensor_cores: bool

    @property
    def along_depth(self) -> bool:
        """Whether a row of its table is a line. Tensor cores cannot turn bytes."""
        return self.operand.along_depth or bits_of(self.dtype) == 8

    def is_copied(self, grid: Grid) -> bool:
        """Whether it passes through no register."""
        operand = self.operand
        alike = (operand.dtype, operand.along_depth) == (self.dtype, self.along_depth)
        wide = operand.lanes * bits_of(self.dtype) >= 32
        return grid.has_tensor_cores and operand.memory is not None and alike and wide

    def table(self, grid: Grid, array: Array, start: Int) -> Table:
        """One slice. Without tensor cores, lines that lie side by side are read so too."""
        width = DEPTH if self.along_depth else self.lines // in_vector(self.dtype)
        return Table(grid, array, start, width, self.along_depth or self.on_tensor_cores)


class Stager:
    """One thread's part in that, for the lines from `first` on."""

    def __init__(
        self, grid: Grid, side: Side, depth: Int, batch: Int, first: Int, thread: Int, threads: int
    ) -> None:
        self.grid, self.side, self.depth, operand = grid, side, depth, side.operand
        self.is_copied, whole = side.is_copied(grid), in_vector(side.dtype)
        is_turned = side.along_depth != operand.along_depth
        self.lanes = lanes = 1 if is_turned else min(operand.lanes, whole)
        count, size = (lanes if self.is_copied else whole), DEPTH * whole
        across, items = (
            (size if side.along_depth else side.lines) // count,
            side.lines * size // count,
        )
        last = operand.extent - (1 if operand.along_depth else lanes)

        def opened(line: Int) -> Any:
            line = grid.index(minimum(first + line, last))
            if self.is_copied and operand.memory:
                return operand.memory[1](batch, line)
            load = operand.open(batch, line, lanes)
            if operand.zero is None or side.on_tensor_cores:
                return load
            zeros = [operand.zero(batch, line + i * (not side.along_depth)) for i in range(lanes)]
            return lambda at: [x - zero for x, zero in zip(load(at), zeros, strict=True)]

        #: For each turn: whether it is taken, its row and column in the table, and its accesses.
        self.turns: list[tuple[Bool, Int, Int, list[tuple[Int, Any]]]] = []
        for turn in range(ceil_div(items, threads)):
            item = turn * threads + thread
            row, column = item // across % (items // across), item % across * count
            if is_turned:  # neighbouring threads still read neighbours
                row, column = item % side.lines, item // side.lines % across * count
            if side.along_depth:
                line = opened(row)
                accesses = [(column + at, line) for at in range(0, count, lanes)]
            else:
                accesses = [(row, opened(column + at)) for at in range(0, count, lanes)]
            self.turns.append((items >= threads or thread < items, row, column, accesses))

    def _depth(self, at: Int) -> tuple[Int, Bool]:
        """A depth that can be read, and whether it is `at`. 32 bits take fewer registers."""
        if known(self.depth) and self.depth % (DEPTH * in_vector(self.side.dtype)) == 0:
            return self.grid.int32(at), True
        last = self.depth - (self.lanes if self.side.operand.along_depth else 1)
        return self.grid.int32(minimum(at, last)), at < self.depth

    def fetch(self, table: Table, start: Int) -> list[list[Expr]]:
        """Start to load the slice from depth `start` on. What it gives is for `publish`."""
        fetched, memory = [], self.side.operand.memory
        for taken, row, column, accesses in self.turns:
            values = []
            for step, access in accesses:
                at, counts = self._depth(start + step)
                if not (self.is_copied and memory):
                    wide = summed_as(self.side.dtype)
                    values += zero_unless(counts, [convert(x, wide) for x in access(at)])
                    continue
                position, inside = access(at)
                for _ in self.grid.when(taken):
                    source = memory[0].array, position, self.lanes
                    table.copy(row, column, *source, all_of(counts, inside))
            fetched.append(values)
        return fetched

    def publish(self, table: Table, fetched: Sequence[Sequence[Expr]]) -> None:
        """Store what has come to registers."""
        for (taken, row, column, __), values in zip(self.turns, fetched, strict=True):
            for _ in self.grid.when(bool(values) and taken):
                table.put(row, column // len(values), values, self.side.dtype)
