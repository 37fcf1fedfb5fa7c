"""Winograd's method for 3×3 windows: each point of a transformed tile is a matrix product."""

from collections.abc import Iterator

from ...builder.nest import Nest
from ...builder.scalar import Int, all_of, ceil_div, select
from ...compat import Expr
from ...matmul.tile import Operand, Panel, multiply
from ...targets.cpu import Cpu
from .. import transforms
from ..layers import WINOGRAD
from .boxes import Box, Span, pixels
from .direct import Weights
from .patches import Patch
from .sinks import Sink


def tiles_of(box: Box, side: int) -> Box:
    """The tiles that cover `box`."""
    return [Span(span.first, ceil_div(span.count, side), ceil_div(span.most, side)) for span in box]


def _both_ways(
    nest: Nest, transform: transforms.Transform, side: int, lanes: int, load, between
) -> Iterator[tuple[Int, list[Expr]]]:
    """Yields each row of `transform` applied down and across the square that `load(i, j)` gives."""
    rows = 0
    for j in nest.range(side):
        column = transform(nest.keep, [nest.keep(load(i, j)) for i in range(side)])
        rows = len(column)
        for i, value in enumerate(column):
            nest.store(between, (i * side + j) * lanes, value)
    for i in nest.range(rows):
        yield (
            i,
            transform(
                nest.keep,
                [nest.keep(between.load((i * side + j) * lanes, lanes)) for j in range(side)],
            ),
        )


def convolve(
    nest: Nest,
    cpu: Cpu,
    weights: Weights,
    patch: Patch,
    box: Box,
    panels: tuple[Int, Int],
    sink: Sink,
    height: int,
) -> None:
    """The outputs in `box`, from a staged `patch` that reaches to the end of its last tiles."""
    layer, (run,) = weights.layer, patch.runs
    side, shape, inputs = WINOGRAD[layer.method], layer.panels, layer.inputs
    points, native = side + 2, cpu.lanes("float32")
    tiles = [Span(first, nest.keep(count), most) for first, count, most in tiles_of(box, side)]
    count, most = nest.keep(tiles[0].count * tiles[1].count), tiles[0].most * tiles[1].most
    # An odd number of cache lines apart, the points of a tile do not evict each other.
    apart, out_apart = (ceil_div(most * width, 32) * 32 + 16 for width in (inputs, shape.width))
    spread = nest.scratch(points**2 * apart, "float32", "points")
    sums = nest.scratch(points**2 * out_apart, "float32", "products")
    between = nest.scratch(points**2 * native, "float32", "between")

    for down, across in pixels(nest, tiles):
        corner = nest.keep(patch.distance([down * side, across * side]) * inputs)
        tile = nest.keep((down * tiles[1].count + across) * inputs)
        for channel, lanes in (
            nest.sweep(inputs, native)
            if inputs % native == 0
            else ((at, width) for (at,), width in nest.strips(inputs, native, 1))
        ):

            def cell(i: Int, j: Int) -> Expr:
                return run.array.load(corner + patch.distance([i, j]) * inputs + channel, lanes)

            for i, row in _both_ways(nest, transforms.INPUT[side], points, lanes, cell, between):
                for j, value in enumerate(row):
                    nest.store(spread, (i * points + j) * apart + tile + channel, value)

    for index in nest.range(*panels):
        whole = weights.panel(index, 1)
        for point in nest.range(points**2):
            leads = select(all_of(index + 1 >= panels[1], point + 1 >= points**2), 0, 1)
            panel = Panel(
                whole.array,
                whole.start + point * (inputs * shape.width),
                inputs,
                shape,
                None,
                leads,
            )
            operand = Operand(spread, lambda row: point * apart + row * inputs, inputs)

            def finish(row: Int):
                at = nest.keep(point * out_apart + row * shape.width)
                return lambda vector, value: nest.store(sums, at + vector * shape.lanes, value)

            multiply(nest, cpu, [operand], count, height, panel, finish)
        for down, across in pixels(nest, tiles):
            tile = nest.keep((down * tiles[1].count + across) * shape.width)
            top, left = down * side, across * side
            for vector in nest.range(shape.vectors):
                bias = nest.keep(whole.array.load(whole.bias + vector * shape.lanes, shape.lanes))
                channel = nest.keep(shape.column(index, vector))

                def product_(i: Int, j: Int) -> Expr:
                    return sums.load(
                        (i * points + j) * out_apart + tile + vector * shape.lanes, shape.lanes
                    )

                for i, row in _both_ways(
                    nest, transforms.OUTPUT[side], points, shape.lanes, product_, between
                ):
                    pixel = nest.keep(sink.pixel([box[0].first + top + i, box[1].first + left]))
                    for _ in nest.when(top + i < box[0].count):
                        for j, value in enumerate(row):
                            for _ in nest.when(j == 0 or left + j < box[1].count):
                                if sink.prepare:
                                    sink.prepare(pixel + j + side, channel)
                                sink.store(pixel + j, vector, channel, value + bias)
