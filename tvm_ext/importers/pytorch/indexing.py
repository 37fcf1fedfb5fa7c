"""Gathers and scatters. Stock's clamp an index, wrap it, or reach other memory with it."""

from collections.abc import Callable, Sequence
from typing import Any

import relay_ops
from relay_ops.graph import nodes, stock
from relay_ops.graph.nodes import Node

from .. import tensors
from ..recipes import indexing
from ..tensors import scalar, shape, vector
from .values import constants

_SUMS, _PRODUCTS = ("add", "sum", "mean"), ("multiply", "prod")
_REDUCTIONS: dict[Any, str] = {None: "none", "amax": "max", "amin": "min"}
_REDUCTIONS |= dict.fromkeys(_SUMS, "add") | dict.fromkeys(_PRODUCTS, "mul")


def _select(x: Node, axis: int, index: Any) -> Node:
    return indexing.take(x, index if isinstance(index, Node) else nodes.const(index), axis)


def _index_select(x: Node, axis: int, indices: Node) -> Node:
    return indexing.take(x, tensors.reshape(indices, [-1]), axis, from_end=False)


def _take(x: Node, indices: Node) -> Node:
    return indexing.take(tensors.reshape(x, [-1]), indices, 0)


def _embedding(weight: Node, ids: Node, *_for_training: Any) -> Node:
    return indexing.take(weight, ids, 0, from_end=False)


def _gather(x: Node, axis: int, indices: Node, _sparse_grad: bool) -> Node:
    return indexing.gather(x, indices, "elements", axis, from_end=False)


def _tensor(values: Any, like: Node) -> Node:
    if isinstance(values, Node):
        return tensors.cast(values, tensors.dtype(like))
    return scalar(values, like)


def _index_put(x: Node, indices: Sequence[Any], values: Any, accumulate: bool = False) -> Node:
    return indexing.put(x, indices, _tensor(values, x), bool(accumulate))


def _scatter(
    x: Node,
    axis: int,
    indices: Node,
    values: Any,
    reduce: str | None = None,
    include_self: bool = True,
) -> Node:
    """`values` is one number, or a tensor that is at least as large as `indices`."""

    def scattered(into: Node, given: Any, reduction: str) -> Node:
        given = _tensor(given, x)
        if tensors.rank(given):
            given = relay_ops.slice(given, [0] * tensors.rank(given), vector(shape(indices)))
        else:
            given = tensors.broadcast_to(given, shape(indices))
        return indexing.scatter(into, indices, given, "elements", axis, reduction, from_end=False)

    reduction = _REDUCTIONS[reduce]
    if not include_self:  # what is hit starts from a value that changes nothing
        x = scattered(x, {"add": 0, "mul": 1}.get(reduction, values), "none")
    total = scattered(x, values, reduction)
    if reduce != "mean":
        return total
    counts = scattered(tensors.broadcast_to(scalar(include_self, x), shape(x)), 1, "add")
    counts = stock.maximum(counts, scalar(1, x))
    return total / counts if "float" in tensors.dtype(x) else stock.floor_divide(total, counts)


def _scatter_add(x: Node, axis: int, indices: Node, values: Node) -> Node:
    return _scatter(x, axis, indices, values, "add")


def _one_hot(indices: Node, classes: Any) -> Node:
    (count,) = constants("one_hot", "num_classes", classes)
    if count < 0:
        raise ValueError("from_pytorch: one_hot needs num_classes")
    inside = stock.logical_and(indices >= scalar(0, indices), indices < scalar(count, indices))
    indices = tensors.guarded(indices, inside, "one_hot: an index is out of range")
    return stock.cast(stock.equal(stock.expand_dims(indices, -1), tensors.count_to(count)), "int64")


OPS: dict[str, Callable[..., Any]] = {
    "embedding": _embedding,
    "gather": _gather,
    "index": indexing.index,
    "index_put": _index_put,
    "index_select": _index_select,
    "one_hot": _one_hot,
    "scatter": _scatter,
    "scatter_add": _scatter_add,
    "scatter_reduce": _scatter,
    "select": _select,
    "take": _take,
}
