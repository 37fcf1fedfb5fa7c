"""Estimates of the cycles that a layer takes, from the record of the target's core."""

import dataclasses
import math
from collections.abc import Sequence

from ..matmul.panels import USUAL_ROWS, beats_weaving, product_cycles
from ..matmul.sparse import Band
from ..scalar import Int, estimate, evened
from ..targets.cpu import Cpu
from ..vectors import fitting_lanes
from .layers import Layer
from .transforms import Cut

#: Stands in for a dynamic extent of an image.
USUAL_EXTENT = 56
#: With fewer rows in a box, weights that come from afar do not keep up. Near ones need the second.
LEAST_PIXELS, _LEAST_TILES = 48, 16
#: A narrow layer has code for each input, and needs rows long enough to repay picking them apart.
_NARROW_INPUTS, _NARROW_ROW = 24, 6
#: The widest step from pixel to pixel that a depthwise one repays picking apart.
_NARROW_STEP = 4
#: So many sums in flight hide the latency of a multiply-add.
SUMS = 8
#: A planar layer keeps the sums of so many outputs of a group in registers. It may have more, up
#: to the second number, if it has few inputs: each band of outputs reads those again.
_PLANAR_BAND, _PLANAR_OUTPUTS = 12, 32
#: What a channels-last layer spends on finding a pixel.
_PIXEL_CYCLES = 4
#: The steps that a tile loses as it starts and ends; and Winograd's, which only stores its sums.
_TILE_STEPS, _POINT_STEPS = 4, 2
#: A pass of Winograd's method for each point of its sums, which also stores the results.
_OUTPUT_PASSES = 3
#: How much longer it takes if its smallest box does not stay in the cache.
_SPILLED = 1.15


def usual(extents: Sequence[Int]) -> list[int]:
    """`extents`, with a likely size for each that is dynamic."""
    return [estimate(each, USUAL_EXTENT if len(extents) > 1 else USUAL_ROWS) for each in extents]


def rows_of(layer: Layer, outputs: Sequence[int]) -> int:
    """The rows of the products of an image: its pixels, or its tiles."""
    return math.prod(map(Cut.tiles, layer.cuts, outputs) if layer.cuts else outputs)


def points_per_pixel(layer: Layer) -> float:
    """The floats of scratch memory that Winograd's method takes for each pixel of its output."""
    each = math.prod(cut.transform.points / cut.transform.outputs for cut in layer.cuts)
    pieces = math.prod(cut.stride if cut.is_plain else cut.pieces for cut in layer.cuts)
    return each * (pieces * layer.inputs + layer.panels.width)


def for_tile(cpu: Cpu, layer: Layer) -> Cpu:
    """`cpu`, less the registers that integers take beside the tile.

    A product of int16 waits in one to be added. For VNNI, LLVM loads a word of all rows at once.
    """
    vnni = layer.operand_dtype == "uint8" and cpu.registers > 16
    return dataclasses.replace(
        cpu, registers=cpu.registers - (layer.operand_dtype == "int16") - 5 * vnni
    )


def is_narrow(cpu: Cpu, layer: Layer, outputs: Sequence[Int]) -> bool:
    """Whether it has so few channels that vectors had better run along its rows of pixels."""
    row = usual(outputs)[-1]
    if (
        layer.quantized_input
        or layer.quantized_output
        or layer.storage
        or layer.rounds_operands
        or not layer.biased
        or row < min(_NARROW_ROW, 2 * layer.inputs)
    ):
        return False
    step = layer.inputs * (layer.strides[-1] if layer.strides else 1)
    sums = layer.outputs * math.ceil(row / fitting_lanes(cpu.lanes("float32"), row))
    if layer.method == "depthwise":  # each multiply-add has a load of its own
        return step <= _NARROW_STEP and 2 * sums <= row
    if layer.is_pointwise and beats_weaving(cpu, layer.inputs, layer.outputs):
        return False
    if layer.outputs == 1 and layer.joined * layer.inputs > max(row, 3):  # dots fill more lanes
        return False
    each = 12 if layer.is_pointwise and cpu.lanes("float32") == 8 else 8  # more suit dots
    few_inputs = step <= min(_NARROW_INPUTS, each * layer.outputs)
    most = 7 if layer.taps > 1 else 6 if layer.inputs <= 2 else 4  # that repay weaving them
    few_outputs = layer.outputs <= most and sums <= row
    return layer.method == "direct" and layer.groups == 1 and few_inputs and few_outputs


def band_of(cpu: Cpu, layer: Layer) -> Band | None:
    """The panels that it takes at once, if it skips zeros."""
    return Band.best(cpu, layer.panels) if layer.sparse else None


def sparse_time(cpu: Cpu, layer: Layer, nonzero: float) -> float:
    """That of skipping zeros, as a multiple of the tile's, if a share of its input is `nonzero`."""
    if not (band := band_of(cpu, layer)):
        return 1
    return band.time(nonzero, evened(layer.joined * layer.inputs, band.depth))


def waiting(cpu: Cpu, layer: Layer) -> int:
    """The cycles in which its weights arrive, if they are cold."""
    return round(4 * layer.size / cpu.core.cold_bytes)


