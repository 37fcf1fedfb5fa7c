"""Activations, on scalars or vectors. Each is a name followed by its parameters, or () for none."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

from tvm import te

from ..builder.polynomials import erf, exp, fma, gated, gelu, sigmoid, tanh
from ..compat import Expr, Tensor, tir
from ..reduce.reductions import working_type
from ..scalar import Keep, inline
from ..vectors import convert, like

Activation: TypeAlias = tuple[Any, ...]


def _clip(keep: Keep, x: Expr, low: float, high: float) -> Expr:
    """NaN fails both comparisons, and so stays. On x86 each is one instruction."""
    for bound, beyond, unbounded in ((low, tir.LT, -math.inf), (high, tir.GT, math.inf)):
        if bound != unbounded:
            x = keep(x)
            x = tir.Select(beyond(x, like(x, bound)), like(x, bound), x)
    return x


def _hard_sigmoid(keep: Keep, x: Expr, slope: float, offset: float) -> Expr:
    return _clip(keep, fma(x, like(x, slope), like(x, offset)), 0, 1)


def _gelu_tanh(_: Keep, x: Expr) -> Expr:
    return gated(x, x * fma(x * x, like(x, 0.044715), like(x, 1)), 2 * math.sqrt(2 / math.pi))


FORMULAS: dict[str, Callable[..., Expr]] = {
    "clip": _clip,
    "leaky_relu": lambda _, x, slope: tir.Select(x < like(x, 0), x * like(x, slope), x),
    "hard_sigmoid": _hard_sigmoid,
    "hard_swish": lambda keep, x, *line: x * _hard_sigmoid(keep, x, *line),
    "exp": lambda _, x: exp(x),
    "erf": lambda _, x: erf(x),
    "tanh": lambda _, x: tanh(x),
    "sigmoid": lambda _, x: sigmoid(x),
    "silu": lambda _, x, slope: gated(x, x, slope),
    "gelu": lambda _, x: gelu(x),
    "gelu_tanh": _gelu_tanh,
}


def activate(keep: Keep, x: Expr, activation: Activation) -> Expr:
    """`activation` of each lane of `x`."""
    return FORMULAS[activation[0]](keep, keep(x), *activation[1:]) if activation else x


def is_cheap(activation: Activation) -> bool:
    """Whether it takes so few instructions that it may be repeated for each vector of a tile."""
    return not activation or activation[0] in ("clip", "leaky_relu", "hard_sigmoid", "hard_swish")


def compute(data: Tensor, *, activation: Activation) -> Tensor:
    """`activation` of each element."""
    dtype = str(data.dtype)

    def element(*index: Expr) -> Expr:
        return convert(
            activate(inline, convert(data(*index), working_type(dtype)), activation), dtype
        )

    return te.compute(data.shape, element, name=activation[0], tag="elemwise")
