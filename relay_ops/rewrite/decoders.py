"""Finding rotary embeddings, and letting them and appends read their heads in place."""

import dataclasses

from topi_ext.attention.rotary import Turn
from topi_ext.scalar import known

from ..graph import extents
from ..graph.matching import call, matching, value
from ..graph.nodes import Node, order_of, reshape, transpose
from ..graph.rewriting import rule
from ..ops.attention.rotary import rotary_op
from .attention import BY_ROWS, side_by_side
from .channels import cut_from

_SWAPPED = call("concatenate", call("negative", value("second")), value("first"), axis=3)


@matching(value("x") * value("cos") + _SWAPPED * value("sin"))
def find_rotary(
    node: Node, x: Node, cos: Node, sin: Node, first: Node, second: Node
) -> Node | None:
    """On [batch, heads, rows, size] or [batch, rows, heads, size], by halves."""
    if node.dtype != "float32" or node.rank != 4 or not extents.same_shape(x.shape, node.shape):
        return None
    size = x.shape[3]
    if not known(size) or size % 2 or not extents.same_shape(cos.shape, sin.shape):
        return None
    for part, start in ((first, 0), (second, size // 2)):
        cut = cut_from(part, 3)
        if (
            not cut
            or cut[0] is not x
            or (cut[1].start, cut[1].step, cut[1].count) != (start, 1, size // 2)
        ):
            return None
    shape = [1] * (4 - cos.rank) + list(cos.shape)
    axis = next((at for at in (1, 2) if extents.is_one(shape[at]) and known(x.shape[at])), None)
    if axis is None or not extents.same(shape[3], size):
        return None
    order = BY_ROWS if axis == 2 else range(4)
    tables = (reshape(each, [shape[0], shape[3 - axis], size]) for each in (cos, sin))
    return transpose(
        rotary_op(transpose(x, order), *tables, turn=Turn(x.shape[axis], size, size)), order
    )


@rule("ext.rotary")
def rotate_in_place(node: Node) -> Node | None:
    """Heads that lay side by side stay so."""
    (data, *tables), turn = node.inputs, node.attributes["turn"]
    if not (place := side_by_side(data)):
        return None
    result = node.on(place[0], *tables, turn=dataclasses.replace(turn, start=turn.start + place[1]))
    return transpose(reshape(result, data.inputs[0].shape), BY_ROWS) if order_of(data) else result


@rule("ext.append")
def append_in_place(node: Node) -> Node | None:
    """The new heads are read where they were computed."""
    (past, new, *others), found = node.inputs, node.attributes
    if (past.rank, found["axis"]) != (4, 2) or not (place := side_by_side(new)):
        return None
    return node.on(past, place[0], *others, column=found["column"] + place[1])


IN_PLACE = (rotate_in_place, append_in_place)
