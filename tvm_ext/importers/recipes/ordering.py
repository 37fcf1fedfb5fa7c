"""Ranges, running totals, and the largest values."""

from collections.abc import Callable, Sequence

from tvm import relay

import relay_ops

from .. import integers, partial, tensors
from ..integers import Extent
from ..tensors import cast, dtype, scalar, shape, static
from . import control, indexing


def arange(*given: relay.Expr) -> relay.Expr:
    """The numbers from a start up to a limit, by a delta. Each of the three has one element."""
    tensors.expect_same_dtype(*given)
    given = tuple(tensors.reshape(each, []) for each in given)
    exact = "float64" if "float" in dtype(given[0]) else "int64"
    start, limit, delta = (cast(each, exact) for each in given)
    zero, from_zero, by_one = scalar(0, delta), _is_always(start, 0), _is_always(delta, 1)
    delta = tensors.guarded(delta, relay.abs(delta) > zero, "range: its delta is 0 or NaN")
    if exact == "float64":
        length = tensors.widened(given[1]) - tensors.widened(given[0])
        count = relay.ceil(cast(length, exact) / delta)
    elif by_one:
        count = limit if from_zero else limit - start
    else:
        count = -relay.floor_divide(start - limit, delta)
    steps = tensors.count_to(tensors.elements(cast(relay.maximum(count, zero), "int64"))[0])
    steps = cast(steps, exact)
    return cast(steps if from_zero and by_one else start + steps * delta, dtype(given[0]))


def _is_always(x: relay.Expr, value: int) -> bool:
    found = partial.evaluate(x)
    return bool(found and not found.unknown and found.values == value)


@tensors.in_float32
def accumulate(
    x: relay.Expr, op: Callable[..., relay.Expr], axis: int, exclusive: bool, backward: bool
) -> relay.Expr:
    """`relay.cumsum` or `relay.cumprod`, from either end."""
    axis = tensors.axis(x, axis)
    x = op(control.reversed_along(x, axis) if backward else x, axis, exclusive=exclusive)
    return control.reversed_along(x, axis) if backward else x


def top_k(x: relay.Expr, count: Sequence[Extent], axis: int, largest: bool) -> list[relay.Expr]:
    """Values and int64 indices. Equal elements keep their order, and NaN counts as the largest."""
    if len(count) != 1:
        raise ValueError("k must be one integer")
    axis, k = tensors.axis(x, axis), integers.tensor_of(count)
    fits = relay.logical_and(k >= scalar(0, k), k <= integers.tensor_of([shape(x)[axis]]))
    k = tensors.guarded(k, fits, "top_k: k is negative, or past its axis")
    keys = _sort_keys(x)
    order = relay.argsort(relay.bitwise_not(keys) if largest else keys, axis, dtype="int64")
    ends = integers.vector(count) if static(*count, shape(x)[axis]) else k
    indices = relay_ops.slice(order, [0], ends, None, [axis])
    return [indexing.gather(x, indices, "elements", axis), indices]


def _sort_keys(x: relay.Expr) -> relay.Expr:
    """Signed integers in the order of `x`. Stock's sort lacks most dtypes, and fails on NaN."""
    x = tensors.widened(x)
    if "float" not in dtype(x):
        keys = cast(x, "int64")
        return relay.bitwise_xor(keys, scalar(-(2**63), keys)) if dtype(x) == "uint64" else keys
    size = relay.reinterpret(relay.abs(x), dtype(x).replace("float", "int"))
    return relay.where(x < scalar(0, x), -size, size)
