"""Activations, arithmetic and reductions."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import relay_ops
from relay_ops.graph import stock
from relay_ops.graph.nodes import Node
from relay_ops.nested import rows_of

from ... import tensors
from ...recipes import activations, arithmetic, ordering, reductions
from ...tensors import scalar
from ..converters import PaddleOp, converter

#: Gives a constant of the data's dtype: a number, or an attribute with its default.
Constant = Callable[..., Node]


def _softplus(x: Node, c: Constant, _: PaddleOp) -> Node:
    scaled = x * c(1, "beta")
    smooth = activations.softplus(scaled) / c(1, "beta")
    return stock.where(scaled > c(20, "threshold"), x, smooth)


_ACTIVATIONS: dict[str, Callable[[Node, Constant, PaddleOp], Node]] = {
    "elu": lambda x, _, node: activations.elu(x, node.attribute("alpha", 1.0)),
    "gelu": lambda x, _, node: activations.gelu(x, node.attribute("approximate", False)),
    "hard_sigmoid": lambda x, c, _: activations.clip(x * c(0.2, "slope") + c(0.5, "offset"), 0, 1),
    "hard_swish": lambda x, *_: activations.hard_swish(x),
    "leaky_relu": lambda x, _, node: activations.leaky_relu(x, node.attribute("alpha", 0.02)),
    "mish": lambda x, c, node: x * stock.tanh(_softplus(x, c, node)),
    "pow": lambda x, c, _: stock.power(x, c(1, "factor")),
    "reciprocal": lambda x, c, _: c(1) / x,
    "relu6": lambda x, *_: activations.clip(x, 0, 6),
    "silu": lambda x, *_: activations.swish(x),
    "softplus": _softplus,
    "softsign": lambda x, *_: activations.softsign(x),
    "swish": lambda x, *_: activations.swish(x),
}


def _logical(op: Callable[..., Node]) -> Callable[..., Node]:
    return lambda x, y: op(tensors.cast(x, "bool"), tensors.cast(y, "bool"))


_BINARY: dict[str, Any] = {
    "elementwise_add": stock.add,
    "elementwise_sub": stock.subtract,
    "elementwise_mul": stock.multiply,
    "elementwise_div": arithmetic.divide,
    "elementwise_floordiv": functools.partial(arithmetic.divide, floors=True),
    "elementwise_mod": arithmetic.remainder,
    "elementwise_max": activations.extreme,
    "elementwise_min": functools.partial(activations.extreme, smallest=True),
    "elementwise_pow": arithmetic.power,
    "equal": arithmetic.equal,
    "not_equal": lambda a, b: tensors.negated(arithmetic.equal(a, b)),
    "less_than": stock.less,
    "less_equal": stock.less_equal,
    "greater_than": stock.greater,
    "greater_equal": stock.greater_equal,
    "logical_and": _logical(stock.logical_and),
    "logical_or": _logical(stock.logical_or),
    "logical_xor": _logical(stock.logical_xor),
}


@converter(*_ACTIVATIONS)
def _activation(node: PaddleOp) -> Node:
    x = node.floats()

    def constant(value: float, attribute: str | None = None) -> Node:
        return scalar(node.attribute(attribute, float(value)) if attribute else value, x)

    return _ACTIVATIONS[node.operation.kind](x, constant, node)


@converter("ceil", "cos", "erf", "exp", "floor", "log", "rsqrt", "sigmoid", "sin", "sqrt", "tanh")
def _float_function(node: PaddleOp) -> Node:
    return getattr(stock, node.operation.kind)(node.floats())


converter("abs", lod_from=None)(lambda node: stock.abs(node.tensor()))
converter("assign")(lambda node: node.tensor())
converter("cast")(lambda node: tensors.cast(node.tensor(), node.dtype("out_dtype")))
converter("logical_not")(lambda node: tensors.negated(tensors.cast(node.tensor(), "bool")))
converter("relu")(lambda node: activations.relu(node.tensor()))
converter("square")(lambda node: node.tensor() * node.tensor())


@converter("clip")
def _clip(node: PaddleOp) -> Node:
    x, bounds = node.tensor(), [node.attribute(name, float) for name in ("min", "max")]
    if "int" in tensors.dtype(x):  # an open end is the largest float
        limits = np.iinfo(tensors.dtype(x))
        bounds = [min(max(each, limits.min), limits.max) for each in bounds]
    return activations.clip(x, *bounds)


@converter("scale")
def _scale(node: PaddleOp) -> Node:
    x, factor, bias = node.tensor(), node.attribute("scale", 1.0), node.attribute("bias", 0.0)
    if node.has("ScaleTensor"):
        by = stock.cast(tensors.reshape(node.tensor("ScaleTensor"), []), tensors.dtype(x))
    elif (factor, bias) == (1, 0):  # saving a model puts one of these after each output
        return x
    else:
        by = scalar(factor, x)
    shift = scalar(bias, x)
    return x * by + shift if node.attribute("bias_after_scale", True) else (x + shift) * by


@converter("dropout")
def _dropout(node: PaddleOp) -> Node:
    x = node.floats()
    mode = node.choice("dropout_implementation", ["downgrade_in_infer", "upscale_in_train"])
    kept = 1 - node.attribute("dropout_prob", 0.5)
    return x if mode == "upscale_in_train" else x * scalar(kept, x)


@converter(*_BINARY)
def _binary(node: PaddleOp) -> Node:
    x, y, at = node.tensor("X"), node.tensor("Y"), node.attribute("axis", -1)
    spare = abs(tensors.rank(x) - tensors.rank(y))
    if spare and at != -1:  # the operand of lower rank starts at that axis of the other
        if not 0 <= at <= spare:
            raise ValueError(f"axis {at} must be from -1 to {spare}")
        low = min(tensors.rank(x), tensors.rank(y))
        x, y = (
            stock.expand_dims(each, low, spare - at) if tensors.rank(each) == low else each
            for each in (x, y)
        )
    return _broadcast(_BINARY[node.operation.kind], x, y)


@converter("sum")
def _sum(node: PaddleOp) -> Node:
    return functools.reduce(
        functools.partial(_broadcast, stock.add), map(rows_of, node.values("X"))
    )


def _broadcast(op: Callable[..., Node], x: Node, y: Node) -> Node:
    tensors.expect_same_dtype(x, y)
    return op(x, y)


@converter("softmax", "log_softmax")
def _softmax(node: PaddleOp) -> Node:
    x = node.floats()
    axis = tensors.axis(x, node.attribute("axis", -1))
    return relay_ops.softmax(x, axis, log=node.operation.kind == "log_softmax")


@converter("cumsum", lod_from=None)
def _cumsum(node: PaddleOp) -> Node:
    x = tensors.reshape(node.tensor(), [-1]) if node.attribute("flatten", False) else node.tensor()
    flags = (node.attribute(name, False) for name in ("exclusive", "reverse"))
    return ordering.accumulate(x, "sum", node.attribute("axis", -1), *flags)


_REDUCTIONS: dict[str, Callable[..., Node]] = {
    "sum": reductions.total,
    "mean": reductions.mean,
    "max": reductions.largest,
    "min": reductions.smallest,
    "prod": reductions.product,
}


@converter("reduce_sum", "reduce_mean", "reduce_max", "reduce_min", "reduce_prod", lod_from=None)
def _reduce(node: PaddleOp) -> Node:
    x, kind = node.tensor(), node.operation.kind.removeprefix("reduce_")
    if node.attribute("out_dtype", -1) != -1:
        x = stock.cast(x, node.dtype("out_dtype"))
    elif kind == "sum" and tensors.dtype(x) in ("bool", "int32"):
        x = stock.cast(x, "int64")
    listed = [] if node.attribute("reduce_all", False) else node.integers("dim")
    axes = sorted({tensors.axis(x, each) for each in listed})
    return _REDUCTIONS[kind](x, axes or range(tensors.rank(x)), node.attribute("keep_dim", False))


@converter("arg_max", "arg_min", lod_from=None)
def _arg_reduce(node: PaddleOp) -> Node:
    x, flatten = node.tensor(), node.attribute("flatten", False)
    keep, smallest = node.attribute("keepdims", False), node.operation.kind == "arg_min"
    if flatten:
        found = reductions.position_of_largest(tensors.reshape(x, [-1]), 0, False, smallest)
        found = tensors.reshape(found, [1] * (tensors.rank(x) * keep))
    else:
        at = tensors.axis(x, node.attribute("axis", int))
        found = reductions.position_of_largest(x, at, keep, smallest)
    return stock.cast(found, "int64" if node.attribute("dtype", -1) == -1 else node.dtype("dtype"))


@converter("p_norm", lod_from=None)
def _p_norm(node: PaddleOp) -> Node:
    given, p, keep = node.floats(), node.attribute("porder", 2.0), node.attribute("keepdim", False)
    x, axes = stock.abs(tensors.widened(given)), list(range(given.rank))
    if not node.attribute("asvector", False):
        axes = [tensors.axis(x, node.attribute("axis", -1))]
    if math.isinf(p):
        norm = reductions.largest(x, axes, keep, smallest=p < 0)
    elif p == 0:
        norm = reductions.total(stock.cast(stock.not_equal(x, scalar(0, x)), x.dtype), axes, keep)
    else:
        total = reductions.total(stock.power(x, scalar(p, x)), axes, keep)
        norm = stock.power(total, scalar(1 / p, x))
    return stock.cast(norm, given.dtype)
