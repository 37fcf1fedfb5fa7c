"""Shapes that are static in part, and stock ops behind the checks that their relations lack."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes  # noqa: F401  (gives NumPy a bfloat16)
import numpy as np
from tvm import relay

from relay_ops.infer_shape import INDICES, MAX_ELEMENTS, MAX_RANK, Type
from relay_ops.ops.index.guard import guard_op
from topi_ext.reduce.reductions import working_type
from topi_ext.scalar import known

from . import integers, partial
from .integers import Extent, entries_of, extent_of, is_extent_of, tensor_of, vector
from .lookups import type_of

#: Pads have two entries for each axis.
_LONGEST_LIST = 2 * MAX_RANK


def type_of_tensor(x: relay.Expr) -> Type:
    """The type of `x`."""
    found = type_of(x)
    if found is None:
        raise ValueError("it needs a tensor whose type is known")
    return found


def dtype(x: relay.Expr) -> str:
    """The dtype of `x`."""
    return type_of_tensor(x).dtype


def rank(x: relay.Expr) -> int:
    """The number of axes of `x`."""
    return type_of_tensor(x).rank


def shape(x: relay.Expr) -> list[Extent]:
    """The extents of `x`."""
    return [n if known(n) else extent_of(x, at) for at, n in enumerate(type_of_tensor(x).shape)]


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


def axes(x: relay.Expr, listed: Sequence[int], added: int = 0) -> list[int]:
    """`axis`, for several that must differ."""
    found = [axis(x, at, added) for at in listed]
    if len(set(found)) < len(found):
        raise ValueError(f"axes {list(listed)} name an axis twice")
    return found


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


def guarded(x: relay.Expr, condition: relay.Expr, message: str) -> relay.Expr:
    """`x`, where all of `condition` must be true: now if that can be told, else at run time."""
    found = partial.evaluate(condition)
    if found and not (found.values | found.unknown).all():
        raise ValueError(message)
    return x if found and not found.unknown.any() else guard_op(x, condition, message=message)


def scalar(value: float, like: relay.Expr) -> relay.Expr:
    """A constant with the dtype of `like`."""
    with np.errstate(all="ignore"):
        return partial.constant(np.array(value).astype(dtype(like)))


def cast(x: relay.Expr, to: str) -> relay.Expr:
    """`x` in the dtype `to`. Any number but 0 is true, and so is NaN."""
    source = dtype(x)
    if to == "bool" and "float" in source:
        return negated(relay.equal(x, scalar(0, x)))
    if "float32" in (working_type(source), working_type(to)) and "float32" not in (source, to):
        # LLVM would call helpers that its JIT lacks.
        return x if source == to else relay.cast(relay.cast(x, "float32"), to)
    return x if source == to else relay.cast(x, to)


def negated(x: relay.Expr) -> relay.Expr:
    """Not `x`. TVM would turn the negation of a comparison into another, which NaN fails too."""
    return relay.logical_xor(x, relay.const(True))


def widened(x: relay.Expr) -> relay.Expr:
    """`x`, as float32 if it holds narrower floats."""
    return cast(x, working_type(dtype(x)))


def in_float32(function: Callable[..., relay.Expr]) -> Callable[..., relay.Expr]:
    """Decorator: a function of narrower floats works in float32, and rounds once."""

    @functools.wraps(function)
    def wrapper(x: relay.Expr, *args: Any, **kwargs: Any) -> relay.Expr:
        return cast(function(widened(x), *args, **kwargs), dtype(x))

    return wrapper


def elements(x: relay.Expr) -> list[Extent]:
    """The integers in a small tensor, as ints if they depend on no input."""
    extents = shape(x)
    if dtype(x) not in INDICES or not static(*extents) or math.prod(extents) > _LONGEST_LIST:
        raise ValueError(f"{dtype(x)}{shown(extents)} is no short list of integers")
    return entries_of(x, math.prod(extents))


def product(extents: Sequence[Extent]) -> Extent:
    """The number of elements in a shape."""
    fixed, others = math.prod(filter(static, extents)), [n for n in extents if not static(n)]
    return functools.reduce(integers.multiply, others + [fixed] * (fixed != 1)) if others else fixed


def count_to(stop: Extent) -> relay.Expr:
    """The int64 vector 0, 1, ... below `stop`, which is not negative."""
    if static(stop):
        expect_shape([stop])
        return partial.constant(np.arange(stop, dtype="int64"))
    # `arange` would keep `stop` in its attributes too, with all that it is computed from.
    zero, one = relay.const(0, "int64"), relay.const(1, "int64")
    blank = relay.arange(zero, relay.zeros((), "int64"), one, "int64")
    return relay.Call(blank.op, [zero, relay.reshape(stop, []), one], blank.attrs)


def along(values: relay.Expr, at: int, count: int) -> relay.Expr:
    """A vector, shaped to broadcast along the axis `at` of `count` axes."""
    return relay.expand_dims(values, 1, count - at - 1) if count - at > 1 else values


def transpose(x: relay.Expr, order: Sequence[int]) -> relay.Expr:
    """`x` with its axes in another order."""
    listed = axes(x, order)
    if len(listed) != rank(x):
        raise ValueError(f"{list(order)} is no order of {rank(x)} axes")
    return x if listed == sorted(listed) else relay.transpose(x, listed)


def move_axis(x: relay.Expr, source: int, target: int) -> relay.Expr:
    """`x` with one axis in another place."""
    order = list(range(rank(x)))
    order.insert(axis(x, target), order.pop(axis(x, source)))
    return transpose(x, order)


def squeeze(x: relay.Expr, listed: Sequence[int]) -> relay.Expr:
    """`x` without some axes, which have extent 1."""
    old, dropped = shape(x), axes(x, listed)
    expect_equal("dropped extents", [old[at] for at in dropped], [1] * len(dropped))
    kept = [n for at, n in enumerate(old) if at not in dropped]
    if static(*kept) and not static(*old):
        return reshape(x, kept)
    return relay.squeeze(x, sorted(dropped)) if dropped else x


def concatenate(parts: Sequence[relay.Expr], at: int) -> relay.Expr:
    """`parts`, end to end. Stock's kernel cannot take an empty one."""
    at = axis(parts[0], at)
    expect_same_dtype(*parts)
    first, *others = ([*each[:at], 0, *each[at + 1 :]] for each in map(shape, parts))
    for part, other in zip(parts[1:], others, strict=True):
        axis(part, at)
        expect_equal(f"apart from axis {at}, shapes", first, other)
    parts = [each for each in parts if not static(n := shape(each)[at]) or n] or parts[:1]
    return relay.concatenate(parts, at) if parts[1:] else parts[0]


