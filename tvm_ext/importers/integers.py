"""Lists of integers, each an int or else an int64 vector of one element, known at run time."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from tvm import relay

from topi_ext.scalar import known

from . import partial
from .lookups import remembered, type_of

#: An int, or an int64 vector with one element that is known at run time.
Extent: TypeAlias = Any


def entries_of(tensor: relay.Expr, count: int) -> list[Extent]:
    """The `count` integers in a tensor, as ints where they depend on no input."""
    if isinstance(tensor, relay.Constant):
        return [int(each) for each in tensor.data.numpy().ravel()]
    if (found := partial.evaluate(tensor)) is None:
        return [_element(tensor, at) for at in range(count)]

    def entry(value: Any, doubt: Any) -> Extent:
        if isinstance(doubt, partial.ExtentOf):
            return extent_of(doubt.tensor, doubt.axis)
        return _element(doubt.tensor, doubt.position) if doubt else int(value)

    return list(map(entry, found.values.flat, found.doubts.flat))


def _element(tensor: relay.Expr, position: int) -> Extent:
    kind = type_of(tensor)
    if kind is None or kind.rank != 1:
        tensor = relay.reshape(tensor, [-1])
    if kind is None or kind.dtype != "int64":
        tensor = relay.cast(tensor, "int64")
    is_all = kind is not None and all(known(n) and n == 1 for n in kind.shape)
    return tensor if is_all else relay.take(tensor, tensor_of([position]), 0)


def extent_of(x: relay.Expr, axis: int) -> Extent:
    """A dynamic extent of `x`."""
    if axis not in (made := _extents_made(x)):
        made[axis] = relay.take(relay.shape_of(x, "int64"), tensor_of([axis]), 0)
    return made[axis]


@remembered
def _extents_made(_: relay.Expr) -> dict[int, Extent]:
    return {}


def is_extent_of(entry: Extent, x: relay.Expr, axis: int) -> bool:
    """Whether `entry` is what `extent_of` gives."""
    found = None if known(entry) else partial.evaluate(entry)
    doubt = found and found.doubts.flat[0]
    return isinstance(doubt, partial.ExtentOf) and doubt.tensor.same_as(x) and doubt.axis == axis


def vector(entries: Sequence[Extent]) -> Any:
    """`entries` as a list if all are ints, else as one int64 tensor."""
    return list(entries) if known(*entries) else tensor_of(entries)


def tensor_of(entries: Sequence[Extent]) -> relay.Expr:
    """`entries` as one int64 tensor."""
    if known(*entries):
        return partial.constant(np.array(entries, "int64"))
    parts = [tensor_of([each]) if known(each) else each for each in entries]
    return relay.concatenate(parts, 0) if parts[1:] else parts[0]


def _calculate(static: Callable[..., int], op: Callable[..., Any], a: Extent, b: Extent) -> Extent:
    return static(a, b) if known(a, b) else op(tensor_of([a]), tensor_of([b]))


add = functools.partial(_calculate, int.__add__, relay.add)
subtract = functools.partial(_calculate, int.__sub__, relay.subtract)
multiply = functools.partial(_calculate, int.__mul__, relay.multiply)
floor_divide = functools.partial(_calculate, int.__floordiv__, relay.floor_divide)
maximum = functools.partial(_calculate, max, relay.maximum)
minimum = functools.partial(_calculate, min, relay.minimum)
