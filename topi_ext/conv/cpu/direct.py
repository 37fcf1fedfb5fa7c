"""Direct convolution: the rows of the register tile are the pixels of a box, found by a table."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from operator import mul

from ...builder.nest import Array, Nest
from ...compat import Expr
from ...matmul import tile, words
from ...matmul.operands import Finish, Operand, Panel, Runs, Store
from ...matmul.tile import multiply
from ...scalar import (
    Int,
    as_expr,
    ceil_div,
    estimate,
    known,
    minimum,
    product,
    provably_equal,
    ravel,
    select,
    unravel,
)
from ...targets.cpu import LINE_BYTES, Cpu
from ...vectors import convert, lanes_of
from ...window import Slide
from ..layers import Layer
from .boxes import Box, pixels
from .patches import Patch, Run
from .requantize import Intake
from .sinks import Sink


@dataclass(frozen=True)
class Weights:
    """The packed weights of `layer`, from `start` on."""

    layer: Layer
    array: Array
    start: int
    intake: Intake

    def panel(self, index: Int, leads: Int) -> Panel:
        """One panel, counted over all groups."""
        layer, shape, intake = self.layer, self.layer.panels, self.intake
        bias = self.start + index * (layer.rows * shape.width)
        scales = bias + (1 + layer.depth) * shape.width if layer.is_scaled else None
        blank = convert(intake.blank(1), "int32")
        factors = None if intake.scale is None else (blank, intake.scale)
        if not layer.biased:
            return Panel(self.array, bias, layer.depth, shape, None, leads, format=layer.format)
        start = bias + shape.width
        return Panel(
            self.array, start, layer.depth, shape, bias, leads, scales, factors, format=layer.format
        )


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
        first = box[0].first
        return Table(lambda r: source([first + r]), lambda r: target([first + r]), count, most)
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
Taps = Callable[[Run, int], tuple[Int, Int | None, Runs]]


def sliding(nest: Nest, layer: Layer, axes: Sequence[Slide], patch: Patch) -> Taps:
    """The taps of a window. Those along a row are one run if nothing lies between them."""

    def taps(run: Run, done: int) -> tuple[Int, Int, Runs]:
        inputs, kernel = layer.inputs // layer.groups, [axis.kernel for axis in axes]
        length = run.count // layer.groups
        dense = axes[-1].dilation == 1 and provably_equal(run.pitch, length) and length == inputs
        joined = kernel[-1] if dense else 1
        kernel[-1] //= joined
        size = words.per_word(layer.operand_dtype)
        each = ceil_div(joined * inputs, size)

        def runs(first: Int, stop: Int) -> Iterator[tuple[Int, Int]]:
            for tap in nest.range(first, stop):
                steps = list(map(mul, unravel(tap, kernel), [axis.dilation for axis in axes]))
                yield nest.keep(patch.distance(steps) * run.pitch), tap * each + done // size

        return ceil_div(joined * length, size), product(kernel), runs

    return taps


def group_of(layer: Layer, index: Int) -> Sequence[Int]:
    """The group of a panel, and its number within that."""
    return unravel(index, [layer.groups, layer.panels.count]) if layer.groups > 1 else (0, index)


def channel_of(layer: Layer, index: Int, vector: Int) -> Int:
    """The first output of a vector of panel `index`."""
    group, panel = group_of(layer, index)
    return group * layer.panels.columns + layer.panels.column(panel, vector)


@dataclass(frozen=True)
class Convolution:
    """The rows of `table`, read from `patch`, going into `sink` in tiles of `height` rows."""

    nest: Nest
    cpu: Cpu
    weights: Weights
    patch: Patch
    taps: Taps
    table: Table
    sink: Sink
    height: int

    def panel(self, index: Int, stop: Int) -> None:
        """Emit panel `index`, of those before `stop`."""
        operands = self.operands(group_of(self.weights.layer, index)[0])
        finish, count, most = self.finish(index), self.table.count, self.table.most
        weights = self.weights.panel(index, select(index + 1 < stop, 1, 0))
        multiply(self.nest, self.cpu, operands, count, self.height, weights, finish, most)

    def streams(self) -> int:
        """How many panels to `stream` at once if it has one row; 0 if it never should."""
        if estimate(self.table.most, 1) > 1:
            return 0
        count = tile.stream_count(self.cpu, self.operands(0), self.weights.panel(0, 0))
        return count if self.weights.layer.groups == 1 else min(count, 1)

    def stream(self, first: Int, stop: Int, count: int) -> None:
        """Emit a range of panels for one row, in `count` parts side by side."""
        nest, part = self.nest, self.nest.keep(ceil_div(stop - first, count))
        for step in nest.range(part):
            indices = [nest.keep(minimum(first + n * part + step, stop - 1)) for n in range(count)]
            (operand,) = self.operands(group_of(self.weights.layer, indices[0])[0])
            panels = [self.weights.panel(each, 0) for each in indices]
            tile.stream(nest, self.cpu, operand, panels, list(map(self.finish, indices)))

    def operands(self, group: Int) -> list[Operand]:
        """The rows of a group: one operand for each run of channels."""
        nest, layer, table = self.nest, self.weights.layer, self.table

        def start(pitch: Int, first: Int, row: Int) -> Int:
            return table.source(row) * pitch + first

        operands, done = [], 0
        for run in self.patch.runs:
            first = nest.keep(run.first + group * (layer.inputs // layer.groups))
            starts, step = partial(start, run.pitch, first), words.per_word(layer.operand_dtype)
            operands.append(Operand(run.array, starts, *self.taps(run, done), step))
            done += run.count
        return operands

    def finish(self, index: Int) -> Finish:
        """What becomes of the sums of panel `index`."""
        nest, table, sink, shape = self.nest, self.table, self.sink, self.weights.layer.panels
        column = partial(channel_of, self.weights.layer, index)
        kept = {vector: nest.keep(column(vector)) for vector in range(shape.vectors)}

        def store(row: Int) -> Store:
            pixel = table.target(row)

            def vector(v: Int, value: Expr) -> None:
                trimmed = shape.lanes - lanes_of(value)
                sink.store(pixel, v, (kept[v] if known(v) else column(v)) + trimmed, value)

            return vector

        def prepare(row: Int) -> None:
            for vector in range(0, shape.vectors, max(LINE_BYTES // 4 // shape.lanes, 1)):
                sink.prepare(table.target(row), kept[vector])

        return Finish(store, sink.short, sink.ready, prepare, sink.trims)
