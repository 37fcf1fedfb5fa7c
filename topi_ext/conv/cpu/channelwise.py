"""Depthwise convolutions and max pools, on planes of vectors in scratch memory, padding included.

A few outputs of a row are held in registers, and each input vector is loaded once for all of them.
Where a vector holds several groups, a shuffle spreads each input over the lanes of its group.
"""

import functools
import itertools
from collections.abc import Callable, Sequence

from ...builder.nest import Nest
from ...builder.polynomials import fma
from ...builder.shuffles import cut
from ...compat import Expr
from ...reduce.reductions import Max
from ...scalar import Int, ceil_div, known, minimum, unravel
from ...targets.cpu import Cpu
from ...vectors import shuffle, splat
from ...window import Slide
from .boxes import Box, pixels
from .direct import Weights
from .plan import Step
from .planes import Planes
from .sinks import Sink

#: Gives the vector under the window at some taps of the leading axes, and a column.
Load = Callable[[Sequence[Int], int], Expr]
#: Longer rows of a kernel are loops.
_MOST_UNROLLED = 9
#: So many vectors of a long activation overlap.
_TOGETHER = 4


def slide(
    nest: Nest,
    step: Step,
    planes: Planes,
    channels: Callable[[Int], Int],
    vectors: Int,
    box: Box,
    sink: Sink,
) -> None:
    """The outputs in `box`, of the first `vectors` planes. Each starts at `channels(vector)`."""
    (*above, row), weights, axes, patch = box, step.weights, step.axes, planes.patch
    size, lanes, across = planes.chunk, planes.lanes, axes[-1]
    narrow, shared = planes.shape.lanes, planes.shape.vectors // planes.count
    line = nest.scratch(
        1 if sink.short else ceil_div(row.most, size) * size * lanes, "float32", "line"
    )
    for steps in pixels(nest, above):
        place = [span.first + at for span, at in zip(above, steps, strict=True)]
        origin = nest.keep(patch.pixel(list(map(Slide.start, axes, [*place, row.first]))))
        target = nest.keep(sink.pixel([*place, row.first]))
        for plane in nest.range(ceil_div(vectors, shared)):
            starts = [nest.keep(channels(plane * shared + each)) for each in range(shared)]

            def store(at: Int, value: Expr) -> None:
                for each, piece in enumerate(cut(nest, value, shared)):
                    sink.store(target + at, plane * shared + each, starts[each], piece)

            for part in nest.range(ceil_div(row.count, size)):
                first = nest.keep(plane * planes.area + origin + part * (size * across.stride))

                def load(taps: Sequence[Int], column: Int) -> Expr:
                    down = [tap * axis.dilation for tap, axis in zip(taps, axes, strict=False)]
                    pixel = first + patch.distance([*down, column])
                    return nest.keep(planes.array.load(pixel * lanes, lanes))

                for at in range(size):  # of the next row
                    sink.prepare(target + part * size + at + row.most, starts[0])
                if weights.layer.method == "max":
                    results = _maxima(nest, planes.cpu, axes, size, load)
                else:
                    results = _sums(nest, weights, axes, size, narrow, starts, load)
                if not sink.short:
                    for at, value in enumerate(results):
                        nest.store(line, (part * size + at) * lanes, value)
                    continue
                whole = known(row.count) and row.count % size == 0
                for at, value in enumerate(sink.ready(results)):
                    for _ in nest.when(whole or at == 0 or part * size + at < row.count):
                        store(part * size + at, value)
            # Among the sums, the constants of a long activation would make LLVM spill.
            for turn in (
                () if sink.short else planes.cpu.rolled(nest, ceil_div(row.count, _TOGETHER))
            ):
                places = [minimum(turn * _TOGETHER + at, row.count - 1) for at in range(_TOGETHER)]
                values = sink.ready([line.load(at * lanes, lanes) for at in places])
                for at, value in zip(places, values, strict=True):
                    store(at, value)


def _sums(
    nest: Nest,
    weights: Weights,
    axes: Sequence[Slide],
    size: int,
    narrow: int,
    channels: Sequence[Int],
    load: Load,
) -> list[Expr]:
    """A vector is made of `narrow` ones, which start at `channels`."""
    (*leading, across), lanes = axes, narrow * len(channels)

    def weight(line: Int) -> Expr:
        at = weights.start + line * weights.layer.outputs
        parts = [weights.array.load(at + channel, narrow) for channel in channels]
        return nest.keep(shuffle(parts, range(lanes)))

    bias, group = weight(0), weights.layer.inputs // weights.layer.groups
    sums = [nest.variable(bias) for _ in range(size)]
    together = across.kernel if across.kernel <= _MOST_UNROLLED else 1
    shape = [*(axis.kernel for axis in leading), across.kernel // together]
    for step in nest.range(weights.layer.taps // together):
        *taps, start = unravel(step, shape)
        uses = sorted(
            (at * across.stride + tap * across.dilation, at, tap)
            for at in range(size)
            for tap in range(together)
        )
        for member in range(group):
            factors = [
                weight(1 + (step * together + tap) * group + member) for tap in range(together)
            ]
            picks = [lane - lane % group + member for lane in range(lanes)]
            for column, each in itertools.groupby(uses, key=lambda use: use[0]):
                value = load(taps, (start * across.dilation if shape[-1] > 1 else 0) + column)
                value = nest.keep(shuffle([value], picks)) if group > 1 else value
                for _, at, tap in each:
                    sums[at].set(fma(value, factors[tap], sums[at].value))
    if not weights.layer.is_scaled:
        return [total.value for total in sums]
    scale, shift = (weight(weights.layer.taps + line) for line in (1, 2))
    if weights.intake.scale is not None:
        scale = nest.keep(scale * splat(weights.intake.scale, lanes))
    return [fma(total.value, scale, shift) for total in sums]


def _maxima(nest: Nest, cpu: Cpu, axes: Sequence[Slide], size: int, load: Load) -> list[Expr]:
    """Down each column once, and then across."""
    *leading, across = axes
    combine = cpu.refine(Max("float32")).combine
    rows = list(itertools.product(*(range(axis.kernel) for axis in leading)))
    column = functools.cache(lambda at: nest.keep(combine([load(taps, at) for taps in rows])))
    offsets = [tap * across.dilation for tap in range(across.kernel)]
    starts = [at * across.stride for at in range(size)]
    return [nest.keep(combine([column(at + each) for each in offsets])) for at in starts]
