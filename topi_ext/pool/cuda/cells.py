"""What the CUDA pooling kernels share: reading cells, and finishing windows."""

from collections.abc import Sequence

from ...builder.views import Output
from ...reduce.totals import Lanes
from ...scalar import Bool, Int, all_of, known, maximum, minimum, ravel
from ...targets.grid import Grid
from ...window import Axis
from ..plan import Plan


def enter(grid: Grid, plan: Plan, position: Int, lanes: int) -> Lanes:
    """The partial results of `lanes` input elements from `position` on."""
    reduction = plan.reduction
    return [
        reduction.enter(
            grid.keep, value, grid.int32(position + lane) if reduction.positional else 0
        )
        for lane, value in enumerate(grid.read(plan.data, position, lanes))
    ]


def clip(
    grid: Grid, axis: Axis, position: Int, early: bool, late: bool, width: int = 1
) -> tuple[Bool, Int]:
    """Whether `width` cells from `position` on lie on the axis, and the nearest place that does.

    `early` and `late` say which ends they may have passed. Loading from there and masking the
    result takes no branch, so all loads of a thread are in flight at once.
    """
    position = grid.index(position)
    inside = all_of(not early or position >= 0, not late or position < axis.extent)
    nearest = maximum(position, 0) if early else position
    return inside, grid.index(minimum(nearest, axis.extent - width) if late else nearest)


def finish(grid: Grid, plan: Plan, at: Sequence[Int], totals: Lanes) -> Lanes:
    """The results of the window at the outputs `at`, one per pooled axis."""
    leave = plan.finisher(grid, plan.count(plan.axes, at), 1)
    return [leave(total) for total in totals]


def store(
    grid: Grid,
    plan: Plan,
    output: Output,
    plane: Int,
    at: Sequence[Int],
    column: Int,
    values: Lanes,
) -> None:
    """Write `values` from element `column` of the output cell `at` on."""
    cell = ravel([plane, *at], [plan.outer, *(axis.outputs for axis in plan.axes)])
    grid.write(output, cell * plan.inner + column, values)


def store_tile(
    grid: Grid,
    plan: Plan,
    output: Output,
    plane: Int,
    at: Sequence[Int],
    column: Int,
    windows: Sequence[Lanes],
) -> None:
    """Finish and write consecutive windows of a row, from `at` on. Some may lie past its end."""
    *rows, first = at
    outputs = plan.axes[-1].outputs
    results = [finish(grid, plan, [*rows, first + i], each) for i, each in enumerate(windows)]
    whole = len(windows) == 1 or (known(outputs) and outputs % len(windows) == 0)
    if whole and is_planar(plan):
        store(grid, plan, output, plane, at, 0, [value for (value,) in results])
        return
    for i, values in enumerate(results):
        for _ in grid.when(whole or i == 0 or first + i < outputs):
            store(grid, plan, output, plane, [*rows, first + i], column, values)


def is_planar(plan: Plan) -> bool:
    """Whether a cell is one element, so that vectors lie along the last pooled axis."""
    return known(plan.inner) and plan.inner == 1
