"""Seeing the integers that a float tensor stands for, so that a quantized graph stays in 8 bits."""

from typing import NamedTuple

import numpy as np

from ..graph import nodes, vocabulary
from ..graph.nodes import Node, const
from ..graph.rewriting import Rule, rule
from ..ops.quantize.blocks import quantized_matmul_op
from ..ops.quantize.linear import quantize_op

BYTES = ("int8", "uint8")
#: These give elements of their first input, chosen by place or by order.
_MOVES = ("transpose", "take", "ext.slice", "ext.max_pool", *vocabulary.RESHAPES)


class Quantization(NamedTuple):
    """How the bytes of a whole tensor stand for ``(byte - zero) * scale``."""

    dtype: str
    zero: int
    scale: float


def quantization_of(node: Node) -> Quantization | None:
    """That of a quantization or its reverse, if it is constant and keeps the order of values."""
    data, scale, zero = node.inputs
    if scale.rank or scale.number is None or zero.number is None or zero.dtype not in BYTES:
        return None
    plain = scale.dtype == "float32" and "float32" in (data.dtype, node.dtype)
    return (
        Quantization(zero.dtype, zero.number, scale.number)
        if plain and 0 < scale.number < np.inf
        else None
    )


def bytes_of(node: Node) -> tuple[Node, Quantization] | None:
    """The bytes that a float tensor stands for, moved as it was since it was dequantized."""
    if node.op == "ext.dequantize":
        return (node.inputs[0], quantization) if (quantization := quantization_of(node)) else None
    found = node.attributes
    if node.op == "concatenate":
        parts = list(map(bytes_of, node.inputs))
        alike = all(part and parts[0] and part[1] == parts[0][1] for part in parts)
        return (node.on(*(p[0] for p in parts if p)), parts[0][1]) if alike and parts[0] else None
    split = node.op == "item" and node.inputs[0].op == "ext.split"
    zeros = node.op == "nn.pad" and node.inputs[1].number == 0
    mover = node.inputs[0] if split else node
    if not (split or zeros or node.op in _MOVES) or not (source := bytes_of(mover.inputs[0])):
        return None
    data, quantization = source
    moved = mover.on(
        data, *([const(quantization.zero, quantization.dtype)] if zeros else mover.inputs[1:])
    )
    return nodes.items(moved)[found["index"]] if split else moved, quantization


def constant_steps(node: Node) -> tuple[np.ndarray, np.ndarray] | None:
    """A dequantized constant as two arrays of its shape: its steps from zero, and their sizes."""
    if node.op == "transpose" or node.op in vocabulary.RESHAPES:
        if not (found := constant_steps(node.inputs[0])):
            return None
        axes = node.attributes.get("axes")
        steps, sizes = (x.transpose(axes) if axes else x.reshape(node.shape) for x in found)
        return steps, sizes
    if node.op != "ext.dequantize" or any(each.value is None for each in node.inputs):
        return None
    (data, *given), axis, block = (
        node.inputs,
        node.attributes["axis"],
        node.attributes["block_size"],
    )

    def spread(values: np.ndarray) -> np.ndarray:
        if block:
            return values.repeat(block, axis).take(range(data.shape[axis]), axis)
        column = values.reshape(-1, *[1] * (data.rank - axis - 1)) if values.ndim else values
        return np.broadcast_to(column, data.shape)

    scale, zero = (spread(each.value) for each in given)
    return data.value.astype("int16" if data.dtype in BYTES else "int32") - zero, scale


def real_value(node: Node) -> np.ndarray | None:
    """That of a constant, also if it is a dequantized one."""
    found = constant_steps(node) if node.dtype == "float32" else None
    return found[0].astype("float32") * found[1] if found else node.value


@rule("ext.matmul")
def keep_blocks(node: Node) -> Node | None:
    """Weights with a scale for each output, or for each block of its depth, stay narrow."""
    (data, weight), found = node.inputs, node.attributes
    is_turned = bool(found["b_axes"]) and found["b_axes"] != (0, 1)
    if weight.op == "transpose":
        weight, is_turned = weight.inputs[0], not is_turned
    if (
        weight.op != "ext.dequantize"
        or weight.rank != 2
        or found["a_axes"]
        or node.dtype != "float32"
    ):
        return None
    steps, scales, zeros = (each.value for each in weight.inputs)
    if (
        any(each is None for each in (steps, scales, zeros))
        or steps.dtype.name not in BYTES
        or not steps.size
    ):
        return None
    size, is_along_depth = weight.attributes["block_size"], weight.attributes["axis"] == is_turned
    if scales.ndim and is_along_depth != bool(size):
        return None
    steps, scales, zeros = (x if is_turned else x.T for x in (steps, scales, zeros))
    size, lowest = size or steps.shape[1], min(int(steps.min()), int(zeros.min()))
    bits = (
        4
        if max(int(steps.max()), int(zeros.max())) - lowest < 16 and steps.shape[1] % 2 == 0
        else 8
    )
    # Signed weights keep their zero in the middle, where it need not be stored.
    middle = -(2 ** (bits - 1))
    lowest = middle if lowest >= middle and max(steps.max(), zeros.max()) < -middle else lowest
    steps, zeros = ((x.astype("int16") - lowest).astype("uint8") for x in (steps, zeros))
    shape = len(steps), -(-steps.shape[1] // size)
    scales, zeros = (np.broadcast_to(x.reshape(-1, shape[1]), shape) for x in (scales, zeros))
    packed = steps if bits == 8 else steps[:, ::2] | steps[:, 1::2] << 4
    operands = (const(np.ascontiguousarray(each)) for each in (packed, scales, zeros))
    return quantized_matmul_op(data, *operands, bits=bits, block_size=size)


@rule("ext.dequantize")
def fold_weights(node: Node) -> Node | None:
    """Constants that no layer has taken as integers."""
    return None if (value := real_value(node)) is None else const(value)


def in_dtype(dtype: str) -> Rule:
    """The rule that gives bytes which only the graph itself reads the `dtype` that layers take."""

    @rule("ext.dequantize")
    def change_sign(node: Node) -> Node | None:
        data = node.inputs[0]
        if data.op != "ext.quantize" or data.dtype == dtype:
            return None
        if not all(
            each.op == node.op and quantization_of(each) for each in data.readers
        ) or not quantization_of(data):
            return None

        def moved(conversion: Node, operand: Node) -> Node:
            zero = conversion.inputs[2].number + (128 if dtype == "uint8" else -128)
            return conversion.on(operand, conversion.inputs[1], const(zero, dtype))

        return moved(node, moved(data, data.inputs[0]))

    return change_sign


@rule("ext.quantize")
def keep_narrow(node: Node) -> Node | None:
    """Bytes that were only moved need no conversion, and parts are converted as they are made."""
    (data, *parameters), quantization = node.inputs, quantization_of(node)
    if quantization and (source := bytes_of(data)) and source[1] == quantization:
        return source[0]
    if quantization and data.op == "concatenate" and len(data.readers) == 1:
        return data.on(*(quantize_op(part, *parameters) for part in data.inputs))
    return None
