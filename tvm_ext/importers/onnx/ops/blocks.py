"""Converters of ONNX Runtime's ops on weights of a few bits, with a scale for each block."""

import relay_ops
from relay_ops.graph import stock
from relay_ops.graph.nodes import Node
from relay_ops.ops.quantize.blocks import quantized_rows_op
from topi_ext.scalar import Int, ceil_div

from ... import tensors
from ...recipes import indexing
from ...tensors import cast, dtype, reshape, shape
from ..converters import OnnxNode, microsoft


def _unpacked(x: Node, bits: int, count: Int) -> Node:
    """The first `count` fields along the last axis of some bytes, the lowest bits first."""
    if dtype(x) != "uint8":
        raise ValueError(f"packed weights and zero points must be uint8, not {dtype(x)}")
    shifts = stock.const(list(range(0, 8, bits)), "uint8")
    fields = stock.right_shift(stock.expand_dims(x, -1), shifts)
    fields = stock.bitwise_and(fields, stock.const(2**bits - 1, "uint8"))
    fields = reshape(fields, [*shape(x)[:-1], shape(x)[-1] * (8 // bits)])
    return relay_ops.slice(fields, 0, count, None, -1)


def _real(steps: Node, scales: Node, zeros: Node, axis: int, blocks: Node) -> Node:
    """`blocks` tells for each place along `axis` which scale and zero point it has."""
    kind = dtype(tensors.widened(scales))
    scale, zero = (
        indexing.take(cast(each, kind), blocks, axis) if each.rank else cast(each, kind)
        for each in (scales, zeros)
    )
    return cast((cast(steps, kind) - zero) * scale, dtype(scales))


def _block_size(node: OnnxNode, default: int = 0) -> int:
    if (size := node.attributes.get("block_size", default)) <= 0:
        raise ValueError(f"block_size must be positive, not {size}")
    return int(size)


@microsoft("MatMulNBits", "K N accuracy_level bits block_size", inputs=6)
def _matmul(node: OnnxNode) -> Node:
    """Only `accuracy_level` 4 rounds the other operand."""
    x, packed, scales, zeros, groups, bias = map(node.input, range(6))
    depth, width, size = node.required("K"), node.required("N"), _block_size(node)
    bits, count = node.choice("bits", (4, 8, 2)), ceil_div(depth, size)
    if zeros is not None and dtype(zeros := reshape(zeros, [width, -1])) == "uint8":
        zeros = _unpacked(zeros, bits, count)
    packed, scales = (
        reshape(packed, [width, count * size * bits // 8]),
        reshape(scales, [width, count]),
    )
    x = reshape(x, [*shape(x)[:-1], depth])
    if groups is None and (zeros is None or dtype(zeros) == "uint8"):
        operands = tensors.widened(x), packed, tensors.widened(scales), zeros
        rounds = node.attributes.get("accuracy_level") == 4
        product = relay_ops.quantized_matmul(
            *operands, bits=bits, block_size=size, round_inputs=rounds
        )
        result = cast(product, dtype(x))
    else:
        blocks = tensors.count_to(depth) / size if groups is None else groups
        zeros = stock.const(2 ** (bits - 1)) if zeros is None else zeros
        weight = _real(_unpacked(packed, bits, depth), scales, zeros, 1, blocks)
        result = relay_ops.matmul(x, stock.transpose(weight))
    return result if bias is None else result + bias


@microsoft("GatherBlockQuantized", "bits block_size gather_axis quantize_axis", inputs=4)
def _gather(node: OnnxNode) -> Node:
    """Only what is gathered is widened, so the table stays small."""
    (table, ids, scales, zeros), get = map(node.input, range(4)), node.attributes.get
    picked, axis = (
        tensors.axis(table, get(f"{k}_axis", at)) for at, k in enumerate(("gather", "quantize"))
    )
    size, bits = _block_size(node, 128), node.choice("bits", (4, 8, 2))
    is_packed = "bits" not in node.known(0).attributes
    length = shape(table)[axis] * (8 // bits if is_packed else 1)
    blocks = tensors.count_to(length) / size
    if is_packed and axis != table.rank - 1:
        raise ValueError("packed weights must be quantized along their last axis")
    if zeros is not None and is_packed:
        zeros = _unpacked(zeros, bits, shape(scales)[-1])
    if is_packed and (table.rank, picked) == (2, 0):
        return quantized_rows_op(ids, table, scales, zeros, bits=bits, block_size=size)
    if zeros is None:
        zeros = stock.const(2 ** (bits - 1) if is_packed else 0)
    if picked == axis:
        steps = _unpacked(table, bits, length) if is_packed else table
        return indexing.take(_real(steps, scales, zeros, axis, blocks), ids, picked)
    steps, scales, zeros = (
        indexing.take(each, ids, picked) if each.rank else each for each in (table, scales, zeros)
    )
    steps = _unpacked(steps, bits, length) if is_packed else steps
    return _real(steps, scales, zeros, axis + (ids.rank - 1 if axis > picked else 0), blocks)
