"""Choosing each layer's method and tile, and which layers share a kernel."""

import dataclasses
import math

import numpy as np

from topi_ext.builder.checks import requirements_of
from topi_ext.conv import costs, methods
from topi_ext.conv.layers import CHANNELWISE, DYNAMIC, Layer
from topi_ext.layout import channels_last
from topi_ext.scalar import fold, known, product
from topi_ext.targets.cpu import Cpu
from topi_ext.window import Slide

from ..graph.nodes import Node
from ..graph.rewriting import Graph, Rule, rule
from ..rewrite import channels
from . import choices, narrow, zeros
from .pending import PendingKernel, Stage

#: The code of a max pool in a chain grows with its taps.
_MOST_TAPS = 9


def _as_layer(pool: Node) -> PendingKernel | None:
    """A small max pool of a channels-last image, as a layer."""
    (data,), window = pool.inputs, pool.attributes["window"]
    last = window.layout == channels_last(window.rank)
    if pool.dtype not in ("float32", "int8", "uint8") or not last or not known(data.shape[-1]):
        return None
    if not window.kernel or math.prod(window.kernel) > _MOST_TAPS or not data.shape[-1]:
        return None
    with requirements_of("max_pool"):
        axes = [axis for axis in window.axes(data.shape).values() if isinstance(axis, Slide)]
    starts, ends = [axis.before for axis in axes], [axis.after for axis in axes]
    if window.ceil_mode:
        ends = [
            fold(axis.start(axis.outputs - 1) + (axis.kernel - 1) * axis.dilation + 1 - axis.extent)
            for axis in axes
        ]
    if not known(*starts, *ends) or any(axis.dilation > 1 for axis in axes):
        return None
    padding = tuple(max(each, 0) for each in (*starts, *ends))
    if any(pad >= size for pad, size in zip(padding, window.kernel * 2, strict=True)):
        return None  # a window may be empty
    count, strides = data.shape[-1], tuple(axis.stride for axis in axes)
    layer = Layer("max", count, count, window.kernel, strides, padding, (1,) * window.rank, count)
    if pool.dtype != "float32":
        layer = layer._replace(quantized_input=(pool.dtype, 0), quantized_output=(pool.dtype, 0))
    return PendingKernel.alone(Stage.plain(layer, np.zeros((0, count), "float32")), data)


@rule("ext.max_pool")
def pool_of_parts(node: Node) -> Node | None:
    """As a layer, a pool can read the parts of a concatenation in place."""
    pending = _as_layer(node)
    if pending is None:
        return None
    parts, _ = channels.as_picks(channels.origins(node.inputs[0]))
    return pending.node(node) if len(parts) > 1 else None


def _described(layer: Layer, node: Node) -> str:
    """A line that tells the last `layer` of `node` from those that may need other choices."""
    pixels = ",".join(str(each) if known(each) else "?" for each in node.shape[:-1])
    return f"{layer.description} [{pixels}]"


def choose_methods(graph: Graph, cpu: Cpu, allowed: methods.Allowed) -> None:
    """Give each pending kernel the quickest method for its layer, and that method's tile."""
    for node in (each for each in graph.nodes() if each.op == "pending"):
        pending = PendingKernel.of(node)
        pixels = node.shape[1:-1] if not pending.layer.is_pointwise else [product(node.shape[:-1])]
        outputs = costs.usual(pixels)
        nonzero = zeros.nonzero_share(pending)
        found = methods.options(cpu, pending.layer, outputs, allowed, not known(*pixels), nonzero)
        options = {each.label: each for each in found}
        knobs: choices.Knobs = {"method": list(options), **methods.knobs(cpu, found)}
        rounds = pending.layer.rounds_inputs or allowed.precision != "float32"
        chosen = choices.decide(_described(pending.layer, node), [node], knobs, rounds)
        layer = options[chosen.pop("method")]
        layer = layer._replace(**{name: value for name, value in chosen.items() if value})
        if methods.skips_biases(layer) and not pending.stages[-1].bias.any():
            layer = layer._replace(biased=False)
        layer = narrow.stored_narrow(
            cpu, dataclasses.replace(pending.stages[-1], layer=layer), allowed
        )
        node.attributes["pending"] = pending.changed(layer=layer)


def joining(cpu: Cpu) -> Rule:
    """The rule that makes one kernel of a layer and its producers."""

    @rule("pending", "ext.max_pool")
    def join(node: Node) -> Node | None:
        pending = PendingKernel.of(node) if node.op == "pending" else _as_layer(node)
        data = (
            pending and not pending.is_prepared and len(pending.stages) == 1 and pending.whole_input
        )
        if not (pending and data and (earlier := PendingKernel.sole(data))) or earlier.residual:
            return None
        last, layer = earlier.layer, pending.layer
        if layer.quantized_input == DYNAMIC:
            return None
        if layer.method in CHANNELWISE:
            dense = (last.method == "direct" or last.cuts) and last.groups == 1
            fits = dense and len(earlier.stages) == 1 and last.kernel
            # The boxes of a chain have edges that square tiles would cover badly.
            pays = sum(not cut.is_plain for cut in last.cuts) < 2
            pending = pending.changed(layer=layer._replace(lanes=last.lanes))
        else:
            # Between them lies more than stays in the cache, and all weights do stay.
            between = 4 * math.prod(costs.usual(data.shape[1:-1])) * last.outputs
            weights = 4 * sum(stage.layer.size for stage in (*earlier.stages, *pending.stages))
            pays = weights < cpu.cache_bytes / 4 < between
            fits = last.method in CHANNELWISE and layer.is_pointwise and layer.kernel
        if not fits:
            return None
        key = f"{_described(last, data)}, then {_described(layer, node)}"
        if not choices.decide(key, [data, node], {"fused": (pays, not pays)})["fused"]:
            return None
        stages = [*earlier.stages, *pending.stages]
        return earlier.node_with(node, stages=stages, residual=pending.residual)

    return join
