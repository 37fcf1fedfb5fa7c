"""Shapes that are static in part, and stock ops behind the checks that their relations lack."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from tvm import relay

from relay_ops.infer_shape import INDICES, MAX_ELEMENTS, MAX_RANK, Type
from relay_ops.relay.types import type_of
from topi_ext.builder.scalar import known

from ..integers import entries_of, vector

#: An int, or an int64 vector with one element that is known at run time.
Extent: TypeAlias = Any


def type_of_tensor(x: relay.Expr) -> Type:
    """The type of `x`."""
    found = type_of(x)
    assert found is not None, "every input of a program is typed"
    return found


def dtype(x: relay.Expr) -> str:
    """The dtype of `x`."""
    return type_of_tensor(x).dtype


def rank(x: relay.Expr) -> int:
    """The number of axes of `x`."""
    return type_of_tensor(x).rank


def shape(x: relay.Expr) -> list[Extent]:
    """The extents of `x`."""
    whole = relay.shape_of(x, "int64")
    return [
        size if known(size) else relay.strided_slice(whole, [at], [at + 1])
        for at, size in enumerate(type_of_tensor(x).shape)
    ]


def static(*extents: Extent) -> bool:
    """Whether all of `extents` are known now."""
    return all(isinstance(each, int) for each in extents)


def shown(extents: Sequence[Extent]) -> str:
    """A shape for a message."""
    return f"({', '.join(str(each) if static(each) else '?' for each in extents)})"


def axis(x: relay.Expr, at: int, added: int = 0) -> int:
    """An axis of `x`, counted from the front, after `added` more axes."""
    count = rank(x) + added
    if not -count <= at < count:
        raise ValueError(f"axis {at} is outside shape {shown(shape(x))}")
    return at % count


def expect_shape(extents: Sequence[Extent]) -> None:
    """`extents` can be the shape of a tensor."""
    sizes = [each for each in extents if isinstance(each, int)]
    fits = len(extents) <= MAX_RANK and math.prod(filter(None, sizes)) <= MAX_ELEMENTS
    if not fits or min(sizes, default=0) < 0:
        raise ValueError(f"shape {shown(extents):.200} is negative or too large")


def expect_equal(what: str, a: Sequence[Extent], b: Sequence[Extent]) -> None:
    """Two shapes agree, as far as they are known."""
    if len(a) != len(b) or any(static(m, n) and m != n for m, n in zip(a, b, strict=True)):
        raise ValueError(f"{what} {shown(a)} and {shown(b)} differ")


def expect_same_dtype(*operands: relay.Expr) -> None:
    """All `operands` have one dtype."""
    if len(found := set(map(dtype, operands))) > 1:
        raise ValueError(f"the inputs mix the dtypes {sorted(found)}")


def scalar(value: float, like: relay.Expr) -> relay.Expr:
    """A constant with the dtype of `like`."""
    with np.errstate(all="ignore"):
        return relay.const(np.array(value).astype(dtype(like)), dtype(like))


def elements(x: relay.Expr) -> list[Extent]:
    """The integers in a small tensor, as ints if they depend on no input."""
    extents = shape(x)
    if dtype(x) not in INDICES or not static(*extents) or math.prod(extents) > MAX_RANK:
        raise ValueError(f"{dtype(x)}{shown(extents)} is no short list of integers")
    return entries_of(x, math.prod(extents))


def product(extents: Sequence[Extent]) -> Extent:
    """The number of elements in a shape."""
    if static(*extents):
        return math.prod(extents)
    return relay.prod(vector(extents), 0, keepdims=True)


def reshape(x: relay.Expr, extents: Sequence[Extent]) -> relay.Expr:
    """`x` in a shape that keeps as many static extents as it can. One extent may be -1."""
    old, extents = shape(x), list(extents)
    unknown = [at for at, each in enumerate(extents) if not static(each) or each == -1]
    given = [each for at, each in enumerate(extents) if at not in unknown]
    expect_shape([1 if at in unknown else each for at, each in enumerate(extents)])
    size = math.prod(given)
    misfit = ValueError(f"shape {shown(old)} cannot become {shown(extents)}")
    if sum(static(extents[at]) for at in unknown) > (size > 0):
        raise misfit
    if len(unknown) > 1 or (unknown and not size):
        return _with_static(relay.reshape(x, vector(extents), allowzero=True), extents)
    if static(*old):
        total = math.prod(old)
        if total % size if unknown else total != size:
            raise misfit
        extents = [total // size if at in unknown else each for at, each in enumerate(extents)]
        return x if extents == old else relay.reshape(x, extents, allowzero=0 in extents)
    extents = [-1 if at in unknown else each for at, each in enumerate(extents)]
    same = unknown == [0] and static(*old[1:]) and old[1:] == extents[1:] and bool(old)
    return x if same else relay.reshape(x, extents, allowzero=0 in extents)


def broadcast_shape(a: Sequence[Extent], b: Sequence[Extent]) -> list[Extent]:
    """The shape that NumPy's broadcasting gives."""
    padded = [[1] * (max(len(a), len(b)) - len(each)) + list(each) for each in (a, b)]
    result: list[Extent] = []
    for m, n in zip(*padded, strict=True):
        sizes = [each for each in (m, n) if not static(each) or each != 1] or [1]
        fixed = {each for each in sizes if static(each)}
        if len(fixed) > 1:
            raise ValueError(f"shapes {shown(a)} and {shown(b)} do not broadcast")
        result.append(fixed.pop() if fixed else relay.maximum(m, n) if sizes[1:] else sizes[0])
    return result


def broadcast_to(x: relay.Expr, extents: Sequence[Extent]) -> relay.Expr:
    """`x` repeated to a shape."""
    expect_shape(extents)
    expect_equal("shapes", broadcast_shape(shape(x), extents), extents)
    result = relay.broadcast_to(x, vector(extents))
    return result if static(*extents) else _with_static(result, extents)


def _with_static(x: relay.Expr, extents: Sequence[Extent]) -> relay.Expr:
    """Ops that take a shape as a tensor forget its static extents; 0 here copies an extent."""
    return relay.reshape(x, [each if static(each) and each > 0 else 0 for each in extents])
