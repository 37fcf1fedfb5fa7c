"""Direct convolution: the rows of the register tile are the pixels of a box, found by a table."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from ...builder.nest import Array, Nest
from ...builder.scalar import (
    Int,
    as_expr,
    known,
    product,
    provably_equal,
    quotient,
    ravel,
    remainder,
    unravel,
)
from ...matmul.tile import Operand, Panel, multiply
from ...targets.cpu import LINE_BYTES, Cpu
from ...window import Slide
from ..layers import Layer
from .boxes import Box, pixels
from .patches import Patch, Run
from .sinks import Sink


@dataclass(frozen=True)
class Weights:
    """The packed weights of `layer`, from `start` on."""

    layer: Layer
    array: Array
    start: int

    def panel(self, index: Int, leads: Int) -> Panel:
        """One panel, counted over all groups."""
        shape = self.layer.panels
        bias = self.start + index * ((1 + self.layer.depth) * shape.width)
        return Panel(self.array, bias + shape.width, self.layer.depth, shape, bias, leads)


@dataclass(frozen=True)
class Table:
    """For each of `count` rows, its first pixel in the input and its pixel in the sink."""

    source: Callable[[Int], Int]
    target: Callable[[Int], Int]
    count: Int
    most: Int


def tabulate(
    nest: Nest, box: Box, source: Callable[[list[Int]], Int], target: Callable[[list[Int]], Int]
) -> Table:
    """The table of `box`, given the two pixels of each place. A line needs no memory."""
    count, most = nest.keep(product(span.count for span in box)), product(span.most for span in box)
    if len(box) == 1:
        return Table(
            *(lambda row, f=f: f([box[0].first + row]) for f in (source, target)), count, most
        )
    table = nest.scratch(2 * most, "int32", "table")
    for steps in pixels(nest, box):
        place = [span.first + step for span, step in zip(box, steps, strict=True)]
        row = ravel(steps, [span.count for span in box])
        nest.store(table, row, as_expr(source(place), "int32"))
        nest.store(table, most + row, as_expr(target(place), "int32"))
    return Table(
        lambda row: as_expr(table.load(row)),
        lambda row: as_expr(table.load(most + row)),
        count,
        most,
    )


def windows(nest: Nest, box: Box, axes: Sequence[Slide], patch: Patch, sink: Sink) -> Table:
    """The table of the outputs in `box`."""
    return tabulate(
        nest, box, lambda place: patch.pixel(list(map(Slide.start, axes, place))), sink.pixel
    )


#: Given a run of channels and their number among all: (length, count, runs) of its `Operand`.
Taps = Callable[[Run, int], tuple[Int, Int, Callable[[Int, Int], Iterator[tuple[Int, Int]]]]]


def sliding(nest: Nest, layer: Layer, axes: Sequence[Slide], patch: Patch) -> Taps:
    """The taps of a window. Those along a row are one run if nothing lies between them."""

    def taps(run: Run, done: int) -> tuple[Int, Int, Callable[..., Iterator[tuple[Int, Int]]]]:
        inputs, kernel = layer.inputs // layer.groups, [axis.kernel for axis in axes]
        length = run.count // layer.groups
        joined = (
            kernel[-1]
            if axes[-1].dilation == 1 and provably_equal(run.pitch, length) and length == inputs
            else 1
        )
        kernel[-1] //= joined

        def runs(first: Int, stop: Int) -> Iterator[tuple[Int, Int]]:
            for tap in nest.range(first, stop):
                steps = [
                    at * axis.dilation for at, axis in zip(unravel(tap, kernel), axes, strict=True)
                ]
                yield nest.keep(patch.distance(steps) * run.pitch), tap * (joined * inputs) + done

        return joined * length, product(kernel), runs

    return taps


def convolve(
    nest: Nest,
    cpu: Cpu,
    weights: Weights,
    patch: Patch,
    taps: Taps,
    table: Table,
    index: Int,
    leads: Int,
    sink: Sink,
    height: int,
) -> None:
    """Panel `index` of each row of `table`, in tiles of `height` rows."""
    layer, shape = weights.layer, weights.layer.panels
    group, panel = (
        (0, index)
        if layer.groups == 1
        else (quotient(index, shape.count), remainder(index, shape.count))
    )
    operands, done = [], 0
    for run in patch.runs:
        first = nest.keep(run.first + group * (layer.inputs // layer.groups))
        start = lambda row, run=run, first=first: table.source(row) * run.pitch + first  # noqa: E731
        operands.append(Operand(run.array, start, *taps(run, done)))
        done += run.count
    columns = [
        nest.keep(group * shape.columns + shape.column(panel, v)) for v in range(shape.vectors)
    ]

    def column(vector: Int) -> Int:
        return (
            columns[vector]
            if known(vector) and shape.columns % shape.width
            else group * shape.columns + shape.column(panel, vector)
        )

    def finish(row: Int) -> Callable[..., None]:
        pixel = nest.keep(table.target(row))
        return lambda vector, value: sink.store(pixel, vector, column(vector), value)

    def prepare(row: Int) -> None:
        pixel = nest.keep(table.target(row))
        for vector in range(0, shape.vectors, max(LINE_BYTES // 4 // shape.lanes, 1)):
            sink.prepare(pixel, column(vector))

    panel_ = weights.panel(index, leads)
    multiply(
        nest,
        cpu,
        operands,
        table.count,
        height,
        panel_,
        finish,
        sink.cheap,
        table.most,
        prepare if sink.prepare else None,
    )
