"""Choosing a layer's method and panels, by an estimate of its cycles on the target."""

import dataclasses
import math
from collections.abc import Sequence

from ..matmul import rounded
from ..matmul.panels import beats_weaving, choose_panels, product_cycles, tile_rows
from ..scalar import Bool, Int, ceil_div, estimate, evened, product
from ..targets.cpu import Cpu
from ..vectors import fitting_lanes
from .layers import WINOGRAD, Layer

#: What one core gets of weights that are in no cache, in bytes per cycle.
_COLD = 4.0
#: Stands in for a dynamic extent of an image, and for a dynamic number of rows.
USUAL_EXTENT, USUAL_ROWS = 56, 720
#: With fewer pixels or tiles in a box, weights that come from afar do not keep up.
LEAST_PIXELS, LEAST_TILES = 48, 16
#: A depthwise layer sums in float32, which is exact for so many products of two bytes.
_MOST_EXACT_TAPS = 2**24 // 255**2
#: One row reads its weights from afar quickest in steps of this size.
_STEP_BYTES = 128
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
#: Within these, a layer's biases take 3% of its weights or more, and several kilobytes.
_THIN_DEPTH, _MANY_OUTPUTS = 32, 1024
#: See `adapted`.
_MOST_POINT_BYTES = 3 * 2**20
#: For a vector of weights of an adaptive layer: what a tile costs, and what making the points does.
_TILE_COST, _TAPS_COST = 52, 280
#: Fewer weights stay float32.
_NARROW_FROM = 2**14
#: So many vectors repay the sum over their lanes.
_LONG_RUN = 4
#: The cycles of both transforms, per tile and vector of channels.
_TRANSFORMS = {2: (42, 34), 4: (125, 100)}


def usual(extents: Sequence[Int]) -> list[int]:
    """`extents`, with a likely size for each that is dynamic."""
    return [estimate(each, USUAL_EXTENT if len(extents) > 1 else USUAL_ROWS) for each in extents]


def rows_of(layer: Layer, outputs: Sequence[int]) -> int:
    """The rows of the products of an image: its pixels, or its tiles."""
    return math.prod(math.ceil(each / WINOGRAD.get(layer.method, 1)) for each in outputs)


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


def waiting(layer: Layer) -> int:
    """The cycles in which its weights arrive, if they are cold."""
    return round(4 * layer.size / _COLD)


def cycles(cpu: Cpu, layer: Layer, outputs: Sequence[int]) -> float:
    """About how long one image takes, with weights that are cold."""
    rows, lanes = rows_of(layer, outputs), cpu.lanes("float32")
    if is_narrow(cpu, layer, outputs):
        return rows * (layer.depth * (layer.outputs + layer.groups) / 2 + 4 * layer.inputs) / lanes
    if layer.is_flat:
        return rows * math.ceil(layer.outputs / lanes) * (layer.depth * 0.6 + 2)
    depth = layer.depth
    if layer.panels.width == 1 and layer.method not in WINOGRAD:  # vectors run along the depth
        depth //= fitting_lanes(lanes, layer.joined * layer.inputs // layer.groups)
    work = product_cycles(cpu, layer.panels, rows) * (depth + 4) * layer.groups
    work = max(work, waiting(layer)) + 0.15 * min(work, waiting(layer))
    if layer.method in WINOGRAD:
        sides = zip(_TRANSFORMS[WINOGRAD[layer.method]], (layer.inputs, layer.outputs), strict=True)
        work += rows * sum(each * math.ceil(n / fitting_lanes(lanes, n)) for each, n in sides)
    return work / math.prod(layer.strides) if layer.method == "transposed" else work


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


