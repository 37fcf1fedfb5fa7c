"""What a layer takes in of the ops behind it and ahead of it."""

import math
from typing import Any

import numpy as np

from topi_ext.builder.scalar import known
from topi_ext.conv.layers import CHANNELWISE

from ..ops.copy.slice import slice_op
from . import channels, extents
from .drafts import Draft, Stage
from .graph import Graph, rule
from .nodes import Node, const, reshape, stock

#: Each run of channels is a loop to compile; a tensor of more is put together first.
_MOST_PICKS = 12
#: With more channels than this, a transposition in squares is quicker than one while staging.
_MOST_PLANES = 4


def _per_channel(node: Node, like: Node) -> np.ndarray | None:
    """A constant that varies along the last axis at most, as a vector."""
    if node.value is None or node.rank > like.rank or node.value.size != math.prod(node.shape[-1:]):
        return None
    fits = known(like.shape[-1]) and node.value.size in (1, like.shape[-1])
    return np.broadcast_to(node.value.ravel(), like.shape[-1:]) if fits else None


def _line(node: Node) -> tuple[Node, Any, Any] | None:
    """`node` as data, times a finite vector, plus a vector."""
    if node.op not in ("add", "subtract", "multiply", "divide"):
        return None
    for data, other in [node.inputs] + [node.inputs[::-1]] * (node.op in ("add", "multiply")):
        if (vector := _per_channel(other, data)) is None:
            continue
        with np.errstate(all="ignore"):
            vector = {"subtract": np.negative, "divide": np.reciprocal}.get(node.op, np.positive)(
                vector
            )
        if np.isfinite(vector).all():
            adds = node.op in ("add", "subtract")
            return (
                (data, np.ones_like(vector), vector)
                if adds
                else (data, vector, np.zeros_like(vector))
            )
    return None


@rule("add", "subtract", "multiply", "divide")
def behind(node: Node) -> Node | None:
    """A scale or shift goes into the weights, and another term becomes the residual."""
    if (line := _line(node)) and (draft := Draft.sole(line[0])) and not draft.layer.activation:
        (_, scale, shift), stage = line, draft.stages[-1]
        if (scale == 1).all():
            return draft.changed(bias=stage.bias + shift).node(node)
        if draft.residual is None:
            return draft.changed(weight=stage.weight * scale, bias=stage.bias * scale).node(node)
    for data, other in (node.inputs, node.inputs[::-1]) if node.op == "add" else ():
        draft = Draft.sole(data)
        if (
            draft
            and not (draft.residual or draft.layer.activation)
            and extents.same_shape(data.shape, other.shape)
        ):
            return draft.changed(residual=other).node(node)
    return None


@rule("ext.activation")
def activation(node: Node) -> Node | None:
    """It is applied to the registers."""
    draft = Draft.sole(node.inputs[0])
    if draft is None or draft.layer.activation:
        return None
    return draft.changed(layer=draft.layer._replace(activation=node.attributes["activation"])).node(
        node
    )


def merge_siblings(graph: Graph) -> None:
    """Pointwise layers of one input become one, whose parts the next kernels read in place."""
    families: dict[Any, list[Node]] = {}
    for node in graph.nodes():
        draft = Draft.of(node) if node.op == "draft" else None
        if draft and draft.layer.is_pointwise and draft.layer.groups == 1 and not draft.residual:
            families.setdefault((draft.parts[0], draft.layer._replace(outputs=0)), []).append(node)
    for family in (each for each in families.values() if len(each) > 1):
        stages = [Draft.of(each).stages[0] for each in family]
        weight, bias = (
            np.concatenate([getattr(s, key) for s in stages], -1) for key in ("weight", "bias")
        )
        stage = Stage(stages[0].layer._replace(outputs=len(bias)), weight, bias)
        whole, start = Draft.alone(stage, family[0].inputs[0]).node(family[0]), 0
        whole.layers = tuple(name for each in family for name in each.layers)
        for each in family:
            end = start + each.shape[-1]
            graph.replace(
                each,
                slice_op(whole, starts=(start,), ends=(end,), steps=(1,), axes=(each.rank - 1,)),
            )
            start = end


