"""Elementwise functions that keep NaN, and neither overflow nor cancel on the way."""

import math
from typing import Any

from relay_ops.graph import nodes, stock
from relay_ops.graph.nodes import Node

from ..tensors import dtype, in_float32, scalar


def clip(x: Node, low: Any = None, high: Any = None) -> Node:
    """`x` between two numbers or tensors. TVM's maximum keeps NaN from its last operand only."""
    for limit, bound in ((stock.maximum, low), (stock.minimum, high)):
        if bound is not None:
            x = limit(bound if isinstance(bound, Node) else scalar(bound, x), x)
    return x


def relu(x: Node) -> Node:
    """max(0, x)"""
    return clip(x, 0)


def leaky_relu(x: Node, alpha: float = 0.01) -> Node:
    """x, times `alpha` below 0."""
    return nodes.stock("nn.leaky_relu", x, alpha=alpha)


def thresholded_relu(x: Node, alpha: float = 1.0) -> Node:
    """x above `alpha`, else 0."""
    return stock.where(x > scalar(alpha, x), x, scalar(0, x))


def affine(x: Node, alpha: float = 1.0, beta: float = 0.0) -> Node:
    """x * alpha + beta"""
    return x * scalar(alpha, x) + scalar(beta, x)


def hard_sigmoid(x: Node, alpha: float = 0.2, beta: float = 0.5) -> Node:
    """x * alpha + beta, between 0 and 1."""
    return clip(affine(x, alpha, beta), 0, 1)


def hard_swish(x: Node) -> Node:
    """x * relu6(x + 3) / 6"""
    return x * hard_sigmoid(x, 1 / 6, 0.5)


@in_float32
def swish(x: Node, alpha: float = 1.0) -> Node:
    """x * sigmoid(x * alpha)"""
    return x * stock.sigmoid(x if alpha == 1 else x * scalar(alpha, x))


@in_float32
def gelu(x: Node, approximate: bool = False) -> Node:
    """x times the normal distribution function, or its approximation by tanh."""
    half, one = scalar(0.5, x), scalar(1, x)
    if not approximate:
        return half * x * (one + stock.erf(x / scalar(math.sqrt(2), x)))
    inner = x + scalar(0.044715, x) * x * x * x
    return half * x * (one + stock.tanh(scalar(math.sqrt(2 / math.pi), x) * inner))


@in_float32
def scaled_tanh(x: Node, alpha: float = 1.0, beta: float = 1.0) -> Node:
    """tanh(x * beta) * alpha"""
    return stock.tanh(x * scalar(beta, x)) * scalar(alpha, x)


@in_float32
def log1p(x: Node) -> Node:
    """log(1 + x). The rounding of the sum is divided out again, after Kahan."""
    one = scalar(1, x)
    # Without the magnitude, TVM would simplify this to x.
    rounded, plain = stock.abs(one + x) - one, stock.log(one + x)
    mended = stock.where(stock.equal(rounded, x), plain, plain * (x / rounded))
    return stock.where(stock.logical_and(stock.equal(rounded, scalar(0, x)), x > -one), x, mended)


@in_float32
def expm1(x: Node) -> Node:
    """exp(x) - 1. Near 0 the rounding of the power is divided out again, after Kahan."""
    power, one = stock.exp(x), scalar(1, x)
    near = stock.where(stock.equal(power, one), x, (power - one) * (x / stock.log(power)))
    return stock.where(stock.abs(x) < one, near, power - one)


@in_float32
def elu(x: Node, alpha: float = 1.0) -> Node:
    """x, but (exp(x) - 1) * alpha below 0."""
    return stock.where(x < scalar(0, x), (stock.exp(x) - scalar(1, x)) * scalar(alpha, x), x)


@in_float32
def selu(x: Node, alpha: float = 1.67326319, gamma: float = 1.05070102) -> Node:
    """elu(x, alpha) * gamma"""
    return elu(x, alpha) * scalar(gamma, x)


@in_float32
def softplus(x: Node) -> Node:
    """log(1 + exp(x))"""
    return relu(x) + log1p(stock.exp(-stock.abs(x)))


@in_float32
def mish(x: Node) -> Node:
    """x * tanh(softplus(x))"""
    return x * stock.tanh(softplus(x))


def softsign(x: Node) -> Node:
    """x / (1 + |x|)"""
    return x / (scalar(1, x) + stock.abs(x))


@in_float32
def round_to_even(x: Node) -> Node:
    """The nearest whole number. Stock's ties go away from zero."""
    away, half = stock.round(x), scalar(0.5, x)
    even = stock.round(x * half) * scalar(2, x)
    return stock.where(stock.equal(stock.abs(away - x), half), even, away)


def extreme(a: Node, b: Node, smallest: bool = False) -> Node:
    """The larger or smaller of each pair; NaN if either is."""
    pick = stock.minimum if smallest else stock.maximum
    if "float" not in dtype(a):
        return pick(a, b)
    for first, last in ((a, b), (b, a)):
        if first.value is not None and not math.isnan(first.value.max(initial=0)):
            return pick(first, last)
    return stock.where(stock.isnan(a), a, pick(a, b))
