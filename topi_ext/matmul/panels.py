"""The shape of a register tile, and weights packed for it."""

import math
from dataclasses import dataclass

import numpy as np

from ..compat import FREE_REGISTERS
from ..scalar import Int, ceil_div, estimate, known, minimum
from ..targets.cpu import Cpu
from ..vectors import fitting_lanes, holding_lanes

#: Stands in for a dynamic number of rows.
USUAL_ROWS = 720
#: Each row of a tile takes a general register.
_MOST_ROWS = FREE_REGISTERS
#: 32-bit ARM has few of those, and its products wait in vector registers to be added.
_ARMV7_SUMS, _ARMV7_ROWS = 9, 4
#: So few steps do not repay the setup of a tall tile, and their weights stay in registers. Where
#: there are only 16 of those, a few rows share the weights that do not.
_SHALLOW, _FEW_ROWS = 9, 3
#: AVX-512 holds two vectors of weights for so many.
_SHALLOW_PAIR = 13
#: Rows of up to so many steps do not repay working out each one's addresses, if they meet only one
#: panel. By its vectors, the tallest tile that LLVM then keeps in 16 registers.
_SHORT, _SHORT_ROWS = 24, {1: 6, 2: 4, 3: 3}
#: See `beats_weaving`.
_UNWOVEN = 12


@dataclass(frozen=True)
class Panels:
    """`columns` cut into panels of `vectors` vectors. Each panel is stored row by row, bias first.

    Vectors that would reach past the last column are moved back to end there. They repeat columns
    of the one before, so that every store is a whole vector.
    """

    columns: Int
    lanes: int
    vectors: int

    @property
    def width(self) -> int:
        """The elements in one row of a panel."""
        return self.lanes * self.vectors

    @property
    def count(self) -> Int:
        """The number of panels."""
        return ceil_div(self.columns, self.width)

    def column(self, panel: Int, vector: Int) -> Int:
        """The first column of a vector."""
        first = (panel * self.vectors + vector) * self.lanes
        exact = known(self.columns) and self.columns % self.width == 0
        return first if exact else minimum(first, self.columns - self.lanes)

    def locate(self, column: Int) -> tuple[Int, Int]:
        """A panel that holds `column`, and its place in each row of that."""
        vector = column // self.lanes
        start = minimum(vector * self.lanes, self.columns - self.lanes)
        return vector // self.vectors, vector % self.vectors * self.lanes + column - start

    def pack(self, rows: np.ndarray) -> np.ndarray:
        """[..., columns] as [panels, ..., width]."""
        starts = [self.column(0, vector) for vector in range(self.count * self.vectors)]
        picks = (np.array(starts)[:, None] + np.arange(self.lanes)).reshape(-1, self.width)
        packed = np.empty((len(picks), *rows.shape[:-1], self.width), rows.dtype)
        for panel, each in zip(packed, picks, strict=True):
            is_run = each[-1] - each[0] == self.width - 1
            panel[...] = rows[..., slice(each[0], each[-1] + 1) if is_run else each]
        return packed


def is_paired(cpu: Cpu, panels: Panels) -> bool:
    """Whether the two vectors of a row are so narrow that they share a register."""
    return panels.vectors == 2 and 1 < panels.lanes < cpu.lanes("float32")


def last_lanes(cpu: Cpu, panels: Panels) -> int:
    """The lanes at the end of a row's last vector that hold all the columns which no other has.

    On x86 so narrow a vector costs less, and its store more rarely straddles two lines.
    """
    alone = known(panels.columns) and panels.width - panels.lanes < panels.columns < panels.width
    if cpu.arch != "x86" or not alone or is_paired(cpu, panels):
        return panels.lanes
    return holding_lanes(panels.columns % panels.lanes)


def most_rows(cpu: Cpu, vectors: int) -> int:
    """How many rows of `vectors` fit the registers, beside a row of weights and one input."""
    if cpu.arch == "arm":
        return min(_ARMV7_SUMS // vectors, _ARMV7_ROWS)
    if cpu.arch == "aarch64":  # a vector of each row stays, and a few weights pass through
        return min((cpu.registers - 3) // (vectors + 1), _MOST_ROWS)
    return min((cpu.registers - vectors - 1) // vectors, _MOST_ROWS)


def step_cycles(cpu: Cpu, rows: int, vectors: int) -> float:
    """About how long a tile takes for one row of weights, which come from the second cache."""
    core, sums, loads = cpu.core, rows * vectors, rows + vectors + 1
    issue = (sums + loads + 3) / core.issue
    return max(sums / core.units, core.latency, loads / 2, issue, core.vector_cycles * vectors)


def short_rows(cpu: Cpu, panels: Panels, depth: Int) -> int:
    """The tallest tile whose rows, of `depth` steps, had better lie at fixed distances; or 0."""
    short = cpu.arch == "x86" and known(depth, panels.count) and depth <= _SHORT
    vectors = 1 if is_paired(cpu, panels) else panels.vectors
    return _SHORT_ROWS.get(vectors, 1) if short and panels.count == 1 else 0


def beats_weaving(cpu: Cpu, depth: int, columns: int) -> bool:
    """Whether a tile takes many short rows quicker than lanes that each take one.

    AVX2 needs so many shuffles for four columns that only a greater depth repays them.
    """
    return cpu.arch == "x86" and cpu.registers <= 16 and columns >= 4 and 1 < depth <= _UNWOVEN


def tile_rows(cpu: Cpu, panels: Panels, count: Int, depth: Int | None = None) -> int:
    """The height of the tile that covers `count` rows soonest, if they are `depth` floats long."""
    count, vectors = max(estimate(count, USUAL_ROWS), 1), panels.vectors
    cramped = depth is not None and cpu.registers <= 16 and count > _SHORT
    if cramped and (short := short_rows(cpu, panels, depth)) and 2 * estimate(depth, 0) > _SHALLOW:
        return short
    most = most_rows(cpu, vectors)
    roomy = cpu.arch == "x86" and cpu.registers > 16 and vectors <= 2
    if depth is not None and known(depth) and depth <= (_SHALLOW_PAIR if roomy else _SHALLOW):
        rows = 1 if cpu.registers > 16 or 2 * depth < _SHALLOW else _FEW_ROWS
        if 2 * depth > _SHALLOW and estimate(panels.count, 1) > 1 and count <= most:
            return count  # too few rows to repay bringing each panel into registers
        return min(rows, count, most)
    heights = range(min(most, count), 0, -1)
    return min(heights, key=lambda rows: math.ceil(count / rows) * step_cycles(cpu, rows, vectors))


def product_cycles(cpu: Cpu, panels: Panels, count: Int) -> float:
    """About how long `count` rows take for each step of the depth."""
    rows = tile_rows(cpu, panels, count)
    tiles = math.ceil(max(estimate(count, USUAL_ROWS), 1) / rows)
    return tiles * estimate(panels.count, 8) * step_cycles(cpu, rows, panels.vectors)


def widest_panel(cpu: Cpu) -> int:
    """The most vectors that leave a tile enough rows."""
    return 5 if cpu.registers > 16 else 3


def choose_panels(cpu: Cpu, columns: Int, count: Int) -> Panels:
    """The panels with which a product of `count` rows is quickest. Of equals, the widest."""
    native = cpu.lanes("float32")
    lanes = fitting_lanes(native, estimate(columns, native))
    options = [Panels(columns, lanes, vectors) for vectors in range(widest_panel(cpu), 0, -1)]
    if not known(columns):
        return options[1]
    return min(options, key=lambda panels: product_cycles(cpu, panels, count))
