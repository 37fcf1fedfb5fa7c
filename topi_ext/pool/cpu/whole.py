"""Global pools and long 1-D windows, on few elements per pixel: a window is a run of memory."""

from ...builder.nest import Nest
from ...builder.shuffles import fold_pairs
from ...builder.views import Output
from ...compat import Expr
from ...reduce.reductions import Reduction
from ...reduce.runs import reduce_run
from ...scalar import Int, ceil_div, estimate, known, maximum, minimum, unravel
from ...targets.cpu import Cpu
from ...vectors import bits_of, fitting_lanes, holding_lanes, lanes_of, shuffle, splat
from ...window import Axis, Slide
from ..plan import Plan

#: With more windows on a cell, sharing their work pays.
_MOST_OVERLAP = 4
#: Windows of odd pixels are folded one by one, which so many vectors must repay.
_LEAST_VECTORS = 4
#: Fewer pixels, each a vector in itself, do not repay folding wider vectors.
_FEW_PIXELS = 6
#: Among so many windows, those that the padding cuts short may be slow.
_MANY = 64


def fits(plan: Plan, cpu: Cpu) -> bool:
    """Whether this kernel suits `plan`: a few vectors must hold a whole number of pixels."""
    inner, native, axis = plan.inner, cpu.lanes(plan.reduction.dtype), plan.axes[0]
    if len(plan.axes) > 1 or not known(inner) or not (axis.is_whole or _has_runs(plan, native)):
        return False
    return inner == fitting_lanes(4 * native, inner) or inner < max(min(native, 8), 4)


def _has_runs(plan: Plan, lanes: int) -> bool:
    (axis,) = plan.axes
    if axis.dilation > 1 or plan.inner >= lanes:
        return False
    if isinstance(axis, Slide) and estimate(axis.kernel, 0) > _MOST_OVERLAP * axis.stride:
        return False
    return estimate(axis.kernel, lanes) * plan.inner >= lanes


def pool(nest: Nest, cpu: Cpu, plan: Plan, output: Output, unroll: int) -> None:
    """Emit the kernel, with `unroll` accumulators to hide the latency of each; 0 picks a number."""
    plan = plan.using(cpu.refine(plan.reduction))
    native, inner, (axis,) = cpu.lanes(plan.reduction.dtype), plan.inner, plan.axes
    least = axis.kernel if isinstance(axis, Slide) else axis.extent // axis.outputs
    odd = inner != holding_lanes(inner)
    room = estimate(least, native * _LEAST_VECTORS) * inner // (_LEAST_VECTORS if odd else 1)
    if inner * bits_of(plan.reduction.dtype) >= 128 and estimate(least, _FEW_PIXELS) < _FEW_PIXELS:
        room = inner
    lanes = max(fitting_lanes(native, room), holding_lanes(inner))
    chains = max((unroll or 8) * native // max(lanes, native), 1)
    if odd:
        _odd_windows(nest, cpu, plan, output, lanes, chains)
        return
    for long_enough in nest.branch(not axis.is_whole or axis.extent * inner >= lanes):
        _windows(nest, cpu, plan, output, lanes if long_enough else inner, chains)


def _total(nest: Nest, plan: Plan, window: Int, lanes: int, chains: int) -> tuple[Expr, Int]:
    """One window, reduced lane by lane; and its count. Lanes past a whole pixel hold anything."""
    (axis,), inner, reduction = plan.axes, plan.inner, plan.reduction
    plane, at = map(nest.keep, unravel(window, [plan.outer, axis.outputs]))
    first, stop = (0, axis.extent) if axis.is_whole else map(nest.keep, axis.taps(at))
    start = nest.keep((plane * axis.extent + axis.start(at) + first) * inner)
    pixels = maximum(stop - first, 0)
    usual = axis.kernel if _are_alike(axis) else pixels
    total, spare = nest.variable(reduction.identity(lanes)), lanes % inner

    def add_last_pixel(of: Expr) -> None:
        value = _lanes_from(reduction, nest.keep(of), lanes_of(of) - inner, inner, lanes)
        total.set(reduction.combine([total.value, nest.keep(value)]))

    def read(offset: Int) -> Expr:
        return plan.load(nest, start + offset, lanes)

    sure = axis.is_whole and not spare
    for long in nest.branch(sure or pixels >= maximum(usual, ceil_div(lanes, inner))):
        if not long:
            for pixel in nest.range(pixels):
                add_last_pixel(plan.load(nest, start + pixel * inner, inner))
            continue
        length = (usual - bool(spare)) * inner  # so that spare lanes stay within the window
        total.set(reduce_run(nest, reduction, read, length, lanes, chains, lanes - spare))
        if spare:
            add_last_pixel(read(usual * inner - lanes))
    return total.value, plan.count(plan.axes, [at])


def _are_alike(axis: Axis) -> bool:
    """Whether nearly all windows have one length, which is known."""
    if not isinstance(axis, Slide) or not known(axis.kernel):
        return False
    return not (axis.clips_start or axis.clips_end) or estimate(axis.outputs, _MANY) >= _MANY


def _lanes_from(reduction: Reduction, value: Expr, first: int, count: int, lanes: int) -> Expr:
    """`count` lanes of `value` from `first` on, and then the identity up to `lanes`."""
    width = lanes_of(value)
    picks = [first + lane if lane < count else width for lane in range(lanes)]
    return shuffle([value, *[reduction.identity(width)] * ceil_div(lanes, width)], picks)


def _traffic(plan: Plan) -> Int:
    return plan.axes[0].kernel * plan.inner * (bits_of(plan.data.dtype) // 8)


def _odd_windows(nest: Nest, cpu: Cpu, plan: Plan, output: Output, lanes: int, chains: int) -> None:
    """Pixels of 3, 5, 6 or 7 elements: a vector takes as many whole ones as it can hold."""
    reduction, inner = plan.reduction, plan.inner
    for begin, end in cpu.share(nest, plan.outer * plan.axes[0].outputs, _traffic(plan)):
        for window in nest.range(begin, end):
            (total, count), size = _total(nest, plan, window, lanes, chains), lanes - lanes % inner
            while size > inner:
                half = ceil_div(size, 2 * inner) * inner
                width = holding_lanes(half)
                high = _lanes_from(reduction, total, half, size - half, width)
                parts = shuffle([total], range(width)), high
                total, size = nest.keep(reduction.combine(list(map(nest.keep, parts)))), half
            result = nest.keep(plan.finisher(nest, count, lanes_of(total))(total))
            for at, width in nest.sweep(inner, lanes):
                value = shuffle([result], range(at, at + width))
                output.within(plan.inner_axis).store(window * inner + at, value)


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
