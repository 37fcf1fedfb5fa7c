"""Global pools with few elements per pixel: each plane is one run of memory, read as such."""

import math

from ...builder.nest import Nest
from ...builder.scalar import Int, ceil_div, estimate, known, minimum
from ...builder.shuffles import fold_pairs
from ...builder.vectors import bits_of, fitting_lanes, shuffle
from ...builder.views import Output
from ...compat import Expr
from ...reduce.runs import reduce_run
from ...targets.cpu import Cpu
from ..plan import Plan


def fits(plan: Plan, cpu: Cpu) -> bool:
    """Whether this kernel suits `plan`: a few vectors must hold a whole number of pixels."""
    inner, native = plan.inner, cpu.lanes(plan.reduction.dtype)
    if len(plan.axes) > 1 or not plan.axes[0].is_whole or not known(inner):
        return False
    return inner == fitting_lanes(4 * native, inner) or inner < max(min(native // 2, 8), 4)


def pool(nest: Nest, cpu: Cpu, plan: Plan, output: Output, unroll: int) -> None:
    """Emit the kernel, with `unroll` accumulators to hide the latency of each; 0 picks a number."""
    nest.method("whole")
    plan = plan.using(cpu.refine(plan.reduction))
    native, inner = cpu.lanes(plan.reduction.dtype), plan.inner
    length = plan.axes[0].extent * inner
    pixels = fitting_lanes(math.lcm(native, inner) // inner, estimate(plan.axes[0].extent, native))
    chains = max((unroll or 8) * native // max(pixels * inner, native), 1)
    emit = _planes if inner == fitting_lanes(inner, inner) else _odd_planes
    for long_enough in nest.branch(length >= pixels * inner):
        emit(nest, cpu, plan, output, pixels * inner if long_enough else inner, chains)


def _total(nest: Nest, plan: Plan, plane: Int, lanes: int, chains: int) -> Expr:
    """One plane, reduced lane by lane."""
    length = plan.axes[0].extent * plan.inner
    start = nest.keep(plane * length)
    return reduce_run(
        nest, plan.reduction, lambda at: plan.load(nest, start + at, lanes), length, lanes, chains
    )


def _odd_planes(nest: Nest, cpu: Cpu, plan: Plan, output: Output, lanes: int, chains: int) -> None:
    """Pixels of 3, 5, 6 or 7 elements: a step takes as many registers as keep them in place."""
    reduction, inner = plan.reduction, plan.inner
    length = plan.axes[0].extent * inner
    for begin, end in cpu.share(nest, plan.outer, length * (bits_of(plan.data.dtype) // 8)):
        finish = plan.finisher(nest, plan.count(plan.axes, [0]), 1)
        for plane in nest.range(begin, end):
            total = reduction.fold(nest.keep, _total(nest, plan, plane, lanes, chains), inner)
            for lane in range(inner):
                output.store(plane * inner + lane, finish(shuffle([total], [lane])))


def _planes(nest: Nest, cpu: Cpu, plan: Plan, output: Output, lanes: int, chains: int) -> None:
    """Planes are taken in batches whose results fill one vector, and are folded together."""
    reduction, inner = plan.reduction, plan.inner
    length, batch = plan.axes[0].extent * inner, lanes // inner
    traffic = batch * length * (bits_of(plan.data.dtype) // 8)
    for begin, end in cpu.share(nest, ceil_div(plan.outer, batch), traffic):
        totals = nest.scratch(batch * lanes, reduction.dtype, "totals")
        finish = plan.finisher(nest, plan.count(plan.axes, [0]), lanes)
        for index in nest.range(begin, end):
            first = index * batch
            full = batch == 1 or (known(plan.outer) and plan.outer % batch == 0)
            planes = batch if full else nest.keep(minimum(plan.outer - first, batch))
            for plane in nest.range(planes):
                nest.store(totals, plane * lanes, _total(nest, plan, first + plane, lanes, chains))
            vectors = [nest.keep(totals.load(i * lanes, lanes)) for i in range(batch)]
            results = nest.keep(finish(fold_pairs(nest, vectors, reduction.combine)))
            for complete in nest.branch(planes >= batch):
                if complete:
                    output.store(first * inner, results)
                    continue
                spill = nest.scratch(lanes, output.dtype, "results")
                nest.store(spill, 0, results)
                for plane in nest.range(planes):
                    output.store((first + plane) * inner, spill.load(plane * inner, inner))
