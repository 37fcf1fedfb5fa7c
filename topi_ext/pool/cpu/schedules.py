"""The CPU schedules of the pools: each picks one of four kernels by the shape of its window."""

from collections.abc import Callable
from typing import Any

from ...builder.lowering import LoopNest
from ...builder.nest import Nest
from ...builder.views import Output, View
from ...targets.cpu import Cpu
from .. import plan as plans
from . import direct, nans, planes, staged, whole

_KNOBS = {
    "method": ("auto", "staged", "planes", "direct"),
    "unroll": (0, 1, 2, 4, 8),
    "rows": (0, 1, 2, 3, 4),
}


def _windows(
    nest: Nest, cpu: Cpu, plan: plans.Plan, output: Output, method: str, unroll: int, rows: int
) -> None:
    auto = method == "auto"
    if planes.fits(plan, cpu) if auto else method == "planes" and planes.can_compute(plan, cpu):
        planes.pool(nest, cpu, plan, output)
    elif (auto or method == "direct") and direct.fits(plan, cpu):
        direct.pool(nest, cpu, plan, output, unroll, rows)
    else:
        staged.pool(nest, cpu, plan, output, unroll)


def _schedule(
    make_plan: Callable[..., plans.Plan], applies: Callable[..., bool] | None = None
) -> LoopNest:
    def emit(
        nest: Nest,
        cpu: Cpu,
        data: View,
        output: Output,
        *,
        method: str,
        unroll: int,
        rows: int,
        **attributes: Any,
    ) -> None:
        plan = make_plan(data, **attributes)
        if method == "auto" and whole.fits(plan, cpu):
            whole.pool(nest, cpu, plan, output, unroll)
        elif nans.can_watch(plan, cpu):
            for each in nans.attempts(nest, cpu):
                knobs = (1, 1) if each is cpu else (unroll, rows)  # the least code to compile
                _windows(nest, each, plan, output, method, *knobs)
        else:
            _windows(nest, cpu, plan, output, method, unroll, rows)

    return LoopNest(emit, _KNOBS, applies)


schedule_max_pool = _schedule(plans.max_plan)
schedule_avg_pool = _schedule(plans.avg_plan, plans.sum_fits)
schedule_lp_pool = _schedule(plans.lp_plan)
schedule_max_pool_indices = _schedule(plans.indices_plan, plans.rank_fits)
