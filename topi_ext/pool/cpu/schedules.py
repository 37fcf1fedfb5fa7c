"""The CPU schedules of the pools: each picks one of four kernels by the shape of its window."""

from collections.abc import Callable
from typing import Any

from ...builder.lowering import LoopNest
from ...builder.nest import Nest
from ...builder.views import Output, View
from ...scalar import known
from ...targets.cpu import Cpu
from .. import plan as plans
from . import direct, nans, planes, staged, whole

_KNOBS = {
    "method": ("auto", "staged", "planes", "direct"),
    "unroll": (0, 1, 2, 4, 8),
    "rows": (0, 1, 2, 3, 4),
}


def _straightened(plan: plans.Plan, cpu: Cpu) -> plans.Plan:
    """`plan` as one long row, if its own rows are too short for vectors and a kernel suits that."""
    line = plan.as_line()
    if line is None or not known(plan.inner) or plan.inner > 4 or planes.fits(plan, cpu):
        return plan
    return plan if _choose(line, cpu, "auto") == "staged" else line


def _joined(plan: plans.Plan, cpu: Cpu, output: Output) -> plans.Plan:
    """`plan` with its rows end to end, if each gives the direct kernel only a few vectors."""
    line = plan.end_to_end()
    if line is None or output.first_dense_axis() or not known(plan.inner):
        return plan
    short = plan.axes[0].outputs * plan.inner < 4 * cpu.lanes(plan.reduction.dtype)
    suits = short and all(_choose(each, cpu, "auto") == "direct" for each in (plan, line))
    return line if suits else plan


def _choose(plan: plans.Plan, cpu: Cpu, wanted: str) -> str:
    """The `wanted` kernel if it can compute `plan`, else the staged one; or for auto, the best."""
    if wanted != "auto":
        able = {"planes": planes.can_compute, "direct": direct.fits}
        return wanted if wanted in able and able[wanted](plan, cpu) else "staged"
    if whole.fits(plan, cpu) and plan.axes[0].is_whole and not planes.are_tiny(plan, cpu):
        return "whole"
    kernels = {"planes": planes.fits, "direct": direct.fits, "whole": whole.fits}
    return next((name for name, fits in kernels.items() if fits(plan, cpu)), "staged")


def _emit(
    nest: Nest, cpu: Cpu, plan: plans.Plan, output: Output, method: str, unroll: int, rows: int
) -> None:
    nest.method(method)
    if method == "planes":
        planes.pool(nest, cpu, plan, output)
    elif method == "direct":
        direct.pool(nest, cpu, plan, output, unroll, rows)
    else:
        (whole if method == "whole" else staged).pool(nest, cpu, plan, output, unroll)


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
        plan = _joined(_straightened(plan, cpu), cpu, output) if method == "auto" else plan
        method = _choose(plan, cpu, method)
        if nans.can_watch(plan, cpu):
            for each in nans.attempts(nest, cpu):
                knobs = (1, 1) if each is cpu else (unroll, rows)  # the least code to compile
                _emit(nest, each, plan, output, method, *knobs)
        else:
            _emit(nest, cpu, plan, output, method, unroll, rows)

    return LoopNest(emit, _KNOBS, applies)


schedule_max_pool = _schedule(plans.max_plan)
schedule_avg_pool = _schedule(plans.avg_plan, plans.sum_fits)
schedule_lp_pool = _schedule(plans.lp_plan)
schedule_max_pool_indices = _schedule(plans.indices_plan, plans.rank_fits)
