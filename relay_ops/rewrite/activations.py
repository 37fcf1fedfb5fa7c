"""Finding activations, however their formulas were spelled."""

import itertools
import math
from typing import Any

import numpy as np
from numpy.polynomial import polynomial

from ..graph.nodes import Node
from ..graph.rewriting import Rule, rule
from ..ops.activation.activation import activation_op
from .roundings import is_rounded

_GELU_CUBIC = math.sqrt(2 / math.pi) * np.array([0, 1, 0, 0.044715])
#: A formula with a larger constant may round its input on purpose, or cancel its digits.
_LARGEST = 64
#: A formula has so many steps at most.
_DEPTH = 8
#: A few roundings of float32.
_TOLERANCE = 1e-6


def scalar_of(node: Node) -> tuple[Node, float] | None:
    """The other operand and the number, if `node` combines a tensor of its own shape with one."""
    orders = [node.inputs] + [node.inputs[::-1]] * (node.op not in ("divide", "subtract", "power"))
    for data, other in orders:
        if other.number is not None and other.rank <= data.rank:
            return data, other.number
    return None


def _is_inner(node: Node) -> bool:
    return len(node.readers) == 1


def _factors(node: Node, depth: int = _DEPTH) -> tuple[float, list[Node]]:
    """A product as a number and its other factors, as far as nothing else reads the parts."""
    if node.op in ("multiply", "divide") and (scaled := scalar_of(node)) and scaled[1]:
        number, parts = scaled[1] ** (1 if node.op == "multiply" else -1), [scaled[0]]
    elif node.op == "multiply":
        number, parts = 1, list(node.inputs)
    else:
        return 1, [node]
    found = [
        _factors(part, depth - 1) if depth and _is_inner(part) else (1, [part]) for part in parts
    ]
    return number * math.prod(n for n, _ in found), [each for _, some in found for each in some]


def _polynomial(node: Node, x: Node, depth: int = _DEPTH) -> Any:
    """The coefficients of `node` as a polynomial in `x`, lowest first; None if it is none."""
    if node is x:
        return np.array([0.0, 1])
    if node.number is not None:
        return np.array([float(node.number)]) if abs(node.number) <= _LARGEST else None
    if node.op not in ("add", "subtract", "multiply", "divide", "power") or not depth:
        return None
    a, b = (_polynomial(each, x, depth - 1) for each in node.inputs)
    if a is None or b is None:
        return None
    if node.op == "divide":
        return a / b if len(b) == 1 and b[0] else None
    if node.op == "power":
        return polynomial.polypow(a, int(b[0])) if len(b) == 1 and b[0] in (2, 3) else None
    return getattr(polynomial, f"poly{node.op[:3]}")(a, b)


def _is_near(found: Any, wanted: Any, tolerance: float = _TOLERANCE) -> bool:
    return (
        found is not None and len(found) == len(wanted) and np.allclose(found, wanted, tolerance, 0)
    )


def _base(node: Node) -> Node:
    """What `node` is a line of."""
    for _ in range(_DEPTH):
        if node.op in ("add", "subtract", "multiply", "divide") and (scaled := scalar_of(node)):
            node = scaled[0]
    return node


def _clipped(node: Node) -> tuple[Node, float, float] | None:
    """What `node` clips, and to which bounds."""
    found = node.attributes
    if node.op == "nn.relu":
        data, low, high = node.inputs[0], 0.0, math.inf
    elif node.op == "clip":
        data, low, high = node.inputs[0], found["a_min"], found["a_max"]
    elif node.op in ("maximum", "minimum") and (bound := scalar_of(node)):
        data, number = bound
        low, high = (number, math.inf) if node.op == "maximum" else (-math.inf, number)
    elif node.op == "ext.activation" and found["activation"][0] == "clip":
        data, (_, low, high) = node.inputs[0], found["activation"]
    else:
        return None
    if _is_inner(data) and (inner := _clipped(data)) and max(low, inner[1]) <= min(high, inner[2]):
        return inner[0], max(low, inner[1]), min(high, inner[2])
    return (data, float(low), float(high)) if low <= high else None


def _gate(gate: Node, x: Node, number: float, tolerance: float) -> tuple[Any, ...] | None:
    """The activation that `number * x * gate` is."""
    base = _base(gate)
    if (line := _polynomial(gate, base)) is None:
        return None
    line = number * line
    if clipped := _clipped(base):
        inner, (_, low, high) = _polynomial(clipped[0], x), clipped
        if (
            low == 0
            and _is_near(line, [0, 1 / high if high else 0])
            and inner is not None
            and len(inner) == 2
        ):
            return "hard_swish", float(inner[1] / high), float(inner[0] / high)
        return None
    inner = _polynomial(base.inputs[0], x) if base.op in ("sigmoid", "erf", "tanh") else None
    if base.op == "sigmoid" and _is_near(line, [0, 1]) and inner is not None and len(inner) == 2:
        return None if inner[0] else ("silu", float(inner[1]))
    if _is_near(line, [0.5, 0.5]) and _is_near(
        inner, [0, math.sqrt(0.5)] if base.op == "erf" else _GELU_CUBIC, tolerance
    ):
        return {"erf": ("gelu",), "tanh": ("gelu_tanh",)}.get(base.op)
    return None


def finding_gated(tolerance: float = _TOLERANCE) -> Rule:
    """The rule for x times a function of x: SiLU, hard swish, and both forms of GELU.

    The constants of a GELU may be off by a share of `tolerance`.
    """

    @rule("multiply", "divide")
    def find_gated(node: Node) -> Node | None:
        if node.dtype != "float32":
            return None
        number, factors = _factors(node)
        for x, gate in itertools.permutations(factors) if len(factors) == 2 else ():
            if x.rank == node.rank and (found := _gate(gate, x, number, tolerance)):
                is_exact = found[0] == "hard_swish" and is_rounded(node)
                return None if is_exact else activation_op(x, activation=found)
        return None

    return find_gated


@rule("multiply", "divide", "clip", "maximum", "minimum")
def find_hard_sigmoid(node: Node) -> Node | None:
    """A line, clipped to [0, 1]; or to [0, n], and divided by n."""
    base = _base(node)
    if node.dtype != "float32" or not (clipped := _clipped(base)):
        return None
    (data, low, high), x = clipped, _base(clipped[0])
    if (
        low
        or not 0 < high < math.inf
        or x is data
        or not _is_near(_polynomial(node, base), [0, 1 / high])
    ):
        return None
    line = _polynomial(data, x)
    if line is None or len(line) != 2 or is_rounded(node):
        return None
    return activation_op(
        x, activation=("hard_sigmoid", float(line[1] / high), float(line[0] / high))
    )


@rule("nn.relu", "clip", "maximum", "minimum", "nn.leaky_relu", "exp", "erf", "sigmoid", "tanh")
def adopt_plain(node: Node) -> Node | None:
    """Stock's drop NaN, or call libm for each element."""
    if node.dtype != "float32":
        return None
    if clipped := _clipped(node):
        return activation_op(clipped[0], activation=("clip", *clipped[1:]))
    if node.op == "nn.leaky_relu":
        return activation_op(node.inputs[0], activation=("leaky_relu", node.attributes["alpha"]))
    plain = node.op in ("exp", "erf", "sigmoid", "tanh")
    return activation_op(node.inputs[0], activation=(node.op,)) if plain else None
