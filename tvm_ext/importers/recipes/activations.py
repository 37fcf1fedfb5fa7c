"""Elementwise functions that keep NaN, and neither overflow nor cancel on the way."""

import math
from typing import Any

from tvm import relay

from ..tensors import dtype, in_float32, scalar


def clip(x: relay.Expr, low: Any = None, high: Any = None) -> relay.Expr:
    """`x` between two numbers or tensors. TVM's maximum keeps NaN from its last operand only."""
    for limit, bound in ((relay.maximum, low), (relay.minimum, high)):
        if bound is not None:
            x = limit(bound if isinstance(bound, relay.Expr) else scalar(bound, x), x)
    return x


def relu(x: relay.Expr) -> relay.Expr:
    """max(0, x)"""
    return clip(x, 0)


def leaky_relu(x: relay.Expr, alpha: float = 0.01) -> relay.Expr:
    """x, times `alpha` below 0."""
    return relay.nn.leaky_relu(x, alpha)


def thresholded_relu(x: relay.Expr, alpha: float = 1.0) -> relay.Expr:
    """x above `alpha`, else 0."""
    return relay.where(x > scalar(alpha, x), x, scalar(0, x))


def affine(x: relay.Expr, alpha: float = 1.0, beta: float = 0.0) -> relay.Expr:
    """x * alpha + beta"""
    return x * scalar(alpha, x) + scalar(beta, x)


def hard_sigmoid(x: relay.Expr, alpha: float = 0.2, beta: float = 0.5) -> relay.Expr:
    """x * alpha + beta, between 0 and 1."""
    return clip(affine(x, alpha, beta), 0, 1)


def hard_swish(x: relay.Expr) -> relay.Expr:
    """x * relu6(x + 3) / 6"""
    return x * hard_sigmoid(x, 1 / 6, 0.5)


@in_float32
def swish(x: relay.Expr, alpha: float = 1.0) -> relay.Expr:
    """x * sigmoid(x * alpha)"""
    return x * relay.sigmoid(x if alpha == 1 else x * scalar(alpha, x))


@in_float32
def gelu(x: relay.Expr, approximate: bool = False) -> relay.Expr:
    """x times the normal distribution function, or its approximation by tanh."""
    half, one = scalar(0.5, x), scalar(1, x)
    if not approximate:
        return half * x * (one + relay.erf(x / scalar(math.sqrt(2), x)))
    inner = x + scalar(0.044715, x) * x * x * x
    return half * x * (one + relay.tanh(scalar(math.sqrt(2 / math.pi), x) * inner))


@in_float32
def scaled_tanh(x: relay.Expr, alpha: float = 1.0, beta: float = 1.0) -> relay.Expr:
    """tanh(x * beta) * alpha"""
    return relay.tanh(x * scalar(beta, x)) * scalar(alpha, x)


@in_float32
def log1p(x: relay.Expr) -> relay.Expr:
    """log(1 + x). The rounding of the sum is divided out again, after Kahan."""
    one = scalar(1, x)
    # Without the magnitude, TVM would simplify this to x.
    rounded, plain = relay.abs(one + x) - one, relay.log(one + x)
    mended = relay.where(relay.equal(rounded, x), plain, plain * (x / rounded))
    return relay.where(relay.logical_and(relay.equal(rounded, scalar(0, x)), x > -one), x, mended)


@in_float32
def expm1(x: relay.Expr) -> relay.Expr:
    """exp(x) - 1. Near 0 the rounding of the power is divided out again, after Kahan."""
    power, one = relay.exp(x), scalar(1, x)
    near = relay.where(relay.equal(power, one), x, (power - one) * (x / relay.log(power)))
    return relay.where(relay.abs(x) < one, near, power - one)


@in_float32
def elu(x: relay.Expr, alpha: float = 1.0) -> relay.Expr:
    """x, but (exp(x) - 1) * alpha below 0."""
    return relay.where(x < scalar(0, x), (relay.exp(x) - scalar(1, x)) * scalar(alpha, x), x)


@in_float32
def selu(x: relay.Expr, alpha: float = 1.67326319, gamma: float = 1.05070102) -> relay.Expr:
    """elu(x, alpha) * gamma"""
    return elu(x, alpha) * scalar(gamma, x)


@in_float32
def softplus(x: relay.Expr) -> relay.Expr:
    """log(1 + exp(x))"""
    return relu(x) + log1p(relay.exp(-relay.abs(x)))


@in_float32
def mish(x: relay.Expr) -> relay.Expr:
    """x * tanh(softplus(x))"""
    return x * relay.tanh(softplus(x))


def softsign(x: relay.Expr) -> relay.Expr:
    """x / (1 + |x|)"""
    return x / (scalar(1, x) + relay.abs(x))


@in_float32
def round_to_even(x: relay.Expr) -> relay.Expr:
    """The nearest whole number. Stock's ties go away from zero."""
    away, half = relay.round(x), scalar(0.5, x)
    even = relay.round(x * half) * scalar(2, x)
    return relay.where(relay.equal(relay.abs(away - x), half), even, away)


def extreme(a: relay.Expr, b: relay.Expr, smallest: bool = False) -> relay.Expr:
    """The larger or smaller of each pair; NaN if either is."""
    pick = relay.minimum if smallest else relay.maximum
    if "float" not in dtype(a):
        return pick(a, b)
    for first, last in ((a, b), (b, a)):
        if isinstance(first, relay.Constant) and not math.isnan(first.data.numpy().max(initial=0)):
            return pick(first, last)
    return relay.where(relay.isnan(a), a, pick(a, b))