@rule("draft")
def padding(node: Node) -> Node | None:
    """Zeros around the image."""
    draft = Draft.of(node)
    pad, layer = draft.whole_input, draft.layer
    if (
        pad is None
        or pad.op != "nn.pad"
        or not layer.kernel
        or layer.method in ("transposed", "max")
        or (draft.is_prepared and draft.repeat == 1)
    ):
        return None
    widths = np.array(pad.attributes["pad_width"])
    zeros = pad.attributes["pad_mode"] == "constant" and pad.inputs[1].number == 0
    if not zeros or isinstance(layer.padding, str) or widths.min() < 0 or widths[[0, -1]].any():
        return None
    wider = tuple((widths[1:-1].T.ravel() + layer.padding).tolist())
    return draft.changed(layer=layer._replace(padding=wider), parts=pad.inputs[:1]).node(node)


@rule("draft")
def ahead(node: Node) -> Node | None:
    """An activation, a shift and a scale, which are applied as the input is staged."""
    draft = Draft.of(node)
    data = draft.whole_input
    if data is None or len(data.readers) > 1 or draft.repeat > 1 or draft.layer.method == "max":
        return None
    if data.op == "ext.activation" and not draft.is_prepared:
        source = data.inputs[0]
        while line := _line(source):
            source = line[0]
        if len(source.readers) > 1 or source.op in (
            "concatenate",
            "draft",
            "input",
        ):  # else it joins its producer
            return draft.changed(parts=data.inputs, before=data.attributes["activation"]).node(node)
    elif (line := _line(data)) and (draft.scale is None or draft.scale.value is not None):
        source, scale, shift = line
        old_scale, old_shift = (
            usual if each is None else each.value
            for each, usual in ((draft.scale, 1), (draft.shift, 0))
        )
        layer, stage = draft.layer, draft.stages[0]
        if not (
            draft.is_prepared
            or layer.groups > 1
            or layer.method != "direct"
            or (shift.any() and any(layer.padding))
        ):
            bias = stage.bias + (shift @ stage.weight).reshape(-1, layer.outputs).sum(0)
            return draft.changed(
                parts=[source], weight=stage.weight * scale[:, None], bias=bias
            ).node(node)
        scale, shift = (
            const(scale * old_scale, "float32"),
            const(shift * old_scale + old_shift, "float32"),
        )
        return draft.changed(parts=[source], scale=scale, shift=shift).node(node)
    elif data.op == "multiply" and draft.scale is None and data.rank > 2:
        for source, gate in (data.inputs, data.inputs[::-1]):
            row = [source.shape[0], *[1] * (data.rank - 2), data.shape[-1]] if source.rank else ()
            if (
                source.rank == data.rank
                and extents.same_shape(gate.shape, row)
                and extents.same(source.shape[-1], data.shape[-1])
            ):
                return draft.changed(parts=[source], scale=reshape(gate, [row[0], row[-1]])).node(
                    node
                )
    return None


@rule("draft")
def in_place(node: Node) -> Node | None:
    """Channels are read where they were computed. A shuffle of them goes into the weights."""
    draft = Draft.of(node)
    data, stage = draft.whole_input, draft.stages[0]
    if data is None or len(draft.stages) > 1:
        return None
    if data.op == "transpose" and data.attributes["axes"] == (0, *range(2, data.rank), 1):
        few = data.shape[-1] <= _MOST_PLANES and stage.layer.kernel and not draft.is_prepared
        return draft.changed(parts=data.inputs, planar=True).node(node) if few else None
    found = channels.origins(data)
    parts, picks = channels.as_picks(found)
    order = channels.in_memory_order(found)
    sorted_parts, sorted_picks = channels.as_picks([found[at] for at in order])
    channelwise = stage.layer.method in CHANNELWISE and not draft.residual
    movable = not draft.is_prepared and (channelwise or stage.layer.groups == 1)
    if movable and len(sorted_picks) < len(picks) and len(sorted_picks) <= _MOST_PICKS:
        draft = draft.changed(parts=sorted_parts, picks=sorted_picks)
        if not channelwise:
            return draft.changed(weight=stage.weight[..., order, :]).node(node)
        result = draft.changed(weight=stage.weight[..., order], bias=stage.bias[order]).node(node)
        result.layers = node.layers
        return stock(
            "take",
            result,
            const(np.argsort(order), "int32"),
            axis=node.rank - 1,
            batch_dims=0,
            mode="clip",
        )
    if parts == [data] or len(picks) > _MOST_PICKS:
        return None
    return draft.changed(parts=parts, picks=picks).node(node)
