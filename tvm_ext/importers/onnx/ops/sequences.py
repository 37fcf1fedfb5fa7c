"""Converters of the ops on sequences, whose lengths are static, and on optional values."""

from tvm import relay

from relay_ops.host import Expr

from ... import tensors
from ..converters import OnnxNode, standard


def _items(node: OnnxNode) -> list[Expr]:
    if not isinstance(node.inputs[0], relay.Tuple):
        raise ValueError("input 0 must be a sequence")
    return list(node.inputs[0].fields)


def _position(node: OnnxNode, index: int, default: int, places: int) -> int:
    (at,), count = node.integers(index) or [default], len(_items(node))
    if not tensors.static(at):
        raise ValueError("position must be a constant")
    if not -count <= at < places:
        raise ValueError(f"position {at} is outside a sequence of {count}")
    return at + count if at < 0 else at


@standard("SequenceConstruct")
@standard("SequenceEmpty", "dtype")
def _construct(node: OnnxNode) -> Expr:
    return relay.Tuple(list(node.inputs))


@standard("SequenceLength")
def _length(node: OnnxNode) -> Expr:
    return relay.const(len(_items(node)), "int64")


@standard("SequenceAt")
def _at(node: OnnxNode) -> Expr:
    return _items(node)[_position(node, 1, 0, len(_items(node)))]


@standard("SequenceErase")
def _erase(node: OnnxNode) -> Expr:
    items = _items(node)
    del items[_position(node, 1, -1, len(items))]
    return relay.Tuple(items)


@standard("SequenceInsert")
def _insert(node: OnnxNode) -> Expr:
    items = _items(node)
    items.insert(_position(node, 2, len(items), len(items) + 1), node.inputs[1])
    return relay.Tuple(items)


@standard("SequenceMap", "body")
def _map(node: OnnxNode) -> list[Expr]:
    body, count = node.required("body"), len(_items(node))
    columns = [list(x.fields) if isinstance(x, relay.Tuple) else [x] * count for x in node.inputs]
    rows = [node.enter(body, each) for each in zip(*columns, strict=True)]
    return [relay.Tuple([row[at] for row in rows]) for at in range(node.outputs)]


@standard("ConcatFromSequence", "axis new_axis")
def _concat(node: OnnxNode) -> Expr:
    if not _items(node):
        raise ValueError("its sequence is empty")
    join = tensors.stack if node.attributes.get("new_axis") else tensors.concatenate
    return join(_items(node), node.required("axis"))


@standard("Optional", "type")
@standard("OptionalGetElement")
def _present(node: OnnxNode) -> Expr:
    if node.input(0) is None:
        raise ValueError("an optional value that is empty is not supported")
    return node.inputs[0]


@standard("OptionalHasElement")
def _has_element(node: OnnxNode) -> Expr:
    return relay.const(node.input(0) is not None)
