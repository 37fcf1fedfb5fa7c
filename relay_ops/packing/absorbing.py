"""What a layer absorbs: its epilogue, and the prologue of its input."""

import math
from typing import Any

import numpy as np

from topi_ext.conv.layers import CHANNELWISE, DYNAMIC
from topi_ext.scalar import ceil_div, known

from ..graph import extents, vocabulary
from ..graph.nodes import Node, const, order_of, reshape, stock
from ..graph.rewriting import Graph, rule
from ..ops.copy.slice import slice_op
from ..rewrite import channels
from ..rewrite.pools import is_static_pad
from ..rewrite.roundings import is_rounded
from .pending import PendingKernel

#: Each run of channels is a loop to compile; a tensor of more is put together first.
_MOST_PICKS = 12
#: With more channels than this, a transposition in squares is quicker than one while staging.
_MOST_PLANES = 4
#: A sum starts from its bias. A larger shift would round each of its terms, so it comes last.
_LARGEST_BIAS = 4096
#: How a constant operand becomes a term or a factor.
_TERMS: dict[str, np.ufunc] = {
    "add": np.positive,
    "subtract": np.negative,
    "multiply": np.positive,
    "divide": np.reciprocal,
}


def per_channel(node: Node, like: Node) -> np.ndarray | None:
    """A constant that varies along the last axis at most, as a vector."""
    if node.value is None or node.rank > like.rank or node.value.size != math.prod(node.shape[-1:]):
        return None
    fits = like.rank > 0 and known(like.shape[-1]) and node.value.size in (1, like.shape[-1])
    return np.broadcast_to(node.value.ravel(), like.shape[-1:]) if fits else None


def _line(node: Node) -> tuple[Node, Any, Any] | None:
    """`node` as data times a finite vector, or plus one: (data, scale, shift)."""
    if node.op not in _TERMS:
        return None
    commutes = node.op in ("add", "multiply")
    for data, other in (node.inputs, node.inputs[::-1]) if commutes else [node.inputs]:
        if (given := per_channel(other, data)) is None:
            continue
        with np.errstate(all="ignore"):
            vector = _TERMS[node.op](given)
        if np.isfinite(vector).all() and np.isfinite(given).all():
            if node.op in ("add", "subtract"):
                return data, np.ones_like(vector), vector
            return data, vector, np.zeros_like(vector)
    return None


@rule(*_TERMS)
def epilogue(node: Node) -> Node | None:
    """A scale or shift goes into the weights, and another term becomes the residual."""
    if node.dtype != "float32":
        return None
    if (
        (line := _line(node))
        and (pending := PendingKernel.sole(line[0]))
        and not pending.layer.activation
    ):
        (_, scale, shift), stage = line, pending.stages[-1]
        if node.op in ("add", "subtract"):
            small = max(abs(shift).max(), abs(stage.bias).max()) <= _LARGEST_BIAS
            return pending.node_with(node, bias=stage.bias + shift) if small else None
        if pending.residual is None and not (node.op == "divide" and is_rounded(node)):
            return pending.node_with(node, factor=scale, bias=stage.bias * scale)
    for data, other in (node.inputs, node.inputs[::-1]) if node.op == "add" else ():
        if (pending := PendingKernel.sole(data)) and _may_be_residual(other, data, pending):
            return pending.node_with(node, residual=other)
    return None


@rule("ext.activation")
def activation(node: Node) -> Node | None:
    """It is applied to the registers."""
    pending = PendingKernel.sole(node.inputs[0])
    if pending is None or pending.layer.activation:
        return None
    layer = pending.layer._replace(activation=node.attributes["activation"])
    return pending.node_with(node, layer=layer)


def _may_be_residual(term: Node, data: Node, pending: PendingKernel) -> bool:
    wide = term.dtype == "float32" and term.op != "ext.dequantize"  # integers suit an epilogue
    is_free = not (pending.residual or pending.layer.activation)
    return wide and is_free and extents.same_shape(data.shape, term.shape)


