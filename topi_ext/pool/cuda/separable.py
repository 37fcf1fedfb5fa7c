"""Large and adaptive windows, in two passes: down the leading axes, then along the last.

The first pass leaves whole rows in shared memory, or in a workspace if they do not fit. In both,
a thread takes a few consecutive windows, and reduces the cells that all of them hold only once.
The code has the same size for any window.
"""

from collections.abc import Callable, Sequence

from ...builder.views import Output, View
from ...reduce.totals import Lanes, Totals
from ...scalar import Int, ceil_div, estimate, known, maximum, minimum, product, quotient, ravel
from ...targets.grid import Grid, alignment, reduced_lanes
from ...vectors import bits_of, fitting_lanes
from ...window import Axis, Slide
from ..plan import Plan
from . import cells

#: Four blocks of this size fit on any multiprocessor since Volta.
_SHARED_BYTES = 20 * 1024
#: The bytes of a cell that one block takes at least: a sector of the cache.
_SECTOR_BYTES = 32
#: Two for each multiprocessor of an H100.
_LEAST_BLOCKS = 264
_TILE = 4
#: So few cells are spelled out. nvcc would unroll a loop over them, and spill registers for it.
_SHORT_SPAN = 3


def pool(grid: Grid, plan: Plan, output: Output, tile: int) -> None:
    """Emit the kernels. `tile` is the windows per thread and pass; 0 asks for a rule."""
    _Kernel(grid, plan, output, tile or _TILE).emit()


def _tile(axis: Axis, most: int) -> int:
    """How many consecutive windows still have a cell in common; a power of two."""
    if not isinstance(axis, Slide) or axis.dilation > 1 or not known(axis.kernel):
        return 1
    return fitting_lanes(
        most, min(ceil_div(axis.kernel, axis.stride), estimate(axis.outputs, most))
    )


def _slide(
    totals: Totals, axis: Axis, first: Int, tile: int, lanes: int, read: Callable[[Int], Lanes]
) -> list[Lanes]:
    """The totals of `tile` windows from output `first` on. `read` gets only cells of the axis."""
    grid, origin = totals.grid, totals.grid.index(axis.start(first))
    if tile == 1:
        taps = axis.taps(first)
        return [totals.over(*taps, lanes, lambda tap: read(origin + tap * axis.dilation))]
    assert isinstance(axis, Slide)
    stride, early = axis.stride, axis.clips_start

    def span(start: int, count: int) -> Lanes:
        if count <= _SHORT_SPAN:
            clipped = (
                cells.clip(grid, axis, origin + start + i, early, True) for i in range(count)
            )
            return totals.combine([totals.masked(inside, read(at)) for inside, at in clipped])
        low, high = maximum(origin + start, 0), minimum(origin + start + count, axis.extent)
        return totals.over(low, high, lanes, read)

    # Window i is the core, the strides from i up to the core, and i strides after it.
    heads = [span((tile - 1) * stride, axis.kernel - (tile - 1) * stride)]
    for i in reversed(range(tile - 1)):
        heads.insert(0, totals.combine([span(i * stride, stride), heads[0]]))
    windows, tail = heads[:1], list[Lanes]()
    for i, head in enumerate(heads[1:]):
        tail = [totals.combine([*tail, span(axis.kernel + i * stride, stride)])]
        windows.append(totals.combine([head, *tail]))
    return windows


