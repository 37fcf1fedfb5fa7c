"""What converters ask of a tensor, and stock ops with the checks that a model needs."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from relay_ops.graph import extents, nodes, stock, values
from relay_ops.graph.extents import shown
from relay_ops.graph.nodes import Node
from relay_ops.graph.nodes import of_extents as tensor_of
from relay_ops.infer_shape import INDICES, MAX_ELEMENTS, MAX_RANK, Type
from relay_ops.ops.index.guard import guard_op
from topi_ext.reduce.reductions import working_type
from topi_ext.scalar import Int
from topi_ext.scalar import known as static

#: Pads have two entries for each axis.
_LONGEST_LIST = 2 * MAX_RANK
#: A list of integers is followed back through this many ops.
_MOST_STEPS = 16


def type_of_tensor(x: Node) -> Type:
    """The type of `x`, which a model may have left out or made a sequence."""
    if not isinstance(getattr(x, "type", None), Type):
        raise ValueError("it needs a tensor whose type is known")
    return x.type


def dtype(x: Node) -> str:
    """The dtype of `x`."""
    return type_of_tensor(x).dtype


def rank(x: Node) -> int:
    """The number of axes of `x`."""
    return type_of_tensor(x).rank


def shape(x: Node) -> list[Int]:
    """The extents of `x`."""
    return list(type_of_tensor(x).shape)


def axis(x: Node, at: int, added: int = 0) -> int:
    """An axis of `x`, counted from the front, after `added` more axes."""
    count = rank(x) + added
    if not -count <= at < count:
        raise ValueError(f"axis {at} is outside shape {shown(shape(x))}")
    return at % count


def axes(x: Node, listed: Sequence[int], added: int = 0) -> list[int]:
    """`axis`, for several that must differ."""
    found = [axis(x, at, added) for at in listed]
    if len(set(found)) < len(found):
        raise ValueError(f"axes {list(listed)} name an axis twice")
    return found


def expect_shape(given: Sequence[Int]) -> None:
    """`given` can be the shape of a tensor."""
    sizes = [each for each in given if isinstance(each, int)]
    fits = len(given) <= MAX_RANK and math.prod(filter(None, sizes)) <= MAX_ELEMENTS
    if not fits or min(sizes, default=0) < 0:
        raise ValueError(f"shape {shown(given):.200} is negative or too large")


def expect_equal(what: str, a: Sequence[Int], b: Sequence[Int]) -> None:
    """Two shapes agree, as far as they are known."""
    if len(a) != len(b) or any(static(m, n) and m != n for m, n in zip(a, b, strict=True)):
        raise ValueError(f"{what} {shown(a)} and {shown(b)} differ")


def expect_same_dtype(*operands: Node) -> None:
    """All `operands` have one dtype."""
    if len(found := set(map(dtype, operands))) > 1:
        raise ValueError(f"the inputs mix the dtypes {sorted(found)}")


def guarded(x: Node, condition: Node, message: str) -> Node:
    """`x`, where all of `condition` must be true: now if that can be told, else at run time."""
    flags = [None] if condition.entries is None else condition.entries.ravel().tolist()
    if any(extents.same(each, 0) for each in flags):
        raise ValueError(message)
    return x if static(*flags) else guard_op(x, condition, message=message)


def scalar(value: float, like: Node) -> Node:
    """A constant with the dtype of `like`."""
    with np.errstate(all="ignore"):
        return nodes.const(np.array(value).astype(dtype(like)))


def cast(x: Node, to: str) -> Node:
    """`x` in the dtype `to`. Any number but 0 is true, and so is NaN."""
    source = dtype(x)
    if to == "bool" and "float" in source:
        return negated(stock.equal(x, scalar(0, x)))
    if "float32" in (working_type(source), working_type(to)) and "float32" not in (source, to):
        # LLVM would call helpers that its JIT lacks.
        return x if source == to else stock.cast(stock.cast(x, "float32"), to)
    return x if source == to else stock.cast(x, to)


def negated(x: Node) -> Node:
    """Not `x`. TVM would turn the negation of a comparison into another, which NaN fails too."""
    return stock.logical_xor(x, stock.const(True))


def widened(x: Node) -> Node:
    """`x`, as float32 if it holds narrower floats."""
    return cast(x, working_type(dtype(x)))


def in_float32(function: Callable[..., Node]) -> Callable[..., Node]:
    """Decorator: a function of narrower floats works in float32, and rounds once."""

    @functools.wraps(function)
    def wrapper(x: Node, *args: Any, **kwargs: Any) -> Node:
        return cast(function(widened(x), *args, **kwargs), dtype(x))

    return wrapper


def elements(x: Node) -> list[Int]:
    """The integers in a small tensor. One that depends on data is a symbol."""
    if dtype(x) not in INDICES or not static(*x.shape) or math.prod(x.shape) > _LONGEST_LIST:
        raise ValueError(f"{dtype(x)}{shown(x.shape)} is no short list of integers")

    @functools.cache
    def followed(node: Node, steps: int) -> Any:
        if not (isinstance(node.type, Type) and static(*node.shape)) or node.entries is not None:
            return node.entries
        if (count := math.prod(node.shape)) > nodes.MOST_FOLLOWED or "float" in node.dtype:
            return None
        if steps and node.op in values.OPS:
            inputs = [followed(each, steps - 1) for each in node.inputs]
            if not any(each is None for each in inputs):
                found = values.compute(node.op, inputs, node.attributes, node.type)
                if found is not None:
                    return found
        symbols = map(node.element, range(count))
        return values.objects(list(symbols), node.shape) if node.dtype in INDICES else None

    return followed(x, _MOST_STEPS).ravel().tolist()


def vector(entries: Sequence[Int]) -> Any:
    """`entries` as a list if all are ints, else as one int64 tensor."""
    return list(entries) if static(*entries) else tensor_of(entries)


def product(sizes: Sequence[Int]) -> Int:
    """The number of elements in a shape."""
    return math.prod(sizes)


def count_to(stop: Int) -> Node:
    """The int64 vector 0, 1, ... below `stop`, which is not negative."""
    expect_shape([stop])
    return stock.iota(stop)


def along(vector: Node, at: int, count: int) -> Node:
    """A vector, shaped to broadcast along the axis `at` of `count` axes."""
    return stock.expand_dims(vector, 1, max(count - at - 1, 0))


def transpose(x: Node, order: Sequence[int]) -> Node:
    """`x` with its axes in another order."""
    listed = axes(x, order)
    if len(listed) != rank(x):
        raise ValueError(f"{list(order)} is no order of {rank(x)} axes")
    return x if listed == sorted(listed) else stock.transpose(x, listed)


def move_axis(x: Node, source: int, target: int) -> Node:
    """`x` with one axis in another place."""
    order = list(range(rank(x)))
    order.insert(axis(x, target), order.pop(axis(x, source)))
    return transpose(x, order)


def squeeze(x: Node, listed: Sequence[int]) -> Node:
    """`x` without some axes, which have extent 1."""
    old, dropped = shape(x), axes(x, listed)
    expect_equal("dropped extents", [old[at] for at in dropped], [1] * len(dropped))
    return stock.squeeze(x, sorted(dropped))


def concatenate(parts: Sequence[Node], at: int) -> Node:
    """`parts`, end to end. Stock's kernel cannot take an empty one."""
    at = axis(parts[0], at)
    expect_same_dtype(*parts)
    first, *others = ([*each[:at], 0, *each[at + 1 :]] for each in map(shape, parts))
    for part, other in zip(parts[1:], others, strict=True):
        axis(part, at)
        expect_equal(f"apart from axis {at}, shapes", first, other)
    parts = [each for each in parts if not static(n := shape(each)[at]) or n] or parts[:1]
    return stock.concatenate(parts, at) if parts[1:] else parts[0]


