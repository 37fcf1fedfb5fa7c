"""Extents that are known only by name, and what can still be said of them."""

import math
from collections.abc import Sequence

from topi_ext.compat import same_expression, tir
from topi_ext.scalar import Int, fold, known, product, provably_equal


def fresh() -> Int:
    """An extent that equals no other."""
    return getattr(tir, "SizeVar", tir.Var)("any", "int64")


def is_one(extent: Int) -> bool:
    """Whether `extent` is known to be 1."""
    return known(extent) and extent == 1


def same(a: Int, b: Int) -> bool:
    """Whether two extents are equal whatever happens at run time."""
    return a == b if known(a, b) else a is b or provably_equal(a, b)


def same_shape(a: Sequence[Int], b: Sequence[Int]) -> bool:
    """`same`, for each axis."""
    return len(a) == len(b) and all(map(same, a, b))


def divided(whole: Sequence[Int], parts: Sequence[Int]) -> Int | None:
    """The product of `whole` over that of `parts`; None unless every factor cancels."""
    (number, names), (divisor, others) = _factors(whole), _factors(parts)
    for other in others:
        at = next((i for i, each in enumerate(names) if same_expression(each, other)), None)
        if at is None:
            return None
        del names[at]
    return product([number // divisor, *names]) if divisor and number % divisor == 0 else None


def _factors(extents: Sequence[Int]) -> tuple[int, list[Int]]:
    pending, found = list(extents), []
    while pending:
        each = fold(pending.pop())
        if isinstance(each, tir.Mul):
            pending += [each.a, each.b]
        else:
            found.append(each)
    return math.prod(filter(known, found)), [each for each in found if not known(each)]


def broadcast(*shapes: Sequence[Int]) -> list[Int | None]:
    """The shape that `shapes` broadcast to; None for an extent that cannot be told."""
    rank, result = max(map(len, shapes)), []
    for extents in zip(*([1] * (rank - len(each)) + list(each) for each in shapes), strict=True):
        first, *others = [each for each in extents if not is_one(each)] or [1]
        static = next(filter(known, (first, *others)), None)
        result.append(first if all(same(first, each) for each in others) else static)
    return result