def _has_narrow_groups(layer: Layer, lanes: int) -> bool:
    """Whether several groups fit a vector, of which a panel would leave most lanes idle."""
    if (
        layer.method != "direct"
        or not layer.kernel
        or layer.quantized_input
        or layer.inputs != layer.outputs
    ):
        return False
    return layer.groups > 1 and lanes % (2 * layer.inputs // layer.groups) == 0


def skips_biases(layer: Layer) -> bool:
    """Whether biases of zero had better not be read: they would be a fair share of many weights."""
    thin = layer.depth < _THIN_DEPTH and layer.outputs >= _MANY_OUTPUTS
    return thin and layer.is_pointwise and not (layer.quantized_input or layer.quantized_output)


def _suits_dots(cpu: Cpu, layer: Layer, rows: int) -> bool:
    """Whether vectors had better run along the depth, for each output by itself.

    A tile of few outputs leaves lanes idle. One row waits for each sum, or reads idle weights.
    But each output reads a box again, which four outputs do not repay unless it stays in the cache.
    """
    lanes, run = cpu.lanes("float32"), layer.joined * layer.inputs
    if (
        layer.method != "direct"
        or layer.quantized_input
        or layer.groups > 1
        or run < _LONG_RUN * lanes
    ):
        return False
    near = 4 * layer.inputs * min(rows, LEAST_PIXELS) <= cpu.cache_bytes
    few = layer.outputs <= min(lanes // 2, 4 if near else 3)
    return few or (rows == 1 and 3 * layer.outputs < 4 * lanes)


def _is_far(cpu: Cpu, layer: Layer) -> bool:
    """Whether the weights are many floats, too many for the core's own caches."""
    many = layer.outputs >= _STEP_BYTES * layer.groups
    return many and not layer.quantized_input and 4 * layer.depth * layer.outputs > cpu.cache_bytes


def choose(cpu: Cpu, layer: Layer, outputs: Sequence[int], winograd: bool) -> Layer:
    """`layer` with the quickest method that computes it, and that method's panels."""
    lanes = fitting_lanes(cpu.lanes("float32"), layer.outputs)
    if layer.format.rounded:
        return layer._replace(lanes=lanes, vectors=rounded.VECTORS)
    if layer.format.block:
        panels = choose_panels(cpu, layer.outputs, rows_of(layer, outputs))
        return layer._replace(lanes=lanes, vectors=max(panels.vectors // 2 * 2, 2))
    if _has_narrow_groups(layer, lanes):
        layer = layer._replace(method="grouped")
    if layer.is_flat:
        return layer._replace(lanes=lanes)
    if _suits_dots(cpu, layer, rows_of(layer, outputs)):
        return layer._replace(lanes=1, vectors=1)
    if layer.is_pointwise and math.prod(outputs) == 1 and _is_far(cpu, layer):
        return layer._replace(lanes=lanes, vectors=min(_STEP_BYTES // (4 * lanes), 4))
    cpu = for_tile(cpu, layer)
    plain = (layer.method, layer.kernel, layer.groups, layer.quantized_input) == (
        "direct",
        (3, 3),
        1,
        (),
    )
    small = plain and {*layer.strides, *layer.dilation} == {1}
    options = []
    for method in [layer.method, *WINOGRAD] if winograd and small else [layer.method]:
        option = layer._replace(method=method)
        panels = choose_panels(cpu, layer.outputs // layer.groups, rows_of(option, outputs))
        options.append(option._replace(lanes=panels.lanes, vectors=panels.vectors))
    return min(options, key=lambda option: cycles(cpu, option, outputs))


def adapted(layer: Layer) -> Layer:
    """`layer` for images of any size. A small one would wait for many stored points."""
    is_heavy = layer.method in WINOGRAD and 4 * layer.size > _MOST_POINT_BYTES
    return layer._replace(method="adaptive") if is_heavy else layer


def repays_transforms(cpu: Cpu, layer: Layer, outputs: Sequence[Int]) -> Bool:
    """Whether an adaptive layer takes Winograd's method. The unit is a multiply-add of a vector."""
    height = tile_rows(cpu, layer.panels, USUAL_ROWS)
    tiles = ceil_div(product(ceil_div(each, 4) for each in outputs), height) * height
    return _TILE_COST * tiles + _TAPS_COST < 9 * product(outputs)


def may_be_narrow(cpu: Cpu, layer: Layer) -> bool:
    """Whether it has enough weights to repay widening them, and a method that can."""
    plain = (
        layer.method == "direct"
        and layer.groups == 1
        and not (layer.quantized_input or layer.storage)
    )
    return (
        plain
        and layer.lanes == cpu.lanes("float32")
        and layer.size >= _NARROW_FROM
        and layer.depth >= _THIN_DEPTH
    )


def channelwise(layer: Layer) -> tuple[Layer, int]:
    """`layer` as a depthwise one if it is that, and how often each input channel is repeated."""
    if layer.method != "direct" or not layer.kernel or not 1 < layer.groups == layer.inputs:
        return layer, 1
    if layer.quantized_input and layer.taps > _MOST_EXACT_TAPS:
        return layer, 1
    depthwise = layer._replace(
        method="depthwise", inputs=layer.outputs, groups=layer.outputs, operand_dtype="float32"
    )
    return depthwise, layer.outputs // layer.inputs
