"""Giving each output a buffer of its own.

The AOT executor and `set_output_zero_copy` leave an output unwritten if it is an input, another
output, or shares its memory with a reshape. Relay simplifies further after the pipeline, so
values count as the same here if they could become so.
"""

from typing import Any

import numpy as np

from ..graph import nodes, vocabulary
from ..graph.nodes import Node, frozen
from ..graph.rewriting import Graph
from ..infer_shape import MAX_RANK, Type
from ..op import registered_ops
from ..ops.copy.views import output_op

#: Relay may drop these, or turn them into each other, with what comes before or after them.
_MAY_VANISH = vocabulary.RESHAPES | {
    *[
        "broadcast_to",
        "broadcast_to_like",
        "cast",
        "cast_like",
        "clip",
        "collapse_sum_like",
        "layout_transform",
    ],
    *["reshape_like", "transpose", "nn.dropout", "contrib_reverse_reshape", "on_device"],
    "annotation.stop_fusion",
}
_NEUTRAL = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1}
_FILLS = {"zeros": 0, "zeros_like": 0, "ones": 1, "ones_like": 1}


def separate_outputs(graph: Graph) -> None:
    """Put an `ext.output` after each result that may share its buffer."""
    if not graph.fills_buffers:
        return
    origin = _origins(graph)
    taken = {origin[node] for node in origin if node.op in ("input", "constant")}
    count = 0

    def separate(node: Node) -> Node:
        nonlocal count
        if node.op == "tuple":
            fields = list(map(separate, node.inputs))
            return node if fields == node.inputs else nodes.pack(fields)
        if not isinstance(node.type, Type) or node.rank > MAX_RANK:
            return node
        count += 1
        repeated = origin[node] in taken or _shares_with_a_view(node)
        taken.add(origin[node])
        return output_op(node, index=count - 1) if repeated else node

    if (result := separate(graph.result)) is not graph.result:
        graph.result = result


def _operand(node: Node) -> Node | None:
    """The input that `node` may turn out to be."""
    if node.op in _MAY_VANISH or (node.op == "concatenate" and len(node.inputs) == 1):
        return node.inputs[0]
    if node.op == "item" and node.inputs[0].op == "nn.dropout":
        return node.inputs[0]
    for kept, other in (node.inputs, node.inputs[::-1]) if node.op in _NEUTRAL else ():
        fill = _FILLS.get(other.op, other.value)
        if fill is not None and np.all(fill == _NEUTRAL[node.op]):
            return kept
    return None


def _origins(graph: Graph) -> dict[Node, Any]:
    """For each node, a key that it shares with all that may come to be the same value."""
    origin: dict[Node, Any] = {}
    numbers: dict[Any, int] = {}
    for node in graph.nodes():
        if (operand := _operand(node)) is not None:
            origin[node] = origin[operand]
        elif node.op == "constant":
            origin[node] = "constant"
        elif node.inputs and not node.op.startswith("host."):
            sources = tuple(origin[each] for each in node.inputs)
            key = node.op, sources, frozen(sorted(node.attributes.items()))
            origin[node] = numbers.setdefault(key, len(numbers))
        else:
            origin[node] = node
    return origin


def _viewed(node: Node) -> Node | None:
    ours = registered_ops().get(node.op)
    return node.inputs[0] if ours and ours.fusion == "view" else _operand(node)


def _shares_with_a_view(node: Node) -> bool:
    """An executor that moves an output does not move its views, nor what it is a view of."""
    chain = [node]
    while (source := _viewed(chain[-1])) is not None:
        chain.append(source)
    if len(chain) > 1 and any(len(each.readers) > 1 or not each.inputs for each in chain):
        return True
    return any(_viewed(reader) is node for reader in node.readers)
