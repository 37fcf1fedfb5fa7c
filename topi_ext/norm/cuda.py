"""The CUDA schedules of the norms: a team of threads for each row, which stays in its registers."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence

from ..builder.lowering import loop_nest
from ..builder.nest import Nest
from ..builder.views import Output, View
from ..compat import Expr, tir
from ..reduce.reductions import working_type
from ..scalar import Bool, Int, as_expr, ceil_div, estimate, known, minimum, product, quotient
from ..targets.gpu import BUSY_THREADS, THREADS, Gpu
from ..targets.grid import Grid, alignment, reduced_lanes
from ..targets.warps import Team, team_size
from ..vectors import constant, convert

#: The elements that a tuner may have each thread hold; 0 is a rule.
_SHARES = (0, 4, 8, 16, 32)
_LARGEST_TEAM = 512


class _Row:
    """A team's row: `width` values that `load` gives, `lanes` at a time, by their column.

    One of static width that fits the registers is loaded once, and any other in each pass.
    """

    def __init__(
        self, team: Team, width: Int, lanes: int, dtype: str, load: Callable[[Int], list[Expr]]
    ) -> None:
        self.team, self.lanes, self.dtype, self.load = team, lanes, dtype, load
        self.vectors = quotient(width, lanes)
        turns = ceil_div(self.vectors, team.size)
        fits = known(turns) and turns * lanes <= max(_SHARES)
        team.grid.method("registers" if fits else "passes")
        self.held = list(map(self._take, range(turns))) if fits else None

    def _take(self, turn: int) -> tuple[Int, Bool, list[Expr]]:
        vector = turn * self.team.size + self.team.member
        inside = (turn + 1) * self.team.size <= self.vectors or vector < self.vectors
        vector = vector if inside is True else minimum(vector, self.vectors - 1)
        column = self.team.grid.index(vector) * self.lanes
        return column, inside, self.load(column)

    def __iter__(self) -> Iterator[tuple[Int, list[Expr]]]:
        """Yields (column, values) for this thread's share."""
        grid = self.team.grid
        if self.held is None:
            for vector in self.team.share(self.vectors):
                yield vector * self.lanes, self.load(vector * self.lanes)
        for column, inside, values in self.held or ():
            yield from ((column, values) for _ in grid.when(inside))

    def reduce(
        self, term: Callable[[Expr], Expr], combine: type = tir.Add, start: float = 0
    ) -> Expr:
        """The total of `term` over the row, in each thread."""
        total = self.team.grid.variable(constant(start, self.dtype))
        for _, values in self:
            total.set(functools.reduce(combine, map(term, values), total.value))
        return self.team.fold_one(total.value, combine)


def _teams(grid: Grid, rows: Int, width: Int, lanes: int, share: int) -> Iterator[tuple[Int, Team]]:
    """The more rows there are to fill the GPU, the fewer threads share one."""
    elements = estimate(rows, 256) * estimate(width, 1024)
    share = share or min(max(elements // BUSY_THREADS, 4), 16)
    size = team_size(estimate(width, 1024), max(share, lanes), _LARGEST_TEAM)
    return Team.launch(grid, rows, size)


def _widened(grid: Grid, values: Sequence[Expr], dtype: str) -> list[Expr]:
    return [grid.keep(convert(each, dtype)) for each in values]


@loop_nest(threads=THREADS, share=_SHARES)
def norm(
    nest: Nest,
    gpu: Gpu,
    data: View,
    scale: View | None,
    shift: View | None,
    residual: View | None,
    output: Output,
    *,
    axis: int,
    epsilon: float,
    centred: bool,
    threads: int,
    share: int,
) -> None:
    """The variance is that of the centred values, so nothing cancels."""
    dtype, first = working_type(data.dtype), axis % len(data.shape)
    rows, width = product(data.shape[:first]), product(data.shape[first:])
    lanes, count = alignment(reduced_lanes(data.dtype), width), convert(as_expr(width), dtype)
    for grid in gpu.grid(nest, [data], threads):

        def given(position: Int, lanes: int) -> list[Expr]:
            values = grid.read(data, position, lanes)
            if residual is not None:
                values = list(map(tir.Add, values, grid.read(residual, position, lanes)))
            return _widened(grid, values, dtype)

        for number, team in _teams(grid, rows, width, lanes, share):
            start = number * width
            row = _Row(team, width, lanes, dtype, lambda column: given(start + column, lanes))
            origin = mean = constant(0, dtype)
            if centred:
                (origin,) = given(start, 1)
                mean = grid.keep(row.reduce(lambda x: x - origin) / count)

            def value(x: Expr) -> Expr:
                return grid.keep(grid.keep(x - origin) - mean) if centred else x

            variance = row.reduce(lambda x: tir.Mul(*[value(x)] * 2)) / count
            factor = grid.keep(constant(1, dtype) / tir.sqrt(variance + constant(epsilon, dtype)))
            for column, values in row:
                results = [value(each) * factor for each in values]
                for weights, apply in ((scale, tir.Mul), (shift, tir.Add)):
                    if weights is not None:
                        loaded = _widened(grid, grid.read(weights, column, lanes), dtype)
                        results = list(map(apply, results, loaded))
                grid.write(output, start + column, [convert(x, output.dtype) for x in results])


@loop_nest(threads=THREADS, share=_SHARES)
def softmax(
    nest: Nest,
    gpu: Gpu,
    data: View,
    output: Output,
    *,
    axis: int,
    log: bool,
    threads: int,
    share: int,
) -> None:
    """Along an inner axis, many rows get a thread each, so that neighbours load neighbours."""
    dtype, axis = working_type(data.dtype), axis % len(data.shape)
    planes, width, pitch = (
        product(data.shape[:axis]),
        data.shape[axis],
        product(data.shape[axis + 1 :]),
    )
    dense, rows = estimate(pitch, 0) == 1, planes * pitch
    lanes = alignment(reduced_lanes(data.dtype), width) if dense else 1
    if not dense and 8 * estimate(rows, BUSY_THREADS) >= min(BUSY_THREADS, estimate(width, 1) ** 2):
        share = share or estimate(width, 1024)
    for grid in gpu.grid(nest, [data], threads):
        for number, team in _teams(grid, rows, width, lanes, share):
            plane, place = grid.coordinates(number, [planes, pitch])
            start = plane * width * pitch + (0 if dense else place)

            def load(column: Int) -> list[Expr]:
                return _widened(grid, grid.read(data, start + column * pitch, lanes), dtype)

            row = _Row(team, width, lanes, dtype, load)
            largest = row.reduce(lambda x: x, tir.Max, -math.inf)  # a NaN spoils the total
            total = row.reduce(lambda x: tir.exp(x - largest))
            factor = grid.keep(tir.log(total) if log else constant(1, dtype) / total)
            for column, values in row:
                gaps = [grid.keep(each - largest) for each in values]
                results = [gap - factor if log else tir.exp(gap) * factor for gap in gaps]
                results = [convert(each, output.dtype) for each in results]
                grid.write(output, start + column * pitch, results)
