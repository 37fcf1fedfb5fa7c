"""Activations, arithmetic and reductions."""

import functools
import math
from collections.abc import Callable

from tvm import relay

from relay_ops.nested import rows_of

from .. import tensors
from ..node import Node, converter
from ..tensors import scalar

#: Gives a constant of the data's dtype: a number, or an attribute with its default.
Constant = Callable[..., relay.Expr]


def _gelu(x: relay.Expr, c: Constant, node: Node) -> relay.Expr:
    if node.attribute("approximate", False):
        return c(0.5) * x * (c(1) + relay.tanh(c(0.7978845608) * (x + c(0.044715) * x * x * x)))
    return c(0.5) * x * (c(1) + relay.erf(x * c(math.sqrt(0.5))))


def _softplus(x: relay.Expr, c: Constant, _: Node) -> relay.Expr:
    scaled = x * c(1, "beta")
    smooth = relay.log(c(1) + relay.exp(scaled)) / c(1, "beta")
    return relay.where(scaled > c(20, "threshold"), x, smooth)


_ACTIVATIONS: dict[str, Callable[[relay.Expr, Constant, Node], relay.Expr]] = {
    "elu": lambda x, c, _: relay.where(x > c(0), x, c(1, "alpha") * (relay.exp(x) - c(1))),
    "gelu": _gelu,
    "hard_sigmoid": lambda x, c, _: relay.clip(x * c(0.2, "slope") + c(0.5, "offset"), 0, 1),
    "hard_swish": lambda x, c, _: x * relay.clip(x + c(3), 0, 6) / c(6),
    "leaky_relu": lambda x, c, _: relay.where(x < c(0), x * c(0.02, "alpha"), x),
    "pow": lambda x, c, _: relay.power(x, c(1, "factor")),
    "reciprocal": lambda x, c, _: c(1) / x,
    "relu6": lambda x, c, _: relay.clip(x, 0, 6),
    "silu": lambda x, c, _: x * relay.sigmoid(x),
    "softplus": _softplus,
    "softsign": lambda x, c, _: x / (c(1) + relay.abs(x)),
    "swish": lambda x, c, _: x * relay.sigmoid(x),
}
_BINARY = {
    "elementwise_add": relay.add,
    "elementwise_sub": relay.subtract,
    "elementwise_mul": relay.multiply,
    "elementwise_div": relay.divide,
    "elementwise_max": relay.maximum,
    "elementwise_min": relay.minimum,
    "elementwise_pow": relay.power,
    "equal": relay.equal,
    "not_equal": relay.not_equal,
    "less_than": relay.less,
    "less_equal": relay.less_equal,
    "greater_than": relay.greater,
    "greater_equal": relay.greater_equal,
}


@converter(*_ACTIVATIONS)
def _activation(node: Node) -> relay.Expr:
    x = node.floats()

    def constant(value: float, attribute: str | None = None) -> relay.Expr:
        return scalar(node.attribute(attribute, float(value)) if attribute else value, x)

    return _ACTIVATIONS[node.operation.kind](x, constant, node)


@converter("ceil", "cos", "erf", "exp", "floor", "log", "rsqrt", "sigmoid", "sin", "sqrt", "tanh")
def _float_function(node: Node) -> relay.Expr:
    return getattr(relay, node.operation.kind)(node.floats())


converter("abs", lod_from=None)(lambda node: relay.abs(node.tensor()))
converter("assign")(lambda node: node.tensor())
converter("cast")(lambda node: relay.cast(node.tensor(), node.dtype("out_dtype")))
converter("relu")(lambda node: relay.nn.relu(node.tensor()))
converter("square")(lambda node: node.tensor() * node.tensor())


@converter("clip")
def _clip(node: Node) -> relay.Expr:
    return relay.clip(node.tensor(), node.attribute("min", float), node.attribute("max", float))