@rule("ext.activation", *_TERMS)
def before_reshape(node: Node) -> Node | None:
    """What a layer could absorb, but for a reshape in between, comes first."""
    for at, view in enumerate(node.inputs):
        if view.op not in vocabulary.RESHAPES or view.is_sized_by_itself or len(view.readers) > 1:
            continue
        data, others = view.inputs[0], [*node.inputs[:at], *node.inputs[at + 1 :]]
        pending = PendingKernel.sole(data)
        if (
            not pending
            or pending.layer.activation
            or not extents.same_shape(view.shape, node.shape)
        ):
            continue
        keeps_rows = extents.same_shape(data.shape[-1:], view.shape[-1:])
        if (keeps_rows or not others) and all(
            per_channel(each, view) is not None for each in others
        ):
            others = [reshape(each, each.shape[-1:]) for each in others]
        elif node.op == "add" and _may_be_residual(others[0], view, pending):
            others = [reshape(each, data.shape) for each in others]
        else:
            continue
        return reshape(node.on(*others[:at], data, *others[at:]), node.shape)
    return None


def merge_siblings(graph: Graph) -> None:
    """Pointwise layers of one input become one, whose parts the next kernels read in place."""
    families: dict[Any, list[Node]] = {}
    for node in graph.nodes():
        pending = PendingKernel.of(node) if node.op == "pending" else None
        if (
            pending
            and pending.layer.is_pointwise
            and pending.layer.groups == 1
            and not pending.residual
        ):
            families.setdefault((pending.parts[0], pending.layer._replace(outputs=0)), []).append(
                node
            )
    for family in (each for each in families.values() if len(each) > 1):
        stages = [PendingKernel.of(each).stages[0] for each in family]
        stage = stages[0].of_outputs(
            lambda key: np.concatenate([getattr(each, key) for each in stages], -1)
        )
        whole, start = PendingKernel.alone(stage, family[0].inputs[0]).node(family[0]), 0
        whole.layers = tuple(name for each in family for name in each.layers)
        for each in family:
            end = start + each.shape[-1]
            part = slice_op(whole, starts=(start,), ends=(end,), steps=(1,), axes=(each.rank - 1,))
            graph.replace(each, part)
            start = end


@rule("pending")
def padding(node: Node) -> Node | None:
    """Zeros around the image."""
    pending = PendingKernel.of(node)
    pad, layer = pending.whole_input, pending.layer
    if pad is None or pad.op != "nn.pad" or (pending.is_prepared and pending.repeat == 1):
        return None
    if not layer.kernel or layer.method in ("transposed", "max") or isinstance(layer.padding, str):
        return None
    if not is_static_pad(pad):
        return None
    widths = np.array(pad.attributes["pad_width"])
    zero = layer.quantized_input[1] if layer.quantized_input else 0
    zeros = pad.attributes["pad_mode"] == "constant" and pad.inputs[1].number == zero
    if not zeros or widths[[0, -1]].any():
        return None
    wider = tuple((widths[1:-1].T.ravel() + layer.padding).tolist())
    return pending.node_with(node, layer=layer._replace(padding=wider), parts=pad.inputs[:1])


