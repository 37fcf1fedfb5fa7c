"""The CPU schedules of convolutions: with packed weights, and with weights that are inputs."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from ...activation.compute import Activation
from ...builder.lowering import LoopNest, loop_nest
from ...builder.nest import Array, Nest
from ...builder.views import Output, View
from ...scalar import known
from ...targets.cpu import Cpu
from ...vectors import constant
from .. import costs, methods
from ..compute import Pick
from ..layers import Layer
from . import kernel
from .patches import Run, Source

#: The rows of the register tile, and the share of the cache that a box takes.
_KNOBS = {"rows": (0, 4, 5, 6, 8), "share": (0, 0.1, 0.5, 1.0)}


@loop_nest(None, **_KNOBS)
def packed(
    nest: Nest,
    cpu: Cpu,
    data: View,
    weights: View,
    scale: View | None,
    shift: View | None,
    residual: View | None,
    *others: Any,
    layers: Sequence[tuple[Any, ...]],
    picks: Sequence[Pick],
    repeat: int,
    planar: bool,
    before: Activation,
    **knobs: Any,
) -> None:
    """See `kernel`."""
    *parts, output = data, *others
    batch, *extents = parts[0].shape
    runs = [
        Run(parts[part].array, parts[part].shape[1 if planar else -1], *rest)
        for part, *rest in picks
    ]
    source = Source(
        runs, extents[1:] if planar else extents[:-1], planar, repeat, scale, shift, before
    )
    chain = list(itertools.starmap(Layer, layers))
    kernel.run(nest, cpu, chain, weights.array, source, batch, residual, output, **knobs)


def unpacked(describe: Callable[..., Layer]) -> LoopNest:
    """The schedule of an op whose layer `describe(data, weight, **attributes)` gives."""

    def applies(data: View, weight: View, _: View | None, **__: Any) -> bool:
        return data.dtype == "float32" and known(*weight.shape) and all(weight.shape)

    def emit(
        nest: Nest,
        cpu: Cpu,
        data: View,
        weight: View,
        bias: View | None,
        output: Output,
        *,
        rows: int,
        share: float,
        **attributes: Any,
    ) -> None:
        batch, *extents, _ = data.shape
        layer, repeat = methods.channelwise(describe(data, weight, **attributes))
        channels = layer.inputs // repeat
        layer, *_ = methods.options(
            cpu, layer, costs.usual(output.shape[1:-1]), methods.Allowed(winograd=False)
        )
        source = Source([Run(data.array, channels, 0, channels)], extents, repeat=repeat)
        packed = _pack(nest, layer, weight, bias)
        kernel.run(nest, cpu, [layer], packed, source, batch, None, output, rows, share)

    return LoopNest(emit, _KNOBS, applies)


def _pack(nest: Nest, layer: Layer, weight: View, bias: View | None) -> Array:
    """`Layer.pack`, at run time."""
    packed, shape = nest.scratch(layer.size, "float32", "packed"), layer.panels

    def copy(target: Any, pitch: int, column: Any, lanes: int) -> None:
        nest.store(
            packed,
            target,
            constant(0, "float32", lanes) if bias is None else bias.load(column, lanes),
        )
        for row in nest.range(layer.depth):
            nest.store(
                packed, target + (1 + row) * pitch, weight.load(row * layer.outputs + column, lanes)
            )

    if layer.is_flat:
        for column, lanes in nest.sweep(layer.outputs, layer.lanes):
            copy(column, layer.outputs, column, lanes)
        return packed
    for group in nest.range(layer.groups):
        for panel in nest.range(shape.count):
            for vector in nest.range(shape.vectors):
                target = (group * shape.count + panel) * (
                    1 + layer.depth
                ) * shape.width + vector * shape.lanes
                copy(
                    target,
                    shape.width,
                    group * shape.columns + shape.column(panel, vector),
                    shape.lanes,
                )
    return packed
