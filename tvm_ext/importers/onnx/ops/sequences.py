"""Converters of the ops on optional values, and on sequences: tuples, or `lists`."""

from relay_ops.graph import nodes, stock
from relay_ops.graph.nodes import Node

from ... import tensors
from ...recipes import lists
from ..converters import OnnxNode, standard
from ..dtypes import dtype_named


def _items(node: OnnxNode) -> list[Node]:
    if node.inputs[0].op != "tuple":
        raise ValueError("input 0 must be a sequence")
    if lists.is_list(node.inputs[0]):
        raise ValueError("this use of a sequence of dynamic length is not supported")
    return list(node.inputs[0].inputs)


def _position(node: OnnxNode, index: int, default: int, places: int) -> int:
    (at,), count = node.integers(index) or [default], len(_items(node))
    if not tensors.static(at):
        raise ValueError("position must be a constant")
    if not -count <= at < places:
        raise ValueError(f"position {at} is outside a sequence of {count}")
    return at + count if at < 0 else at


@standard("SequenceConstruct")
@standard("SequenceEmpty", "dtype")
def _construct(node: OnnxNode) -> Node:
    whole = nodes.pack(list(node.inputs))
    whole.attributes["dtype"] = dtype_named(node.attributes.get("dtype", "FLOAT"))
    return whole


@standard("SequenceLength")
def _length(node: OnnxNode) -> Node:
    count = lists.length(node.inputs[0]) if lists.is_list(node.inputs[0]) else len(_items(node))
    return tensors.reshape(tensors.tensor_of([count]), [])


@standard("SequenceAt")
def _at(node: OnnxNode) -> Node:
    if lists.is_list(node.inputs[0]) or (_items(node) and node.known(1).value is None):
        return lists.at(lists.of(node.inputs[0]), node.inputs[1])
    return _items(node)[_position(node, 1, 0, len(_items(node)))]


@standard("SequenceErase")
def _erase(node: OnnxNode) -> Node:
    items = _items(node)
    del items[_position(node, 1, -1, len(items))]
    return nodes.pack(items)


@standard("SequenceInsert")
def _insert(node: OnnxNode) -> Node:
    if lists.is_list(node.inputs[0]) and node.input(2) is None:
        return lists.appended(*node.inputs[:2])
    items = _items(node)
    items.insert(_position(node, 2, len(items), len(items) + 1), node.inputs[1])
    return nodes.pack(items)


@standard("SequenceMap", "body")
def _map(node: OnnxNode) -> list[Node]:
    body, count = node.required("body"), len(_items(node))
    columns = [x.inputs if x.op == "tuple" else [x] * count for x in node.inputs]
    rows = [node.enter(body, each) for each in zip(*columns, strict=True)]
    return [nodes.pack([row[at] for row in rows]) for at in range(node.outputs)]


@standard("ConcatFromSequence", "axis new_axis")
def _concat(node: OnnxNode) -> Node:
    if lists.is_list(node.inputs[0]):
        stacks = bool(node.attributes.get("new_axis"))
        return lists.joined(node.inputs[0], node.required("axis"), stacks)
    if not _items(node):
        raise ValueError("its sequence is empty")
    join = tensors.stack if node.attributes.get("new_axis") else tensors.concatenate
    return join(_items(node), node.required("axis"))


@standard("Optional", "type")
@standard("OptionalGetElement")
def _present(node: OnnxNode) -> Node:
    if node.input(0) is None:
        raise ValueError("an optional value that is empty is not supported")
    return node.inputs[0]


@standard("OptionalHasElement")
def _has_element(node: OnnxNode) -> Node:
    return stock.const(node.input(0) is not None)
