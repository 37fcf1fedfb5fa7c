"""Converters of products, softmax and norms. Stock spells them in many ops, some wrongly."""

from typing import Any

from tvm import relay

import relay_ops
from relay_ops import host
from relay_ops.host import Expr
from topi_ext.builder.scalar import known

from .node import Node, converter


@converter("MatMul")
def _matmul(node: Node) -> Expr:
    return relay_ops.matmul(*node.inputs)


@converter("Gemm")
def _gemm(node: Node) -> Expr:
    def times(value: Expr, name: str) -> Expr:
        factor = node.attributes.get(name, 1)
        return value if factor == 1 else value * host.current().const(factor, node.type().dtype)

    a, b = (bool(node.attributes.get(name)) for name in ("transA", "transB"))
    product = times(relay_ops.matmul(*node.inputs[:2], transpose_a=a, transpose_b=b), "alpha")
    unbiased = node.input(2) is None or node.attributes.get("beta") == 0
    return product if unbiased else product + times(node.inputs[2], "beta")


@converter("Softmax", "LogSoftmax")
def _softmax(node: Node) -> Expr:
    """Before opset 13, all axes from `axis` on count as one."""
    data, rank, log = node.inputs[0], node.type().rank, node.op_type == "LogSoftmax"
    axis = node.attributes.get("axis", -1 if node.opset >= 13 else 1)
    if node.opset >= 13 or not -rank <= axis < rank or axis % rank == rank - 1:
        return relay_ops.softmax(data, axis, log=log)
    flat = relay_ops.softmax(relay.reshape(data, [0] * (axis % rank) + [-1]), log=log)
    shape = node.type().shape
    return relay.reshape(flat, shape if known(*shape) else relay.shape_of(data, "int64"))


@converter("LayerNormalization", "RMSNormalization")
def _norm(node: Node) -> Any:
    """The pipeline takes a scale and a shift of the right shape into the kernel."""
    if node.outputs > 1:
        return None
    norm = relay_ops.layer_norm if node.op_type == "LayerNormalization" else relay_ops.rms_norm
    axis, epsilon = node.attributes.get("axis", -1), node.attributes.get("epsilon", 1e-5)
    result = norm(node.inputs[0], axis=axis, epsilon=epsilon)
    dtype = node.type(1).dtype
    result = (result if dtype == node.type().dtype else result.astype(dtype)) * node.inputs[1]
    return result if node.input(2) is None else result + node.inputs[2]
