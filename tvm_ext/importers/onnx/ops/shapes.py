"""Converters of the ops that join, repeat or rearrange elements."""

import functools
from typing import Any

from relay_ops.graph import extents, stock
from relay_ops.graph.nodes import Node

from ... import tensors
from ...recipes import indexing, padding
from ...tensors import product, reshape, shape, static, tensor_of
from ..converters import OnnxNode, standard


def constant_axes(node: OnnxNode, index: int) -> list[int] | None:
    """The input or attribute `axes`."""
    axes = node.integers(index, "axes")
    if axes is not None and not static(*axes):
        raise ValueError("axes must be a constant")
    return axes


@standard("Identity")
def _identity(node: OnnxNode) -> Node:
    return node.inputs[0]


@standard("Dropout", "is_test ratio seed")
def _dropout(node: OnnxNode) -> Any:
    x, training = node.inputs[0], node.known(2)
    if training is not None and node.argument(1, "ratio") != 0:
        x = tensors.guarded(x, tensors.negated(training), "dropout: training_mode is not supported")
    if node.outputs == 1:
        return x
    kept = stock.const(True) if node.opset >= 10 else tensors.scalar(1, x)
    return [x, tensors.broadcast_to(kept, shape(x))]


@standard("Reshape", "allowzero shape")
def _reshape(node: OnnxNode) -> Node:
    wanted = node.integers(1, "shape")
    if wanted is None:
        raise ValueError("it needs a shape")
    return reshape(node.inputs[0], wanted, zero_copies=not node.attributes.get("allowzero"))


@standard("Flatten", "axis")
def _flatten(node: OnnxNode) -> Node:
    x, axis = node.inputs[0], node.attributes.get("axis", 1)
    axis = axis if axis == tensors.rank(x) else tensors.axis(x, axis)
    return reshape(x, [product(shape(x)[:axis]), product(shape(x)[axis:])])


@standard("Squeeze", "axes")
def _squeeze(node: OnnxNode) -> Node:
    x, old = node.inputs[0], shape(node.inputs[0])
    if axes := constant_axes(node, 1):
        return tensors.squeeze(x, axes)
    if dynamic := [each for each in old if not static(each)]:  # the rank cannot vary
        stays = stock.not_equal(tensor_of(dynamic), tensor_of([1]))
        x = tensors.guarded(x, stays, "squeeze: a dynamic extent is 1, which needs axes")
    return tensors.squeeze(x, [at for at, each in enumerate(old) if static(each) and each == 1])


@standard("Unsqueeze", "axes")
def _unsqueeze(node: OnnxNode) -> Node:
    x, axes = node.inputs[0], node.integers(1, "axes")
    if axes is None:
        raise ValueError("it needs axes")
    if static(*axes):
        return functools.reduce(stock.expand_dims, sorted(tensors.axes(x, axes, len(axes))), x)
    count = tensors.rank(x) + len(axes)
    listed = stock.floor_mod(tensor_of(axes), tensor_of([count]))
    places = tensors.count_to(count)
    column = stock.expand_dims(places, 1)
    added = stock.sum(stock.cast(listed < column, "int64"), 1)
    is_new = stock.any(stock.equal(listed, column), 1)
    sizes = stock.take(tensor_of([*shape(x), 1]), places - added, 0)
    return reshape(x, tensors.elements(stock.where(is_new, tensor_of([1]), sizes)))


@standard("Transpose", "perm")
def _transpose(node: OnnxNode) -> Node:
    backward = range(node.type().rank)[::-1]
    return tensors.transpose(node.inputs[0], node.attributes.get("perm", backward))


@standard("Concat", "axis")
def _concat(node: OnnxNode) -> Node:
    axis = node.required("axis") if node.opset >= 4 else node.attributes.get("axis", 1)
    return tensors.concatenate(node.inputs, axis)


@standard("Expand")
def _expand(node: OnnxNode) -> Node:
    x = node.inputs[0]
    return tensors.broadcast_to(x, extents.broadcast(shape(x), node.integers(1) or []))


@standard("Tile", since=6)
def _tile(node: OnnxNode) -> Node:
    return indexing.tile(node.inputs[0], node.integers(1) or [])


@standard("Pad", "mode paddings pads value")
def _pad(node: OnnxNode) -> Node:
    x, value = node.inputs[0], node.known(2)
    pads = node.integers(1, "paddings" if node.opset == 1 else "pads") or []
    listed = constant_axes(node, 3)
    axes = list(range(tensors.rank(x))) if listed is None else tensors.axes(x, listed)
    if len(pads) != 2 * len(axes):
        raise ValueError(f"{len(pads)} pads do not fit {len(axes)} axes")
    widths = {axis: (pads[at], pads[at + len(axes)]) for at, axis in enumerate(axes)}
    if value is None or extents.same_shape(shape(value), [0]):
        value = tensors.scalar(node.attributes.get("value", 0), x)
    everywhere = [widths.get(axis, (0, 0)) for axis in range(tensors.rank(x))]
    return padding.pad(x, everywhere, node.choice("mode", padding.MODES), value)


@standard("DepthToSpace SpaceToDepth", "blocksize mode")
def _move_blocks(node: OnnxNode) -> Node:
    x, side = node.inputs[0], node.required("blocksize")
    if tensors.rank(x) != 4 or side <= 0:
        raise ValueError(f"blocksize {side} does not fit shape {tensors.shown(shape(x))}")
    batch, channels, *sizes = shape(x)
    # From [batch, channel, row, row in block, column, column in block] to the order in depth.
    order = (
        [0, 3, 5, 1, 2, 4] if node.choice("mode", ("DCR", "CRD")) == "DCR" else [0, 1, 3, 5, 2, 4]
    )
    if node.op_type == "SpaceToDepth":
        rows, columns = (each // side for each in sizes)
        blocks = reshape(x, [batch, channels, rows, side, columns, side])
        deep = [batch, product([channels, side, side]), rows, columns]
        return reshape(stock.transpose(blocks, order), deep)
    spatial = [batch, channels // side**2, sizes[0], side, sizes[1], side]
    blocks = reshape(x, [spatial[at] for at in order])
    wide = [*spatial[:2], *(each * side for each in sizes)]
    return reshape(stock.transpose(blocks, [order.index(at) for at in range(6)]), wide)