def stack(parts: Sequence[relay.Expr], at: int) -> relay.Expr:
    """`parts`, along a new axis."""
    at = axis(parts[0], at, 1)
    return concatenate([relay.expand_dims(each, axis(each, at, 1)) for each in parts], at)


def reshape(x: relay.Expr, extents: Sequence[Extent], zero_copies: bool = False) -> relay.Expr:
    """`x` in a shape that keeps as many static extents as it can.

    One extent may be -1. With `zero_copies`, a 0 stands for the extent of `x` in its place.
    """
    old, extents = shape(x), list(extents)
    if zero_copies:
        extents = [old[axis(x, at)] if static(n) and not n else n for at, n in enumerate(extents)]
    misfit = ValueError(f"shape {shown(old)} cannot become {shown(extents)}")
    copied = [at for at, n in enumerate(extents) if is_extent_of(n, x, at)]
    rest = [n for at, n in enumerate(old) if at not in copied]
    unknown = [
        at for at, n in enumerate(extents) if at not in copied and (not static(n) or n == -1)
    ]
    given = [n for at, n in enumerate(extents) if at not in copied + unknown]
    expect_shape(given + [1] * len(copied + unknown))
    size = math.prod(given)
    if sum(static(extents[at]) for at in unknown) > (size > 0):
        raise misfit
    if len(unknown) > 1 or (not size and copied + unknown):
        return reshape_at_run_time(x, extents, zero_copies)
    inferred = -1
    if static(*rest) and math.prod(rest) and size:
        inferred, surplus = divmod(math.prod(rest), size)
        if surplus or (not unknown and inferred != 1):
            raise misfit
    elif static(*old):
        inferred = 0
        if not unknown and size != math.prod(old):
            raise misfit
    elif not copied + unknown:  # no shape function runs for a static result
        x = guarded(x, relay.equal(product(old), tensor_of([size])), f"reshape: {misfit}")
    wanted = [
        0 if at in copied else inferred if at in unknown else n for at, n in enumerate(extents)
    ]
    changed = [at for at, n in enumerate(wanted) if at not in copied and n != -1]
    same = len(old) == len(wanted) and all(
        static(old[at]) and old[at] == wanted[at] for at in changed
    )
    return x if same else relay.reshape(x, wanted, allowzero=not copied and 0 in wanted)


