"""Reductions that are right on NaN, on infinities, on narrow floats and on nothing."""

import math
from collections.abc import Sequence

from tvm import relay

from relay_ops.ops.reduce.extremum import extremum_op

from .. import tensors
from ..integers import tensor_of
from ..tensors import cast, dtype, in_float32, scalar, shape, static


def _reduced(name: str, empty: float, x: relay.Expr, axes: Sequence[int], keep: bool) -> relay.Expr:
    old = shape(x)
    if not any(static(old[at]) and old[at] == 0 for at in axes):
        return getattr(relay, name)(x, list(axes), keep) if axes else x
    left = [1 if at in axes else n for at, n in enumerate(old) if keep or at not in axes]
    return tensors.broadcast_to(scalar(empty, x), left)


@in_float32
def total(x: relay.Expr, axes: Sequence[int], keep: bool = False) -> relay.Expr:
    """The sum along `axes`, which count from the front. With `keep` they stay, with extent 1."""
    return _reduced("sum", 0, x, axes, keep)


@in_float32
def product(x: relay.Expr, axes: Sequence[int], keep: bool = False) -> relay.Expr:
    """As `total`, for the product."""
    return _reduced("prod", 1, x, axes, keep)


@in_float32
def mean(x: relay.Expr, axes: Sequence[int], keep: bool = False) -> relay.Expr:
    """As `total`, for the mean. That of integers rounds toward zero."""
    if "float" in dtype(x):
        return _reduced("mean", math.nan, x, axes, keep)
    wide = cast(x, "uint64" if dtype(x) == "uint64" else "int64")
    count = relay.maximum(
        tensor_of([tensors.product([shape(x)[at] for at in axes])]), tensor_of([1])
    )
    return cast(total(wide, axes, keep) / cast(relay.reshape(count, []), dtype(wide)), dtype(x))


def largest(
    x: relay.Expr, axes: Sequence[int], keep: bool = False, smallest: bool = False
) -> relay.Expr:
    """As `total`, for the maximum or minimum."""
    if not axes:
        return x
    numbers = relay.cast(x, "uint8") if dtype(x) == "bool" else x
    found = extremum_op(numbers, axes=tuple(sorted(axes)), keepdims=keep, smallest=smallest)
    return cast(found, dtype(x))


def smallest(x: relay.Expr, axes: Sequence[int], keep: bool = False) -> relay.Expr:
    """As `total`, for the minimum."""
    return largest(x, axes, keep, smallest=True)


@in_float32
def log_sum_exp(x: relay.Expr, axes: Sequence[int], keep: bool = False) -> relay.Expr:
    """As `total`, for log(sum(exp(x)))."""
    top = largest(x, axes, True)
    shift = relay.where(relay.isinf(top), scalar(0, x), top)
    result = relay.log(total(relay.exp(x - shift), axes, True)) + shift
    return result if keep else tensors.squeeze(result, axes)


def position_of_largest(
    x: relay.Expr, axis: int, keep: bool = False, smallest: bool = False, last: bool = False
) -> relay.Expr:
    """Where the first or `last` extreme is, as int64. Stock gives -1 for a row of lowest values."""
    if static(extent := shape(x)[axis]) and not extent:
        raise ValueError(f"axis {axis} is empty")
    x = tensors.widened(x)
    found = relay.equal(x, largest(x, [axis], True, smallest))
    if "float" in dtype(x):
        found = relay.logical_or(found, relay.isnan(x))
    first = relay.argmax(relay.cast(found, "int32"), axis, keep, select_last_index=last)
    return relay.cast(first, "int64")
