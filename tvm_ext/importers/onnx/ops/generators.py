"""Converters of the ops that make a tensor of little: constants, shapes, ranges and masks."""

import numpy as np

from relay_ops.graph import extents, nodes, stock
from relay_ops.graph.nodes import Node
from topi_ext.scalar import Int

from ... import tensors
from ...recipes import ordering, reductions
from ...tensors import along, cast, count_to, dtype, scalar, shape, tensor_of
from ..converters import OnnxNode, microsoft, standard
from ..dtypes import constant_of, dtype_named


@standard("Constant", "value value_float value_floats value_int value_ints")
def _constant(node: OnnxNode) -> Node:
    if len(node.attributes) != 1:
        raise ValueError(f"it needs one value, not {len(node.attributes)}")
    ((name, value),) = node.attributes.items()
    if name == "value":
        return constant_of(value)
    return nodes.const(np.array(value, "int64" if "int" in name else "float32"))


@standard("ConstantOfShape", "value")
def _constant_of_shape(node: OnnxNode) -> Node:
    value = node.attributes.get("value")
    fill = np.float32(0) if value is None else constant_of(value).value.reshape(())
    return tensors.broadcast_to(nodes.const(fill), node.integers(0) or [])


@standard("Shape", "start end")
def _shape(node: OnnxNode) -> Node:
    start, end = node.attributes.get("start", 0), node.attributes.get("end")
    return tensor_of(node.type().shape[start:end])


@standard("Size")
def _size(node: OnnxNode) -> Node:
    return stock.reshape(tensor_of([tensors.product(shape(node.inputs[0]))]), [])


@standard("Range", "stash_type")
def _range(node: OnnxNode) -> Node:
    node.choice("stash_type", (1,))
    return ordering.arange(*map(node.known, range(3)))


def _diagonals(x: Node) -> Node:
    """How far each element of the last two axes lies above the main diagonal."""
    if tensors.rank(x) < 2:
        raise ValueError(f"it needs a matrix, not shape {tensors.shown(shape(x))}")
    rows, columns = map(count_to, shape(x)[-2:])
    return columns - along(rows, 0, 2)


@standard("EyeLike", "dtype k")
def _eye_like(node: OnnxNode) -> Node:
    x, wanted = node.inputs[0], node.attributes.get("dtype")
    ones = stock.equal(_diagonals(x), tensor_of([node.attributes.get("k", 0)]))
    return cast(ones, dtype_named(wanted) if wanted else dtype(x))


@standard("Trilu", "upper")
@microsoft("Trilu", "upper", inputs=2)
def _trilu(node: OnnxNode) -> Node:
    x, k = node.inputs[0], tensor_of(node.integers(1) or [0])
    kept = _diagonals(x) >= k if node.attributes.get("upper", 1) else _diagonals(x) <= k
    return stock.where(kept, x, scalar(0, x))


def _is_hot(indices: Node, depth: Int, axis: int) -> Node:
    """Whether each place on a new `axis` is the one that `indices` name."""
    places = along(count_to(depth), axis, tensors.rank(indices) + 1)
    return stock.equal(stock.expand_dims(indices, axis), places)


@standard("OneHot", "axis")
def _one_hot(node: OnnxNode) -> Node:
    indices, values = cast(node.inputs[0], "int64"), node.inputs[2]
    size = tensors.reshape(cast(node.known(1), "int64"), [])
    indices = tensors.guarded(indices, size > 0, "one_hot: its depth must be positive")
    indices = stock.where(indices < scalar(0, size), indices + size, indices)
    axis = tensors.axis(indices, node.attributes.get("axis", -1), 1)
    off, on = (stock.take(tensors.reshape(values, [2]), stock.const(at), 0) for at in (0, 1))
    return stock.where(
        _is_hot(indices, extents.maximum(tensors.elements(size)[0], 0), axis), on, off
    )


@standard("Hardmax", "axis")
def _hardmax(node: OnnxNode) -> Node:
    """Before opset 13, all axes from `axis` on count as one."""
    x = rows = node.inputs[0]
    axis = tensors.axis(x, node.attributes.get("axis", -1 if node.opset >= 13 else 1))
    if node.opset < 13:
        rows = tensors.reshape(x, [*shape(x)[:axis], tensors.product(shape(x)[axis:])])
    hot = _is_hot(reductions.position_of_largest(rows, axis), shape(rows)[axis], axis)
    return tensors.reshape(cast(hot, dtype(x)), shape(x))
