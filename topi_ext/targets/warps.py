"""Teams of threads that combine their values, so that each of them has the result."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from ..compat import Expr
from ..scalar import Int, ceil_div, equal, known, minimum
from ..vectors import bits_of, convert, element_of, fitting_lanes, is_float
from .grid import WARP, Grid

#: Makes one set of partial results of two. It must not mind their order.
Combine = Callable[[Sequence[Expr], Sequence[Expr]], Sequence[Expr]]


def team_size(items: int, each: int, most: int) -> int:
    """The fewest threads, as a power of two up to `most`, among which `each` covers `items`."""
    return fitting_lanes(most, 2 * ceil_div(items, each) - 1)


@dataclass(frozen=True)
class Team:
    """`size` neighbours in a block of `threads`: part of a warp, or some whole warps."""

    grid: Grid
    thread: Int
    threads: int
    size: int

    @classmethod
    def launch(cls, grid: Grid, count: Int, size: int) -> Iterator[tuple[Int, "Team"]]:
        """A kernel of `count` teams; yields the number of one, and that team.

        Spare threads repeat the last one, since a shuffle needs its whole warp.
        """
        threads = max(grid.threads, size)
        if known(count):
            threads = min(threads, ceil_div(max(count, 1) * size, WARP) * WARP)
        for block, thread in grid.blocks(ceil_div(count, threads // size), threads):
            number = minimum(block * (threads // size) + thread // size, count - 1)
            yield grid.index(number), cls(grid, thread, threads, size)

    @property
    def member(self) -> Int:
        """This thread's place in its team."""
        return self.thread % self.size

    def share(self, count: Int) -> Iterator[Int]:
        """A loop over this thread's part of [0, count)."""
        return self.grid.stride(count, self.member, self.size)

    def fold(self, values: Sequence[Expr], combine: Combine) -> list[Expr]:
        """Combine the `values` of all members: by shuffles, and across warps in shared memory."""
        grid, values = self.grid, self._shuffled(values, combine, min(self.size, WARP))
        if self.size <= WARP:
            return values
        warp, warps = self.thread // WARP, self.size // WARP
        boards = [grid.shared(self.threads // WARP, element_of(each)) for each in values]
        for _ in grid.when(equal(self.thread % WARP, 0)):
            for board, value in zip(boards, values, strict=True):
                grid.store(board.array, warp, value)
        grid.barrier()
        slot = warp // warps * warps + self.thread % warps
        return self._shuffled([grid.keep(board.load(slot)) for board in boards], combine, warps)

    def fold_one(self, value: Expr, combine: Callable[[Expr, Expr], Expr]) -> Expr:
        """`fold`, of one value."""
        return self.fold([value], lambda a, b: [combine(a[0], b[0])])[0]

    def _shuffled(self, values: Sequence[Expr], combine: Combine, lanes: int) -> list[Expr]:
        for distance in (1 << step for step in range(lanes.bit_length() - 1)):
            theirs = [self._from(distance, each) for each in values]
            values = [self.grid.keep(each) for each in combine(values, theirs)]
        return list(values)

    def _from(self, distance: int, value: Expr) -> Expr:
        """CUDA shuffles no type of fewer than 32 bits but its own halves."""
        dtype = element_of(value)
        moved = dtype if bits_of(dtype) >= 32 else "float32" if is_float(dtype) else "int32"
        return convert(self.grid.shuffle("xor", convert(value, moved), distance), dtype)
