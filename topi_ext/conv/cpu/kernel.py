"""A few layers, run box by box so that what lies between them stays in cache.

The layers are one that stands alone, or any part of: dense, channelwise, pointwise. A dense layer
hands each panel straight to the channelwise one, which leaves all channels for the pointwise one.
"""

import dataclasses
import functools
import itertools
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ...builder.nest import Array, Nest
from ...builder.scalar import Int, ceil_div, estimate, known, minimum, product, select
from ...builder.vectors import constant
from ...builder.views import Output, View
from ...matmul.panels import Panels, most_rows, tile_rows
from ...targets.cpu import Cpu
from ...window import Slide
from .. import costs
from ..compute import aligned
from ..layers import CHANNELWISE, WINOGRAD, Layer
from . import boxes, channelwise, direct, patches, sinks, transposed, winograd
from .boxes import Box, Span
from .direct import Weights
from .patches import Patch, Source
from .sinks import Sink

#: More runs of channels than this are staged, since each is a loop of its own in the tile.
_MOST_RUNS = 4
#: With fewer rows in a box, weights that come from afar do not keep up.
_LEAST_ROWS = 48


@dataclass(frozen=True)
class _Step:
    """A layer with its geometry."""

    weights: Weights
    axes: Sequence[Slide]
    extents: Sequence[Int]
    outputs: Sequence[Int]

    @property
    def layer(self) -> Layer:
        return self.weights.layer


def run(
    nest: Nest,
    cpu: Cpu,
    layers: Sequence[Layer],
    weights: Array,
    source: Source,
    batch: Int,
    residual: View | None,
    output: Output,
    rows: int = 0,
    share: float = 0,
) -> None:
    """Emit the kernel. Its tile has `rows` rows, and a box takes a `share` of the cache; 0 picks."""
    nest.method("+".join(layer.method for layer in layers))
    if len(layers) == 1 and layers[0].is_pointwise and not source.planar:
        by_image = source.scale is not None and len(source.scale.shape) == 2
        batch, extents = (
            (batch, [product(source.extents)])
            if by_image
            else (1, [batch * product(source.extents)])
        )
        layers = [layers[0]._replace(kernel=(), strides=(), padding=(), dilation=())]
        source = dataclasses.replace(source, extents=extents)
    steps, extents, start = [], source.extents, 0
    for layer in layers:
        steps.append(
            _Step(
                Weights(layer, weights, start),
                layer.axes(extents),
                extents,
                layer.output_extents(extents),
            )
        )
        extents, start = steps[-1].outputs, start + aligned(layer.size)
    _Kernel(nest, cpu, steps, source, rows, share or float(os.environ.get("SH", 0.25))).emit(
        batch, residual, output
    )