def reshape_at_run_time(
    x: relay.Expr, extents: Sequence[Extent], zero_copies: bool = False
) -> relay.Expr:
    """As `reshape`, but each extent that is no int stays dynamic."""
    return _with_static(relay.reshape(x, tensor_of(extents), allowzero=not zero_copies), extents)


def assume(x: relay.Expr, extents: Sequence[Any]) -> relay.Expr:
    """`x`, whose type takes up each int among `extents`."""
    old = shape(x)
    if len(old) != len(extents):
        return x
    pairs = zip(old, extents, strict=True)
    return reshape(x, [n if static(n) and n > 0 and not static(was) else was for was, n in pairs])


def broadcast_shape(a: Sequence[Extent], b: Sequence[Extent]) -> list[Extent]:
    """The shape that NumPy's broadcasting gives."""
    padded = [[1] * (max(len(a), len(b)) - len(each)) + list(each) for each in (a, b)]
    result: list[Extent] = []
    for m, n in zip(*padded, strict=True):
        sizes = [each for each in (m, n) if not static(each) or each != 1] or [1]
        fixed = {each for each in sizes if static(each)}
        if len(fixed) > 1:
            raise ValueError(f"shapes {shown(a)} and {shown(b)} do not broadcast")
        if not fixed and sizes[1:]:
            fixed = {relay.where(relay.equal(m, tensor_of([1])), n, m)}
        result.append(fixed.pop() if fixed else sizes[0])
    return result


def broadcasting(op: Callable[..., relay.Expr], *operands: relay.Expr) -> relay.Expr:
    """An elementwise op on operands that must broadcast."""
    extents = functools.reduce(broadcast_shape, map(shape, operands))
    return op(*(_fitting(each, extents) for each in operands))


def broadcast_to(x: relay.Expr, extents: Sequence[Extent]) -> relay.Expr:
    """`x` repeated to a shape."""
    expect_shape(extents)
    old = shape(x)
    expect_equal("shapes", broadcast_shape(old, extents), extents)
    if len(old) == len(extents) and all(
        is_extent_of(n, x, at) or (static(n, old[at]) and n == old[at])
        for at, n in enumerate(extents)
    ):
        return x
    result = relay.broadcast_to(_fitting(x, extents), vector(extents))
    return result if static(*extents) else _with_static(result, extents)


def _fitting(x: relay.Expr, extents: Sequence[Extent]) -> relay.Expr:
    """`x`, which must broadcast to `extents`. For a static result no shape function checks that."""
    old = shape(x)
    if static(*old) or not static(*extents):
        return x
    given, wanted = tensor_of(old), tensor_of(extents[len(extents) - len(old) :])
    fits = relay.logical_or(relay.equal(given, wanted), relay.equal(given, tensor_of([1])))
    return guarded(x, fits, f"shape {shown(old)} does not broadcast to {shown(extents)}")


def _with_static(x: relay.Expr, extents: Sequence[Extent]) -> relay.Expr:
    """Ops that take a shape as a tensor forget its static extents; 0 here copies an extent."""
    wanted = [each if static(each) and each > 0 else 0 for each in extents]
    return relay.reshape(x, wanted) if any(wanted) else x
