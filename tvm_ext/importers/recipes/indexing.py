"""Gathers and scatters. An index out of range is an error."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import relay_ops
from relay_ops.graph import extents, nodes, stock
from relay_ops.graph.nodes import Node
from relay_ops.infer_shape import INDICES
from relay_ops.ops.index.picking import gather_op, scatter_op
from relay_ops.ops.order.ordering import accumulate_op
from topi_ext.index.picks import Picks
from topi_ext.scalar import Int

from .. import tensors
from ..tensors import shape, static, tensor_of


def _as_indices(indices: Node) -> Node:
    if "int" not in (dtype := tensors.dtype(indices)):
        raise ValueError(f"indices must be integers, not {dtype}")
    return indices if dtype in INDICES else stock.cast(indices, "int64")


def _picks(x: Node, indices: Node, form: str, axis: int, from_end: bool) -> Picks:
    if form != "tuples":
        return Picks(form, tensors.axis(x, axis), 1, from_end)
    if not tensors.rank(indices) or not static(depth := shape(indices)[-1]):
        raise ValueError("the last extent of the indices must be static")
    return Picks(form, axis, depth, from_end)


def take(x: Node, indices: Node, axis: int, from_end: bool = True) -> Node:
    """The slices of `x` along `axis`. Constant indices are checked now, and need no checked op."""
    axis, indices = tensors.axis(x, axis), _as_indices(indices)
    extent = shape(x)[axis]
    if indices.value is None or not static(extent):
        return gather(x, indices, "slices", axis, from_end)
    values = indices.value
    outside = values[(values < (-extent if from_end else 0)) | (values >= extent)]
    if outside.size:
        raise ValueError(f"index {outside[0]} is out of range for an axis of size {extent}")
    return stock.take(x, nodes.const(np.where(values < 0, values + extent, values)), axis)


def gather(x: Node, indices: Node, form: str, axis: int = 0, from_end: bool = True) -> Node:
    """What `indices` pick of `x`; see `Picks`."""
    return gather_op(x, _as_indices(indices), picks=_picks(x, indices, form, axis, from_end))


def scatter(
    x: Node,
    indices: Node,
    updates: Node,
    form: str,
    axis: int = 0,
    reduction: str = "none",
    from_end: bool = True,
) -> Node:
    """`x`, with `updates` put in or combined with what `indices` pick."""
    picks = _picks(x, indices, form, axis, from_end)
    if tensors.dtype(x) != "bool" or reduction == "none":
        return scatter_op(x, _as_indices(indices), updates, picks=picks, reduction=reduction)
    x, updates = stock.cast(x, "uint8"), stock.cast(updates, "uint8")
    logical = {"add": "max", "mul": "min"}.get(reduction, reduction)
    return stock.cast(scatter(x, indices, updates, form, axis, logical, from_end), "bool")


def tile(x: Node, repeats: Sequence[Int]) -> Node:
    """`x`, so many times along each axis."""
    if len(repeats) != tensors.rank(x):
        raise ValueError(f"{len(repeats)} repeats do not fit data of rank {tensors.rank(x)}")
    pairs = list(zip(repeats, shape(x), strict=True))
    tiled = [times * extent for times, extent in pairs]
    tensors.expect_shape(tiled)
    for axis, (times, _) in enumerate(pairs):
        if not extents.is_one(times):
            lead, tail = shape(x)[:axis], shape(x)[axis:]
            spread = stock.broadcast_to(stock.expand_dims(x, axis), [*lead, times, *tail])
            x = nodes.reshape(spread, [*lead, tiled[axis], *tail[1:]])
    return x


def nonzero(x: Node) -> Node:
    """The int64 coordinates of the elements that are not 0, shape [count, rank]."""
    sizes = shape(x) or [1]
    flags, size = (
        tensors.reshape(tensors.cast(x, "bool"), [tensors.product(sizes)]),
        tensors.product(sizes),
    )
    if flags.value is not None:
        return nodes.const(np.argwhere(flags.value.reshape(sizes)))
    # Each position goes to its number among those that are kept, or else to a spare last place.
    ones = stock.cast(flags, "int64")
    numbers = accumulate_op(ones, axis=0, exclusive=True)
    room = tensors.broadcast_to(stock.const(0, "int64"), [size + 1])
    targets = stock.where(flags, numbers, tensor_of([size]))
    (count,) = tensors.elements(stock.sum(ones))
    listed = scatter(room, targets, tensors.count_to(size), "elements")
    end = tensor_of([extents.minimum(extents.maximum(count, 0), size)])
    places = stock.expand_dims(relay_ops.slice(listed, [0], end), 1)
    if len(sizes) == 1:
        return places
    strides = [tensors.product(sizes[at + 1 :]) for at in range(len(sizes))]
    steps, lengths = (tensor_of([extents.maximum(n, 1) for n in x]) for x in (strides, sizes))
    return stock.mod(places / steps, lengths)


def _as_tuples(x: Node, indices: Sequence[Any]) -> tuple[Node, list[int], int]:
    """NumPy's ``x[indices]``, where None keeps an axis and a mask covers as many as it has.

    Gives the tuples, an order of axes in which those that they index follow each other, and where
    these start in it.
    """
    columns: list[Any] = []
    for each in indices:
        if each is None or tensors.dtype(each) not in ("bool", "uint8"):
            columns.append(None if each is None else tensors.cast(_as_indices(each), "int64"))
            continue
        covered = shape(x)[len(columns) : len(columns) + tensors.rank(each)]
        tensors.expect_equal("the shapes of a mask and its axes,", shape(each), covered)
        places = nonzero(each)
        columns += [stock.take(places, stock.const(at), 1) for at in range(len(covered))]
    named = [at for at, each in enumerate(columns) if each is not None]
    lead = extents.broadcast(*(shape(columns[at]) for at in named))
    tuples = tensors.stack([tensors.broadcast_to(columns[at], lead) for at in named], -1)
    order = [*named, *(at for at in range(tensors.rank(x)) if at not in named)]
    return tuples, order, named[0] if named[-1] - named[0] < len(named) else 0


def _moved(count: int, first: int, rank: int) -> list[int]:
    """The order in which `count` leading axes come to start at `first`."""
    return [*range(count, count + first), *range(count), *range(count + first, rank)]


def index(x: Node, indices: Sequence[Any]) -> Node:
    """``x[indices]``, for tensors of integers or booleans, and None for whole axes."""
    tuples, order, first = _as_tuples(x, indices)
    picked = gather(tensors.transpose(x, order), tuples, "tuples")
    return tensors.transpose(picked, _moved(tensors.rank(tuples) - 1, first, tensors.rank(picked)))


def put(x: Node, indices: Sequence[Any], values: Node, adds: bool) -> Node:
    """`x` after ``x[indices] = values``, or after adding them there."""
    tuples, order, first = _as_tuples(x, indices)
    front, (*lead, depth) = tensors.transpose(x, order), shape(tuples)
    sizes = [*lead, *shape(front)[depth:]]
    moved = _moved(len(lead), first, len(sizes))
    spread = tensors.broadcast_to(values, [sizes[at] for at in moved])
    updates = tensors.transpose(spread, np.argsort(moved).tolist())
    result = scatter(front, tuples, updates, "tuples", 0, "add" if adds else "none")
    return tensors.transpose(result, np.argsort(order).tolist())
