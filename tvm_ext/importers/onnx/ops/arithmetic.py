"""Converters of elementwise arithmetic, comparisons, logic and casts."""

import functools
from collections.abc import Callable

import numpy as np

from relay_ops.graph import stock
from relay_ops.graph.nodes import Node
from topi_ext.vectors import bits_of

from ... import tensors
from ...recipes import activations, arithmetic
from ...tensors import cast, dtype, in_float32, scalar
from ..converters import OnnxNode, standard
from ..dtypes import dtype_named


def _sign(x: Node) -> Node:
    return (
        stock.where(stock.isnan(x), x, stock.sign(x)) if arithmetic.is_float(x) else stock.sign(x)
    )


_OF_FLOATS = "Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Exp Floor Log Sin Sinh Sqrt Tan"
_UNARY: dict[str, Callable[[Node], Node]] = {
    **{name: in_float32(getattr(stock, name.lower())) for name in _OF_FLOATS.split()},
    "Abs": stock.abs,
    "BitwiseNot": stock.bitwise_not,
    "Erf": lambda x: cast(
        stock.erf(tensors.widened(x) if arithmetic.is_float(x) else cast(x, "float64")), dtype(x)
    ),
    "Expm1": activations.expm1,
    "IsNaN": lambda x: stock.isnan(tensors.widened(x)),
    "Log1p": activations.log1p,
    "Neg": stock.negative,
    "Not": tensors.negated,
    "Reciprocal": lambda x: scalar(1, x) / x,
    "Round": activations.round_to_even,
    "Sign": in_float32(_sign),
}
#: Those that, before opset 7, could line their second operand up with an axis of the first.
_ALIGNING: dict[str, Callable[[Node, Node], Node]] = {
    "Add": stock.add,
    "And": stock.logical_and,
    "Div": arithmetic.divide,
    "Equal": arithmetic.equal,
    "Greater": stock.greater,
    "Less": stock.less,
    "Mul": stock.multiply,
    "Or": stock.logical_or,
    "Sub": stock.subtract,
    "Xor": stock.logical_xor,
}
_OTHERS: dict[str, Callable[[Node, Node], Node]] = {
    "BitwiseAnd": stock.bitwise_and,
    "BitwiseOr": stock.bitwise_or,
    "BitwiseXor": stock.bitwise_xor,
    "GreaterOrEqual": stock.greater_equal,
    "LessOrEqual": stock.less_equal,
    "Max": activations.extreme,
    "Min": functools.partial(activations.extreme, smallest=True),
    "Sum": stock.add,
}


@standard(" ".join(_UNARY))
def _unary(node: OnnxNode) -> Node:
    return _UNARY[node.op_type](node.inputs[0])


def _operands(node: OnnxNode) -> list[Node]:
    if node.attributes.get("broadcast") and "axis" in node.attributes:
        a, b = node.inputs
        trailing = tensors.rank(a) - tensors.axis(a, node.attributes["axis"]) - tensors.rank(b)
        return [a, stock.expand_dims(b, tensors.rank(b), trailing) if trailing > 0 else b]
    return list(node.inputs)


@standard(" ".join(_ALIGNING), "axis broadcast")
@standard(" ".join(_OTHERS))
def _fold(node: OnnxNode) -> Node:
    tensors.expect_same_dtype(*node.inputs)
    op = _ALIGNING.get(node.op_type) or _OTHERS[node.op_type]
    return functools.reduce(op, _operands(node))


@standard("Mean")
def _mean(node: OnnxNode) -> Node:
    parts = map(tensors.widened, node.inputs)
    total = functools.reduce(stock.add, parts)
    return cast(total / scalar(len(node.inputs), total), node.type().dtype)


@standard("Where")
def _where(node: OnnxNode) -> Node:
    tensors.expect_same_dtype(*node.inputs[1:])
    return stock.where(*node.inputs)


@standard("Pow", "axis broadcast")
def _pow(node: OnnxNode) -> Node:
    return arithmetic.power(*_operands(node))


@standard("Mod", "fmod")
def _mod(node: OnnxNode) -> Node:
    tensors.expect_same_dtype(*node.inputs)
    remainder = functools.partial(arithmetic.remainder, floors=not node.choice("fmod", (0, 1)))
    return remainder(*node.inputs)


@standard("BitShift", "direction")
def _bit_shift(node: OnnxNode) -> Node:
    """A shift past either end leaves only the sign."""
    node.required("direction")
    left, bits = node.choice("direction", ("LEFT", "RIGHT")) == "LEFT", bits_of(node.type().dtype)

    def shift(x: Node, by: Node) -> Node:
        zero, last = scalar(0, x), scalar(bits - 1, x)
        usual = stock.logical_and(by >= zero, by <= last)
        moved = (stock.left_shift if left else stock.right_shift)(x, stock.where(usual, by, last))
        return stock.where(usual, moved, zero) if left or dtype(x).startswith("u") else moved

    tensors.expect_same_dtype(*node.inputs)
    return shift(*node.inputs)


@standard("IsInf", "detect_negative detect_positive")
def _is_inf(node: OnnxNode) -> Node:
    x = tensors.widened(node.inputs[0])
    ends = {"detect_negative": -np.inf, "detect_positive": np.inf}
    hits = [stock.equal(x, scalar(end, x)) for k, end in ends.items() if node.attributes.get(k, 1)]
    return functools.reduce(stock.logical_or, hits or [x > scalar(np.inf, x)])


@standard("Cast", "to round_mode saturate")
@standard("CastLike", "round_mode saturate")
def _cast(node: OnnxNode) -> Node:
    """The other attributes concern floats of 8 bits or fewer, which are refused."""
    to = node.type(1).dtype if node.op_type == "CastLike" else dtype_named(node.required("to"))
    return cast(node.inputs[0], to)


@standard("BitCast", "to")
def _bit_cast(node: OnnxNode) -> Node:
    x, to = node.inputs[0], dtype_named(node.required("to"))
    if bits_of(to) != bits_of(dtype(x)):
        raise ValueError(f"{dtype(x)} and {to} differ in their width")
    return cast(x, to) if "bool" in (to, dtype(x)) else stock.reinterpret(x, to)
