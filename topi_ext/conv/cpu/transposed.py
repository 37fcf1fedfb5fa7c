"""Transposed convolution, as one direct convolution for each phase of the stride.

Output `place * stride + phase` takes only the taps that fall on an input, so nothing is multiplied
by the zeros between them. Boxes are counted in places.
"""

from collections.abc import Iterator, Sequence

from ...builder.nest import Nest
from ...builder.polynomials import fma
from ...matmul.operands import Runs
from ...scalar import (
    Int,
    as_expr,
    ceil_div,
    clamp,
    equal,
    maximum,
    product,
    quotient,
    remainder,
    unravel,
)
from ...targets.cpu import Cpu
from ...window import Slide
from . import direct
from .boxes import Box, Span
from .direct import Weights
from .patches import Patch, Run
from .sinks import Sink


def phase_extents(axes: Sequence[Slide]) -> list[Int]:
    """The places along each axis."""
    return [ceil_div(axis.extent, axis.stride) for axis in axes]


def _reach(axis: Slide) -> tuple[int, int]:
    """The first and last input that a place reads, relative to itself."""
    lowest = axis.before - (axis.kernel - 1) * axis.dilation
    return -(-lowest // axis.stride), (axis.before + axis.stride - 1) // axis.stride


def under(box: Box, axes: Sequence[Slide]) -> Box:
    """The input that the places in `box` read."""
    return [
        Span(span.first + low, span.count + high - low, span.most + high - low)
        for span, (low, high) in zip(box, map(_reach, axes), strict=True)
    ]


def convolve(
    nest: Nest,
    cpu: Cpu,
    weights: Weights,
    axes: Sequence[Slide],
    patch: Patch,
    box: Box,
    panels: tuple[Int, Int],
    sink: Sink,
    height: int,
) -> None:
    """All phases of the places in `box`, from a staged `patch`."""
    inputs = weights.layer.inputs // weights.layer.groups
    for phases, table in _phases(nest, axes, patch, box, sink):

        def taps(run: Run, _: int) -> tuple[Int, None, Runs]:
            def runs(*_: Int) -> Iterator[tuple[Int, Int]]:
                for steps, tap in _taps(nest, axes, phases):
                    yield nest.keep(patch.distance(steps) * run.pitch), tap * inputs

            return inputs, None, runs

        convolution = direct.Convolution(nest, cpu, weights, patch, taps, table, sink, height)
        for _ in nest.when(table.count > 0):
            for index in nest.range(*panels):
                convolution.panel(index, panels[1])


def depthwise(
    nest: Nest, weights: Weights, axes: Sequence[Slide], patch: Patch, box: Box, sink: Sink
) -> None:
    """`convolve`, where each channel is a group: vectors run across the groups."""
    channels, (run,) = weights.layer.outputs, patch.runs
    for phases, table in _phases(nest, axes, patch, box, sink):
        found, count = (
            nest.scratch(2 * weights.layer.taps, "int64", "taps"),
            nest.variable(as_expr(0)),
        )
        for steps, tap in _taps(nest, axes, phases):
            for at, each in enumerate((patch.distance(steps), 1 + tap)):
                nest.store(found, 2 * count.value + at, as_expr(each * channels, "int64"))
            count.set(count.value + 1)
        for row in nest.range(table.count):
            source, target = nest.keep(table.source(row) * channels), nest.keep(table.target(row))
            for places, lanes in nest.strips(channels, weights.layer.lanes, 8):
                sums = [nest.variable(weights.array.load(weights.start + c, lanes)) for c in places]
                for at in nest.range(count.value):
                    cell, line = (nest.keep(found.load(2 * at + each)) for each in (0, 1))
                    for c, total in zip(places, sums, strict=True):
                        weight = weights.array.load(weights.start + line + c, lanes)
                        total.set(
                            fma(run.array.load(source + cell + c, lanes), weight, total.value)
                        )
                for c, value in zip(places, sink.ready([x.value for x in sums]), strict=True):
                    sink.store(target, 0, c, value)


def _phases(
    nest: Nest, axes: Sequence[Slide], patch: Patch, box: Box, sink: Sink
) -> Iterator[tuple[list[Int], direct.Table]]:
    """Yields each phase, and the table of its outputs in `box`."""
    strides = [axis.stride for axis in axes]
    for number in nest.range(product(strides)):
        phases = [nest.keep(each) for each in unravel(number, strides)]
        places = [_within(nest, *each) for each in zip(box, axes, phases, strict=True)]

        def source(place: Sequence[Int]) -> Int:
            return patch.pixel([at + _reach(axis)[0] for at, axis in zip(place, axes, strict=True)])

        def target(place: Sequence[Int]) -> Int:
            return sink.pixel(
                [at * n + phase for at, n, phase in zip(place, strides, phases, strict=True)]
            )

        yield phases, direct.tabulate(nest, places, source, target)


def _within(nest: Nest, span: Span, axis: Slide, phase: Int) -> Span:
    """The places of `span` at which `phase` is still inside the output."""
    places = ceil_div(maximum(axis.extent - phase, 0), axis.stride)
    return Span(span.first, nest.keep(clamp(places - span.first, 0, span.count)), span.most)


def _taps(
    nest: Nest, axes: Sequence[Slide], phases: Sequence[Int]
) -> Iterator[tuple[list[Int], Int]]:
    """Yields each tap that falls on an input: how far past the first in reach, and its number."""
    if not axes:
        yield [], 0
        return
    axis = axes[-1]
    for steps, number in _taps(nest, axes[:-1], phases[:-1]):
        for tap in nest.range(axis.kernel):
            # Counted from one stride further back, so that it is never negative.
            origin = axis.before - (_reach(axis)[0] - 1) * axis.stride
            offset = nest.keep(phases[-1] + origin - tap * axis.dilation)
            for _ in nest.when(equal(remainder(offset, axis.stride), 0)):
                yield [*steps, quotient(offset, axis.stride) - 1], number * axis.kernel + tap
