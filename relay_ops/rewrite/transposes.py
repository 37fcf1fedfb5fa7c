"""Moving transpositions down the graph, until they meet and cancel.

Each convolution starts between two of them, so this is what makes a network channels last.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from topi_ext.scalar import Int, estimate, known

from ..graph import extents, nodes, vocabulary
from ..graph.nodes import Node, const, order_of, reshape, stock, transpose
from ..graph.rewriting import rule
from ..infer_shape import Type
from ..op import registered_ops
from ..ops.copy.arrange import transpose_op
from ..ops.copy.slice import slice_op

#: A transposition of fewer elements is not worth a kernel of the plugin's.
_LEAST_ELEMENTS = 1024
#: These are elementwise if they have one scale for all.
_CONVERSIONS = ("ext.quantize", "ext.dequantize")


def _inverse(order: Sequence[int]) -> list[int]:
    return np.argsort(order).tolist()


def _long_axes(node: Node) -> list[int]:
    return [axis for axis, extent in enumerate(node.shape) if not extents.is_one(extent)]


def _is_free(node: Node, order: Sequence[int]) -> bool:
    """Whether `node`, as an operand beside a transposition by `order`, can follow at no cost."""
    moved = [order[axis + len(order) - node.rank] for axis in _long_axes(node)]
    return node.op in ("constant", "transpose") or moved == sorted(moved)


def _untransposed(node: Node, order: Sequence[int]) -> Node:
    if not _long_axes(node) and node.op != "transpose":
        return node
    is_turned = node.op in ("constant", "transpose")
    if node.rank < len(order):
        node = stock("expand_dims", node, axis=0, num_newaxis=len(order) - node.rank)
    if is_turned:
        return transpose(node, _inverse(order))
    # A new transposition could lead the next move, and undo this one.
    return reshape(node, [node.shape[axis] for axis in _inverse(order)])


@rule("transpose")
def merge(node: Node) -> Node | None:
    """Two in a row."""
    order = node.attributes["axes"]
    needless = node.inputs[0].op == "transpose" or list(order) == sorted(order)
    return transpose(node.inputs[0], order) if needless else None


@rule(*vocabulary.ELEMENTWISE, "ext.activation", "concatenate", *_CONVERSIONS)
def pass_elementwise(node: Node) -> Node | None:
    """The largest transposed operand leads, if all the others can follow."""
    if node.op in _CONVERSIONS and node.inputs[1].rank:
        return None
    transposed = [each for each in node.inputs if order_of(each) and each.rank == node.rank]
    if not transposed:
        return None
    leader = max(transposed, key=lambda each: len(_long_axes(each)))
    order = leader.attributes["axes"]
    if len(_long_axes(leader)) < len(_long_axes(node)) - (node.op == "concatenate"):
        return None
    if not all(_is_free(each, order) for each in node.inputs):
        return None
    first = node.inputs[0]
    if (
        node.op == "concatenate"
        and first.op == "input"
        and not known(first.shape[node.attributes["axis"]])
    ):
        return None  # a cache, which can grow in place as it lies
    moved = {"axis": order[node.attributes["axis"]]} if node.op == "concatenate" else {}
    return transpose(node.on(*(_untransposed(each, order) for each in node.inputs), **moved), order)


@rule("nn.pad", "take", *vocabulary.REDUCTIONS)
def pass_along_axes(node: Node) -> Node | None:
    """Stock ops whose attributes name axes."""
    (data, *others), found = node.inputs, node.attributes
    if (order := order_of(data)) is None:
        return None
    if node.op == "nn.pad":
        moved: dict[str, Any] = {
            "pad_width": tuple(found["pad_width"][at] for at in _inverse(order))
        }
    elif node.op == "take":
        if found["axis"] is None or found["batch_dims"] or others[0].rank != 1:
            return None
        moved = {"axis": order[found["axis"]]}
    else:
        moved = {"axis": tuple(sorted(order[axis] for axis in found["axis"]))}
        if not found.get("keepdims"):
            kept = [axis for axis in order if axis not in moved["axis"]]
            order = tuple(map(sorted(kept).index, kept))
    return transpose(node.on(data.inputs[0], *others, **moved), order)


def _relaid(node: Node, data: Node, order: Sequence[int]) -> Node | None:
    """An op with a layout hook, on `data`, which transposed by `order` is its first input."""
    op = registered_ops().get(node.op)
    if op is None or "layout" not in op.hooks:
        return None
    keywords, given = op.arrange([], node.attributes)[1], node.inputs[0].type
    old = f"NC{'DHW'[5 - data.rank :]}" if 2 <= data.rank <= 5 else "NCABDEFGHIJK"[: data.rank]
    old = declared(given, **keywords) if (declared := op.hooks["declared_layout"]) else old
    if len(old) != data.rank:  # it has blocks
        return None
    moved = op.hooks["layout"](given, old, "".join(old[at] for at in _inverse(order)), **keywords)
    return None if moved is None else node.on(data, *node.inputs[1:], **moved)


@rule()
def pass_by_hook(node: Node) -> Any:
    """The plugin's ops and those of users say how they follow."""
    order = order_of(node.inputs[0]) if node.inputs else None
    if order is None or (result := _relaid(node, node.inputs[0].inputs[0], order)) is None:
        return None
    if isinstance(result.type, Type):
        return transpose(result, order)
    return [transpose(part, order) for part in nodes.items(result)]


