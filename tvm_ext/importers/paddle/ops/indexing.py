"""The ops that pick, repeat or reorder elements."""

from relay_ops.graph import extents, stock
from relay_ops.graph.nodes import Node

from ... import tensors
from ...recipes import control, indexing, ordering
from ...tensors import shape, static, tensor_of
from ..converters import PaddleOp, converter


@converter("gather", "index_select", lod_from=None)
def _gather(node: PaddleOp) -> Node:
    indices, is_gather = node.tensor("Index"), node.operation.kind == "gather"
    axis = node.constant("axis", "Axis", 0) if is_gather else node.attribute("dim", 0)
    if tensors.rank(indices) == 2:  # a column
        indices = tensors.squeeze(indices, [1])
    return indexing.take(node.tensor(), indices, axis)


@converter("gather_nd", lod_from=None)
def _gather_nd(node: PaddleOp) -> Node:
    return indexing.gather(node.tensor(), node.tensor("Index"), "tuples")


@converter("where", lod_from=None)
def _where(node: PaddleOp) -> Node:
    x, y = node.tensor("X"), node.tensor("Y")
    tensors.expect_same_dtype(x, y)
    return stock.where(tensors.cast(node.tensor("Condition"), "bool"), x, y)


@converter("flip", lod_from=None)
def _flip(node: PaddleOp) -> Node:
    x = node.tensor()
    for axis in tensors.axes(x, node.integers("axis")):
        x = control.reversed_along(x, axis)
    return x


@converter("roll", lod_from=None)
def _roll(node: PaddleOp) -> Node:
    axes, shifts = node.integers("axis", []), node.extents("shifts", "ShiftsTensor")
    x = node.tensor() if axes else tensors.reshape(node.tensor(), [-1])
    if len(shifts) != max(len(axes), 1):
        raise ValueError(f"{len(shifts)} shifts do not fit the axes {axes}")
    for axis, shift in zip((tensors.axis(x, at) for at in axes or [0]), shifts, strict=True):
        places = tensors.count_to(extent := shape(x)[axis]) - tensor_of([shift])
        x = stock.take(x, stock.floor_mod(places, tensor_of([extents.maximum(extent, 1)])), axis)
    return x if axes else tensors.reshape(x, shape(node.tensor()))


@converter("tile", lod_from=None)
def _tile(node: PaddleOp) -> Node:
    x, repeats = node.tensor(), node.extents("repeat_times", "RepeatTimes", "repeat_times_tensor")
    spare = len(repeats) - tensors.rank(x)
    return indexing.tile(stock.expand_dims(x, 0, spare) if spare > 0 else x, [1] * -spare + repeats)


@converter("top_k_v2", outputs=["Out", "Indices"], lod_from=None)
def _top_k(node: PaddleOp) -> list[Node]:
    k = tensors.elements(node.tensor("K")) if node.has("K") else [node.attribute("k", 1)]
    return ordering.top_k(
        node.tensor(), k, node.attribute("axis", -1), node.attribute("largest", True)
    )


@converter("unbind", lod_from=None)
@converter("unstack", outputs=["Y"], lod_from=None)
def _unbind(node: PaddleOp) -> list[Node]:
    x = node.tensor()
    axis, count = (
        tensors.axis(x, node.attribute("axis", 0)),
        sum(map(len, node.operation.outputs.values())),
    )
    if not static(shape(x)[axis]) or shape(x)[axis] != count:
        raise ValueError(f"axis {axis} of {tensors.shown(shape(x))} does not have {count} parts")
    return [stock.take(x, stock.const(at), axis) for at in range(count)]
