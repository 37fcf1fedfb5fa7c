"""Along which axes an op treats each row by itself."""

import math
from collections.abc import Sequence

from topi_ext.scalar import Int

from ...graph import extents, nodes, vocabulary
from ...graph.nodes import Node
from ...infer_shape import Type
from ...op import registered_ops

#: For each input, the axis that has the same rows; or None if all rows read all of it.
Axes = list[int | None]

#: It is worth taking rows away before these.
HEAVY = ("ext.matmul", "ext.quantized_matmul", "ext.attention", "ext.conv", "ext.conv_transpose")
_ALONG_THE_LAST = ("ext.quantized_matmul", "ext.round_blocks")


def inputs_along(node: Node, axis: int) -> Axes | None:
    """Where row i of `node` along `axis` comes from row i of its inputs, and from no other."""
    if not (node.inputs and all(isinstance(x.type, Type) for x in (node, *node.inputs))):
        return None
    if node.op in (*vocabulary.ELEMENTWISE, "ext.activation", "broadcast_to"):
        return _broadcast([each.shape for each in node.inputs], node, axis)
    if node.op == "ext.matmul":
        return _of_product(node, axis)
    if node.op == "ext.attention":
        return _of_attention(node, axis)
    if node.op == "ext.norm":
        is_outer = axis < node.attributes["axis"] % node.rank
        return [axis if x.rank == node.rank else None for x in node.inputs] if is_outer else None
    if node.op == "concatenate":
        return None if axis == node.attributes["axis"] else [axis] * len(node.inputs)
    first = _of_first(node, axis)
    return None if first is None else [first, *[None] * (len(node.inputs) - 1)]


def _of_first(node: Node, axis: int) -> int | None:
    data, found = node.inputs[0], node.attributes
    if node.op in vocabulary.RESHAPES:
        before = math.prod(node.shape[:axis])
        alike = (at for at, n in enumerate(data.shape) if extents.same(n, node.shape[axis]))
        return next((at for at in alike if extents.same(math.prod(data.shape[:at]), before)), None)
    if node.op == "transpose":
        return int(found["axes"][axis])
    if node.op in vocabulary.REDUCTIONS:
        kept = [at for at in range(data.rank) if found["keepdims"] or at not in found["axis"]]
        return None if kept[axis] in found["axis"] else kept[axis]
    mixed: Sequence[int] = range(data.rank)
    if node.op in ("ext.softmax", "ext.slice", *_ALONG_THE_LAST):
        mixed = [at % data.rank for at in found.get("axes", [found.get("axis", -1)])]
    elif node.op in ("ext.conv", "ext.conv_transpose") or (
        node.op.endswith("_pool") and _keeps_batch(node)
    ):
        mixed = range(1, data.rank)
    return None if axis in mixed else axis


def _keeps_batch(node: Node) -> bool:
    op = registered_ops().get(node.op)
    return bool(
        op and len(node.inputs) == 1 and op.keeps_rows_of(node.inputs[0].type, node.attributes)
    )


def _broadcast(shapes: Sequence[Sequence[Int]], node: Node, axis: int) -> Axes | None:
    found: Axes = []
    for shape in shapes:
        at = axis - node.rank + len(shape)
        is_spread = at < 0 or extents.is_one(shape[at])
        if not (is_spread or extents.same(shape[at], node.shape[axis])):
            return None
        found.append(None if is_spread else at)
    return found


def _of_product(node: Node, axis: int) -> Axes | None:
    if node.attributes["a_axes"]:
        return None
    (a, b), order = node.inputs, node.attributes["b_axes"] or range(node.inputs[1].rank)
    if axis >= node.rank - 2:
        return [a.rank - 2, None] if axis == node.rank - 2 else [None, order[-1]]
    found = _broadcast([a.shape, [b.shape[at] for at in order]], node, axis)
    return found and [found[0], None if found[1] is None else order[found[1]]]


def _of_attention(node: Node, axis: int) -> Axes | None:
    """Each query by itself, unless its number says what it sees; and each item of the batch."""
    if axis == 0:
        return [None if extents.is_one(each.shape[0]) else 0 for each in node.inputs]
    if axis != node.rank - 2 or node.attributes["heads"].causal:
        return None
    masks = [2 if x.rank == 4 and not extents.is_one(x.shape[2]) else None for x in node.inputs[3:]]
    return [node.inputs[0].rank - 2, None, None, *masks]


def rebuilt(node: Node, inputs: Sequence[Node], shape: Sequence[Int]) -> Node:
    """`node` on `inputs` that have other rows, for which it has `shape`."""
    if node.op in vocabulary.RESHAPES:
        result = nodes.stock("reshape", inputs[0], newshape=tuple(shape), allowzero=True)
    elif node.op == "broadcast_to":
        result = nodes.stock("broadcast_to", inputs[0], shape=tuple(shape))
    else:
        result = node.on(*inputs)
    result.layers = node.layers
    return result