def stack(parts: Sequence[Node], at: int) -> Node:
    """`parts`, along a new axis."""
    at = axis(parts[0], at, 1)
    return concatenate([stock.expand_dims(each, axis(each, at, 1)) for each in parts], at)


def _is_signed(extent: Int) -> bool:
    """Whether it depends on data, and may be one of the numbers that stand for another."""
    told = any(each.element is not None for each in extents.symbols_in(extents.within(extent)))
    return told and not extents.is_natural(extent)


def reshape(x: Node, wanted: Sequence[Int], zero_copies: bool = False) -> Node:
    """`x` in another shape, of which one extent may be -1.

    With `zero_copies`, a 0 stands for the extent of `x` in its place.
    """
    old, new = shape(x), list(wanted)
    for at, n in enumerate(wanted if zero_copies else ()):
        if extents.same(n, 0) or (_is_signed(n) and at < len(old)):
            new[at] = extents.select(extents.equal(n, 0), old[axis(x, at)], n)
    rests = [at for at, n in enumerate(new) if extents.same(n, -1)]
    rests = rests or [at for at, n in enumerate(wanted) if _is_signed(n)]
    given = [n for at, n in enumerate(new) if at not in rests]
    expect_shape(given + [1] * len(rests))
    ambiguous = any(static(new[at]) for at in rests) and (
        rests[1:] or extents.same(product(given), 0)
    )
    exact = extents.divided(old, given) if len(rests) == 1 else None
    taken = product([*given, *(extents.maximum(new[at], -new[at]) for at in rests)])
    for at in rests:
        rest = extents.floor_divide(product(old), taken)
        new[at] = (
            extents.select(extents.equal(new[at], -1), rest, new[at]) if exact is None else exact
        )
    if ambiguous or extents.same(extents.equal(product(old), product(new)), 0):
        raise ValueError(f"shape {shown(old)} cannot become {shown(wanted)}")
    same = extents.same_shape(old, new)
    return x if same else nodes.stock("reshape", x, newshape=new, allowzero=True)


def assume(x: Node, sizes: Sequence[Any]) -> Node:
    """`x`, whose type takes up each int among `sizes`."""
    old = shape(x)
    if len(old) != len(sizes):
        return x
    pairs = zip(old, sizes, strict=True)
    return reshape(x, [n if static(n) and n > 0 and not static(was) else was for was, n in pairs])


def broadcast_to(x: Node, wanted: Sequence[Int]) -> Node:
    """`x` repeated to a shape."""
    expect_shape(wanted)
    expect_equal("shapes", extents.broadcast(shape(x), wanted), wanted)
    return x if extents.same_shape(x.shape, wanted) else stock.broadcast_to(x, wanted)
