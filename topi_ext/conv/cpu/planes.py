"""The input of a channelwise layer: for each vector of a panel, a plane with its padding."""

import math

from ...builder.nest import Nest
from ...matmul.panels import Panels, is_paired
from ...scalar import Bool, Int, ceil_div, estimate, known, product, select
from ...targets.cpu import Cpu
from ...vectors import constant
from ...window import Slide
from ..layers import Layer
from . import boxes, patches, sinks
from .boxes import Box, Span
from .patches import Patch
from .plan import Step


def _chunk(cpu: Cpu, across: Slide) -> int:
    """Eight outputs at once hide the latency of a multiply-add."""
    most = 8 if cpu.registers > 16 or across.kernel <= 5 else 6
    width = estimate(across.outputs, most)
    sizes = range(most, most // 2, -1) if width > most else [width]
    return min(sizes, key=lambda n: ceil_div(width, n) * max(n + 1, 7))


class Planes:
    """Scratch memory for what `step` reads for its outputs in `box`.

    If the box `follows` the one above it, the rows that both read are kept, not computed again.
    """

    def __init__(
        self, nest: Nest, cpu: Cpu, step: Step, shape: Panels, box: Box, follows: Bool
    ) -> None:
        self.nest, self.cpu, self.shape, self._follows = nest, cpu, shape, follows
        self._intake = step.weights.intake
        #: How many outputs of a row are taken at once.
        self.chunk = _chunk(cpu, step.axes[-1])
        frame = boxes.under([*box[:-1], boxes.whole(box[-1], self.chunk)], step.axes)
        area = product(span.most for span in frame)
        self.area = area + 1 - area % 2  # so that the planes do not evict each other
        #: The elements of a pixel, and the planes. Two narrow vectors share one.
        self.lanes = shape.width if is_paired(cpu, shape) and shape.count == 1 else shape.lanes
        self.count = shape.width // self.lanes
        self.array = nest.scratch(shape.width * self.area, "float32", "planes")
        self.patch = Patch.over(self.array, self.lanes, frame)
        self._pad(frame, step)
        (rows, *others), down = boxes.under(box, step.axes), step.axes[0]
        shared = max((down.kernel - 1) * down.dilation + 1 - down.stride, 0)
        if follows is False or (known(box[0].most, down.outputs) and box[0].most >= down.outputs):
            shared = 0
        #: Where the `new` rows would start if the first box followed another.
        self.origin = down.start(0) + shared
        skipped, row = nest.keep(select(follows, shared, 0)), product(s.most for s in frame[1:])
        self._shared, self._last = shared * row, (rows.count - shared) * row
        rows = Span(rows.first + skipped, rows.count - skipped, rows.most)
        #: The pixels that are left to fill in.
        self.new = boxes.inside(nest, [rows, *others], step.extents)

    def sink(self, layer: Layer | None) -> sinks.Sink:
        """Takes the `new` pixels: the sums of `layer`, or without one a copy."""
        apart = self.shape.lanes * (self.area if self.count > 1 else 1)
        return sinks.into_patch(self.nest, self.patch, layer, self._intake, apart)

    def carry(self, index: Int) -> None:
        """Take the first rows of panel `index` from the box above, and leave its last ones."""
        if known(self._shared) and not self._shared:
            return
        nest, lanes, vectors = self.nest, self.lanes, self.count
        kept = nest.scratch(self.shape.count * self._shared * self.shape.width, "float32", "kept")
        for vector in nest.range(vectors):
            plane = nest.keep(vector * self.area)
            start = nest.keep((index * vectors + vector) * self._shared)
            for at in nest.range(select(self._follows, self._shared, 0)):
                nest.store(self.array, (plane + at) * lanes, kept.load((start + at) * lanes, lanes))
            for at in nest.range(self._shared):
                value = self.array.load((plane + self._last + at) * lanes, lanes)
                nest.store(kept, (start + at) * lanes, value)

    def _pad(self, frame: Box, step: Step) -> None:
        nest, lanes = self.nest, self.lanes
        padding = constant(-math.inf if step.layer.method == "max" else 0, "float32", lanes)

        def clear(pixel: Int, count: Int) -> None:
            for at in nest.range(count):
                for vector in range(self.count):
                    nest.store(self.array, (vector * self.area + pixel + at) * lanes, padding)

        for _ in patches.rows_inside(nest, frame, step.extents, clear):
            pass
