"""Finding layer norms, RMS norms and softmax, and what their kernels can take in."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..graph import extents
from ..graph.matching import call, constant, matching, value
from ..graph.nodes import Node, const, reshape, transpose
from ..graph.rewriting import rule
from ..infer_shape import FLOATS
from ..ops.norm.norm import norm_op, softmax_op

_X, _EPSILON = value("x"), constant("epsilon")
_MEAN = call("mean", _X, keepdims=True).named("mean")
_CENTRED = (_X - _MEAN).named("centred")


def _over_root(data: Any, mean_square: Any) -> Any:
    inside = mean_square.named("spread") + _EPSILON
    root = call("sqrt", inside) | inside**0.5
    return data / root | data * (call("rsqrt", inside) | 1 / root | inside**-0.5)


def _mean_square(data: Any) -> Any:
    return call("mean", data * data | data**2, keepdims=True)


def _normed(node: Node, x: Node, axes: Sequence[int], epsilon: Node, centred: bool) -> Node | None:
    """A norm over any `axes` that are the last ones, or over one."""
    if (
        node.dtype not in FLOATS
        or epsilon.number is None
        or epsilon.number < 0
        or node.rank != x.rank
    ):
        return None
    order = [*(axis for axis in range(x.rank) if axis not in axes), *axes]
    if not axes or (len(axes) > 1 and order != sorted(order)):
        return None
    result = norm_op(transpose(x, order), axis=-len(axes), epsilon=epsilon.number, centred=centred)
    return transpose(result, np.argsort(order).tolist())


@matching(_over_root(_CENTRED, _mean_square(_CENTRED) | call("variance", _X, _MEAN, keepdims=True)))
def find_layer_norm(
    node: Node, x: Node, mean: Node, spread: Node, epsilon: Node, centred: Node
) -> Node | None:
    """Both statistics must be over the same axes."""
    axes = mean.attributes["axis"]
    alike = axes == spread.attributes["axis"] and not spread.attributes.get("unbiased")
    return _normed(node, x, axes, epsilon, True) if alike else None


@matching(_over_root(_X, _mean_square(_X)))
def find_rms_norm(node: Node, x: Node, spread: Node, epsilon: Node) -> Node | None:
    """What is left once the layer norms are found."""
    return _normed(node, x, spread.attributes["axis"], epsilon, False)


_POWERS = call("exp", _X - call("max", _X, keepdims=True).named("largest")).named("powers")


@matching(_POWERS / call("sum", _POWERS, keepdims=True).named("total"))
def find_softmax(node: Node, x: Node, largest: Node, total: Node, powers: Node) -> Node | None:
    """As stock's importers spell it."""
    axes = total.attributes["axis"]
    single = len(axes) == 1 and axes == largest.attributes["axis"] and node.dtype in FLOATS
    return softmax_op(x, axis=axes[0]) if single else None


@rule("nn.softmax", "nn.log_softmax", "nn.layer_norm")
def adopt(node: Node) -> Node | None:
    """Stock's own ops."""
    (x, *weights), found = node.inputs, node.attributes
    if node.dtype not in FLOATS or not node.rank:
        return None
    if node.op != "nn.layer_norm":
        return softmax_op(x, axis=found["axis"], log=node.op == "nn.log_softmax")
    result = _normed(node, x, [found["axis"]], const(found["epsilon"]), True)
    column = [n if at == found["axis"] else 1 for at, n in enumerate(x.shape)][found["axis"] :]
    scale, shift = (reshape(each, column) for each in weights)
    if result is None:
        return None
    result = result * scale if found["scale"] else result
    return result + shift if found["center"] else result


def _arguments(node: Node) -> tuple[list[Any], dict[str, Any]]:
    return norm_op.arrange(node.inputs, node.attributes)


@rule("multiply", "add")
def absorb_weights(node: Node) -> Node | None:
    """A scale, and then a shift, that have the shape of a norm's row."""
    slot = 1 if node.op == "multiply" else 2
    for norm, weight in (node.inputs, node.inputs[::-1]):
        if norm.op != "ext.norm" or len(norm.readers) > 1 or weight.rank > norm.rank:
            continue
        arguments, found = _arguments(norm)
        row = norm.shape[found["axis"] % norm.rank :]
        fits = extents.same_shape(weight.shape[-len(row) :], row) and all(
            map(extents.is_one, weight.shape[: -len(row)])
        )
        if fits and all(each is None for each in arguments[slot:3]):
            arguments[slot] = reshape(weight, row)
            return norm_op(*arguments, **found)
    return None


@rule("ext.norm")
def absorb_residual(node: Node) -> Node | None:
    """A sum of two whole tensors that only the norm reads."""
    (data, scale, shift, residual), found = _arguments(node)
    if data.op != "add" or residual is not None or len(data.readers) > 1:
        return None
    whole = all(extents.same_shape(each.shape, data.shape) for each in data.inputs)
    return norm_op(data.inputs[0], scale, shift, data.inputs[1], **found) if whole else None
