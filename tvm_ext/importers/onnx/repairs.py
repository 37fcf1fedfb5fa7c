"""Converters of ordinary ops that stock gets wrong or lacks a newer form of."""

import dataclasses
import math
from typing import Any

import numpy as np
import onnx
import tvm
from tvm import relay

import relay_ops
from relay_ops import host
from relay_ops.host import Expr
from topi_ext.builder.scalar import known

from . import stock
from .node import Node, converter


def constant_of(tensor: onnx.TensorProto) -> Expr:
    """A tensor as a Relay constant."""
    try:
        return _constant(onnx.numpy_helper.to_array(tensor))
    except (ValueError, TypeError, KeyError) as error:
        raise ValueError(f"cannot read the tensor {tensor.name!r}: {error}") from None


def _constant(array: Any) -> Expr:
    if array.dtype.name != "bfloat16":
        return relay.Constant(tvm.nd.array(array))
    return relay.Constant(tvm.nd.empty(array.shape, "bfloat16").copyfrom(array.view("uint16")))


@converter("Constant")
def _literal(node: Node) -> Expr:
    """Stock reads only the attribute `value`."""
    ((name, value),) = node.attributes.items()
    if name == "value":
        return constant_of(value)
    if not name.startswith(("value_int", "value_float")):
        raise ValueError(f"{name} is not supported")
    return _constant(np.array(value, "int64" if name.startswith("value_int") else "float32"))


@converter("ConstantOfShape")
def _constant_of_shape(node: Node) -> Expr:
    """Stock compiles a kernel to fill each one."""
    shape, value = node.argument(0), node.attributes.get("value")
    if isinstance(shape, relay.Expr):
        return None
    fill = np.float32(0) if value is None else onnx.numpy_helper.to_array(value).reshape(())
    return _constant(np.full(shape, fill))


@converter("Identity", "Dropout")
def _identity(node: Node) -> Any:
    """Stock's `copy` takes no sequence and hinders rewrites, and its dropout has no mask."""
    data = node.inputs[0]
    if node.outputs == 1:
        return data
    return [data, relay.cast(relay.ones_like(data), "bool")]


@converter("Shape")
def _shape(node: Node) -> Expr:
    """Stock ignores `start` and `end` if any axis is dynamic."""
    start, end = node.attributes.get("start", 0), node.attributes.get("end")
    extents = node.type().shape[start:end]
    if known(*extents):
        return _constant(np.array(extents, "int64"))
    return relay_ops.slice(relay.shape_of(node.inputs[0], "int64"), start, end)


@converter("Unsqueeze")
def _unsqueeze(node: Node) -> Expr:
    """Stock misplaces negative axes."""
    axes, result = node.argument(1, "axes"), node.inputs[0]
    if isinstance(axes, relay.Expr):
        return None
    axes = np.ravel(axes).tolist()
    rank = node.type().rank + len(axes)
    for axis in sorted(axis + rank if axis < 0 else axis for axis in axes):
        result = relay.expand_dims(result, axis)
    return result


@converter("Concat")
def _concat(node: Node) -> Expr:
    """Stock's kernel cannot take an empty part."""
    axis = node.required("axis")
    extents = [node.type(index).shape[axis] for index in range(len(node.inputs))]
    pairs = zip(node.inputs, extents, strict=True)
    parts = [part for part, extent in pairs if not known(extent) or extent] or node.inputs[:1]
    return parts[0] if len(parts) == 1 else relay.concatenate(parts, axis)


@converter("Clip")
def _clip(node: Node) -> Expr:
    """Stock drops a constant bound unless the other is constant too."""
    result, low, high = node.inputs[0], node.argument(1, "min"), node.argument(2, "max")
    if isinstance(low, float) and isinstance(high, float) and low <= high:
        return relay.clip(result, low, high)
    for limit, bound in ((relay.maximum, low), (relay.minimum, high)):
        if isinstance(bound, relay.Expr):
            result = limit(result, bound)
        elif bound is not None:
            result = limit(result, host.current().const(bound, node.type().dtype))
    return result


@converter("Gelu")
def _gelu(node: Node) -> Expr:
    """Stock ignores `approximate`."""
    if node.attributes.get("approximate") != "tanh":
        return None
    x: Expr = node.inputs[0]
    half, one, scale, cubic = (
        host.current().const(value, node.type().dtype)
        for value in (0.5, 1, math.sqrt(2 / math.pi), 0.044715)
    )
    return half * x * (one + relay.tanh(scale * (x + cubic * x * x * x)))


@converter("Pad")
def _pad(node: Node) -> Expr:
    """Stock ignores `axes`, and then the value too."""
    axes = node.constant(3, "axes")
    if axes is None:
        return None
    pads = np.zeros((2, node.type().rank), "int64")
    pads[:, axes] = np.reshape(node.constant(1, "pads"), (2, -1))
    inputs = [node.inputs[0], _constant(pads.ravel()), node.inputs[2]]
    return stock.convert(dataclasses.replace(node, inputs=inputs))


@converter("Resize")
def _resize(node: Node) -> Expr:
    """Stock ignores the newer attributes, and would give another result."""
    defaults = {"antialias": 0, "axes": None, "keep_aspect_ratio_policy": "stretch"}
    for name, default in defaults.items():
        if node.attributes.get(name, default) != default:
            raise ValueError(f"{name}={node.attributes[name]!r} is not supported")
    return None


@converter("Loop")
def _loop(node: Node) -> Any:
    """Stock needs both the trip count and the condition, which are optional."""
    count, condition, *carried = node.inputs
    if any(isinstance(each, relay.Tuple) for each in carried):
        raise ValueError("a loop that carries a sequence is not supported")
    count = relay.const(np.iinfo("int64").max, "int64") if count is None else count
    condition = relay.const(True) if condition is None else condition
    return stock.convert(dataclasses.replace(node, inputs=[count, condition, *carried]))
