"""Converters of activations. Those that are missing here, ONNX defines well as functions."""

from collections.abc import Callable

import relay_ops
from relay_ops.graph import stock
from relay_ops.graph.nodes import Node

from ... import tensors
from ...recipes import activations
from ..converters import OnnxNode, microsoft, standard

#: Each function, and its attributes in the order in which recurrent ops list their values.
FUNCTIONS: dict[str, tuple[Callable[..., Node], str]] = {
    "Affine": (activations.affine, "alpha beta"),
    "Elu": (activations.elu, "alpha"),
    "HardSigmoid": (activations.hard_sigmoid, "alpha beta"),
    "HardSwish": (activations.hard_swish, ""),
    "LeakyRelu": (activations.leaky_relu, "alpha"),
    "Mish": (activations.mish, ""),
    "Relu": (activations.relu, ""),
    "ScaledTanh": (activations.scaled_tanh, "alpha beta"),
    "Selu": (activations.selu, "alpha gamma"),
    "Sigmoid": (tensors.in_float32(stock.sigmoid), ""),
    "Softplus": (activations.softplus, ""),
    "Softsign": (activations.softsign, ""),
    "Swish": (activations.swish, "alpha"),
    "Tanh": (tensors.in_float32(stock.tanh), ""),
    "ThresholdedRelu": (activations.thresholded_relu, "alpha"),
}


def _activation(node: OnnxNode) -> Node:
    function, names = FUNCTIONS[node.op_type]
    return function(node.inputs[0], **{k: v for k, v in node.attributes.items() if k in names})


for _op_type, (_, _attributes) in FUNCTIONS.items():
    standard(_op_type, _attributes)(_activation)


@standard("Clip", "min max")
def _clip(node: OnnxNode) -> Node:
    low, high = (
        node.attributes.get(name) if bound is None else tensors.reshape(bound, [])
        for name, bound in (("min", node.known(1)), ("max", node.known(2)))
    )
    return activations.clip(node.inputs[0], low, high)


@standard("Gelu", "approximate")
@microsoft("Gelu", inputs=1)
@microsoft("BiasGelu FastGelu", inputs=2)
def _gelu(node: OnnxNode) -> Node:
    x, bias = node.inputs[0], node.input(1)
    rough = node.choice("approximate", ("none", "tanh")) == "tanh" or node.op_type == "FastGelu"
    return activations.gelu(x if bias is None else stock.add(x, bias), rough)


@microsoft("QuickGelu", "alpha", inputs=1)
def _quick_gelu(node: OnnxNode) -> Node:
    return activations.swish(node.inputs[0], node.attributes.get("alpha", 1.702))


@microsoft("BiasSplitGelu", inputs=2)
def _bias_split_gelu(node: OnnxNode) -> Node:
    x, gate = relay_ops.split(stock.add(*node.inputs), 2, -1)
    return x * activations.gelu(gate, False)


#: The attributes by which ONNX Runtime's optimizer joins an activation to a layer.
FUSED = "activation activation_alpha activation_beta activation_gamma activation_params"


def activated(node: OnnxNode, x: Node) -> Node:
    """`x` after the activation that the `FUSED` attributes of `node` name."""
    name = node.choice("activation", ("", "Clip", *FUNCTIONS))
    if not name:
        return x
    function, keys = FUNCTIONS.get(name, (activations.clip, ""))
    named = {
        k: v for k in keys.split() if (v := node.attributes.get(f"activation_{k}")) is not None
    }
    return function(x, *node.attributes.get("activation_params", ()), **named)


@standard("PRelu")
def _prelu(node: OnnxNode) -> Node:
    """Before opset 7, a vector has a slope per channel."""
    x, slope = node.inputs
    if node.opset < 7 and node.type(1).rank == 1:
        slope = tensors.along(slope, 1, node.type().rank)
    return stock.where(x < tensors.scalar(0, x), stock.multiply(x, slope), x)


@standard("ParametricSoftplus", "alpha beta")
def _parametric_softplus(node: OnnxNode) -> Node:
    x = node.inputs[0]
    alpha, beta = (tensors.scalar(node.attributes.get(name, 1), x) for name in ("alpha", "beta"))
    return activations.softplus(x * beta) * alpha


@standard("Scale", "scale")
def _scale(node: OnnxNode) -> Node:
    return node.inputs[0] * tensors.scalar(node.attributes.get("scale", 1), node.inputs[0])
