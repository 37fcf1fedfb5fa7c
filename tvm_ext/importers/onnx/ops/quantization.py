"""Converters of the quantized ops. Sums of integers are exact, and ties round to even."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

import relay_ops
from relay_ops.graph import extents, nodes, stock
from relay_ops.graph.nodes import Node
from relay_ops.ops.quantize.linear import dequantize_op, dynamic_quantize_op, quantize_op
from relay_ops.ops.quantize.products import integer_conv_op, integer_matmul_op

from ... import tensors
from ...recipes import activations, convolution
from ...tensors import cast, dtype, reshape, shape, static
from ..converters import CONVERTERS, OnnxNode, microsoft, standard
from ..dtypes import NIBBLES, dtype_named
from .convolution import GEOMETRY, window_of


def _plain(values: Node) -> Node:
    """A parameter that has one element, as a scalar."""
    return reshape(values, []) if all(static(n) and n == 1 for n in shape(values)) else values


def _zeros(zero_point: Node | None, kind: str) -> Node:
    return nodes.const(np.zeros((), kind)) if zero_point is None else _plain(zero_point)


def _linear(
    op: Any, x: Node, scale: Node, zero_point: Node, axis: int = 0, block_size: int = 0
) -> Node:
    scale = _plain(scale)
    if not tensors.rank(scale):
        return op(x, scale, zero_point)
    zero_point = tensors.broadcast_to(zero_point, shape(scale))
    axis = 0 if tensors.rank(x) == 1 else tensors.axis(x, axis)
    return op(x, scale, zero_point, axis=axis, block_size=block_size)


def _where(node: OnnxNode) -> tuple[int, int]:
    return node.attributes.get("axis", 1), node.attributes.get("block_size", 0)


@standard("QuantizeLinear", "axis block_size output_dtype precision saturate")
@microsoft("QuantizeLinear", "axis", inputs=3)
def _quantize(node: OnnxNode) -> Node:
    """`saturate` concerns floats of 8 bits, which are refused."""
    (x, scale), get = node.inputs[:2], node.attributes.get
    wanted, given = get("output_dtype"), node.known(2)
    narrow = wanted in NIBBLES or (given is not None and "bits" in given.attributes)
    kind = NIBBLES.get(wanted) or dtype_named(wanted or "UINT8")
    zero_point = _zeros(node.input(2), kind)
    if wanted and kind != dtype(zero_point):
        raise ValueError(f"output_dtype is not that of the zero point, {dtype(zero_point)}")
    if get("precision") or "float" not in dtype(x):
        x, scale = (cast(each, dtype_named(get("precision") or "FLOAT")) for each in (x, scale))
    result = _linear(quantize_op, x, scale, zero_point, *_where(node))
    ends = (-8, 7) if dtype(result) == "int8" else (0, 15)
    return activations.clip(result, *ends) if narrow else result


@standard("DequantizeLinear", "axis block_size output_dtype")
@microsoft("DequantizeLinear", "axis", inputs=3)
def _dequantize(node: OnnxNode) -> Node:
    (x, scale), wanted = node.inputs[:2], node.attributes.get("output_dtype")
    scale = tensors.widened(scale) if wanted else scale
    result = _linear(dequantize_op, x, scale, _zeros(node.input(2), dtype(x)), *_where(node))
    return cast(result, dtype_named(wanted)) if wanted else result


@standard("DynamicQuantizeLinear")
def _dynamic_quantize(node: OnnxNode) -> Any:
    return dynamic_quantize_op(node.inputs[0])


def integer_product(a: Node, b: Node, a_zero: Node | None, b_zero: Node | None) -> Node:
    """NumPy's matmul. A zero point is a scalar, a vector, or shaped to broadcast to its operand."""
    ranks, zeros = (tensors.rank(a), tensors.rank(b)), []
    for x, given, depth_axis in ((a, a_zero, -1), (b, b_zero, -2)):
        zero = _zeros(given, dtype(x))
        zeros.append(tensors.squeeze(zero, [depth_axis]) if tensors.rank(zero) > 1 else zero)
    b = stock.expand_dims(b, 1) if ranks[1] == 1 else b
    if ranks[1] > 2:
        a = stock.expand_dims(a, 0) if ranks[0] == 1 else a
        batch = extents.broadcast(shape(a)[:-2], shape(b)[:-2])
        a, b = (tensors.broadcast_to(x, [*batch, *shape(x)[-2:]]) for x in (a, b))
    per = shape(a)[:-1], [*shape(b)[:-2], shape(b)[-1]]
    spread = (
        tensors.broadcast_to(z, n) if tensors.rank(z) else z
        for z, n in zip(zeros, per, strict=True)
    )
    added = [-1] * (ranks[1] == 1) + [-2] * (ranks[0] == 1 and ranks[1] > 2)
    return tensors.squeeze(integer_matmul_op(a, b, *spread), added)


def _conv(
    node: OnnxNode, x: Node, weight: Node, x_zero: Node | None, weight_zero: Node | None
) -> Node:
    zeros = _zeros(x_zero, dtype(x)), _zeros(weight_zero, dtype(weight))
    groups = node.attributes.get("group", 1)
    return integer_conv_op(x, weight, *zeros, window=window_of(node, x, weight), groups=groups)


