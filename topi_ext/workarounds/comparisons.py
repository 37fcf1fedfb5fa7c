"""TVM 0.19 simplifies ``8 * a < t`` to ``a < 0`` if it knows that ``0 <= t < 8``.

It drops the terms without a factor when they are smaller than the factor of the others, though
they may be negative. It first divides by a common factor, so ``32 * a < 4 * t`` fares no better.
Any comparison of terms with unequal factors is therefore put as the sign of a difference, which
TVM leaves alone and a compiler reads as the comparison that it was.
"""

from collections.abc import Iterator

from topi_ext.compat import HAS_RELAY, Expr, Stmt, tir
from topi_ext.vectors import bits_of

_ORDERS = ["tir.LT", "tir.LE", "tir.GT", "tir.GE"]


def protect(body: Stmt) -> Stmt:
    """`body`, without the comparisons that TVM could get wrong."""
    return tir.stmt_functor.ir_transform(body, None, _protected, _ORDERS) if HAS_RELAY else body


def _protected(node: Expr) -> Expr | None:
    low, high = (node.a, node.b) if isinstance(node, tir.LT | tir.LE) else (node.b, node.a)
    if low.dtype not in ("int32", "int64"):
        return None
    if len({*_factors(low), *_factors(high)}) < 2:
        return None
    difference = low - high if isinstance(node, tir.LT | tir.GT) else low - high - 1
    return tir.NE(difference >> (bits_of(low.dtype) - 1), tir.const(0, low.dtype))


def _factors(value: Expr, factor: int = 1) -> Iterator[int]:
    """The magnitude of the constant factor of each term of a sum."""
    if isinstance(value, tir.Add | tir.Sub):
        yield from _factors(value.a, factor)
        yield from _factors(value.b, factor)
    elif isinstance(value, tir.Mul) and isinstance(value.b, tir.IntImm):
        yield from _factors(value.a, factor * value.b.value)
    elif isinstance(value, tir.Mul) and isinstance(value.a, tir.IntImm):
        yield from _factors(value.b, factor * value.a.value)
    elif isinstance(value, tir.Cast) and value.value.dtype == "int32":
        yield from _factors(value.value, factor)
    elif not isinstance(value, tir.IntImm):
        yield abs(factor)
