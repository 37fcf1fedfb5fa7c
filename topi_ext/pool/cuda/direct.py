"""Small windows: each thread computes a tile of outputs in registers.

It loads every cell under the tile once, in aligned vectors, and reduces one axis at a time, so
windows that overlap share their loads and their work.
"""

import itertools
from collections.abc import Sequence
from typing import cast

from ...builder.views import Output
from ...reduce.totals import Lanes, Totals
from ...scalar import Int, all_of, ceil_div, estimate, known, product, quotient
from ...targets.gpu import BUSY_THREADS
from ...targets.grid import Grid, alignment, reduced_lanes
from ...vectors import bits_of, fitting_lanes
from ...window import Slide
from ..plan import Plan
from . import cells

#: Up to 3×3×3 or 5×5. With vectors of channels, only one axis of a tile shares its loads.
_MOST_TAPS, _MOST_TAPS_OF_VECTORS = 27, 9
#: What the cells under a tile may take, if all of them are in flight at once.
_REGISTERS = 72


def fits(plan: Plan) -> bool:
    """Whether the window is small enough to spell out."""
    if not all(isinstance(axis, Slide) and known(axis.kernel) for axis in plan.axes):
        return False
    most = _MOST_TAPS if cells.is_planar(plan) else _MOST_TAPS_OF_VECTORS
    return product(axis.kernel for axis in plan.axes) <= most


def pool(grid: Grid, plan: Plan, output: Output, tile: int) -> None:
    """Emit the kernel. `tile` is the outputs per thread across its vectors; 0 asks for a rule."""
    _Kernel(grid, plan, tile).emit(output)


def _offsets(axis: Slide, output: int) -> range:
    """The cells of a window in a tile, counted from the first cell of the tile."""
    start = output * axis.stride
    return range(start, start + axis.kernel * axis.dilation, axis.dilation)


def _under(axis: Slide, tile: int) -> list[int]:
    return sorted({offset for output in range(tile) for offset in _offsets(axis, output)})


class _Kernel:
    def __init__(self, grid: Grid, plan: Plan, tile: int) -> None:
        self.grid, self.plan = grid, plan
        self.axes = cast(Sequence[Slide], plan.axes)
        self.tiles = [1] * len(self.axes)
        most, last = reduced_lanes(plan.data.dtype), self.axes[-1]
        self.lanes = alignment(most, plan.inner)
        #: How many cells of the last axis one load may take.
        self.group = 1
        planar = cells.is_planar(plan)
        if planar and known(last.before) and last.stride <= most:
            group = alignment(most, last.extent)
            # As many outputs as take a whole number of loads, or more if they store as a vector.
            least = group // alignment(group, last.stride)
            self.tiles[-1] = max(least, alignment(group, last.outputs))
            while self.tiles[-1] > least and self._registers() > _REGISTERS:
                self.tiles[-1] //= 2
            self.group = group
        if len(self.axes) > 1 or not planar:
            self._tile_rows(max(len(self.axes) - 2, 0), tile)

    def _registers(self) -> int:
        under = product(len(_under(*pair)) for pair in zip(self.axes, self.tiles, strict=True))
        return under * self.lanes * ceil_div(bits_of(self.plan.reduction.dtype), 32)

    def _shape(self) -> list[Int]:
        pairs = zip(self.axes, self.tiles, strict=True)
        tiles = [ceil_div(axis.outputs, tile) for axis, tile in pairs]
        return [self.plan.outer, *tiles, quotient(self.plan.inner, self.lanes)]

    def _tile_rows(self, at: int, wanted: int) -> None:
        """Take several rows if they overlap, or if one would leave too few bytes in flight."""
        axis = self.axes[at]
        if wanted:
            self.tiles[at] = wanted
            return
        shares = len(_under(axis, 2)) < 2 * axis.kernel
        if not shares and self._registers() >= 8:
            return
        outputs = estimate(axis.outputs, 2**10)
        for tile in sorted(range(2, 8), key=lambda tile: -outputs / ceil_div(outputs, tile)):
            self.tiles[at] = tile
            busy = estimate(product(self._shape()), BUSY_THREADS) >= BUSY_THREADS // 4
            if busy and self._registers() <= _REGISTERS:
                return
        self.tiles[at] = 1

    def emit(self, output: Output) -> None:
        grid, shape = self.grid, self._shape()
        for (item,) in grid.items(product(shape)):
            self.totals = Totals(grid, self.plan.reduction)
            plane, *places, vector = grid.coordinates(item, shape)
            self.firsts = [place * tile for place, tile in zip(places, self.tiles, strict=True)]
            self.column = vector * self.lanes
            windows = iter(self._windows(0, plane))
            for steps in itertools.product(*map(range, self.tiles[:-1])):
                at = [first + step for first, step in zip(self.firsts, [*steps, 0], strict=True)]
                row = list(itertools.islice(windows, self.tiles[-1]))
                inside = [
                    at[i] < self.axes[i].outputs
                    for i, step in enumerate(steps)
                    if step and self._overhangs(i)
                ]
                for _ in grid.when(all_of(*inside)):
                    cells.store_tile(grid, self.plan, output, plane, at, self.column, row)

    def _overhangs(self, at: int) -> bool:
        outputs = self.axes[at].outputs
        return not known(outputs) or outputs % self.tiles[at] > 0

    def _windows(self, at: int, base: Int) -> list[Lanes]:
        """The totals of the tile over the axes from `at` on, in row-major order."""
        axis, tile, totals = self.axes[at], self.tiles[at], self.totals
        if at == len(self.axes) - 1:
            under = {offset: [cell] for offset, cell in self._row(base).items()}
        else:
            under = {}
            for offset in _under(axis, tile):
                inside, place = self._clip(at, offset, 1)
                rest = self._windows(at + 1, self.grid.index(base * axis.extent + place))
                under[offset] = [totals.masked(inside, each) for each in rest]
        return [
            totals.combine(parts)
            for output in range(tile)
            for parts in zip(*(under[offset] for offset in _offsets(axis, output)), strict=True)
        ]

    def _row(self, base: Int) -> dict[int, Lanes]:
        """The cells under the tile along the last axis, by offset."""
        plan, axis, found = self.plan, self.axes[-1], {}
        shift = axis.before if self.group > 1 else 0
        for _, members in itertools.groupby(
            _under(axis, self.tiles[-1]), key=lambda offset: (offset - shift) // self.group
        ):
            wanted = list(members)
            # The narrowest aligned load that holds them all; it lies on the axis or off it whole.
            low, high = ((offset - shift) % self.group for offset in (wanted[0], wanted[-1]))
            width = 2 * fitting_lanes(self.group, low ^ high) if low != high else 1
            start = wanted[0] - low % width
            inside, place = self._clip(len(self.axes) - 1, start, width)
            position = (base * axis.extent + place) * plan.inner + self.column
            values = cells.enter(self.grid, plan, position, width * self.lanes)
            for offset in wanted:
                lane = (offset - start) * self.lanes
                found[offset] = self.totals.masked(inside, values[lane : lane + self.lanes])
        return found

    def _clip(self, at: int, offset: int, width: int) -> tuple[Int, Int]:
        axis, tile = self.axes[at], self.tiles[at]
        lowest = axis.start(0) + offset
        highest = axis.start((ceil_div(axis.outputs, tile) - 1) * tile) + offset
        early = not known(lowest) or lowest < 0
        late = not known(highest, axis.extent) or highest >= axis.extent
        return cells.clip(self.grid, axis, axis.start(self.firsts[at]) + offset, early, late, width)
