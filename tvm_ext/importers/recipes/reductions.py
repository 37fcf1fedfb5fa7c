"""Reductions that are right on NaN, on infinities, on narrow floats and on nothing."""

import math
from collections.abc import Sequence

from relay_ops.graph import stock
from relay_ops.graph.nodes import Node
from relay_ops.ops.reduce.extremum import extremum_op

from .. import tensors
from ..tensors import cast, dtype, in_float32, scalar, shape, static, tensor_of


def _reduced(name: str, empty: float, x: Node, axes: Sequence[int], keep: bool) -> Node:
    old = shape(x)
    if not any(static(old[at]) and old[at] == 0 for at in axes):
        return getattr(stock, name)(x, list(axes), keep) if axes else x
    left = [1 if at in axes else n for at, n in enumerate(old) if keep or at not in axes]
    return tensors.broadcast_to(scalar(empty, x), left)


@in_float32
def total(x: Node, axes: Sequence[int], keep: bool = False) -> Node:
    """The sum along `axes`, which count from the front. With `keep` they stay, with extent 1."""
    return _reduced("sum", 0, x, axes, keep)


@in_float32
def product(x: Node, axes: Sequence[int], keep: bool = False) -> Node:
    """As `total`, for the product."""
    return _reduced("prod", 1, x, axes, keep)


@in_float32
def mean(x: Node, axes: Sequence[int], keep: bool = False) -> Node:
    """As `total`, for the mean. That of integers rounds toward zero."""
    if "float" in dtype(x):
        return _reduced("mean", math.nan, x, axes, keep)
    wide = cast(x, "uint64" if dtype(x) == "uint64" else "int64")
    count = stock.maximum(
        tensor_of([tensors.product([shape(x)[at] for at in axes])]), tensor_of([1])
    )
    return cast(total(wide, axes, keep) / cast(stock.reshape(count, []), dtype(wide)), dtype(x))


def largest(x: Node, axes: Sequence[int], keep: bool = False, smallest: bool = False) -> Node:
    """As `total`, for the maximum or minimum."""
    if not axes:
        return x
    numbers = stock.cast(x, "uint8") if dtype(x) == "bool" else x
    found = extremum_op(numbers, axes=tuple(sorted(axes)), keepdims=keep, smallest=smallest)
    return cast(found, dtype(x))


def smallest(x: Node, axes: Sequence[int], keep: bool = False) -> Node:
    """As `total`, for the minimum."""
    return largest(x, axes, keep, smallest=True)


@in_float32
def log_sum_exp(x: Node, axes: Sequence[int], keep: bool = False) -> Node:
    """As `total`, for log(sum(exp(x)))."""
    top = largest(x, axes, True)
    shift = stock.where(stock.isinf(top), scalar(0, x), top)
    result = stock.log(total(stock.exp(x - shift), axes, True)) + shift
    return result if keep else tensors.squeeze(result, axes)


def position_of_largest(
    x: Node, axis: int, keep: bool = False, smallest: bool = False, last: bool = False
) -> Node:
    """Where the first or `last` extreme is, as int64."""
    if static(extent := shape(x)[axis]) and not extent:
        raise ValueError(f"axis {axis} is empty")
    x = tensors.widened(x)
    found = stock.equal(x, largest(x, [axis], True, smallest))
    if "float" in dtype(x):
        found = stock.logical_or(found, stock.isnan(x))
    places = tensors.along(tensors.count_to(extent), axis, tensors.rank(x))
    beyond = tensors.scalar(-1, places) if last else tensors.reshape(tensor_of([extent]), [])
    return largest(stock.where(found, places, beyond), [axis], keep, not last)
