"""The CUDA schedule of sequence_pool and embedding_bag: a team of threads per sequence."""

from collections.abc import Callable
from typing import Any

from ...builder.lowering import LoopNest
from ...builder.nest import Nest
from ...builder.views import Output
from ...reduce import teams
from ...reduce.totals import Lanes, refine
from ...scalar import Bool, Int, as_expr, maximum, quotient, select
from ...targets.gpu import THREADS, Gpu
from ...targets.grid import Grid, alignment, reduced_lanes
from ...vectors import constant, convert
from ..bags import Bags, reduces


def schedule_bags(make: Callable[..., Bags]) -> LoopNest:
    """The schedule of the op that `make` describes."""

    def emit(
        nest: Nest, gpu: Gpu, *views: Any, threads: int, depth: int, unroll: int, **attributes: Any
    ) -> None:
        *inputs, output = views
        bags = make(*inputs, **attributes)
        lanes = alignment(reduced_lanes(output.dtype), bags.width)
        length = quotient(bags.entries, maximum(bags.count, 1))
        for grid in gpu.grid(nest, views, threads):
            runs = teams.Runs(
                *(refine(bags.reduction), bags.count, length, bags.width, lanes),
                lambda sequence: _run(grid, bags, output, sequence, lanes),
            )
            teams.reduce(grid, runs, depth, unroll)

    knobs = {"threads": THREADS, "depth": teams.DEPTHS, "unroll": teams.UNROLL}
    return LoopNest(emit, knobs, reduces)


def _run(grid: Grid, bags: Bags, output: Output, sequence: Int, lanes: int) -> teams.Run:
    reduction = refine(bags.reduction)
    start, stop = grid.index(bags.edge(sequence)), grid.index(bags.edge(sequence + 1))

    def read(entry: Int, column: Int) -> tuple[Bool, Lanes]:
        row = grid.read(bags.table, grid.index(bags.row(entry)) * bags.width + column, lanes)
        values = [reduction.enter(grid.keep, value) for value in row]
        if bags.weights is not None:
            weight = grid.keep(convert(bags.weights[entry], reduction.dtype))
            values = [value * weight for value in values]
        return bags.counts(entry), values

    def size() -> Int:
        if bags.padding_idx is None:
            return stop - start
        counted = grid.variable(constant(0, "int32"))
        for entry in grid.range(start, stop):
            counted.set(counted.value + as_expr(select(bags.counts(entry), 1, 0), "int32"))
        return counted.value

    def finish(column: Int, totals: Lanes) -> None:
        count = grid.int32(size())
        scale = grid.keep(reduction.scale(count, 1)) if reduction.counts else None
        values = [reduction.leave(grid.keep, total, scale) for total in totals]
        zero_already = not reduction.idempotent and bags.pad_value == 0
        values = grid.choose(zero_already or count > 0, values, bags.padding())
        grid.write(output, sequence * bags.width + column, values)

    return teams.Run(start, stop, read, finish)