@rule("pending")
def idle_taps(node: Node) -> Node | None:
    """Taps that meet only padding are dropped, as on an image of one row, or far dilated."""
    pending = PendingKernel.of(node)
    layer, shape = pending.layer, pending.parts[0].shape
    if layer.method not in ("direct", "depthwise") or layer.quantized_input or not layer.kernel:
        return None
    sizes = shape[2:] if pending.planar else shape[1:-1]
    if not (known(*sizes) and all(sizes)):
        return None
    kept, befores, afters = [], [], []
    for axis in layer.axes(sizes):
        last = axis.start(axis.outputs - 1)
        excess = (axis.kernel - 1) * axis.dilation - axis.before - (axis.extent - 1)
        early, late = (
            min(ceil_div(max(idle, 0), axis.dilation), pad // axis.dilation)
            for idle, pad in ((-last, axis.before), (excess, axis.after))
        )
        kept.append(slice(early, max(axis.kernel - late, 0)))
        befores.append(axis.before - early * axis.dilation)
        afters.append(axis.after - late * axis.dilation)
    weight = pending.stages[-1].weight[tuple(kept)]
    if (kernel := weight.shape[:-2]) == layer.kernel or not weight.size:
        return None
    layer = layer._replace(kernel=kernel, padding=(*befores, *afters))
    return pending.node_with(node, layer=layer, weight=weight)


@rule("pending")
def prologue(node: Node) -> Node | None:
    """An activation, a shift and a scale, which are applied as the input is staged."""
    pending = PendingKernel.of(node)
    data = pending.whole_input
    if data is None or len(data.readers) > 1 or pending.repeat > 1 or pending.layer.method == "max":
        return None
    if pending.layer.quantized_input or pending.layer.format.block:
        return None
    changed = _activated(pending, data) or _scaled(pending, data) or _gated(pending, data)
    return changed.node(node) if changed else None


def _activated(pending: PendingKernel, data: Node) -> PendingKernel | None:
    if data.op != "ext.activation" or pending.is_prepared:
        return None
    source = data.inputs[0]
    while line := _line(source):
        source = line[0]
    if len(source.readers) == 1 and source.op not in ("concatenate", "pending", "input"):
        return None  # it joins its producer
    return pending.changed(parts=data.inputs, before=data.attributes["activation"])


def _scaled(pending: PendingKernel, data: Node) -> PendingKernel | None:
    """By constants. A last scale goes into the weights; a shift in the bias could cancel digits."""
    if not (line := _line(data)):
        return None
    (source, scale, shift), layer = line, pending.layer
    if data.op in ("add", "subtract"):
        if pending.scale is not None:
            return None
    elif layer.method == "direct" and layer.groups == 1 and not pending.is_prepared:
        return pending.changed(parts=[source], weight=pending.stages[0].weight * scale[:, None])
    elif pending.scale is not None:
        only_shifts = pending.scale.value is not None and (pending.scale.value == 1).all()
        if not only_shifts or data.op == "divide":
            return None
        return pending.changed(parts=[source], scale=const(scale, "float32"))
    scale, shift = (const(each, "float32") for each in (scale, shift))
    return pending.changed(parts=[source], scale=scale, shift=shift)


def _gated(pending: PendingKernel, data: Node) -> PendingKernel | None:
    """By a vector for each image, as in a squeeze and excitation."""
    if data.op != "multiply" or pending.scale is not None or data.rank <= 2:
        return None
    for source, gate in (data.inputs, data.inputs[::-1]):
        if source.rank == data.rank and extents.same(source.shape[-1], data.shape[-1]):
            batch, count = source.shape[0], data.shape[-1]
            if extents.same_shape(gate.shape, [batch, *[1] * (data.rank - 2), count]):
                return pending.changed(parts=[source], scale=reshape(gate, [batch, count]))
    return None


@rule("pending")
def in_place(node: Node) -> Node | None:
    """Channels are read where they were computed. A shuffle of them goes into the weights."""
    pending = PendingKernel.of(node)
    data, stage = pending.whole_input, pending.stages[0]
    if data is None or len(pending.stages) > 1 or stage.layer.quantized_input == DYNAMIC:
        return None
    if stage.layer.format.block:
        return None
    if order_of(data) == (0, *range(2, data.rank), 1):
        few = data.shape[-1] <= _MOST_PLANES and stage.layer.kernel and not pending.is_prepared
        return pending.node_with(node, parts=data.inputs, planar=True) if few else None
    found = channels.origins(data)
    parts, picks = channels.as_picks(found)
    order = channels.in_memory_order(found)
    sorted_parts, sorted_picks = channels.as_picks([found[at] for at in order])
    channelwise = stage.layer.method in CHANNELWISE and not pending.residual
    movable = not (pending.scale or pending.shift) and (channelwise or stage.layer.groups == 1)
    if movable and len(sorted_picks) < len(picks) and len(sorted_picks) <= _MOST_PICKS:
        pending = pending.changed(parts=sorted_parts, picks=sorted_picks)
        order = [at * pending.repeat + copy for at in order for copy in range(pending.repeat)]
        if not channelwise:
            return pending.node_with(node, weight=stage.weight[..., order, :])
        sorted_stage = stage.of_outputs(lambda key: getattr(stage, key)[..., order])
        result = pending.node_with(node, stages=[sorted_stage])
        result.layers = node.layers
        back = const(np.argsort(order), "int32")
        return stock("take", result, back, axis=node.rank - 1, batch_dims=0, mode="clip")
    if parts == [data] or len(picks) > _MOST_PICKS:
        return None
    return pending.node_with(node, parts=parts, picks=picks)
