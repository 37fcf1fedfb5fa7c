"""A few layers, run box by box so that what lies between them stays in cache.

A dense layer hands each panel straight to a channelwise one, which leaves all channels for a
pointwise one. `plan` says how large the boxes are.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...builder.nest import Array, Nest
from ...builder.views import Output, View
from ...scalar import Bool, Int, ceil_div, equal, known, minimum, product
from ...targets.cpu import Cpu
from .. import methods
from ..layers import DYNAMIC, Layer
from . import boxes, channelwise, direct, narrow, patches, requantize, sinks, transposed, winograd
from .boxes import Box
from .patches import Patch, Source
from .plan import Plan, Step, steps_of
from .planes import Planes
from .requantize import Intake
from .sinks import Sink
from .sparse import Skipping, skipping

#: More runs of channels than this are staged, since each is a loop of its own in the tile.
_MOST_RUNS = 4

_Dense = direct.Convolution | Skipping | winograd.Tiles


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
    """Emit the kernel. The knobs `rows` and `share` overrule a layer's `height` and `share`."""
    layers = [x._replace(height=rows or x.height, share=share or x.share) for x in layers]
    nest.method("+".join(layer.label for layer in layers))
    arguments = weights, source, batch, residual, output
    if layers[0].method != "adaptive":
        _run(nest, cpu, layers, layers, *arguments)
        return
    outputs = layers[0].output_extents(source.extents)
    for large in nest.branch(methods.repays_transforms(cpu, layers[0], outputs)):
        chosen = layers[0]._replace(method="winograd4" if large else "direct")
        _run(nest, cpu, [chosen], layers, *arguments)


def _run(
    nest: Nest,
    cpu: Cpu,
    layers: Sequence[Layer],
    packed: Sequence[Layer],
    weights: Array,
    source: Source,
    batch: Int,
    residual: View | None,
    output: Output,
) -> None:
    """`layers`, whose weights are `packed` as others say."""
    source = dataclasses.replace(source, intake=Intake.of(layers[0]))
    if len(layers) == 1 and layers[0].is_pointwise:
        pixels = product(source.extents)
        alike = source.scale is None or len(source.scale.shape) == 1
        if alike and not source.planar:  # all images are one
            batch, pixels = 1, batch * pixels
        layers = [layers[0].flattened]
        source = dataclasses.replace(source, extents=[pixels])
    plan = Plan(cpu, steps_of(layers, packed, weights, source))
    result, last = Source([], plan.steps[-1].outputs), layers[-1]
    output = output.within(0 if plan.is_narrow else len(output.shape) - 1)
    for task, tasks in cpu.spread(nest, plan.cycles(batch)):
        if (
            layers[0].quantized_input == DYNAMIC
        ):  # each thread finds the range, sooner than wait for it
            size, data = (
                batch * product(source.extents) * source.runs[0].pitch,
                source.runs[0].array,
            )
            intake = requantize.measured(nest, layers[0], data, size, cpu.lanes("float32"))
            source = dataclasses.replace(source, intake=intake)
            plan = Plan(cpu, steps_of(layers, packed, weights, source))
        panels: tuple[Int, Int] = 0, plan.panel_count
        ways = plan.panel_ways(nest, batch, tasks)
        if not known(ways) or ways > 1:
            shared = plan.panel_count, plan.panel_grain
            panels, task, tasks = boxes.by_panels(nest, *shared, ways, task, tasks)
        walk = boxes.walk(nest, batch, plan.extents, plan.most, plan.grain, task, tasks)
        for image, box, follows in walk:
            sink = sinks.into_output(nest, cpu, output, result.in_place(image), residual, last)
            _Work(nest, cpu, plan, source, image, panels, follows).emit(box, sink)


