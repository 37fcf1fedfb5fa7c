"""How a few layers are cut into boxes and panels, for the cache and for threads.

The layers are one that stands alone, or any part of: dense, channelwise, pointwise.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ...builder.nest import Array, Nest
from ...matmul import rounded, words
from ...matmul.panels import Panels, most_rows, tile_rows
from ...scalar import (
    Int,
    all_of,
    any_of,
    ceil_div,
    estimate,
    evened,
    known,
    maximum,
    product,
    select,
)
from ...targets.cpu import Cpu
from ...window import Slide
from .. import costs
from ..compute import aligned
from ..layers import CHANNELWISE, Layer
from . import boxes, transposed
from .direct import Weights
from .patches import Source
from .requantize import Intake

#: The share of the cache that a box takes: of a direct layer, of Winograd's points, of a chain.
_SHARES = {"direct": 0.25, "winograd": 0.4, "chain": 0.375}
#: Below this many pixels, threads share the channels of a layer that has no panels.
_FEW_PIXELS = 1000
_FEW_ROWS = 12
#: A wide product of so few steps waits for its stores, which are quickest in order. That reads all
#: its weights for each row, so they may take only a share of the cache.
_THIN, _WIDE, _NEAR = 2, 256, 1 / 8


@dataclass(frozen=True)
class Step:
    """A layer with its geometry."""

    layer: Layer
    weights: Weights
    axes: Sequence[Slide]
    extents: Sequence[Int]
    outputs: Sequence[Int]


def steps_of(
    layers: Sequence[Layer], packed: Sequence[Layer], weights: Array, source: Source
) -> list[Step]:
    """`layers`, on an image of `source`. Their weights are `packed` as others say."""
    steps: list[Step] = []
    start, extents = 0, source.extents
    for layer, stored in zip(layers, packed, strict=True):
        outputs = layer.output_extents(extents)
        own = Weights(stored, weights, start, Intake.of(layer) if steps else source.intake)
        steps.append(Step(layer, own, layer.axes(extents), extents, outputs))
        extents, start = outputs, start + aligned(stored.size)
    return steps


class Plan:
    """The boxes, panels and tiles of some `steps`."""

    def __init__(self, cpu: Cpu, steps: Sequence[Step]) -> None:
        self.cpu, self.steps = cpu, steps
        first, last = steps[0], steps[-1]
        layer, share = first.layer, first.layer.share
        self.is_narrow = len(steps) == 1 and costs.is_narrow(cpu, layer, first.outputs)
        planed = [s for s in steps if s.layer.method in CHANNELWISE and not self.is_narrow]
        self.middle = planed[0] if planed else None
        self.dense = None if self.middle is first else first
        self.pointwise = last if self.middle and last is not self.middle else None
        thin = layer.is_pointwise and layer.depth <= _THIN and layer.outputs >= _WIDE
        near = 4 * layer.size <= _NEAR * cpu.cache_bytes
        #: Whether each row of the output is finished before the next is begun.
        self._in_order = thin and near and not (self.middle or layer.height or share)
        #: How the channels of the first layer are cut.
        self.panels, self.panel_count = layer.panels, layer.panels.count * layer.groups
        if self.dense and (layer.is_flat or self.is_narrow):
            self.panel_count = 1
        if not self.dense:
            vectors = evened(ceil_div(layer.outputs, layer.lanes), 4)
            self.panels = Panels(layer.outputs, layer.lanes, vectors)
            self.panel_count = self.panels.count
        #: Threads share them in runs of so many.
        self.panel_grain = band.count if (band := costs.band_of(cpu, layer)) else 1
        #: What is cut into boxes, the largest box, and what its rows are a multiple of.
        self.extents = last.outputs
        if layer.method == "transposed":
            self.extents = transposed.phase_extents(last.axes)
        grains = [cut.grain for cut in layer.cuts] or [1] * len(self.extents)
        least = 1 if layer.is_pointwise and not self.middle else 4
        self.most = boxes.sizes(self.extents, self._budget(share), least, grains)
        self.grain = grains[0]
        if len(self.extents) == 1 and not self.middle:
            height = self.height(first, ceil_div(self.most[0], self.grain))
            self.grain = cpu.lanes("float32") if self.is_narrow else self.grain * height
            self.most = [ceil_div(self.most[0], self.grain) * self.grain]

    def height(self, step: Step, count: Int) -> int:
        """The rows of the register tile, for products of `count` rows."""
        if self._in_order:
            return 1
        layer = step.layer
        if layer.format.rounded:
            return min(rounded.height(self.cpu, layer.format), max(estimate(count, 8), 1))
        cpu, depth = costs.for_tile(self.cpu, layer), None if layer.quantized_input else layer.depth
        wanted = min(layer.height, most_rows(cpu, layer.vectors))
        return wanted or tile_rows(cpu, layer.panels, count, depth)

    def cycles(self, batch: Int) -> Int:
        """About how long the kernel takes."""
        outputs = self.steps[-1].outputs
        usual = sum(costs.cycles(self.cpu, s.layer, costs.usual(s.outputs)) for s in self.steps)
        work = batch * product(outputs) * math.ceil(usual / math.prod(costs.usual(outputs)))
        return work if known(work) else maximum(work, costs.waiting(self.cpu, self.steps[0].layer))

    def panel_ways(self, nest: Nest, batch: Int, tasks: Int) -> Int:
        """Into how many parts threads cut the panels.

        Threads that share the rows each read all weights; if they share panels, all rows. So few
        rows that they wait for the weights are never shared.
        """
        if self.pointwise:
            return 1
        layer, pixels = self.steps[0].layer, batch * product(self.steps[0].extents)
        heavy = pixels * layer.inputs < layer.size * words.per_word(layer.operand_dtype)
        wanted = any_of(heavy, not self.dense and pixels < _FEW_PIXELS)
        runs = ceil_div(self.panel_count, self.panel_grain)
        ways = select(wanted, boxes.even_ways(runs, tasks), 1)
        if layer.is_pointwise and self.panel_count > 1:
            ways = select(all_of(heavy, pixels <= _FEW_ROWS), tasks, ways)
        return nest.keep(ways)

    def _budget(self, share: float) -> int:
        """How many output pixels fit the cache, with all that they need."""
        if self._in_order:
            return 1
        first, kind, least = self.steps[0].layer, "direct", costs.LEAST_PIXELS
        below = math.prod(self.middle.layer.strides) if self.middle else 1
        spread = 1 if first.method == "transposed" else math.prod(first.strides)
        floats: float = first.inputs * spread * below if self.dense else 0
        floats /= 3 if first.format.rounded else words.per_word(first.operand_dtype)
        floats += self.panel_grain * self.panels.width * below if first.sparse else 0
        if first.cuts:
            floats = costs.points_per_pixel(first) * below
            kind, least = "winograd", costs.least_pixels(self.cpu, first) // below
        if self.middle:
            between = self.middle.layer.outputs if self.pointwise else 0
            floats, kind = floats + self.panels.width * below + between, "chain"
        return max(int(self.cpu.cache_bytes * (share or _SHARES[kind]) / (4 * floats)), least)
