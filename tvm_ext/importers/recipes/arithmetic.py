"""Division that cannot trap, and powers that are exact on integers."""

import functools

import numpy as np
from tvm import relay

from .. import tensors
from ..tensors import cast, dtype, scalar


def _is_float(x: relay.Expr) -> bool:
    return "float" in dtype(x)


def _divisor(b: relay.Expr) -> tuple[relay.Expr, relay.Expr | None]:
    """A divisor on which integer division cannot trap, and where 1 stands in for -1, if at all."""
    if isinstance(b, relay.Constant) and not np.isin(b.data.numpy(), (0, -1)).any():
        return b, None
    b = tensors.guarded(b, relay.not_equal(b, scalar(0, b)), "an integer is divided by 0")
    if dtype(b).startswith("u"):
        return b, None
    flipped = relay.equal(b, scalar(-1, b))
    return relay.where(flipped, scalar(1, b), b), flipped


def divide(a: relay.Expr, b: relay.Expr, floors: bool = False) -> relay.Expr:
    """``a / b``, where integers round toward zero; or rounded down."""
    b, flipped = (b, None) if _is_float(b) else _divisor(b)
    quotient = relay.floor_divide(a, b) if floors else a / b
    return quotient if flipped is None else relay.where(flipped, -a, quotient)


def remainder(a: relay.Expr, b: relay.Expr, floors: bool = True) -> relay.Expr:
    """With the sign of `b`, on a zero too; or else with that of `a`."""
    if not _is_float(a):
        return (relay.floor_mod if floors else relay.mod)(a, _divisor(b)[0])
    wide, by = tensors.widened(a), tensors.widened(b)
    rest, zero = relay.mod(wide, by), scalar(0, wide)
    if floors:
        moved = relay.where(relay.logical_xor(rest < zero, by < zero), rest + by, rest)
        signed = relay.where(by < zero, scalar(-0.0, wide), zero)
        rest = relay.where(relay.equal(rest, zero), signed, moved)
    return cast(rest, dtype(a))


def power(base: relay.Expr, exponent: relay.Expr) -> relay.Expr:
    """``base ** exponent``, in the dtype of `base`."""
    if not (_is_float(base) or _is_float(exponent)):
        return _whole_power(base, exponent)
    wide = tensors.widened(base) if _is_float(base) else cast(base, "float64")
    return cast(relay.power(wide, cast(exponent, dtype(wide))), dtype(base))


def _whole_power(base: relay.Expr, exponent: relay.Expr) -> relay.Expr:
    """By squaring. With an exponent below 0 or above 63, only -1, 0 and 1 give a power in range."""
    given = cast(exponent, "int64")
    c, one = functools.partial(scalar, like=given), scalar(1, base)
    usual = relay.logical_and(given >= c(0), given < c(64))
    bits = relay.where(usual, given, c(62) + relay.bitwise_and(given, c(1)))
    result, square = one, base
    for bit in range(6):
        is_set = relay.bitwise_and(bits, c(1 << bit)) > c(0)
        result, square = result * relay.where(is_set, square, one), square * square
    fraction = relay.logical_and(given < c(0), relay.not_equal(relay.abs(base), one))
    return relay.where(fraction, scalar(0, base), result)