def _requantized(total: Node, factor: Node, scale: Node, zero_point: Node) -> Node:
    """Integer sums, in steps of `factor`, as integers in steps of `scale`."""
    ratio = factor / tensors.widened(_plain(scale))
    steps = stock.multiply(stock.cast(total, "float32"), ratio)
    return quantize_op(steps, stock.const(1.0), _plain(zero_point))


@standard("MatMulInteger")
def _matmul_integer(node: OnnxNode) -> Node:
    return integer_product(*map(node.input, range(4)))


@microsoft("MatMulIntegerToFloat", inputs=7)
def _matmul_integer_to_float(node: OnnxNode) -> Node:
    a, b, a_scale, b_scale, a_zero, b_zero, bias = map(node.input, range(7))
    result = cast(integer_product(a, b, a_zero, b_zero), dtype(b_scale)) * (a_scale * b_scale)
    return result if bias is None else result + bias


def dynamic_product(a: Node, b: Node, scale: Node, zero_point: Node | None) -> Node:
    """Floats, quantized by their range, times a matrix of bytes."""
    steps, size, zero = dynamic_quantize_op(a)
    return cast(integer_product(steps, b, zero, zero_point), "float32") * (size * _plain(scale))


@microsoft("DynamicQuantizeMatMul", inputs=5)
def _dynamic_quantize_matmul(node: OnnxNode) -> Node:
    result = dynamic_product(*map(node.input, range(4)))
    return result if node.input(4) is None else result + node.inputs[4]


@microsoft("MatMulInteger16", inputs=2)
def _matmul_integer16(node: OnnxNode) -> Node:
    wide = "uint32" if all(dtype(each) == "uint16" for each in node.inputs) else "int32"
    return relay_ops.matmul(*(stock.cast(each, wide) for each in node.inputs))


@standard("ConvInteger", GEOMETRY)
def _conv_integer(node: OnnxNode) -> Node:
    return _conv(node, *map(node.input, range(4)))


@standard("QLinearMatMul")
def _qlinear_matmul(node: OnnxNode) -> Node:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero_point = node.inputs
    rows, columns = (tensors.widened(_plain(each)) for each in (a_scale, b_scale))
    rows = stock.expand_dims(rows, 1) if tensors.rank(rows) == 1 else rows
    return _requantized(integer_product(a, b, a_zero, b_zero), rows * columns, scale, zero_point)


@standard("QLinearConv", GEOMETRY)
def _qlinear_conv(node: OnnxNode) -> Node:
    x, x_scale, x_zero, weight, weight_scale, weight_zero, scale, zero_point = node.inputs[:8]
    total = convolution.add_bias(_conv(node, x, weight, x_zero, weight_zero), node.input(8))
    factors = tensors.along(reshape(weight_scale, [-1]), 1, tensors.rank(x)) * reshape(x_scale, [])
    return _requantized(total, factors, scale, zero_point)


@microsoft("QGemm", "alpha transA transB", inputs=9)
def _qgemm(node: OnnxNode) -> Node:
    a, a_scale, a_zero, b, b_scale, b_zero, bias, scale, zero_point = map(node.input, range(9))
    a, b = (
        stock.transpose(x) if node.attributes.get(k) else x
        for x, k in ((a, "transA"), (b, "transB"))
    )
    total = integer_product(a, b, a_zero, b_zero)
    total = total if bias is None else stock.add(total, bias)
    factor = stock.const(node.attributes.get("alpha", 1.0)) * _plain(a_scale) * _plain(b_scale)
    if scale is None:
        return stock.cast(total, "float32") * factor
    return _requantized(total, factor, scale, _zeros(zero_point, dtype(a)))


def _on_floats(node: OnnxNode, first: int, count: int, result: int, **changes: Any) -> Node:
    """A ``QLinear`` op as the plain op of that name, on `count` inputs of three each."""
    inputs = []
    for at in range(first, first + 3 * count, 3):
        x = node.inputs[at]
        inputs.append(
            dequantize_op(x, _plain(node.inputs[at + 1]), _zeros(node.input(at + 2), dtype(x)))
        )
    op_type, last = node.op_type.removeprefix("QLinear"), node.attributes.get("channels_last")
    inputs = [tensors.move_axis(x, -1, 1) if last else x for x in inputs]
    convert: Callable[[OnnxNode], Node] = CONVERTERS["", op_type][-1].convert
    y = convert(dataclasses.replace(node, op_type=op_type, inputs=inputs, **changes))
    y = tensors.move_axis(y, 1, -1) if last else y
    zero_point = _zeros(node.input(result + 1), node.type(first).dtype)
    return quantize_op(y, _plain(node.inputs[result]), zero_point)


_POOL = "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides"


@microsoft("QLinearSigmoid", inputs=5)
@microsoft("QLinearLeakyRelu", "alpha", inputs=5)
@microsoft("QLinearSoftmax", "axis opset", inputs=5)
@microsoft("QLinearAveragePool", _POOL, inputs=5)
@microsoft("QLinearGlobalAveragePool", "channels_last", inputs=5)
def _qlinear_unary(node: OnnxNode) -> Node:
    return _on_floats(node, 0, 1, 3, opset=node.attributes.get("opset", node.opset))


@microsoft("QLinearAdd QLinearMul", inputs=8)
def _qlinear_binary(node: OnnxNode) -> Node:
    return _on_floats(node, 0, 2, 6)


@microsoft("QLinearConcat", "axis", inputs=None)
def _qlinear_concat(node: OnnxNode) -> Node:
    return _on_floats(node, 2, len(node.inputs) // 3, 0)
