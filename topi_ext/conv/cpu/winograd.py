"""Winograd's method for 3×3 windows: each point of a transformed tile is a matrix product.

The transforms would spread a NaN or inf over its whole tile. So a box whose sums are not all finite
is computed again, window by window.

An `adaptive` layer holds only its taps, a quarter of the points, and transforms them for each box.
"""

import functools
from collections.abc import Callable, Iterator

from ...builder.nest import Nest
from ...builder.polynomials import fma
from ...compat import Expr, tir
from ...matmul.tile import Finish, Operand, Panel, Store, multiply
from ...scalar import Int, all_of, ceil_div, evened, minimum, select, unravel
from ...targets.cpu import Cpu
from ...vectors import constant, fold_lanes, masked, splat
from .. import transforms
from ..layers import WINOGRAD
from .boxes import Box, Span, pixels
from .direct import Weights
from .patches import Patch
from .sinks import Sink

#: The cache would hold so many rows of a panel for each input whose taps are taken together.
_TAPS_SHARE = 32


class Tiles:
    """The tiles that cover `box`, with scratch memory for their points."""

    def __init__(
        self, nest: Nest, cpu: Cpu, weights: Weights, side: int, box: Box, height: int
    ) -> None:
        self.nest, self.cpu, self.weights, self.box = nest, cpu, weights, box
        self.inputs, self.shape = weights.layer.inputs, weights.layer.panels
        self.side, self.height, self.has_points = side, height, weights.layer.method in WINOGRAD
        self.points = side + 2
        self.spans = [
            Span(0, nest.keep(ceil_div(span.count, side)), ceil_div(span.most, side))
            for span in box
        ]
        self.count = nest.keep(self.spans[0].count * self.spans[1].count)
        self.most = self.spans[0].most * self.spans[1].most
        spare = 0 if self.has_points else height
        # An odd number of cache lines apart, the points of a tile do not evict each other.
        self.in_apart = ceil_div(self.most * self.inputs, 32) * 32 + 16
        self.out_apart = ceil_div((self.most + spare) * self.shape.width, 32) * 32 + 16
        self.spread = nest.scratch(self.points**2 * self.in_apart, "float32", "points")
        self.sums = nest.scratch(self.points**2 * self.out_apart, "float32", "products")
        self.between = nest.scratch(self.points**2 * cpu.lanes("float32"), "float32", "between")
        self.taps = nest.scratch(9 * self.inputs * self.shape.lanes, "float32", "taps")

    def convolve(self, patch: Patch, panels: tuple[Int, Int], sink: Sink) -> None:
        """From a staged `patch` that reaches to the end of the last tiles."""
        #: The sum of each tile's outer columns, whose windows cover all its inputs.
        self.watch = self.nest.variable(constant(0, "float32", self.shape.lanes))
        self._transform_inputs(patch)
        for index in self.nest.range(*panels):
            panel = self.weights.panel(index, 1)
            if not self.has_points:
                self._multiply_taps(panel)
            for point in self.nest.range(self.points**2 if self.has_points else 0):
                last = all_of(index + 1 >= panels[1], point + 1 >= self.points**2)
                self._multiply(panel, point, select(last, 0, 1))
            self._transform_sums(panel, index, sink)
        total = self.nest.keep(fold_lanes(self.nest.keep, self.watch.value, tir.Add))
        for _ in self.nest.when(tir.Or(tir.isnan(total), tir.isinf(total))):
            for index in self.nest.range(*panels):
                self._redo(patch, index, sink)

    def _each(self) -> Iterator[tuple[Int, Int, Int]]:
        """Yields the number of each tile, and its top and left within the box."""
        for down, across in pixels(self.nest, self.spans):
            number = self.nest.keep(down * self.spans[1].count + across)
            yield number, down * self.side, across * self.side

    def _transform_inputs(self, patch: Patch) -> None:
        nest, inputs, (run,) = self.nest, self.inputs, patch.runs
        for number, top, left in self._each():
            corner = nest.keep(patch.distance([top, left]) * inputs)
            for (channel,), lanes in nest.strips(inputs, self.cpu.lanes("float32"), 1):

                def cell(i: Int, j: Int) -> Expr:
                    return run.array.load(corner + patch.distance([i, j]) * inputs + channel, lanes)

                for i, row in self._both_ways(transforms.INPUT[self.side], lanes, cell):
                    for j, value in enumerate(row):
                        point = (i * self.points + j) * self.in_apart
                        nest.store(self.spread, point + number * inputs + channel, value)

    def _multiply(self, whole: Panel, point: Int, leads: Int) -> None:
        nest, inputs, shape = self.nest, self.inputs, self.shape
        start = whole.start + point * (inputs * shape.width)
        panel = Panel(whole.array, start, inputs, shape, None, leads)
        operand = Operand(self.spread, lambda row: point * self.in_apart + row * inputs, inputs)

        def store(row: Int) -> Store:
            at = nest.keep(point * self.out_apart + row * shape.width)
            return lambda vector, value: nest.store(self.sums, at + vector * shape.lanes, value)

        multiply(nest, self.cpu, [operand], self.count, self.height, panel, Finish(store))

    def _multiply_taps(self, whole: Panel) -> None:
        """A few inputs and one row of points at a time, so that their weights stay in the cache."""
        nest, inputs, shape = self.nest, self.inputs, self.shape
        piece = evened(inputs, self.cpu.cache_bytes // (_TAPS_SHARE * 4 * shape.width))
        apart = piece * shape.width + 16
        points = nest.scratch(self.points * apart, "float32", "transformed")
        rows = nest.keep(ceil_div(self.count, self.height) * self.height)  # none is added twice
        for block in nest.range(ceil_div(inputs, piece)):
            first = nest.keep(block * piece)
            count = nest.keep(minimum(inputs - first, piece)) if inputs % piece else piece
            for i in nest.range(self.points):
                for at, row in self._transform_taps(whole, i, first, count):
                    for j, value in enumerate(row):
                        nest.store(points, j * apart + at, value)
                for j in nest.range(self.points):
                    point = nest.keep(i * self.points + j)

                    def start(row: Int) -> Int:
                        return point * self.in_apart + minimum(row, self.count - 1) * inputs + first

                    def store(row: Int) -> Store:
                        def add(vector: Int, value: Expr) -> None:
                            at = point * self.out_apart + row * shape.width + vector * shape.lanes
                            earlier = self.sums.load(at, shape.lanes)
                            nest.store(self.sums, at, masked(earlier, is_later) + value)

                        return add

                    is_later = nest.keep(splat(nest.int32(select(block > 0, -1, 0)), shape.lanes))
                    operand, panel = (
                        Operand(self.spread, start, count),
                        Panel(points, j * apart, count, shape),
                    )
                    multiply(nest, self.cpu, [operand], rows, self.height, panel, Finish(store))

    def _transform_taps(
        self, panel: Panel, i: Int, first: Int, count: Int
    ) -> Iterator[tuple[Int, list[Expr]]]:
        """Yields each place in `count` rows of weights from `first` on, and row `i` of points."""
        nest, shape, apart = self.nest, self.shape, self.inputs * self.shape.width
        factors = [
            nest.keep(splat(each, shape.lanes)) for each in transforms.tap_factors(self.side, i)
        ]
        start = nest.keep(panel.start + first * shape.width)
        is_last = first + count >= self.inputs
        following = select(
            is_last, panel.start + 9 * apart + shape.width, start + count * shape.width
        )
        leads = [nest.keep(following + minimum(2 * i + tap, 8) * apart) for tap in range(2)]
        for step in nest.range(count * shape.vectors):
            at, columns = step * shape.lanes, []
            for lead in leads:
                self.cpu.prefetch(nest, panel.array, lead + at, level=2)
            for j in range(3):
                taps = [
                    panel.array.load(start + (3 * r + j) * apart + at, shape.lanes)
                    for r in range(3)
                ]
                columns.append(
                    nest.keep(
                        fma(taps[2], factors[2], fma(taps[1], factors[1], taps[0] * factors[0]))
                    )
                )
            yield at, transforms.points_of(self.side, nest.keep, columns)

    def _transform_sums(self, panel: Panel, index: Int, sink: Sink) -> None:
        nest, lanes, (rows, columns) = self.nest, self.shape.lanes, self.box
        for number, top, left in self._each():
            for vector in nest.range(self.shape.vectors):
                bias = nest.keep(panel.array.load(panel.bias + vector * lanes, lanes))
                channel = nest.keep(self.shape.column(index, vector))
                first = number * self.shape.width + vector * lanes

                def total(i: Int, j: Int) -> Expr:
                    return self.sums.load((i * self.points + j) * self.out_apart + first, lanes)

                for i, row in self._both_ways(transforms.OUTPUT[self.side], lanes, total):
                    pixel = nest.keep(sink.pixel([rows.first + top + i, columns.first + left]))
                    row = list(map(nest.keep, row))
                    self.watch.set(self.watch.value + (row[0] + row[-1]))
                    for _ in nest.when(top + i < rows.count):
                        for j, value in enumerate(sink.ready([each + bias for each in row])):
                            for _ in nest.when(j == 0 or left + j < columns.count):
                                sink.prepare(pixel + j + self.side, channel)
                                sink.store(pixel + j, vector, channel, value)

    def _redo(self, patch: Patch, index: Int, sink: Sink) -> None:
        """One panel, directly. Each tap is found again from the weights of three points."""
        nest, shape, inputs, (run,) = self.nest, self.shape, self.inputs, patch.runs
        panel, lanes = self.weights.panel(index, 1), shape.lanes
        # Unrolled, it would take long to compile.
        loop = functools.partial(self.cpu.rolled, nest) if self.cpu.arch == "x86" else nest.range
        for vector in loop(shape.vectors):
            for line in () if self.has_points else loop(9 * inputs):
                tap = panel.array.load(panel.start + line * shape.width + vector * lanes, lanes)
                nest.store(self.taps, line * lanes, tap)
            for channel in loop(inputs) if self.has_points else ():

                def point(i: Int, j: Int) -> Expr:
                    row = (i * self.points + j) * inputs + channel
                    return panel.array.load(panel.start + row * shape.width + vector * lanes, lanes)

                for i, row in self._both_ways(transforms.WEIGHT[self.side], lanes, point, loop):
                    for j, value in enumerate(row):
                        nest.store(self.taps, ((i * 3 + j) * inputs + channel) * lanes, value)
            for number in loop(self.box[0].count * self.box[1].count):
                top, left = unravel(number, [span.count for span in self.box])
                total = nest.variable(panel.array.load(panel.bias + vector * lanes, lanes))
                for i in loop(3):
                    first = patch.distance([top + i, left]) * inputs
                    for step in loop(3 * inputs):
                        tap = self.taps.load((i * 3 * inputs + step) * lanes, lanes)
                        total.set(total.value + splat(run.array.load(first + step), lanes) * tap)
                (value,) = sink.ready([total.value])
                pixel = sink.pixel([self.box[0].first + top, self.box[1].first + left])
                sink.store(pixel, vector, shape.column(index, vector), value)

    def _both_ways(
        self,
        transform: transforms.Transform,
        lanes: int,
        load: Callable[[Int, Int], Expr],
        loop: Callable[[Int], Iterator[Int]] | None = None,
    ) -> Iterator[tuple[Int, list[Expr]]]:
        """Yields each row of `transform`, applied down and across the square of `load(i, j)`."""
        nest, side, rows = self.nest, self.points, 0
        loop = loop or nest.range
        for j in loop(side):
            column = transform(nest.keep, [nest.keep(load(i, j)) for i in range(side)])
            rows = len(column)
            for i, value in enumerate(column):
                nest.store(self.between, (i * side + j) * lanes, value)
        for i in loop(rows):
            row = [nest.keep(self.between.load((i * side + j) * lanes, lanes)) for j in range(side)]
            yield i, transform(nest.keep, row)
