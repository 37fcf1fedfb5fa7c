"""Global pools with few elements per pixel: each plane is one run of memory, read as such."""

from ..nest import Nest
from ..plan import Plan
from ..scalar import ceil_div, estimate, known, minimum
from ..vectors import bits_of, fitting_lanes
from ..views import Output
from .machine import Cpu
from .runs import reduce_run
from .shuffles import fold_pairs


def fits(plan: Plan, cpu: Cpu) -> bool:
    """Whether this kernel can compute `plan`: a few vectors must hold a whole number of pixels."""
    inner, most = plan.inner, 4 * cpu.lanes(plan.reduction.dtype)
    whole = len(plan.axes) == 1 and plan.axes[0].is_whole
    return whole and known(inner) and inner == fitting_lanes(most, inner)


def pool(nest: Nest, cpu: Cpu, plan: Plan, output: Output, unroll: int) -> None:
    """Emit the kernel, with `unroll` accumulators to hide the latency of each; 0 picks a number."""
    plan = plan.using(cpu.refine(plan.reduction))
    native, length = cpu.lanes(plan.reduction.dtype), plan.axes[0].extent * plan.inner
    lanes = max(fitting_lanes(native, estimate(length, native)), plan.inner)
    chains = max((unroll or 8) * native // max(lanes, native), 1)
    for long_enough in nest.branch(length >= lanes):
        _planes(nest, cpu, plan, output, lanes if long_enough else plan.inner, chains)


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
                start = nest.keep((first + plane) * length)
                total = reduce_run(
                    nest,
                    reduction,
                    lambda at: plan.load(nest, start + at, lanes),
                    length,
                    lanes,
                    chains,
                )
                nest.store(totals, plane * lanes, total)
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
