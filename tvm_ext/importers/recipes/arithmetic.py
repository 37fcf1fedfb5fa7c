"""Division that cannot trap, powers that are exact on integers, and equality that sees NaN."""

import functools

import numpy as np

from relay_ops.graph import stock
from relay_ops.graph.nodes import Node
from topi_ext import vectors

from .. import tensors
from ..tensors import cast, dtype, scalar


def is_float(x: Node) -> bool:
    """Whether it holds floats."""
    return vectors.is_float(dtype(x))


def equal(a: Node, b: Node) -> Node:
    """Models look for NaN with ``x == x``, which TVM would take to be true."""
    return tensors.negated(stock.isnan(a)) if a is b and is_float(a) else stock.equal(a, b)


def _divisor(b: Node) -> tuple[Node, Node | None]:
    """A divisor on which integer division cannot trap, and where 1 stands in for -1, if at all."""
    if b.value is not None and not np.isin(b.value, (0, -1)).any():
        return b, None
    b = tensors.guarded(b, stock.not_equal(b, scalar(0, b)), "an integer is divided by 0")
    if dtype(b).startswith("u"):
        return b, None
    flipped = stock.equal(b, scalar(-1, b))
    return stock.where(flipped, scalar(1, b), b), flipped


def divide(a: Node, b: Node, floors: bool = False) -> Node:
    """``a / b``, where integers round toward zero; or rounded down."""
    b, flipped = (b, None) if is_float(b) else _divisor(b)
    quotient = stock.floor_divide(a, b) if floors else a / b
    return quotient if flipped is None else stock.where(flipped, -a, quotient)


def remainder(a: Node, b: Node, floors: bool = True) -> Node:
    """With the sign of `b`, on a zero too; or else with that of `a`."""
    if not is_float(a):
        return (stock.floor_mod if floors else stock.mod)(a, _divisor(b)[0])
    wide, by = tensors.widened(a), tensors.widened(b)
    rest, zero = stock.mod(wide, by), scalar(0, wide)
    if floors:
        moved = stock.where(stock.logical_xor(rest < zero, by < zero), rest + by, rest)
        signed = stock.where(by < zero, scalar(-0.0, wide), zero)
        rest = stock.where(stock.equal(rest, zero), signed, moved)
    return cast(rest, dtype(a))


def power(base: Node, exponent: Node) -> Node:
    """``base ** exponent``, in the dtype of `base`."""
    if not (is_float(base) or is_float(exponent)):
        return _whole_power(base, exponent)
    wide = tensors.widened(base) if is_float(base) else cast(base, "float64")
    return cast(stock.power(wide, cast(exponent, dtype(wide))), dtype(base))


def _whole_power(base: Node, exponent: Node) -> Node:
    """By squaring. With an exponent below 0 or above 63, only -1, 0 and 1 give a power in range."""
    given = cast(exponent, "int64")
    c, one = functools.partial(scalar, like=given), scalar(1, base)
    usual = stock.logical_and(given >= c(0), given < c(64))
    bits = stock.where(usual, given, c(62) + stock.bitwise_and(given, c(1)))
    result, square = one, base
    for bit in range(6):
        is_set = stock.bitwise_and(bits, c(1 << bit)) > c(0)
        result, square = result * stock.where(is_set, square, one), square * square
    fraction = stock.logical_and(given < c(0), stock.not_equal(stock.abs(base), one))
    return stock.where(fraction, scalar(0, base), result)
