"""Global pools and long 1-D windows, on few elements per pixel: a window is a run of memory."""

import math

from ...builder.nest import Nest
from ...builder.scalar import Int, ceil_div, estimate, known, maximum, minimum, unravel
from ...builder.shuffles import fold_pairs
from ...builder.vectors import bits_of, fitting_lanes, shuffle, splat
from ...builder.views import Output
from ...compat import Expr
from ...reduce.runs import reduce_run
from ...targets.cpu import Cpu
from ...window import Slide
from ..plan import Plan

#: With more windows on a cell, sharing their work pays. On shorter rows, `planes` does.
_MOST_OVERLAP, _LEAST_ROW = 4, 65


def fits(plan: Plan, cpu: Cpu) -> bool:
    """Whether this kernel suits `plan`: a few vectors must hold a whole number of pixels."""
    inner, native, axis = plan.inner, cpu.lanes(plan.reduction.dtype), plan.axes[0]
    if len(plan.axes) > 1 or not known(inner) or not (axis.is_whole or _has_runs(plan, native)):
        return False
    return inner == fitting_lanes(4 * native, inner) or inner < max(min(native // 2, 8), 4)


def _has_runs(plan: Plan, lanes: int) -> bool:
    (axis,) = plan.axes
    if axis.dilation > 1 or plan.inner >= lanes or estimate(axis.extent, _LEAST_ROW) < _LEAST_ROW:
        return False
    if isinstance(axis, Slide) and estimate(axis.kernel, 0) > _MOST_OVERLAP * axis.stride:
        return False
    return estimate(axis.kernel, lanes) * plan.inner >= lanes


def pool(nest: Nest, cpu: Cpu, plan: Plan, output: Output, unroll: int) -> None:
    """Emit the kernel, with `unroll` accumulators to hide the latency of each; 0 picks a number."""
    nest.method("whole")
    plan = plan.using(cpu.refine(plan.reduction))
    native, inner, (axis,) = cpu.lanes(plan.reduction.dtype), plan.inner, plan.axes
    least = axis.kernel if isinstance(axis, Slide) else axis.extent // axis.outputs
    pixels = fitting_lanes(math.lcm(native, inner) // inner, estimate(least, native))
    chains = max((unroll or 8) * native // max(pixels * inner, native), 1)
    emit = _windows if inner == fitting_lanes(inner, inner) else _odd_windows
    for long_enough in nest.branch(not axis.is_whole or axis.extent >= pixels):
        emit(nest, cpu, plan, output, pixels * inner if long_enough else inner, chains)


def _total(nest: Nest, plan: Plan, window: Int, lanes: int, chains: int) -> tuple[Expr, Int]:
    """One window, reduced lane by lane; and its count."""
    (axis,), inner, reduction = plan.axes, plan.inner, plan.reduction
    plane, at = map(nest.keep, unravel(window, [plan.outer, axis.outputs]))
    first, stop = (0, axis.extent) if axis.is_whole else map(nest.keep, axis.taps(at))
    start = nest.keep((plane * axis.extent + axis.start(at) + first) * inner)
    pixels = maximum(stop - first, 0)
    usual = axis.kernel if isinstance(axis, Slide) and known(axis.kernel) else pixels
    total = nest.variable(reduction.identity(lanes))
    for long in nest.branch(axis.is_whole or pixels >= maximum(usual, lanes // inner)):
        if long:
            run = (lambda i: plan.load(nest, start + i, lanes)), usual * inner, lanes, chains
            total.set(reduce_run(nest, reduction, *run))
            continue
        few = nest.variable(reduction.identity(inner))
        for pixel in nest.range(pixels):
            value = nest.keep(plan.load(nest, start + pixel * inner, inner))
            few.set(reduction.combine([few.value, value]))
        parts = [few.value, *[reduction.identity(inner)] * (lanes // inner - 1)]
        total.set(shuffle(parts, range(lanes)))
    return total.value, plan.count(plan.axes, [at])


def _traffic(plan: Plan) -> Int:
    return plan.axes[0].kernel * plan.inner * (bits_of(plan.data.dtype) // 8)


def _odd_windows(nest: Nest, cpu: Cpu, plan: Plan, output: Output, lanes: int, chains: int) -> None:
    """Pixels of 3, 5, 6 or 7 elements: a step takes as many registers as keep them in place."""
    reduction, inner = plan.reduction, plan.inner
    for begin, end in cpu.share(nest, plan.outer * plan.axes[0].outputs, _traffic(plan)):
        for window in nest.range(begin, end):
            total, count = _total(nest, plan, window, lanes, chains)
            total, finish = reduction.fold(nest.keep, total, inner), plan.finisher(nest, count, 1)
            for lane in range(inner):
                output.store(window * inner + lane, finish(shuffle([total], [lane])))


def _windows(nest: Nest, cpu: Cpu, plan: Plan, output: Output, lanes: int, chains: int) -> None:
    """Windows are taken in batches whose results fill one vector, and are folded together."""
    reduction, inner, (axis,) = plan.reduction, plan.inner, plan.axes
    windows, batch = plan.outer * axis.outputs, lanes // inner
    for begin, end in cpu.share(nest, ceil_div(windows, batch), batch * _traffic(plan)):
        totals = nest.scratch(batch * lanes, reduction.dtype, "totals")
        for index in nest.range(begin, end):
            first, count = index * batch, plan.count(plan.axes, [0])
            full = batch == 1 or (known(windows) and windows % batch == 0)
            some = batch if full else nest.keep(minimum(windows - first, batch))
            counts = None
            for i in nest.range(some):
                total, each = _total(nest, plan, first + i, lanes, chains)
                nest.store(totals, i * lanes, total)
                if not (axis.is_whole or known(each)):
                    counts = nest.scratch(lanes, "int32", "counts")
                    nest.store(counts, i * inner, splat(nest.int32(each), inner))
            if counts is not None:  # the lanes past the last window hold anything
                count = nest.keep(counts.load(0, lanes))
            vectors = [nest.keep(totals.load(i * lanes, lanes)) for i in range(batch)]
            finish = plan.finisher(nest, count, lanes)
            results = nest.keep(finish(fold_pairs(nest, vectors, reduction.combine)))
            for complete in nest.branch(some >= batch):
                if complete:
                    output.store(first * inner, results)
                    continue
                spill = nest.scratch(lanes, output.dtype, "results")
                nest.store(spill, 0, results)
                for i in nest.range(some):
                    output.store((first + i) * inner, spill.load(i * inner, inner))
