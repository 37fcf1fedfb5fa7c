"""The converter of ATen nodes, in which old PyTorch exported the ops that it could not spell."""

import relay_ops
from relay_ops.graph.nodes import Node

from ... import tensors
from ...recipes import indexing
from ...tensors import shape, tensor_of
from ..converters import NEWEST_OPSET, OnnxNode, converter

_ATTRIBUTES = "include_last_offset mode operator overload_name scale_grad_by_freq sparse"
_STATED = {"opsets": range(1, NEWEST_OPSET + 1), "attributes": _ATTRIBUTES.split()}


@converter("ATen", **_STATED)  # type: ignore[arg-type]
@converter("ATen", domain="org.pytorch.aten", **_STATED)  # type: ignore[arg-type]
def _aten(node: OnnxNode) -> Node:
    node.required("operator")
    operator, x = node.choice("operator", ("embedding_bag", "index_put", "reshape")), node.inputs[0]
    if operator == "reshape":
        return tensors.reshape(x, node.integers(1) or [])
    if operator == "index_put":
        *indices, values, _ = node.inputs[1:]
        adds = node.constant(len(node.inputs) - 1, "accumulate")
        return indexing.put(x, indices, values, bool(adds))
    if any(each is not None for each in node.inputs[3:]):
        raise ValueError("input 3 is not supported")
    ids, offsets = node.inputs[1], tensors.cast(node.inputs[2], "int64")
    if not node.attributes.get("include_last_offset"):
        offsets = tensors.concatenate([offsets, tensor_of([tensors.product(shape(ids))])], 0)
    mode = ("sum", "mean", "max")[node.choice("mode", (1, 0, 2))]
    return relay_ops.embedding_bag(x, tensors.reshape(ids, [-1]), offsets, mode)
