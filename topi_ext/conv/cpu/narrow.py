"""A direct or depthwise layer of so few channels that lanes had better run across the pixels."""

from ...builder.nest import Nest
from ...builder.polynomials import fma
from ...builder.records import Vectors, dealt, woven
from ...builder.shuffles import strided
from ...compat import Expr
from ...scalar import Int, product, ravel, unravel
from ...vectors import splat
from ..costs import SUMS
from .boxes import Box, pixels, under
from .patches import Patch
from .plan import Step
from .sinks import Sink


def convolve(nest: Nest, lanes: int, step: Step, patch: Patch, box: Box, sink: Sink) -> None:
    """The outputs in `box`, from a `patch` of one run."""
    (*above, row), layer, axes, plane = box, step.layer, step.axes, 1
    if layer.taps > 1 < layer.inputs:  # each tap would pick the channels apart again
        patch, plane = _by_channel(nest, lanes, patch, under(box, axes))
    (run,), shape = patch.runs, layer.panels
    apart, together = axes[-1].stride * run.pitch, SUMS // layer.outputs
    if layer.taps == 1 and lanes <= 8:  # short sums overlap anyway, and many fields would spill
        together = max(2 // layer.outputs, 1)

    def weight(line: Int, output: int, width: int) -> Expr:
        panel, place = (0, output) if layer.is_flat else shape.locate(output)
        pitch = layer.outputs if layer.is_flat else shape.width
        at = step.weights.start + (panel * layer.rows + line) * pitch + place
        return nest.keep(splat(step.weights.array.load(at), width))

    def read(start: Int, width: int) -> Vectors:
        if apart == layer.inputs == run.pitch:
            return dealt(nest, run.array.load, start, apart, width, "float32")
        return lambda channel: strided(run.array.load, start + channel * plane, apart, width)

    for steps in pixels(nest, above):
        place = [*(span.first + at for span, at in zip(above, steps, strict=True)), row.first]
        origin = patch.pixel([axis.start(at) for axis, at in zip(axes, place, strict=True)])
        origin, target = nest.keep(origin * run.pitch + run.first), nest.keep(sink.pixel(place))
        for starts, width in nest.strips(row.count, lanes, together):
            outputs = range(layer.outputs)
            sums = [[nest.variable(weight(0, each, width)) for each in outputs] for _ in starts]
            for tap in nest.range(layer.taps):
                taps = zip(unravel(tap, [axis.kernel for axis in axes]), axes, strict=True)
                first = origin + patch.distance([at * x.dilation for at, x in taps]) * run.pitch
                inputs = [read(first + start * apart, width) for start in starts]
                for channel in range(layer.inputs):
                    line = 1 + (tap if layer.is_flat else tap * layer.inputs + channel)
                    values = [nest.keep(each(channel)) for each in inputs]
                    for output in [channel] if layer.is_flat else outputs:
                        factor = weight(line, output, width)
                        for value, totals in zip(values, sums, strict=True):
                            totals[output].set(fma(value, factor, totals[output].value))
            for start, totals in zip(starts, sums, strict=True):
                for at, value in woven(nest, sink.ready([each.value for each in totals])):
                    sink.store(target + start, 0, at, value)


def _by_channel(nest: Nest, lanes: int, patch: Patch, frame: Box) -> tuple[Patch, Int]:
    """`frame` of `patch` with a plane for each channel: the first, and how far apart they lie."""
    (*above, row), (run,), shape = frame, patch.runs, [span.most for span in frame]
    area = product(shape)
    planes = nest.scratch(run.count * area, "float32", "planes")
    for steps in pixels(nest, above):
        place = [*(span.first + at for span, at in zip(above, steps, strict=True)), row.first]
        source, target = nest.keep(patch.pixel(place)), nest.keep(ravel([*steps, 0], shape))
        for at, width in nest.sweep(row.count, lanes):
            start = (source + at) * run.pitch + run.first
            channels = dealt(nest, run.array.load, start, run.pitch, width, "float32")
            for channel in range(run.count):
                nest.store(planes, channel * area + target + at, channels(channel))
    return Patch.over(planes, 1, frame), area