@converter("scale")
def _scale(node: Node) -> relay.Expr:
    x, factor, bias = node.tensor(), node.attribute("scale", 1.0), node.attribute("bias", 0.0)
    if node.has("ScaleTensor"):
        by = relay.cast(tensors.reshape(node.tensor("ScaleTensor"), []), tensors.dtype(x))
    elif (factor, bias) == (1, 0):  # saving a model puts one of these behind each output
        return x
    else:
        by = scalar(factor, x)
    shift = scalar(bias, x)
    return x * by + shift if node.attribute("bias_after_scale", True) else (x + shift) * by


@converter("dropout")
def _dropout(node: Node) -> relay.Expr:
    x = node.floats()
    mode = node.choice("dropout_implementation", ["downgrade_in_infer", "upscale_in_train"])
    kept = 1 - node.attribute("dropout_prob", 0.5)
    return x if mode == "upscale_in_train" else x * scalar(kept, x)


@converter(*_BINARY)
def _binary(node: Node) -> relay.Expr:
    x, y, at = node.tensor("X"), node.tensor("Y"), node.attribute("axis", -1)
    spare = abs(tensors.rank(x) - tensors.rank(y))
    if spare and at != -1:  # the operand of lower rank starts at that axis of the other
        if not 0 <= at <= spare:
            raise ValueError(f"axis {at} must be from -1 to {spare}")
        low = min(tensors.rank(x), tensors.rank(y))
        x, y = (
            relay.expand_dims(each, low, spare - at) if tensors.rank(each) == low else each
            for each in (x, y)
        )
    return _broadcast(_BINARY[node.operation.kind], x, y)


@converter("sum")
def _sum(node: Node) -> relay.Expr:
    return functools.reduce(
        functools.partial(_broadcast, relay.add), map(rows_of, node.values("X"))
    )


def _broadcast(op: Callable[..., relay.Expr], x: relay.Expr, y: relay.Expr) -> relay.Expr:
    tensors.expect_same_dtype(x, y)
    tensors.broadcast_shape(tensors.shape(x), tensors.shape(y))
    return op(x, y)


@converter("softmax", "log_softmax")
def _softmax(node: Node) -> relay.Expr:
    x = node.floats()
    return getattr(relay.nn, node.operation.kind)(x, tensors.axis(x, node.attribute("axis", -1)))


@converter("reduce_sum", "reduce_mean", "reduce_max", "reduce_min", "reduce_prod", lod_from=None)
def _reduce(node: Node) -> relay.Expr:
    x, kind = node.tensor(), node.operation.kind.removeprefix("reduce_")
    if node.attribute("out_dtype", -1) != -1:
        x = relay.cast(x, node.dtype("out_dtype"))
    elif kind == "sum" and tensors.dtype(x) in ("bool", "int32"):
        x = relay.cast(x, "int64")
    listed = [] if node.attribute("reduce_all", False) else node.integers("dim")
    axes = sorted({tensors.axis(x, each) for each in listed})
    return getattr(relay, kind)(x, axes or None, node.attribute("keep_dim", False))


@converter("arg_max", "arg_min", lod_from=None)
def _arg_reduce(node: Node) -> relay.Expr:
    x, flatten = node.tensor(), node.attribute("flatten", False)
    at = None if flatten else tensors.axis(x, node.attribute("axis", int))
    find = relay.argmax if node.operation.kind == "arg_max" else relay.argmin
    found = find(x, at, node.attribute("keepdims", False))
    return relay.cast(found, "int64" if node.attribute("dtype", -1) == -1 else node.dtype("dtype"))


@converter("p_norm", lod_from=None)
def _p_norm(node: Node) -> relay.Expr:
    x, p, keep = node.floats(), node.attribute("porder", 2.0), node.attribute("keepdim", False)
    at = None if node.attribute("asvector", False) else tensors.axis(x, node.attribute("axis", -1))
    if math.isinf(p):
        return (relay.max if p > 0 else relay.min)(relay.abs(x), at, keep)
    if p == 0:
        return relay.sum(relay.cast(relay.not_equal(x, scalar(0, x)), tensors.dtype(x)), at, keep)
    total = relay.sum(relay.power(relay.abs(x), scalar(p, x)), at, keep)
    return relay.power(total, scalar(1 / p, x))
