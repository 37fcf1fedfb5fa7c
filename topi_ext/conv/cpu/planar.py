"""A layer whose data and result lie channels first. Lanes run along the rows of each plane."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from ...builder.lowering import loop_nest
from ...builder.nest import Nest
from ...builder.polynomials import fma
from ...builder.shuffles import strided
from ...builder.views import Output, View
from ...compat import Expr
from ...scalar import Int, Pieces, ceil_div, known, minimum, part_of, product, ravel, unravel
from ...targets.cpu import Cpu
from ...vectors import fitting_lanes, splat
from ...window import Slide
from .. import costs
from ..layers import Layer
from . import boxes, patches, sinks
from .boxes import Box, Span
from .patches import Patch, Run, Source

#: What a box reads of all the planes of its group. Staged, that stays in the first cache.
_BOX_FLOATS = 4096
#: The least that it has of each axis but the last, and of pixels.
_LEAST_ROWS, _LEAST_PIXELS = 8, 1024


@loop_nest(None)
def schedule(
    nest: Nest, cpu: Cpu, data: View, weight: View, bias: View, output: Output, *, layer: Any
) -> None:
    """Threads share the boxes of each group. To the staging, channels are one more axis."""
    nest.method("planar")
    layer, (batch, channels, *extents) = Layer(*layer), data.shape
    if layer.is_pointwise:
        layer, extents = layer.flattened, [product(extents)]
    axes, shape = layer.axes(extents), layer.output_extents(extents)
    inputs, outputs = layer.inputs // layer.groups, layer.outputs // layer.groups
    source = Source([Run(data.array, 1, 0, 1)], [channels, *extents])
    budget = max(_BOX_FLOATS // (inputs * math.prod(layer.strides)), _LEAST_PIXELS)
    most = boxes.sizes(shape, budget, _LEAST_ROWS, [1] * len(shape))
    bands = Pieces.of(outputs, costs.planar_band(layer), 1)
    usual = costs.usual(shape)
    each = math.ceil(costs.planar_cycles(cpu, layer, usual) / math.prod(usual))
    ready = sinks.activating(nest, layer.activation)
    output = output.within(len(output.shape) - 1 if layer.kernel else 2)
    for task, tasks in cpu.spread(nest, batch * product(shape) * each):
        for image, box, group in _walk(nest, batch, shape, most, layer.groups, task, tasks):
            planes = Span(group * inputs, inputs, inputs)
            if any(axis.is_padded for axis in axes):
                patch = patches.stage(nest, cpu, source, image, [planes, *boxes.under(box, axes)])
            else:
                patch = source.in_place(image)
            for places, width in _vectors(nest, cpu, box, costs.planar_vectors(cpu, layer)):
                starts = [[planes.first, *map(Slide.start, axes, place)] for place in places]
                origins = [nest.keep(patch.pixel(start)) for start in starts]
                for band in nest.range(bands.count):
                    first = nest.keep(group * outputs + bands.start(band))
                    sums = _sums(nest, layer, axes, patch, origins, width, weight, bias, first)
                    for at, values in enumerate(sums):
                        for place, value in zip(places, ready(values), strict=True):
                            index = [image, first + at, *place]
                            output.store(ravel(index, [batch, layer.outputs, *shape]), value)


def _walk(
    nest: Nest,
    batch: Int,
    shape: Sequence[Int],
    most: Sequence[Int],
    groups: int,
    task: Int,
    tasks: Int,
) -> Iterator[tuple[Int, Box, Int]]:
    """A task's share of the boxes of each group; yields (image, box, group)."""
    counts = [batch, *map(ceil_div, shape, most)]
    begin, end = map(nest.keep, part_of(product(counts) * groups, task, tasks))
    for unit, first, stop in nest.rows(begin, end, groups):
        image, *places = map(nest.keep, unravel(unit, counts))
        box = [boxes.piece(nest, *each) for each in zip(places, shape, most, strict=True)]
        for group in nest.range(first, stop):
            yield image, box, group


def _vectors(nest: Nest, cpu: Cpu, box: Box, most: int) -> Iterator[tuple[list[list[Int]], int]]:
    """Covers `box` with up to `most` vectors at a time; yields their places and their lanes.

    Short rows are taken several at once.
    """
    *above, row = box
    lanes, height = cpu.lanes("float32"), 1
    if above and known(row.count, above[-1].most) and row.count * above[-1].most:
        fitting = max(most // ceil_div(row.count, fitting_lanes(lanes, row.count)), 1)
        height = ceil_div(above[-1].most, ceil_div(above[-1].most, fitting))
    heights = [*[1] * len(above), height][1:]
    bands = [Span(0, ceil_div(span.count, n), 0) for span, n in zip(above, heights, strict=True)]
    for steps in boxes.pixels(nest, bands):
        rows = [
            [nest.keep(span.first + minimum(step * n + i, span.count - 1)) for i in range(n)]
            for span, step, n in zip(above, steps, heights, strict=True)
        ]
        for starts, width in nest.strips(row.count, lanes, most):
            columns = [row.first + start for start in starts]
            yield list(map(list, itertools.product(*rows, columns))), width


def _sums(
    nest: Nest,
    layer: Layer,
    axes: Sequence[Slide],
    patch: Patch,
    origins: Sequence[Int],
    width: int,
    weight: View,
    bias: View,
    first: Int,
) -> list[list[Expr]]:
    """For each output of a band from `first` on, a vector of the windows from each origin on."""
    inputs, outputs = layer.inputs // layer.groups, costs.planar_band(layer)
    starts = [nest.keep(splat(bias.load(first + at, 1), width)) for at in range(outputs)]
    sums = [[nest.variable(start) for _ in origins] for start in starts]
    kernel, load = [axis.kernel for axis in axes], patch.runs[0].array.load
    for channel, *tap in boxes.pixels(nest, [Span(0, n, n) for n in (inputs, *kernel)]):
        steps = [channel, *(at * axis.dilation for at, axis in zip(tap, axes, strict=True))]
        offset = nest.keep(patch.distance(steps))
        line = ravel([*tap, channel], [*kernel, inputs]) * layer.outputs
        values = [nest.keep(strided(load, at + offset, axes[-1].stride, width)) for at in origins]
        for at, totals in enumerate(sums):
            factor = nest.keep(splat(weight.load(line + first + at, 1), width))
            for total, value in zip(totals, values, strict=True):
                total.set(fma(value, factor, total.value))
    return [[total.value for total in totals] for totals in sums]
