"""Ops that take a shape as a tensor, once that has been followed to extents; idle reshapes."""

from topi_ext.scalar import Int, known

from ..graph import extents, nodes, stock, vocabulary
from ..graph.nodes import Node, reshape
from ..graph.rewriting import rule


def _listed(node: Node) -> list[Int] | None:
    return None if node.entries is None else node.entries.ravel().tolist()


@rule("dyn.reshape")
def resolve_reshape(node: Node) -> Node | None:
    """A reshape to a computed shape. An extent that may be negative may stand for another."""
    shape = _listed(node.inputs[1])
    if shape is None or not all(n >= -1 if known(n) else extents.is_natural(n) for n in shape):
        return None
    allowzero = bool(node.attributes["allowzero"])
    return nodes.stock("reshape", node.inputs[0], newshape=shape, allowzero=allowzero)


@rule("dyn.broadcast_to", "dyn.full", "dyn.ones", "dyn.zeros")
def resolve_fill(node: Node) -> Node | None:
    """A broadcast to a computed shape."""
    if (shape := _listed(node.inputs[-1])) is None:
        return None
    data = node.inputs[0] if node.inputs[1:] else nodes.like(node, node.op == "dyn.ones")
    return stock.broadcast_to(stock.cast(data, node.dtype), shape)


@rule("arange")
def resolve_range(node: Node) -> Node | None:
    """A count up to an extent."""
    start, stop, step = node.inputs
    if (start.number, step.number) != (0, 1) or stop.op != "extents":
        return None
    return stock.cast(stock.iota(extents.maximum(stop.entries.item(), 0)), node.dtype)


@rule("broadcast_to")
def drop_idle_broadcast(node: Node) -> Node | None:
    """One that changes nothing."""
    return node.inputs[0] if extents.same_shape(node.shape, node.inputs[0].shape) else None


@rule(*vocabulary.RESHAPES)
def merge_reshapes(node: Node) -> Node | None:
    """A reshape of a reshape, or into the same shape."""
    if node.is_sized_by_itself:
        return None  # only the host knows what it does
    new = reshape(node.inputs[0], node.shape)
    return new if new.readers or new.inputs[:1] != node.inputs else None


@rule("ext.same_extent")
def drop_proven_check(node: Node) -> Node | None:
    """The extents have turned out to be equal."""
    (data, other), found = node.inputs, node.attributes
    same = extents.same(data.shape[found["axis"]], other.shape[found["other_axis"]])
    return data if same else None


@rule("ext.guard")
def drop_proven_guard(node: Node) -> Node | None:
    """Its condition has turned out to be true."""
    data, condition = node.inputs
    return data if condition.value is not None and condition.value.all() else None


RULES = (
    *(resolve_reshape, resolve_fill, resolve_range),
    *(drop_idle_broadcast, merge_reshapes, drop_proven_check, drop_proven_guard),
)