def _groups(a: Sequence[Int], b: Sequence[Int]) -> list[tuple[range, range]] | None:
    """The shortest runs of the extents `a` and `b` whose products are equal."""
    groups, i, j = [], 0, 0
    while i < len(a) or j < len(b):
        ends = sorted(
            itertools.product(range(i + 1, len(a) + 1), range(j + 1, len(b) + 1)), key=sum
        )
        end = next(
            (e for e in ends if extents.is_one(extents.divided(a[i : e[0]], b[j : e[1]]))), None
        )
        if end is None:
            return None
        groups.append((range(i, end[0]), range(j, end[1])))
        i, j = end
    return groups


@rule(*vocabulary.RESHAPES)
def pass_reshape(node: Node) -> Node | None:
    """A reshape that splits axes, or joins ones that were neighbours before the transposition."""
    data, order = node.inputs[0], order_of(node.inputs[0])
    if order is None or node.is_sized_by_itself:
        return None
    old, new, before = _long_axes(data), _long_axes(node), _long_axes(data.inputs[0])
    if (groups := _groups([data.shape[at] for at in old], [node.shape[at] for at in new])) is None:
        return None
    #: For each axis of the result, where in the source it goes. A unit axis keeps to its neighbour.
    places: dict[int, int] = {}
    for sources, targets in groups:
        ranks = [before.index(order[old[at]]) for at in sources]
        if ranks != list(range(ranks[0], ranks[0] + len(ranks))):
            return None
        places |= {new[at]: ranks[0] for at in targets}
    for axis in range(node.rank):
        places.setdefault(axis, places.get(axis - 1, -1))
    arranged = sorted(range(node.rank), key=places.__getitem__)
    source = reshape(data.inputs[0], [node.shape[axis] for axis in arranged])
    return transpose(source, _inverse(arranged))


@rule(*vocabulary.RESHAPES)
def find_shuffle(node: Node) -> Node | None:
    """An axis is cut into groups, and these are dealt out: a fixed order of its elements."""
    turned = node.inputs[0]
    if (order := order_of(turned)) is None or turned.inputs[0].op not in vocabulary.RESHAPES:
        return None
    cut, swapped = turned.inputs[0], [at for at, axis in enumerate(order) if at != axis]
    if len(swapped) != 2 or swapped[1] != swapped[0] + 1 or not 0 < swapped[0] < node.rank:
        return None
    axis, data = swapped[0], cut.inputs[0]
    groups, size = cut.shape[axis : axis + 2]
    if not (known(groups, size) and extents.same_shape(data.shape, node.shape)):
        return None
    if not extents.same_shape(data.shape[: axis + 1], [*cut.shape[:axis], groups * size]):
        return None
    ids = const(np.arange(groups * size).reshape(groups, size).T.ravel(), "int32")
    return stock("take", data, ids, axis=axis, batch_dims=0, mode="clip")


@rule("take")
def take_one(node: Node) -> Node | None:
    """One constant index is a slice, which transpositions pass and kernels read in place."""
    (data, ids), axis = node.inputs, node.attributes["axis"]
    if axis is None or ids.rank or ids.number is None or data.dtype != "float32":
        return None
    if not (known(data.shape[axis]) and 0 <= ids.number < data.shape[axis]):
        return None
    part = slice_op(data, starts=(ids.number,), ends=(ids.number + 1,), steps=(1,), axes=(axis,))
    return stock("squeeze", part, axis=(axis,))


@rule("transpose")
def drop_unit(node: Node) -> Node | None:
    """One that moves only axes of extent 1."""
    moved = [node.attributes["axes"][axis] for axis in _long_axes(node)]
    return reshape(node.inputs[0], node.shape) if moved == sorted(moved) else None


@rule("transpose")
def precede_upsampling(node: Node) -> Node | None:
    """One that is left after a resize is cheaper before it."""
    (resized,), order = node.inputs, node.attributes["axes"]
    if resized.op != "ext.resize" or len(resized.readers) > 1:
        return None
    pairs = zip(resized.shape, resized.inputs[0].shape, strict=True)
    if any(known(new, old) and new < old for new, old in pairs):
        return None
    return _relaid(resized, transpose(resized.inputs[0], order), _inverse(order))


@rule("transpose")
def carry_out(node: Node) -> Node | None:
    """Stock's kernel gathers element by element."""
    large = math.prod(estimate(extent, 32) for extent in node.shape) >= _LEAST_ELEMENTS
    return (
        transpose_op(node.inputs[0], **node.attributes)
        if large and node.dtype == "float32"
        else None
    )


SINKING = (merge, take_one, pass_elementwise, pass_along_axes, pass_reshape, pass_by_hook)