@dataclass(frozen=True)
class _Work:
    """What a task does in one image, for its range of the first layer's `panels`."""

    nest: Nest
    cpu: Cpu
    plan: Plan
    source: Source
    image: Int
    panels: tuple[Int, Int]
    #: Whether the box lies right below the one before.
    follows: Bool

    def emit(self, box: Box, sink: Sink) -> None:
        nest, middle, last = self.nest, self.plan.middle, self.plan.pointwise
        if middle is None:
            self._alone(self.plan.steps[0], box, sink)
        elif last is None:
            self._through(middle, box, sink)
        else:
            intake, count = last.weights.intake, last.layer.panels.count
            between = patches.scratch(nest, box, middle.layer.outputs, intake.dtype, "between")
            self._through(middle, box, sinks.into_patch(nest, between, middle.layer, intake))
            self._each_panel(skipping(self._direct(last, between, box, sink)), 0, count)

    def _alone(self, step: Step, box: Box, sink: Sink) -> None:
        nest, cpu, plan, panels = self.nest, self.cpu, self.plan, self.panels
        if plan.is_narrow:
            patch = self._input(step, box, whole=True)
            narrow.convolve(nest, cpu.lanes("float32"), step, patch, box, sink)
        elif step.layer.method == "transposed":
            patch = self._staged(transposed.under(box, step.axes))
            if step.layer.is_flat:
                transposed.depthwise(nest, step.weights, step.axes, patch, box, sink)
                return
            height = plan.height(step, product(plan.most))
            transposed.convolve(
                nest, cpu, step.weights, step.axes, patch, box, panels, sink, height
            )
        elif step.layer.cuts:
            self._each_panel(self._dense(step, box, sink), *panels)
        else:
            plain = self._direct(step, self._input(step, box), box, sink)
            streams, table = plain.streams(), plain.table
            for alone in nest.branch(streams > 0 and (known(table.most) or equal(table.count, 1))):
                if alone:
                    plain.stream(*panels, streams)
                else:
                    self._each_panel(skipping(plain), *panels)

    def _each_panel(self, convolution: _Dense, first: Int, stop: Int) -> None:
        for index in self.nest.range(first, stop):
            convolution.panel(index, stop)

    def _dense(self, step: Step, box: Box, sink: Sink, origin: Int | None = None) -> _Dense:
        """The first layer, ready for its panels. See `winograd.aligned` for `origin`."""
        nest, layer = self.nest, step.layer
        if not layer.cuts:
            return skipping(self._direct(step, self._input(step, box), box, sink))
        box, skipped = (box, 0) if origin is None else winograd.aligned(nest, box, layer, origin)
        patch = self._staged(winograd.under(box, layer, step.axes))
        height = functools.partial(self.plan.height, step)
        return winograd.Tiles(
            nest, self.cpu, layer, step.weights, patch, box, skipped, sink, height
        )

    def _direct(self, step: Step, patch: Patch, box: Box, sink: Sink) -> direct.Convolution:
        table = direct.windows(self.nest, box, step.axes, patch, sink)
        taps = direct.sliding(self.nest, step.layer, step.axes, patch)
        height = self.plan.height(step, table.most)
        return direct.Convolution(
            self.nest, self.cpu, step.weights, patch, taps, table, sink, height
        )

    def _through(self, middle: Step, box: Box, sink: Sink) -> None:
        """Each panel is computed or copied into planes, and the channelwise layer reads those."""
        nest, cpu, dense, shape = self.nest, self.cpu, self.plan.dense, self.plan.panels
        planes = Planes(nest, cpu, middle, shape, box, self.follows if dense else False)
        into = planes.sink(dense.layer if dense else None)
        fill: Callable[[Int], None]
        if dense:
            convolution = self._dense(dense, planes.new, into, planes.origin)
            fill = functools.partial(convolution.panel, stop=self.panels[1])
        else:
            plain = self.source.is_plain and len(self.source.runs) == 1
            patch = self.source.in_place(self.image) if plain else self._staged(planes.new)
            intake = self.source.intake if plain else Intake()
            fill = functools.partial(self._copy, patch, intake, planes.new, into)
        for index in nest.range(*self.panels):
            fill(index)
            planes.carry(index)
            left = ceil_div(shape.columns, shape.lanes) - index * shape.vectors
            vectors, channel = minimum(left, shape.vectors), functools.partial(shape.column, index)
            channelwise.slide(nest, middle, planes, channel, vectors, box, sink)

    def _copy(self, patch: Patch, intake: Intake, box: Box, sink: Sink, index: Int) -> None:
        nest, shape, (run,) = self.nest, self.plan.panels, patch.runs
        columns = [nest.keep(shape.column(index, vector)) for vector in range(shape.vectors)]
        for steps in boxes.pixels(nest, box):
            place = [span.first + step for span, step in zip(box, steps, strict=True)]
            start = nest.keep(patch.pixel(place) * run.pitch + run.first)
            pixel = nest.keep(sink.pixel(place))
            for vector, column in enumerate(columns):
                value = intake.held(run.array.load(start + column, shape.lanes))
                sink.store(pixel, vector, column, value)

    def _input(self, step: Step, box: Box, whole: bool = False) -> Patch:
        """What the first layer reads for its outputs in `box`; if `whole`, with no gaps."""
        if step.layer.format.rounded:
            return patches.round_rows(
                self.nest, self.cpu, step.layer.format, self.source, self.image, box
            )
        padded = any(axis.is_padded for axis in step.axes)
        few = len(self.source.runs) <= (_MOST_RUNS if step.layer.groups == 1 else 1)
        few = self.source.is_dense if whole else few
        if self.source.is_held(step.layer.groups) and few and not padded:
            return self.source.in_place(self.image)
        return self._staged(boxes.under(box, step.axes))

    def _staged(self, frame: Box) -> Patch:
        return patches.stage(self.nest, self.cpu, self.source, self.image, frame)
