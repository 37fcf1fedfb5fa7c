"""Which methods can compute a layer, with which panels, and which of them is the quickest."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..matmul import rounded, sparse, words
from ..matmul.panels import USUAL_ROWS, choose_panels, most_rows, tile_rows, widest_panel
from ..scalar import Bool, Int, ceil_div, product
from ..targets.cpu import Cpu
from ..vectors import fitting_lanes
from . import costs
from .costs import LEAST_PIXELS, rows_of
from .layers import SQUARES, Layer
from .transforms import PAIRS, PLAIN, Cut, Transform

#: A depthwise layer sums in float32, which is exact for so many products of two bytes.
_MOST_EXACT_TAPS = 2**24 // 255**2
#: One row reads its weights from afar quickest in steps of this size.
_STEP_BYTES = 128
#: Within these, a layer's biases take 3% of its weights or more, and several kilobytes.
_THIN_DEPTH, _MANY_OUTPUTS = 32, 1024
#: See `_is_heavy`.
_MOST_POINT_BYTES = 3 * 2**20
#: For a vector of weights of an adaptive layer: what a tile costs, and what making the points does.
_TILE_COST, _TAPS_COST = 52, 280
#: Fewer weights stay float32.
_NARROW_FROM = 2**14
#: So many vectors repay the sum over their lanes.
_LONG_RUN = 4
#: Winograd's weights may be so many times as large as the taps, and its smallest box as the cache.
_MOST_GROWTH, _MOST_SCRATCH = 4, 32
#: The variance of its rounding error may be so many times a direct sum's. `SQUARES` have up to 5.6.
_MOST_NOISE = 3.1
#: A method must promise this much to be worth its memory, or its code.
_LEAST_GAIN = 1.1
_MOST_HEIGHTS = 5
PRECISIONS = ("float32", "bfloat16")


@dataclass(frozen=True)
class Allowed:
    """How a user lets layers depart from a direct sum of float32."""

    winograd: bool = True
    precision: str = "float32"

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            raise ValueError(f"precision must be one of {PRECISIONS}, not {self.precision!r}")


USUAL = Allowed()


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


def options(
    cpu: Cpu,
    layer: Layer,
    outputs: Sequence[int],
    allowed: Allowed,
    dynamic: bool = False,
    nonzero: float = 1,
) -> list[Layer]:
    """`layer` with each method that suits it, and that method's panels; the quickest first.

    If it is `dynamic`, `outputs` are only likely extents. If only a share of its input is likely to
    be `nonzero`, and its weights are finite, it may skip the rest.
    """
    if special := _special(cpu, layer, outputs):
        return [special]
    cpu = costs.for_tile(cpu, layer)

    def paneled(option: Layer) -> Layer:
        panels = choose_panels(cpu, layer.outputs // layer.groups, rows_of(option, outputs))
        return option._replace(lanes=panels.lanes, vectors=panels.vectors)

    def cycles(option: Layer) -> float:
        return costs.cycles(cpu, option, outputs, nonzero) * (_LEAST_GAIN if option.cuts else 1)

    found = [paneled(layer)]
    if allowed.precision == "bfloat16" and cpu.dot_bfloat16 and layer.inputs % 2 == 0:
        found = [
            x._replace(operand_dtype=words.BFLOAT16) if may_be_narrow(cpu, x) else x for x in found
        ]
    if allowed.winograd and layer.method == "direct" and not layer.quantized_input:
        found += [x for x in map(paneled, _tilings(layer)) if _fits(cpu, x, outputs, dynamic)]
    if nonzero < 1:  # of equals it comes first, since it may always take the tile
        found[:0] = _skipping(cpu, found[0], outputs)
    found.sort(key=cycles)
    labelled: dict[str, Layer] = {}
    for each in found:
        each = each._replace(method="adaptive") if dynamic and _is_heavy(each) else each
        labelled.setdefault(each.label, each)
    return list(labelled.values())


def knobs(cpu: Cpu, options: Sequence[Layer]) -> dict[str, list[float]]:
    """The fields of a layer's `options` that a tuner may set, with the likeliest values first.

    0 is the rule's.
    """
    layer, found = options[0], dict[str, list[float]]()
    if not (layer.is_flat or layer.format.block or layer.lanes == 1):
        most = min(widest_panel(cpu), ceil_div(layer.panels.columns, layer.lanes))
        others = (n for n in range(min(2, most), most + 1) if {n} != {x.vectors for x in options})
        found["vectors"] = [0, *sorted(others, key=lambda n: abs(n - layer.vectors) or most)]
        found["height"] = [0, *range(most_rows(cpu, layer.vectors), 3, -1)][:_MOST_HEIGHTS]
    return found | {"share": [0, 0.7, 0.15, 2]}


def _skipping(cpu: Cpu, layer: Layer, outputs: Sequence[int]) -> Iterator[Layer]:
    """`layer` as a sparse one, with each width of a panel that gains on half zeros."""
    is_plain = layer.method == "direct" and layer.groups == 1 and layer.operand_dtype == "float32"
    if is_plain and not layer.quantized_input and math.prod(outputs) >= sparse.LEAST_ROWS:
        for vectors in dict.fromkeys([layer.vectors, *range(2, widest_panel(cpu) + 1)]):
            option = layer._replace(sparse=True, vectors=vectors)
            if costs.sparse_time(cpu, option, 0.5) * _LEAST_GAIN < 1:
                yield option


def _tilings(layer: Layer) -> Iterator[Layer]:
    """With Winograd's method along one axis or two."""

    def along(kernel: int, stride: int, dilation: int) -> Iterator[Transform]:
        yield PLAIN
        for points in PAIRS if 1 in (stride, dilation) and kernel > stride else ():
            cuts = (
                Cut(Transform(points + 1 - n, n), kernel, stride, dilation)
                for n in range(2, points)
            )
            best = min(cuts, key=lambda cut: cut.products / cut.transform.outputs)
            if best.products < kernel * best.transform.outputs:
                yield best.transform

    for each in itertools.product(*map(along, layer.kernel, layer.strides, layer.dilation)):
        if 1 <= sum(transform != PLAIN for transform in each) <= 2:
            yield layer.tiled(tuple((transform.outputs, transform.taps) for transform in each))


def _fits(cpu: Cpu, layer: Layer, outputs: Sequence[int], dynamic: bool) -> bool:
    """Whether a tiling keeps within the limits on error and on memory."""
    cuts, inputs = layer.cuts, layer.inputs // layer.groups
    noise = math.prod(cut.pieces * (1 if cut.is_plain else cut.transform.noise) for cut in cuts)
    return (
        (layer.method in SQUARES or noise <= _MOST_NOISE * layer.taps)
        and layer.depth <= _MOST_GROWTH * layer.taps * inputs
        and 4 * costs.points_per_pixel(layer) * costs.least_box(layer, outputs)
        <= _MOST_SCRATCH * cpu.cache_bytes
        and (layer.method in SQUARES or not (dynamic and _is_heavy(layer)))
    )


def _is_heavy(layer: Layer) -> bool:
    """Whether a small image would wait for its points. A 3×3 layer then stores only its taps."""
    return bool(layer.cuts) and 4 * layer.size > _MOST_POINT_BYTES


def _special(cpu: Cpu, layer: Layer, outputs: Sequence[int]) -> Layer | None:
    """`layer` with its panels, if those are not the usual tile's."""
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
    return None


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
        and not (layer.quantized_input or layer.storage or layer.rounds_operands)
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
