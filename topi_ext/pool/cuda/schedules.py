"""The CUDA schedules of the pools: each picks one of three kernels by the shape of its window."""

from collections.abc import Callable
from typing import Any

from ...builder.lowering import LoopNest
from ...builder.nest import Nest
from ...builder.views import Output, View
from ...reduce import teams
from ...reduce.totals import Lanes, Totals, refine
from ...scalar import Bool, Int, all_of, estimate, minimum, product, quotient
from ...targets.gpu import THREADS, Gpu
from ...targets.grid import Grid, alignment, reduced_lanes
from ...window import Bins, Slide
from .. import plan as plans
from ..plan import Plan
from . import cells, direct, separable

_KNOBS = {
    "method": ("auto", "separable", "teams"),
    "threads": THREADS,
    "tile": (0, 1, 2, 4, 8),
    "depth": teams.DEPTHS,
}
#: Windows that do not overlap get a team each from this size on; in one dimension, sooner.
_TEAM_TAPS, _TEAM_TAPS_1D = 1024, 16


def _schedule(
    make_plan: Callable[..., Plan], applies: Callable[..., bool] | None = None
) -> LoopNest:
    def emit(
        nest: Nest,
        gpu: Gpu,
        data: View,
        output: Output,
        *,
        method: str,
        threads: int,
        tile: int,
        depth: int,
        **attributes: Any,
    ) -> None:
        plan = make_plan(data, **attributes)
        plan = plan.using(refine(plan.reduction))
        for grid in gpu.grid(nest, [data, output], threads):
            if method == "teams" or (method == "auto" and _wants_teams(plan)):
                nest.method("teams")
                teams.reduce(grid, _windows(grid, plan, output), depth, tile)
            elif method == "auto" and direct.fits(plan):
                nest.method("direct")
                direct.pool(grid, plan, output, tile)
            else:
                nest.method("separable")
                separable.pool(grid, plan, output, tile)

    return LoopNest(emit, _KNOBS, applies)


def _wants_teams(plan: Plan) -> bool:
    """Whether the windows are global, or large and all but disjoint."""
    if all(axis.is_whole for axis in plan.axes):
        return True
    disjoint = all(
        isinstance(axis, Bins) or axis.is_whole or axis.kernel <= axis.stride for axis in plan.axes
    )
    taps = estimate(product(axis.kernel for axis in plan.axes), 0)
    return disjoint and taps >= (_TEAM_TAPS if len(plan.axes) > 1 else _TEAM_TAPS_1D)


def _windows(grid: Grid, plan: Plan, output: Output) -> teams.Runs:
    """Each window as a run of its taps."""
    most, last = reduced_lanes(plan.data.dtype), plan.axes[-1]
    lanes, group = alignment(most, plan.inner), 1
    if cells.is_planar(plan) and isinstance(last, Slide) and last.dilation == 1:
        stride = 0 if last.is_whole else last.stride
        group = alignment(most, last.extent, last.kernel, last.before, stride)
    taps = [*(axis.kernel for axis in plan.axes[:-1]), quotient(last.kernel, group)]
    widths = [*(1 for _ in plan.axes[:-1]), group]
    shape = [plan.outer, *(axis.outputs for axis in plan.axes)]

    def window(number: Int) -> teams.Run:
        plane, *at = grid.coordinates(number, shape)
        starts = [grid.index(axis.start(i)) for axis, i in zip(plan.axes, at, strict=True)]

        def read(tap: Int, column: Int) -> tuple[Bool, Lanes]:
            cell, conditions = plane, []
            for axis, i, start, step, width in zip(
                plan.axes, at, starts, grid.coordinates(tap, taps), widths, strict=True
            ):
                place = start + step * (width * axis.dilation)
                if isinstance(axis, Bins):
                    inside, place = step < axis.count(i), minimum(place, axis.extent - 1)
                else:
                    inside, place = cells.clip(
                        grid, axis, place, axis.clips_start, axis.clips_end, width
                    )
                cell = cell * axis.extent + place
                conditions.append(inside)
            values = cells.enter(grid, plan, cell * plan.inner + column, lanes * group)
            if group > 1:
                values = Totals(grid, plan.reduction).combine([[value] for value in values])
            return all_of(*conditions), values

        def finish(column: Int, totals: Lanes) -> None:
            cells.store(grid, plan, output, plane, at, column, cells.finish(grid, plan, at, totals))

        return teams.Run(0, product(taps), read, finish)

    return teams.Runs(plan.reduction, product(shape), product(taps), plan.inner, lanes, window)


schedule_max_pool = _schedule(plans.max_plan)
schedule_avg_pool = _schedule(plans.avg_plan, plans.sum_fits)
schedule_lp_pool = _schedule(plans.lp_plan)
schedule_max_pool_indices = _schedule(plans.indices_plan, plans.rank_fits)