def cycles(cpu: Cpu, layer: Layer, outputs: Sequence[int], nonzero: float = 1) -> float:
    """About how long one image takes, with weights that are cold."""
    rows, lanes = rows_of(layer, outputs), cpu.lanes("float32")
    if is_narrow(cpu, layer, outputs):
        return rows * (layer.depth * (layer.outputs + layer.groups) / 2 + 4 * layer.inputs) / lanes
    if layer.is_flat:
        return rows * math.ceil(layer.outputs / lanes) * (layer.depth * 0.6 + 2)
    steps: float = layer.depth + _TILE_STEPS
    if layer.cuts:
        products = math.prod(cut.products for cut in layer.cuts) * layer.inputs // layer.groups
        steps = products + _POINT_STEPS * math.prod(cut.transform.points for cut in layer.cuts)
    elif layer.panels.width == 1:  # vectors run along the depth
        steps = layer.depth // fitting_lanes(lanes, layer.joined * layer.inputs // layer.groups)
        steps += _TILE_STEPS
    work = product_cycles(cpu, layer.panels, rows) * steps * layer.groups
    work *= min(sparse_time(cpu, layer, nonzero), 1)
    if layer.cuts and 4 * points_per_pixel(layer) * least_box(layer, outputs) > cpu.cache_bytes:
        work *= _SPILLED
    work = max(work, waiting(cpu, layer)) + 0.15 * min(work, waiting(cpu, layer))
    if layer.cuts:
        return work + _transforming(cpu, layer, outputs)
    return work / math.prod(layer.strides) if layer.method == "transposed" else work


def least_pixels(cpu: Cpu, layer: Layer) -> int:
    """Those that a box of Winograd's method should have, even if it then overflows the cache."""
    tiles = LEAST_PIXELS if 8 * layer.size > cpu.cache_bytes else _LEAST_TILES
    return tiles * math.prod(cut.transform.outputs for cut in layer.cuts)


def least_box(layer: Layer, outputs: Sequence[int]) -> int:
    """The pixels in the smallest box that Winograd's method takes, if its weights are near."""
    tiles = _LEAST_TILES * math.prod(cut.transform.outputs for cut in layer.cuts)
    return min(max(tiles, math.prod(cut.grain for cut in layer.cuts)), math.prod(outputs))


def _transforming(cpu: Cpu, layer: Layer, outputs: Sequence[int]) -> float:
    """The cycles of Winograd's transforms."""
    cuts, lanes = layer.cuts, cpu.lanes("float32")
    places = math.prod(
        (size - 1) * cut.stride + (cut.kernel - 1) * cut.dilation + 1
        if cut.is_plain
        else cut.tiles(size) * cut.pieces
        for cut, size in zip(cuts, outputs, strict=True)
    )
    each = layer.inputs / lanes
    if not cuts[-1].is_plain:
        each = math.ceil(layer.inputs / fitting_lanes(lanes, layer.inputs))
    inputs = places * each * sum(not cut.is_plain for cut in cuts)
    sums = rows_of(layer, outputs) * layer.groups * layer.panels.count * layer.vectors
    points = math.prod(cut.transform.points for cut in cuts)
    return points * (inputs + _OUTPUT_PASSES * sums) * cpu.core.pass_cycles


def planar_band(layer: Layer) -> int:
    """How many outputs of a group a planar layer takes at once. The last band may overlap."""
    return evened(layer.outputs // layer.groups, _PLANAR_BAND)


def planar_vectors(cpu: Cpu, layer: Layer) -> int:
    """How many vectors of pixels a planar layer takes at once, with a sum for each output."""
    outputs = planar_band(layer)
    fitting = max((cpu.registers - 1) // (outputs + 1), 1)
    return SUMS if outputs == 1 else min(fitting, SUMS)


def planar_cycles(cpu: Cpu, layer: Layer, outputs: Sequence[int]) -> float:
    """About how long one image takes if it stays channels first."""
    *above, row = [math.prod(outputs)] if layer.is_pointwise else outputs
    lanes = fitting_lanes(cpu.lanes("float32"), row)
    picking = 2 * (lanes > 1 and math.prod(layer.strides[-1:]) > 1)
    band = planar_band(layer)
    bands = layer.groups * math.ceil(layer.outputs // layer.groups / band)
    steps = layer.depth * (0.65 * band + 0.65 + picking)
    return math.prod(above) * math.ceil(row / lanes) * bands * (steps + 2.5 * band)


def stays_planar(cpu: Cpu, layer: Layer, chosen: Layer, outputs: Sequence[int], moved: int) -> bool:
    """Whether `layer` is quicker channels first than `chosen` is channels last.

    That one has so many more elements `moved` for each pixel, which take about a cycle each.
    """
    pixels = math.prod(outputs)
    most = _PLANAR_OUTPUTS if layer.inputs <= _PLANAR_BAND * layer.groups else _PLANAR_BAND
    if layer.outputs > most * layer.groups or not pixels:
        return False
    other = cycles(cpu, chosen, [pixels] if layer.is_pointwise else outputs)
    return planar_cycles(cpu, layer, outputs) < other + pixels * (moved + _PIXEL_CYCLES)