class _Kernel:
    def __init__(
        self, nest: Nest, cpu: Cpu, steps: Sequence[_Step], source: Source, rows: int, share: float
    ) -> None:
        self.nest, self.cpu, self.steps, self.source, self.rows = nest, cpu, steps, source, rows
        self.lanes = cpu.lanes("float32")
        self.dense = None if steps[0].layer.method in CHANNELWISE else steps[0]
        self.middle = next((each for each in steps if each.layer.method in CHANNELWISE), None)
        self.pointwise = steps[-1] if self.middle and steps[-1] is not self.middle else None
        first, last = steps[0].layer, steps[-1]
        self.panels = (
            first.panels
            if self.dense
            else Panels(first.outputs, first.lanes, min(4, ceil_div(first.outputs, first.lanes)))
        )
        self.panel_count = self.panels.count * (first.groups if self.dense else 1)
        self.grain = WINOGRAD.get(first.method, 1)
        self.extents = (
            transposed.phase_extents(last.axes) if first.method == "transposed" else last.outputs
        )
        self.most = boxes.sizes(
            self.extents,
            self._budget(share),
            1 if first.is_pointwise and not self.middle else 4,
            self.grain,
        )
        if len(self.extents) == 1 and not self.middle:
            self.grain = self._height(self.dense, self.most)
            self.most = [ceil_div(self.most[0], self.grain) * self.grain]

    def emit(self, batch: Int, residual: View | None, output: Output) -> None:
        nest, last = self.nest, self.steps[-1]
        cycles = sum(costs.cycles(self.cpu, s.layer, costs.usual(s.outputs)) for s in self.steps)
        pixels = math.prod(costs.usual(last.outputs))
        for task, tasks in self.cpu.spread(
            nest, batch * product(last.outputs) * math.ceil(cycles / pixels)
        ):
            mine: tuple[Int, Int] = 0, self.panel_count
            if self._shares_panels(estimate(batch, 1)):
                mine, task, tasks = boxes.by_panels(nest, self.panel_count, task, tasks)
            for image, box in boxes.walk(
                nest, batch, self.extents, self.most, self.grain, task, tasks
            ):
                pixels_of = Source([], last.outputs).in_place(image)
                sink = sinks.into_output(
                    nest, self.cpu, output, pixels_of, residual, last.layer.activation
                )
                self._box(image, box, mine, sink)

    def _budget(self, share: float) -> int:
        """How many output pixels fit the cache, with all that they need."""
        first = self.steps[0].layer
        below = math.prod(self.middle.layer.strides) if self.middle else 1
        spread = 1 if first.method == "transposed" else math.prod(first.strides)
        floats: float = first.inputs * spread * below if self.dense else 0
        if first.method in WINOGRAD:
            side = WINOGRAD[first.method]
            floats = (first.inputs + self.panels.width) * (side + 2) ** 2 / side**2
            share *= float(os.environ.get("WS", 1.6))
        if self.middle:
            floats += self.panels.width * below + (
                self.middle.layer.outputs if self.pointwise else 0
            )
            share *= float(os.environ.get("CS", 1.5))
        least = _LEAST_ROWS if first.method not in WINOGRAD else 16 * WINOGRAD[first.method] ** 2
        return max(int(self.cpu.cache_bytes * share / (4 * floats)), least)

    def _shares_panels(self, batch: int) -> bool:
        """Threads that share the rows each read all weights, and those that share panels all rows."""
        first = self.steps[0]
        pixels = batch * math.prod(costs.usual(first.extents))
        return not self.pointwise and (
            first.layer.size > pixels * first.layer.inputs or (not self.dense and pixels < 1000)
        )

    def _height(self, step: _Step, most: Sequence[Int]) -> int:
        fitting = most_rows(self.cpu, step.layer.vectors)
        return min(self.rows, fitting) or tile_rows(self.cpu, step.layer.vectors, product(most))

    def _box(self, image: Int, box: Box, mine: tuple[Int, Int], sink: Sink) -> None:
        nest, middle = self.nest, self.middle
        if middle is None:
            self._alone(image, box, mine, sink)
            return
        if self.pointwise:
            channels = middle.layer.outputs
            between = Patch.over(
                nest.scratch(product(s.most for s in box) * channels, "float32", "between"),
                channels,
                box,
            )
            self._through_middle(
                image, box, mine, sinks.into_patch(nest, between, middle.layer.activation)
            )
            for _ in self._direct(
                self.pointwise, between, box, (0, self.pointwise.layer.panels.count), sink
            ):
                pass
        else:
            self._through_middle(image, box, mine, sink)

    def _alone(self, image: Int, box: Box, mine: tuple[Int, Int], sink: Sink) -> None:
        nest, step = self.nest, self.steps[0]
        if step.layer.method in WINOGRAD:
            side = WINOGRAD[step.layer.method]
            tiles = winograd.tiles_of(box, side)
            whole = [Span(first, count * side, most * side) for first, count, most in tiles]
            patch = self._staged(image, boxes.under(whole, step.axes))
            height = self._height(step, [span.most for span in tiles])
            winograd.convolve(nest, self.cpu, step.weights, patch, box, mine, sink, height)
        elif step.layer.method == "transposed":
            patch = self._staged(image, transposed.under(box, step.axes))
            height = self._height(step, self.most)
            transposed.convolve(
                nest, self.cpu, step.weights, step.axes, patch, box, mine, sink, height
            )
        else:
            for _ in self._direct(step, self._input(image, box), box, mine, sink):
                pass

    def _direct(
        self, step: _Step, patch: Patch, box: Box, mine: tuple[Int, Int], sink: Sink
    ) -> Iterator[Int]:
        """Yields the number of each panel, once it is done."""
        nest = self.nest
        table = direct.windows(nest, box, step.axes, patch, sink)
        taps, height = (
            direct.sliding(nest, step.layer, step.axes, patch),
            self._height(step, [s.most for s in box]),
        )
        for index in nest.range(*mine):
            leads = select(index + 1 < mine[1], 1, 0)
            direct.convolve(
                nest, self.cpu, step.weights, patch, taps, table, index, leads, sink, height
            )
            yield index

    def _through_middle(self, image: Int, box: Box, mine: tuple[Int, Int], sink: Sink) -> None:
        nest, middle, shape = self.nest, self.middle, self.panels
        size = channelwise.chunk(self.cpu, middle.axes[-1])
        *above, row = box
        whole = Span(row.first, ceil_div(row.count, size) * size, ceil_div(row.most, size) * size)
        frame = boxes.under([*above, whole], middle.axes)
        area = product(span.most for span in frame)
        area += 1 - area % 2  # so that the planes do not evict each other
        planes = Patch.over(
            nest.scratch(shape.width * area, "float32", "planes"), shape.lanes, frame
        )
        padding = constant(-math.inf if middle.layer.method == "max" else 0, "float32", shape.lanes)

        def clear(pixel: Int, count: Int) -> None:
            for vector, at in itertools.product(range(shape.vectors), [0]):
                for at in nest.range(count):
                    nest.store(
                        planes.runs[0].array, (vector * area + pixel + at) * shape.lanes, padding
                    )

        for _ in patches.rows_inside(nest, frame, middle.extents, clear):
            pass
        valid = boxes.inside(nest, boxes.under(box, middle.axes), middle.extents)
        if self.dense:
            into = sinks.into_planes(nest, planes, area, self.dense.layer.activation)
            done = self._direct(self.dense, self._input(image, valid), valid, mine, into)
        else:
            done = self._copied(image, valid, mine, sinks.into_planes(nest, planes, area, ()))
        for index in done:
            vectors = minimum(
                ceil_div(shape.columns, shape.lanes) - index * shape.vectors, shape.vectors
            )
            channel = functools.partial(shape.column, index)
            channelwise.slide(
                nest,
                self.cpu,
                middle.weights,
                middle.axes,
                planes,
                area,
                channel,
                vectors,
                box,
                sink,
            )

    def _copied(self, image: Int, box: Box, mine: tuple[Int, Int], sink: Sink) -> Iterator[Int]:
        """Like `_direct`, for a layer that only copies."""
        nest, shape, source = self.nest, self.panels, self.source
        patch = (
            source.in_place(image)
            if source.is_plain and len(source.runs) == 1
            else self._staged(image, box)
        )
        (run,) = patch.runs
        for index in nest.range(*mine):
            columns = [nest.keep(shape.column(index, vector)) for vector in range(shape.vectors)]
            for steps in boxes.pixels(nest, box):
                place = [span.first + step for span, step in zip(box, steps, strict=True)]
                start, pixel = (
                    nest.keep(patch.pixel(place) * run.pitch + run.first),
                    nest.keep(sink.pixel(place)),
                )
                for vector, column in enumerate(columns):
                    sink.store(pixel, vector, column, run.array.load(start + column, shape.lanes))
            yield index

    def _input(self, image: Int, box: Box) -> Patch:
        """What the first layer reads for its outputs in `box`."""
        step, source = self.steps[0], self.source
        padded = any(not known(n) or n for axis in step.axes for n in (axis.before, axis.after))
        few = len(source.runs) <= (_MOST_RUNS if step.layer.groups == 1 else 1)
        if source.is_plain and few and not padded:
            return source.in_place(image)
        return self._staged(image, boxes.under(box, step.axes))

    def _staged(self, image: Int, frame: Box) -> Patch:
        size = product(span.most for span in frame) * self.source.channels
        into = self.nest.scratch(size, "float32", "staged")
        return patches.stage(self.nest, self.lanes, self.source, image, frame, into)
