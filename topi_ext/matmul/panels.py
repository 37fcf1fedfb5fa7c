"""The shape of a register tile, and weights packed for it."""

import math
from dataclasses import dataclass

import numpy as np

from ..builder.scalar import Int, ceil_div, estimate, known, minimum
from ..builder.vectors import fitting_lanes
from ..compat import FREE_REGISTERS
from ..targets.cpu import Cpu

#: Each row of a tile takes a general register.
_MOST_ROWS = FREE_REGISTERS
#: 32-bit ARM has few of those, and its products wait in vector registers to be added.
_ARMV7_SUMS, _ARMV7_ROWS = 9, 4
#: So few steps do not repay the setup of a tall tile, and their weights stay in registers. Where
#: there are only 16 of those, a few rows share the weights that do not.
_SHALLOW, _FEW_ROWS = 9, 3
#: AVX-512 holds two vectors of weights for so many.
_SHALLOW_PAIR = 13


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
        return np.stack([rows[..., each] for each in picks])


def is_paired(cpu: Cpu, panels: Panels) -> bool:
    """Whether the two vectors of a row are so narrow that they share a register."""
    return panels.vectors == 2 and 1 < panels.lanes < cpu.lanes("float32")


def most_rows(cpu: Cpu, vectors: int) -> int:
    """How many rows of `vectors` fit the registers, beside a row of weights and one input."""
    if cpu.arch == "arm":
        return min(_ARMV7_SUMS // vectors, _ARMV7_ROWS)
    if cpu.arch == "aarch64":  # a vector of each row stays, and a few weights pass through
        return min((cpu.registers - 3) // (vectors + 1), _MOST_ROWS)
    return min((cpu.registers - vectors - 1) // vectors, _MOST_ROWS)


def step_cycles(rows: int, vectors: int) -> float:
    """About how long a tile takes for one row of weights.

    A core starts two multiply-adds a cycle, each of which takes four, and two loads. Weights come
    from the second cache, at a little under a vector in two cycles.
    """
    issue = (rows * vectors + rows + vectors + 4) / 3.6
    return max(rows * vectors / 2, 4, (rows + vectors + 1) / 2, issue, 2.3 * vectors)


def tile_rows(cpu: Cpu, vectors: int, count: Int, depth: Int | None = None) -> int:
    """The height of the tile that covers `count` rows soonest, if they are `depth` floats long."""
    count = max(estimate(count, 720), 1)
    roomy = cpu.arch == "x86" and cpu.registers > 16 and vectors <= 2
    if depth is not None and known(depth) and depth <= (_SHALLOW_PAIR if roomy else _SHALLOW):
        rows = 1 if cpu.registers > 16 or 2 * depth < _SHALLOW else _FEW_ROWS
        return min(rows, count, most_rows(cpu, vectors))
    heights = range(min(most_rows(cpu, vectors), count), 0, -1)
    return min(heights, key=lambda rows: math.ceil(count / rows) * step_cycles(rows, vectors))


def product_cycles(cpu: Cpu, panels: Panels, count: Int) -> float:
    """About how long `count` rows take for each step of the depth."""
    rows = tile_rows(cpu, panels.vectors, count)
    tiles = math.ceil(max(estimate(count, 720), 1) / rows)
    return tiles * estimate(panels.count, 8) * step_cycles(rows, panels.vectors)


def choose_panels(cpu: Cpu, columns: Int, count: Int) -> Panels:
    """The panels with which a product of `count` rows is quickest. Of equals, the widest."""
    native = cpu.lanes("float32")
    lanes = fitting_lanes(native, estimate(columns, native))
    widest = 5 if cpu.registers > 16 else 3
    options = [Panels(columns, lanes, vectors) for vectors in range(widest, 0, -1)]
    if not known(columns):
        return options[1]
    return min(options, key=lambda panels: product_cycles(cpu, panels, count))
