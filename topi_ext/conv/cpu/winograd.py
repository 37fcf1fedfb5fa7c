"""Winograd's method, along one axis or two: each point of a transformed tile is a matrix product.

The depth of that product runs over the pieces of the window, the taps of its plain axes, and the
channels. The transforms would spread a NaN or inf over its whole tile. So where the sums of a box
are not all finite, they are computed again, window by window.

An `adaptive` layer holds only its taps, a quarter of the points, and transforms them for each box.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from operator import mul

from ...builder.nest import Nest
from ...builder.polynomials import fma
from ...compat import Expr, tir
from ...matmul.operands import Finish, Operand, Panel, Store
from ...matmul.tile import multiply
from ...scalar import (
    Bool,
    Int,
    Keep,
    all_of,
    any_of,
    ceil_div,
    evened,
    known,
    maximum,
    minimum,
    product,
    ravel,
    select,
    unravel,
)
from ...targets.cpu import Cpu
from ...vectors import constant, fold_lanes, masked, splat
from ...window import Slide
from .. import transforms
from ..layers import Layer
from ..transforms import Cut, Transform
from . import boxes, direct
from .boxes import Box, Span, pixels
from .direct import Weights
from .patches import Patch
from .sinks import Sink

#: The cache would hold so many rows of a panel for each input whose taps are taken together.
_TAPS_SHARE = 32


def aligned(nest: Nest, box: Box, layer: Layer, origin: Int) -> tuple[Box, Int]:
    """`box`, begun so many rows earlier that its tiles lie whole tiles from row `origin`.

    A result then does not depend on where the share of a thread begins.
    """
    (rows, *others), grain = box, layer.cuts[0].grain
    more = nest.keep((rows.first - origin) % grain) if grain > 1 else 0
    return [Span(rows.first - more, rows.count + more, rows.most + grain - 1), *others], more


def under(box: Box, layer: Layer, axes: Sequence[Slide]) -> Box:
    """The input that the tiles of `box` read. It reaches beyond their windows."""
    pairs = list(zip(layer.cuts, axes, strict=True))
    whole = [boxes.whole(span, cut.grain) for span, cut in zip(box, layer.cuts, strict=True)]
    return boxes.under(whole, [dataclasses.replace(x, kernel=cut.filled) for cut, x in pairs])


def _apart(floats: Int) -> Int:
    """An odd number of cache lines apart, the points of a tile do not evict each other."""
    return ceil_div(floats, 32) * 32 + 16


class Tiles:
    """The tiles of `layer` that cover `box`, on a staged `patch` that holds what is `under` it.

    So many first rows are `skipped`: `sink` does not get them.
    """

    def __init__(
        self,
        nest: Nest,
        cpu: Cpu,
        layer: Layer,
        weights: Weights,
        patch: Patch,
        box: Box,
        skipped: Int,
        sink: Sink,
        height: Callable[[Int], int],
    ) -> None:
        self.nest, self.cpu, self.layer, self.weights = nest, cpu, layer, weights
        self.patch, self.box, self.sink, self.shape = patch, box, sink, layer.panels
        self.skipped = skipped
        self.cuts, self.has_points = layer.cuts, bool(weights.layer.cuts)
        #: The axes that are transformed, and their transforms.
        self.axes = [at for at, cut in enumerate(self.cuts) if not cut.is_plain]
        self.transforms = [self.cuts[at].transform for at in self.axes]
        self.points = math.prod(each.points for each in self.transforms)
        #: The channels of a group, and the rows of weights at one point.
        self.inputs, self.depth = layer.inputs // layer.groups, layer.depth // self.points
        self.tiles = [
            Span(0, nest.keep(cut.tiles(span.count)), cut.tiles(span.most))
            for span, cut in zip(box, self.cuts, strict=True)
        ]
        #: Where inputs are transformed: at each tile, but along a plain axis at each pixel.
        self.places = list(map(self._places, self.tiles, self.cuts))
        self.table = self._table()
        self.height = height(self.table.most)
        spare = 0 if self.has_points else self.height
        self.pieces = [1 if cut.is_plain else cut.pieces for cut in self.cuts]
        self.piece_apart = product(span.most for span in self.places) * layer.inputs
        self.in_apart = _apart(math.prod(self.pieces) * self.piece_apart)
        self.out_apart = _apart((self.table.most + spare) * self.shape.width)
        self.spread = nest.scratch(self.points * self.in_apart, "float32", "points")
        self.sums = nest.scratch(self.points * self.out_apart, "float32", "products")
        self.between = nest.scratch(self.points * cpu.lanes("float32"), "float32", "between")
        #: Unrolled, a transform would spill, and take long to compile.
        self.loop = functools.partial(cpu.rolled, nest)
        self._transform_inputs()

    def panel(self, index: Int, stop: Int) -> None:
        """Emit panel `index`, of those before `stop`."""
        nest, panel = self.nest, self.weights.panel(index, 1)
        group = nest.keep(direct.group_of(self.layer, index)[0])

        def column(vector: Int) -> Int:
            return nest.keep(direct.channel_of(self.layer, index, vector))

        if not self.has_points:
            self._multiply_taps(panel)
        for point in nest.range(self.points if self.has_points else 0):
            last = all_of(index + 1 >= stop, point + 1 >= self.points)
            self._multiply(panel, group, point, select(last, 0, 1))
        total = nest.keep(fold_lanes(nest.keep, self._transform_sums(panel, column), tir.Add))
        for _ in nest.when(tir.Or(tir.isnan(total), tir.isinf(total))):
            self._redo(panel, group, column)

    def _places(self, tiles: Span, cut: Cut) -> Span:
        if not cut.is_plain:
            return tiles
        reach = (cut.kernel - 1) * cut.dilation + 1 - cut.stride
        count = maximum(tiles.count * cut.stride + reach, 0)
        return Span(0, self.nest.keep(count), tiles.most * cut.stride + reach)

    def _place(self, steps: Sequence[Int]) -> Int:
        return ravel(steps, [span.count for span in self.places])

    def _table(self) -> direct.Table:
        """The first place that each tile reads."""
        strides = [cut.stride if cut.is_plain else 1 for cut in self.cuts]
        if all(cut.kernel == cut.stride == 1 for cut in self.cuts if cut.is_plain):
            count = self.nest.keep(product(span.count for span in self.tiles))
            return direct.Table(
                lambda x: x, lambda x: x, count, product(x.most for x in self.tiles)
            )
        return direct.tabulate(
            self.nest, self.tiles, lambda at: self._place(list(map(mul, at, strides))), lambda _: 0
        )

    def _transform_inputs(self) -> None:
        """Along a plain last axis, a whole row is one run."""
        nest, inputs, (run,) = self.nest, self.layer.inputs, self.patch.runs
        places, length = list(self.places), inputs
        if self.cuts[-1].is_plain:
            places[-1], length = Span(0, 1, 1), nest.keep(places[-1].count * inputs)
        for steps in pixels(nest, places):
            for number in nest.range(math.prod(self.pieces)):
                origin = [
                    at
                    if cut.is_plain
                    else cut.first(at) * cut.stride + cut.tap(n, 0) * cut.dilation
                    for cut, at, n in zip(
                        self.cuts, steps, unravel(number, self.pieces), strict=True
                    )
                ]
                source = nest.keep(self.patch.distance(origin) * inputs)
                target = nest.keep(number * self.piece_apart + self._place(steps) * inputs)
                for (at,), lanes in nest.strips(length, self.cpu.lanes("float32"), 1):

                    def cell(cells: Sequence[Int]) -> Expr:
                        away = self.patch.distance(self._along(cells, strided=True))
                        return run.array.load(source + away * inputs + at, lanes)

                    for i, row in self._each_way(Transform.of_inputs, lanes, cell):
                        for j, value in enumerate(row):
                            point = (i * len(row) + j) * self.in_apart
                            nest.store(self.spread, point + target + at, value)

    def _along(self, cells: Sequence[Int], strided: bool = False) -> list[Int]:
        """How many pixels it is along each axis to an output of a tile, or to an input."""
        given = dict(zip(self.axes, cells, strict=True))
        return [
            given.get(at, 0) * (cut.dilation * (cut.stride if strided else 1))
            for at, cut in enumerate(self.cuts)
        ]

    def _multiply(self, whole: Panel, group: Int, point: Int, leads: Int) -> None:
        nest, shape, inputs, last = self.nest, self.shape, self.layer.inputs, self.cuts[-1]
        start = whole.start + point * (self.depth * shape.width)
        panel = Panel(whole.array, start, self.depth, shape, None, leads)
        joined = self.layer.joined if last.is_plain else 1
        counts = [*(cut.pieces for cut in self.cuts[:-1]), last.pieces // joined]
        at_point = unravel(point, [cut.transform.points for cut in self.cuts])

        def runs(first: Int, stop: Int) -> Iterator[tuple[Int, Int]]:
            for number in nest.range(first, stop):
                found = list(zip(self.cuts, unravel(number, counts), at_point, strict=True))
                piece = ravel([0 if cut.is_plain else n for cut, n, _ in found], self.pieces)
                place = self._place([n * cut.dilation * cut.is_plain for cut, n, _ in found])
                weighted = (
                    any_of(n < cut.full, at + 1 < cut.transform.points)
                    for cut, n, at in found
                    if cut.full < cut.pieces
                )
                for _ in nest.when(all_of(*weighted)):
                    offset = nest.keep(piece * self.piece_apart + place * inputs)
                    yield offset, number * (joined * self.inputs)

        def store(row: Int) -> Store:
            at = nest.keep(point * self.out_apart + row * shape.width)
            return lambda vector, value: nest.store(self.sums, at + vector * shape.lanes, value)

        def row(number: Int) -> Int:
            return point * self.in_apart + group * self.inputs + self.table.source(number) * inputs

        operand = Operand(self.spread, row, joined * self.inputs, math.prod(counts), runs)
        multiply(nest, self.cpu, [operand], self.table.count, self.height, panel, Finish(store))

    def _multiply_taps(self, whole: Panel) -> None:
        """A few inputs and one row of points at a time, so that their weights stay in the cache."""
        nest, inputs, shape, side = self.nest, self.inputs, self.shape, self.transforms[0].points
        piece = evened(inputs, self.cpu.cache_bytes // (_TAPS_SHARE * 4 * shape.width))
        apart, tiles = piece * shape.width + 16, self.table.count
        points = nest.scratch(side * apart, "float32", "transformed")
        rows = nest.keep(ceil_div(tiles, self.height) * self.height)  # none is added twice
        for block in nest.range(ceil_div(inputs, piece)):
            first = nest.keep(block * piece)
            count = nest.keep(minimum(inputs - first, piece)) if inputs % piece else piece
            for i in nest.range(side):
                for at, row in self._transform_taps(whole, i, first, count):
                    for j, value in enumerate(row):
                        nest.store(points, j * apart + at, value)
                for j in nest.range(side):
                    point = nest.keep(i * side + j)

                    def start(row: Int) -> Int:
                        return point * self.in_apart + minimum(row, tiles - 1) * inputs + first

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
        down, across = self.transforms
        factors = [
            nest.keep(splat(each, shape.lanes)) for each in transforms.chosen(down.matrices()[1], i)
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
            yield at, across.of_taps(nest.keep, columns)

    def _transform_sums(self, panel: Panel, column: Callable[[Int], Int]) -> Expr:
        """Gives the sum of each tile's first and last outputs, which follow from all its points."""
        nest, lanes, sink, inner = self.nest, self.shape.lanes, self.sink, self.axes[-1]
        watch = nest.variable(constant(0, "float32", lanes))
        origin, last = [span.first for span in self.box], self.cuts[inner]
        beside = [at + (axis == inner) * last.dilation for axis, at in enumerate(origin)]
        step = nest.keep(sink.pixel(beside) - sink.pixel(origin))
        onward = last.grain if inner == len(origin) - 1 else 4
        for tile in pixels(nest, self.tiles):
            number = nest.keep(ravel(tile, [span.count for span in self.tiles]))
            corner = list(map(nest.keep, map(Cut.first, self.cuts, tile)))
            for vector in nest.range(self.shape.vectors):
                bias = nest.keep(panel.array.load(panel.bias + vector * lanes, lanes))
                channel, first = column(vector), number * self.shape.width + vector * lanes

                def total(point: Sequence[Int]) -> Expr:
                    return self.sums.load(self._point(point) * self.out_apart + first, lanes)

                for i, row in self._each_way(Transform.to_outputs, lanes, total):
                    away = self._along([i, 0][-len(self.axes) :])
                    place = [a + b for a, b in zip(corner, away, strict=True)]
                    pixel = nest.keep(sink.pixel(list(map(sum, zip(origin, place, strict=True)))))
                    row = list(map(nest.keep, row))
                    watch.set(watch.value + (row[0] + row[-1]))
                    room = [span.count - at for span, at in zip(self.box, place, strict=True)]
                    for _ in nest.when(len(self.axes) == 1 or room[self.axes[0]] > 0):
                        for j, value in enumerate(sink.ready([each + bias for each in row])):
                            top = place[0] + (inner == 0) * j * last.dilation
                            inside = j == 0 or room[inner] > j * last.dilation
                            for _ in nest.when(all_of(inside, self._is_wanted(top))):
                                sink.prepare(pixel + j * step + onward, channel)
                                sink.store(pixel + j * step, vector, channel, value)
        return watch.value

    def _is_wanted(self, row: Int) -> Bool:
        return (known(self.skipped) and not self.skipped) or row >= self.skipped

    def _point(self, point: Sequence[Int]) -> Int:
        return ravel(point, [each.points for each in self.transforms])

    def _redo(self, panel: Panel, group: Int, column: Callable[[Int], Int]) -> None:
        """One panel, directly. Its taps are found again from the weights at the points."""
        nest, shape, inputs, (run,) = self.nest, self.shape, self.inputs, self.patch.runs
        loop = self.loop
        lanes, sizes = shape.lanes, [cut.transform.taps for cut in self.cuts]
        taps = nest.scratch(math.prod(sizes) * self.depth * lanes, "float32", "taps")
        for vector in loop(shape.vectors):
            for line in loop(self.depth if self.has_points else math.prod(sizes) * self.depth):

                def weight(point: Sequence[Int]) -> Expr:
                    row = self._point(point) * self.depth + line
                    return panel.array.load(panel.start + row * shape.width + vector * lanes, lanes)

                if not self.has_points:
                    nest.store(taps, line * lanes, weight([0, 0]))
                    continue
                for i, row in self._each_way(Transform.to_taps, lanes, weight):
                    for j, value in enumerate(row):
                        nest.store(taps, ((i * len(row) + j) * self.depth + line) * lanes, value)
            for number in loop(product(span.count for span in self.box)):
                place = list(map(nest.keep, unravel(number, [span.count for span in self.box])))
                total = nest.variable(panel.array.load(panel.bias + vector * lanes, lanes))
                for tap in loop(self.layer.taps):
                    found = list(zip(self.cuts, unravel(tap, self.layer.kernel), strict=True))
                    pieces, numbers = zip(*(cut.locate(at) for cut, at in found), strict=True)
                    piece = ravel(pieces, [cut.pieces for cut in self.cuts])
                    line = nest.keep(ravel(numbers, sizes) * self.depth + piece * inputs)
                    cell = [
                        output * cut.stride + at * cut.dilation
                        for output, (cut, at) in zip(place, found, strict=True)
                    ]
                    first = nest.keep(self.patch.distance(cell) * run.pitch + group * inputs)
                    for step in loop(inputs):
                        factor = taps.load((line + step) * lanes, lanes)
                        total.set(total.value + splat(run.array.load(first + step), lanes) * factor)
                (value,) = self.sink.ready([total.value])
                pixel = self.sink.pixel(
                    [x.first + at for x, at in zip(self.box, place, strict=True)]
                )
                for _ in nest.when(self._is_wanted(place[0])):
                    self.sink.store(pixel, vector, column(vector), value)

    def _each_way(
        self,
        transform: Callable[[Transform, Keep, Sequence[Expr]], list[Expr]],
        lanes: int,
        load: Callable[[Sequence[Int]], Expr],
    ) -> Iterator[tuple[Int, list[Expr]]]:
        """Yields each row of `transform`, applied along each axis of the points that `load` has."""
        nest, (*down, across) = self.nest, self.transforms
        side, rows = across.points, 0
        if not down:
            yield 0, transform(across, nest.keep, [nest.keep(load([j])) for j in range(side)])
            return
        for j in self.loop(side):
            cells = [nest.keep(load([i, j])) for i in range(down[0].points)]
            column = transform(down[0], nest.keep, cells)
            rows = len(column)
            for i, value in enumerate(column):
                nest.store(self.between, (i * side + j) * lanes, value)
        for i in self.loop(rows):
            row = [nest.keep(self.between.load((i * side + j) * lanes, lanes)) for j in range(side)]
            yield i, transform(across, nest.keep, row)