class _Kernel:
    """A strip is a tile of output rows, over a chunk of the elements of each cell."""

    def __init__(self, grid: Grid, plan: Plan, output: Output, tile: int) -> None:
        self.grid, self.plan, self.output = grid, plan, output
        *self.leading, self.last = plan.axes
        self.lanes = alignment(reduced_lanes(plan.data.dtype), plan.inner)
        self.across = _tile(self.last, tile)
        self.down = _tile(self.leading[-1], tile) if self.leading else 1
        self.chunk = plan.inner

    def emit(self) -> None:
        grid, plan = self.grid, self.plan
        if not self.leading:
            for (item,) in grid.items(plan.outer * self._windows_per_row()):
                plane, place = grid.coordinates(item, [plan.outer, self._windows_per_row()])
                start = plane * self.last.extent * plan.inner
                self._along(
                    *(Totals(grid, plan.reduction), plane, [], 0, place),
                    lambda at: cells.enter(grid, plan, start + at, self.lanes),
                )
        elif chunk := self._shared_chunk():
            self.chunk = chunk
            self._through_shared_memory()
        else:
            self._through_workspace()

    def _shared_chunk(self) -> int:
        """How much of each cell a strip takes in shared memory; 0 if too little would fit."""
        plan = self.plan
        if not known(self.last.extent, plan.inner):
            return 0
        bits = bits_of(plan.reduction.dtype)
        room = _SHARED_BYTES * 8 // (self.down * (self.last.extent + 1) * bits)
        if plan.inner <= room:
            return plan.inner
        chunk = fitting_lanes(128, room)
        return chunk if chunk * bits_of(plan.data.dtype) >= _SECTOR_BYTES * 8 else 0

    def _through_shared_memory(self) -> None:
        grid, dtype = self.grid, self.plan.reduction.dtype
        count, loads, windows = (
            product(self._strips()),
            self._loads_per_row(),
            self._windows_per_row(),
        )
        # With an odd pitch, the rows that the threads of a warp read start in different banks.
        pitch = self.last.extent * self.chunk | cells.is_planar(self.plan)
        room = _SHARED_BYTES * 8 // (self.down * pitch * bits_of(dtype))
        plenty = estimate(count, 2**30) // _LEAST_BLOCKS
        each = max(min(grid.threads // loads, room, plenty), 1)
        for block, thread in grid.blocks(ceil_div(count, each), grid.threads):
            totals, rows = (
                Totals(grid, self.plan.reduction),
                grid.shared(each * self.down * pitch, dtype),
            )
            for item in grid.stride(each * loads, thread, grid.threads):
                strip, place = grid.coordinates(item, [each, loads])
                number = minimum(block * each + strip, count - 1)
                self._first_pass(totals, number, place, rows, strip * self.down * pitch, pitch)
            grid.barrier()
            for item in grid.stride(each * self.down * windows, thread, grid.threads):
                strip, row, place = grid.coordinates(item, [each, self.down, windows])
                number, start = block * each + strip, (strip * self.down + row) * pitch
                for _ in grid.when(number < count):
                    self._second_pass(totals, number, row, place, rows, start)

    def _through_workspace(self) -> None:
        grid, reduction = self.grid, self.plan.reduction
        count, loads, windows = (
            product(self._strips()),
            self._loads_per_row(),
            self._windows_per_row(),
        )
        pitch = self.last.extent * self.chunk
        for rows in grid.workspace(count * self.down * pitch, reduction.dtype):
            for (item,) in grid.items(count * loads):
                strip, place = grid.coordinates(item, [count, loads])
                start = strip * self.down * pitch
                self._first_pass(Totals(grid, reduction), strip, place, rows, start, pitch)
            for (item,) in grid.items(count * self.down * windows):
                strip, row, place = grid.coordinates(item, [count, self.down, windows])
                start = (strip * self.down + row) * pitch
                self._second_pass(Totals(grid, reduction), strip, row, place, rows, start)

    def _strips(self) -> list[Int]:
        """The extents of (plane, outputs of each leading axis, chunks); the last axis in tiles."""
        *upper, rows = (axis.outputs for axis in self.leading)
        chunks = 1 if self._whole_cells else ceil_div(self.plan.inner, self.chunk)
        return [self.plan.outer, *upper, ceil_div(rows, self.down), chunks]

    def _locate(self, strip: Int) -> tuple[Int, list[Int], Int]:
        """The plane, the first outputs and the first column of a strip. Chunks may overlap."""
        plane, *upper, tile, chunk = self.grid.coordinates(self.grid.index(strip), self._strips())
        column = (
            0 if self._whole_cells else minimum(chunk * self.chunk, self.plan.inner - self.chunk)
        )
        return plane, [*upper, tile * self.down], self.grid.index(column)

    @property
    def _whole_cells(self) -> bool:
        return not known(self.chunk) or self.chunk == self.plan.inner

    @property
    def _row_lanes(self) -> int:
        """The vectors of the first pass, which may span cells if no element lies between them."""
        if not self._whole_cells:
            return self.lanes
        return alignment(reduced_lanes(self.plan.data.dtype), self.last.extent * self.chunk)

    def _loads_per_row(self) -> Int:
        return quotient(self.last.extent * self.chunk, self._row_lanes)

    def _windows_per_row(self) -> Int:
        return ceil_div(self.last.outputs, self.across) * quotient(self.chunk, self.lanes)

    def _first_pass(
        self, totals: Totals, strip: Int, place: Int, rows: View, start: Int, pitch: Int
    ) -> None:
        """Reduce vector `place` of the rows of a strip, into `rows` from `start` on."""
        grid, plan, lanes = self.grid, self.plan, self._row_lanes
        plane, outputs, column = self._locate(strip)
        offset = place * lanes
        if not self._whole_cells:
            cell, vector = grid.coordinates(place, [self.last.extent, self.chunk // lanes])
            offset = grid.index(cell * plan.inner + column + vector * lanes)

        def upper(cells_so_far: Sequence[Int], row: Int) -> Lanes:
            """The total of one row over the axes in front of the tiled one."""
            at = len(cells_so_far)
            if at < len(self.leading) - 1:
                return _slide(
                    totals,
                    self.leading[at],
                    outputs[at],
                    1,
                    lanes,
                    lambda cell: upper([*cells_so_far, cell], row),
                )[0]
            line = ravel(
                [plane, *cells_so_far, row], [plan.outer, *(a.extent for a in self.leading)]
            )
            return cells.enter(grid, plan, line * self.last.extent * plan.inner + offset, lanes)

        tile = _slide(
            totals, self.leading[-1], outputs[-1], self.down, lanes, lambda row: upper([], row)
        )
        width = alignment(lanes, pitch)
        for row, values in enumerate(tile):
            for lane in range(0, lanes, width):
                at = start + row * pitch + place * lanes + lane
                grid.write(rows, at, values[lane : lane + width])

    def _second_pass(
        self, totals: Totals, strip: Int, row: Int, place: Int, rows: View, start: Int
    ) -> None:
        """Finish the windows at `place` in one row of a strip, which is in `rows` from `start`."""
        grid = self.grid
        plane, (*upper, first), column = self._locate(strip)
        start = grid.index(start)
        for _ in grid.when(self.down == 1 or first + row < self.leading[-1].outputs):
            self._along(
                *(totals, plane, [*upper, first + row], column, place),
                lambda at: grid.read(rows, start + at, self.lanes),
            )

    def _along(
        self,
        totals: Totals,
        plane: Int,
        outputs: Sequence[Int],
        column: Int,
        place: Int,
        read: Callable[[Int], Lanes],
    ) -> None:
        """Finish one tile of one vector, from a row whose cells have `chunk` elements."""
        grid, lanes = self.grid, self.lanes
        shape = [ceil_div(self.last.outputs, self.across), quotient(self.chunk, lanes)]
        tile, vector = grid.coordinates(place, shape)
        first = tile * self.across
        windows = _slide(
            *(totals, self.last, first, self.across, lanes),
            lambda cell: read(cell * self.chunk + vector * lanes),
        )
        at, column = [*outputs, first], column + vector * lanes
        cells.store_tile(grid, self.plan, self.output, plane, at, column, windows)
