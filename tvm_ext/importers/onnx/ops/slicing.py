"""Converters of Slice, Split and SplitToSequence."""

from collections.abc import Sequence
from typing import Any

import relay_ops
from relay_ops.graph import nodes, stock
from relay_ops.graph.nodes import Node
from relay_ops.ops.copy.split import dynamic_split_op
from topi_ext.scalar import known

from ..converters import OnnxNode, standard


@standard("Slice", "axes ends starts")
def _slice(node: OnnxNode) -> Node:
    names = ("starts", "ends", "axes", "steps")
    given = {name: node.argument(index, name) for index, name in enumerate(names, 1)}
    if given["starts"] is None or given["ends"] is None:
        raise ValueError("it needs starts and ends")
    return relay_ops.slice(node.inputs[0], **given, onnx=True)


def _split_into(node: OnnxNode, sizes: Any) -> Sequence[Node]:
    """Unlike `relay_ops.split`, ONNX gives a size of -1 no meaning."""
    data, axis = node.inputs[0], node.attributes.get("axis", 0)
    if isinstance(sizes, Node):
        return dynamic_split_op(data, sizes, axis=axis, infer=False)
    if any(size < 0 for size in sizes):
        raise ValueError(f"sizes {list(sizes)} must not be negative")
    return relay_ops.split(data, sizes, axis)


@standard("Split", "axis num_outputs split")
def _split(node: OnnxNode) -> Sequence[Node]:
    sizes = node.argument(1, "split")
    if isinstance(sizes, Node) or sizes:
        parts = _split_into(node, sizes)
    else:
        count, axis = (
            node.attributes.get("num_outputs", node.outputs),
            node.attributes.get("axis", 0),
        )
        parts = relay_ops.split(node.inputs[0], count, axis, uneven=node.opset >= 18)
    if len(parts) != node.outputs:
        raise ValueError(f"it has {node.outputs} outputs for {len(parts)} parts")
    return parts


@standard("SplitToSequence", "axis keepdims")
def _split_to_sequence(node: OnnxNode) -> Node:
    data, axis, given = node.type(), node.attributes.get("axis", 0), node.argument(1)
    if given is not None and node.type(1).rank > 0:
        return nodes.pack(list(_split_into(node, given)))
    if not -data.rank <= axis < data.rank:
        raise ValueError(f"axis {axis} is outside data of rank {data.rank}")
    size, extent = 1 if given is None else node.constant(1, "a single size"), data.shape[axis]
    if not known(extent):
        raise ValueError(f"the number of parts depends on the dynamic axis {axis}: fix its extent")
    if size <= 0:
        raise ValueError(f"size {size} must be positive")
    sizes = [min(size, extent - start) for start in range(0, extent, size)]
    parts = list(_split_into(node, sizes)) if sizes else []
    if given is None and not node.attributes.get("keepdims", 1):
        parts = [stock.squeeze(part, [axis]) for part in parts]
    return nodes.pack(parts)
