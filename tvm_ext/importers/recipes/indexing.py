"""Gathers and scatters. An index out of range is an error."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from tvm import relay

from relay_ops.infer_shape import INDICES
from relay_ops.ops.index.picking import gather_op, scatter_op
from topi_ext.index.picks import Picks

from .. import integers, partial, tensors
from ..integers import Extent, tensor_of
from ..tensors import shape, static


def _as_indices(indices: relay.Expr) -> relay.Expr:
    if "int" not in (dtype := tensors.dtype(indices)):
        raise ValueError(f"indices must be integers, not {dtype}")
    return indices if dtype in INDICES else relay.cast(indices, "int64")


def _picks(x: relay.Expr, indices: relay.Expr, form: str, axis: int, from_end: bool) -> Picks:
    if form != "tuples":
        return Picks(form, tensors.axis(x, axis), 1, from_end)
    if not tensors.rank(indices) or not static(depth := shape(indices)[-1]):
        raise ValueError("the last extent of the indices must be static")
    return Picks(form, axis, depth, from_end)


def take(x: relay.Expr, indices: relay.Expr, axis: int, from_end: bool = True) -> relay.Expr:
    """The slices of `x` along `axis`. Constant indices are checked now, and need no checked op."""
    axis, indices = tensors.axis(x, axis), _as_indices(indices)
    extent = shape(x)[axis]
    if not (isinstance(indices, relay.Constant) and static(extent)):
        return gather(x, indices, "slices", axis, from_end)
    values = indices.data.numpy()
    outside = values[(values < (-extent if from_end else 0)) | (values >= extent)]
    if outside.size:
        raise ValueError(f"index {outside[0]} is out of range for an axis of size {extent}")
    return relay.take(x, partial.constant(np.where(values < 0, values + extent, values)), axis)


def gather(
    x: relay.Expr, indices: relay.Expr, form: str, axis: int = 0, from_end: bool = True
) -> relay.Expr:
    """What `indices` pick of `x`; see `Picks`."""
    return gather_op(x, _as_indices(indices), picks=_picks(x, indices, form, axis, from_end))


def scatter(
    x: relay.Expr,
    indices: relay.Expr,
    updates: relay.Expr,
    form: str,
    axis: int = 0,
    reduction: str = "none",
    from_end: bool = True,
) -> relay.Expr:
    """`x`, with `updates` put in or combined with what `indices` pick."""
    picks = _picks(x, indices, form, axis, from_end)
    if tensors.dtype(x) != "bool" or reduction == "none":
        return scatter_op(x, _as_indices(indices), updates, picks=picks, reduction=reduction)
    x, updates = relay.cast(x, "uint8"), relay.cast(updates, "uint8")
    logical = {"add": "max", "mul": "min"}.get(reduction, reduction)
    return relay.cast(scatter(x, indices, updates, form, axis, logical, from_end), "bool")


def tile(x: relay.Expr, repeats: Sequence[Extent]) -> relay.Expr:
    """`x`, so many times along each axis."""
    if len(repeats) != tensors.rank(x):
        raise ValueError(f"{len(repeats)} repeats do not fit data of rank {tensors.rank(x)}")
    extents = list(map(integers.multiply, shape(x), repeats))
    tensors.expect_shape(extents)
    if static(*repeats) and all(repeats):
        return relay.tile(x, repeats) if repeats else x
    for axis in (at for at, each in enumerate(repeats) if not static(each) or each != 1):
        size = tensor_of([integers.maximum(shape(x)[axis], 1)])
        x = relay.take(x, relay.floor_mod(tensors.count_to(extents[axis]), size), axis)
    return x


def nonzero(x: relay.Expr) -> relay.Expr:
    """The int64 coordinates of the elements that are not 0, shape [count, rank]."""
    flags = tensors.cast(x, "bool")
    if 1 <= tensors.rank(x) <= 5:
        return relay.cast(relay.argwhere(flags), "int64")
    extents = shape(x) or [1]
    strides = [tensors.product(extents[at + 1 :]) for at in range(len(extents))]
    places: Any = nonzero(tensors.reshape(flags, [-1]))
    return relay.floor_mod(places / tensor_of(strides), tensor_of(extents))


def _as_tuples(x: relay.Expr, indices: Sequence[Any]) -> tuple[relay.Expr, list[int], int]:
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
        columns += [relay.take(places, relay.const(at), 1) for at in range(len(covered))]
    named = [at for at, each in enumerate(columns) if each is not None]
    extents = functools.reduce(tensors.broadcast_shape, (shape(columns[at]) for at in named))
    tuples = tensors.stack([tensors.broadcast_to(columns[at], extents) for at in named], -1)
    order = [*named, *(at for at in range(tensors.rank(x)) if at not in named)]
    return tuples, order, named[0] if named[-1] - named[0] < len(named) else 0


def _moved(count: int, first: int, rank: int) -> list[int]:
    """The order in which `count` leading axes come to start at `first`."""
    return [*range(count, count + first), *range(count), *range(count + first, rank)]


def index(x: relay.Expr, indices: Sequence[Any]) -> relay.Expr:
    """``x[indices]``, for tensors of integers or booleans, and None for whole axes."""
    tuples, order, first = _as_tuples(x, indices)
    picked = gather(tensors.transpose(x, order), tuples, "tuples")
    return tensors.transpose(picked, _moved(tensors.rank(tuples) - 1, first, tensors.rank(picked)))


def put(x: relay.Expr, indices: Sequence[Any], values: relay.Expr, adds: bool) -> relay.Expr:
    """`x` after ``x[indices] = values``, or after adding them there."""
    tuples, order, first = _as_tuples(x, indices)
    front, (*lead, depth) = tensors.transpose(x, order), shape(tuples)
    extents = [*lead, *shape(front)[depth:]]
    moved = _moved(len(lead), first, len(extents))
    spread = tensors.broadcast_to(values, [extents[at] for at in moved])
    updates = tensors.transpose(spread, np.argsort(moved).tolist())
    result = scatter(front, tuples, updates, "tuples", 0, "add" if adds else "none")
    return tensors.transpose(result, np.argsort(order).tolist())
