"""Reducing runs of rows with a team of threads each: part of a warp, a warp or a block.

A team lies across the columns first, so that its loads coalesce, and then down the rows. It folds
its totals by shuffles, and across warps through shared memory. When runs are too few and too long
to fill the GPU, each is cut into pieces, whose totals a second launch reduces. There are no
atomics, so the same input always gives the same bits.
"""

from collections.abc import Callable
from dataclasses import dataclass

from ..scalar import Bool, Int, all_of, ceil_div, equal, estimate, known, maximum, minimum, quotient
from ..targets.gpu import BUSY_THREADS
from ..targets.grid import WARP, Grid
from ..vectors import fitting_lanes
from .reductions import Reduction
from .totals import Lanes, Totals

#: The sizes that a tuner may try for the part of a team that lies down the rows; 0 is a rule.
DEPTHS = (0, 1, 2, 4, 8, 16, 32, 64, 256)
#: How many rows a thread loads before it needs the first of them; 0 is a rule.
UNROLL = (0, 1, 2, 4, 8)

_LARGEST_TEAM = 512
#: The rows that a thread of a piece must get for a second launch to pay.
_PIECE_ROWS = 16
_LEAST_PIECES = 4


@dataclass(frozen=True)
class Run:
    """The rows [start, stop). `read` and `finish` take the column of a vector's first lane."""

    start: Int
    stop: Int
    #: From (row, column): whether the row counts, and its partial results.
    read: Callable[[Int, Int], tuple[Bool, Lanes]]
    #: From (column, totals): stores the results.
    finish: Callable[[Int, Lanes], None]


@dataclass(frozen=True)
class Runs:
    """`count` runs of about `length` rows of `width` partial results, in vectors of `lanes`."""

    reduction: Reduction
    count: Int
    length: Int
    width: Int
    lanes: int
    open: Callable[[Int], Run]

    @property
    def vectors(self) -> Int:
        """The vectors in a row."""
        return quotient(self.width, self.lanes)

    @property
    def across(self) -> int:
        """The threads of a team that lie across the columns."""
        return fitting_lanes(WARP, 2 * estimate(self.vectors, WARP) - 1)

    @property
    def bands(self) -> Int:
        """The teams that lie side by side on a run."""
        return ceil_div(self.vectors, self.across)


def reduce(grid: Grid, runs: Runs, depth: int, unroll: int) -> None:
    """Reduce and finish each of `runs`."""
    by_length = quotient(runs.length * runs.across, grid.threads * _PIECE_ROWS)
    by_room = quotient(2 * BUSY_THREADS // grid.threads, maximum(runs.count * runs.bands, 1))
    pieces = minimum(by_length, by_room)
    for in_pieces in grid.branch(pieces >= _LEAST_PIECES):
        if in_pieces:
            _reduce_in_pieces(grid, runs, pieces, unroll)
        else:
            _launch(grid, runs, depth or _depth(runs), unroll)


def _depth(runs: Runs) -> int:
    """Grow a team while its threads keep a few rows each, and more of them would help."""
    length = estimate(runs.length, 64)
    threads = estimate(runs.count * runs.bands, 1024) * runs.across
    depth = 1
    while length >= 8 * depth and runs.across * depth < _LARGEST_TEAM:
        scattered = runs.across * depth < 8
        if not (scattered or threads * depth < BUSY_THREADS or length > 16 * depth):
            break
        depth *= 2
    return depth


def _reduce_in_pieces(grid: Grid, runs: Runs, pieces: Int, unroll: int) -> None:
    width, lanes = runs.width, runs.lanes
    for partials in grid.workspace(runs.count * pieces * width, runs.reduction.dtype):

        def piece(number: Int) -> Run:
            whole, place = grid.coordinates(number, [runs.count, pieces])
            run = runs.open(whole)
            size = grid.index(ceil_div(run.stop - run.start, pieces))
            return Run(
                run.start + place * size,
                minimum(run.start + (place + 1) * size, run.stop),
                run.read,
                lambda column, totals: grid.write(partials, number * width + column, totals),
            )

        def joined(number: Int) -> Run:
            return Run(
                number * pieces,
                (number + 1) * pieces,
                lambda row, column: (True, grid.read(partials, row * width + column, lanes)),
                runs.open(number).finish,
            )

        length = quotient(runs.length, pieces)
        first = Runs(runs.reduction, runs.count * pieces, length, width, lanes, piece)
        _launch(grid, first, grid.threads // runs.across, unroll)
        second = Runs(runs.reduction, runs.count, pieces, width, lanes, joined)
        _launch(grid, second, _depth(second), unroll)


def _launch(grid: Grid, runs: Runs, depth: int, unroll: int) -> None:
    across, lanes = runs.across, runs.lanes
    depth = min(depth, _LARGEST_TEAM // across)
    size, teams = across * depth, runs.count * runs.bands
    threads = max(grid.threads, size)
    if known(teams):
        threads = min(threads, ceil_div(teams * size, WARP) * WARP)
    turns = ceil_div(estimate(runs.length, 4 * depth), depth)
    unroll = unroll or (max(turns, 1) if turns * lanes <= 8 else min(turns, 4))
    for block, thread in grid.blocks(ceil_div(teams, threads // size), threads):
        totals = Totals(grid, runs.reduction)
        # Spare threads repeat the work of others, since a shuffle needs its whole warp.
        team = minimum(block * (threads // size) + thread // size, teams - 1)
        number, band = grid.coordinates(grid.index(team), [runs.count, runs.bands])
        vector = grid.index(minimum(band * across + thread % across, runs.vectors - 1))
        level = thread % size // across
        run = runs.open(number)
        start, stop = grid.index(run.start), grid.index(run.stop)
        running = totals.start(lanes)
        exact = known(start, stop) and (stop - start) % (depth * unroll) == 0
        for turn in grid.range(grid.index(ceil_div(maximum(stop - start, 0), depth * unroll))):
            loaded = []
            for i in range(unroll):
                row = grid.index(start + (turn * unroll + i) * depth + level)
                safe = row if exact else grid.index(minimum(row, stop - 1))
                counts, values = run.read(safe, vector * lanes)
                loaded.append(totals.masked(all_of(exact or row < stop, counts), values))
            totals.add(running, *loaded)
        folded = _fold(totals, [total.value for total in running], thread, threads, across, size)
        for _ in grid.when(depth == 1 or equal(level, 0)):
            run.finish(vector * lanes, folded())


def _fold(
    totals: Totals, own: Lanes, thread: Int, threads: int, across: int, size: int
) -> Callable[[], Lanes]:
    """Combine the totals of each column of a team; the top thread may then ask for the result."""
    grid, lanes, distance = totals.grid, len(own), across
    while distance < min(size, WARP):
        own = totals.combine([own, [grid.shuffle("xor", value, distance) for value in own]])
        distance *= 2
    if size <= WARP:
        return lambda: own
    board = grid.shared(threads // WARP * across * lanes, totals.reduction.dtype)
    slot = thread // WARP * across + thread % WARP
    for _ in grid.when(thread % WARP < across):
        grid.write(board, slot * lanes, own)
    grid.barrier()
    return lambda: totals.over(
        0, size // WARP, lanes, lambda warp: grid.read(board, (slot + warp * across) * lanes, lanes)
    )
