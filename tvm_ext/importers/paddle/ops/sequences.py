"""The sequence ops."""

from typing import Any

import relay_ops
from relay_ops import Ragged
from relay_ops.graph import stock
from relay_ops.graph.nodes import Node
from relay_ops.nested import rows_of

from ... import tensors
from ..converters import PaddleOp, Value, converter

_POOL_TYPES = ["AVERAGE", "SUM", "SQRT", "MAX", "MIN", "FIRST", "LAST"]


def _vector(node: PaddleOp, slot: str) -> Node:
    """An input with one number per sequence, which Paddle often shapes as a column."""
    return tensors.reshape(node.tensor(slot), [-1])


@converter("sequence_pool")
def _pool(node: PaddleOp) -> Value:
    mode = node.choice("pooltype", _POOL_TYPES).lower().replace("average", "mean")
    pad_value = node.attribute("pad_value", 0.0)
    return relay_ops.sequence_pool(node.ragged(), mode=mode, pad_value=pad_value)


@converter("sequence_softmax")
def _softmax(node: PaddleOp) -> Ragged:
    return relay_ops.sequence_softmax(node.ragged())


@converter("sequence_reverse", outputs=["Y"])
def _reverse(node: PaddleOp) -> Ragged:
    return relay_ops.sequence_reverse(node.ragged())


@converter("sequence_expand")
def _expand(node: PaddleOp) -> Value:
    return relay_ops.sequence_expand(
        node.value(), node.ragged("Y"), node.attribute("ref_level", -1)
    )


@converter("sequence_expand_as")
def _expand_as(node: PaddleOp) -> Ragged:
    return relay_ops.sequence_expand_as(node.tensor(), node.ragged("Y"))


@converter("sequence_concat")
def _concat(node: PaddleOp) -> Ragged:
    parts: Any = node.values("X")  # which the op checks
    return relay_ops.sequence_concat(parts)


@converter("sequence_slice")
def _slice(node: PaddleOp) -> Ragged:
    return relay_ops.sequence_slice(node.ragged(), _vector(node, "Offset"), _vector(node, "Length"))


@converter("sequence_pad", outputs=["Out", "Length"], lod_from=None)
def _pad(node: PaddleOp) -> list[Node]:
    x, length = node.ragged(), node.attribute("padded_length", -1)
    padded = relay_ops.sequence_pad(
        x, pad_value=node.tensor("PadValue"), length=None if length == -1 else length
    )
    return [rows_of(padded), rows_of(relay_ops.sequence_lengths(x))]


@converter("sequence_unpad")
def _unpad(node: PaddleOp) -> Ragged:
    x = node.tensor()
    columns = stock.expand_dims(x, 2) if tensors.rank(x) == 2 else x
    return relay_ops.sequence_unpad(columns, _vector(node, "Length"))


@converter("sequence_mask", outputs=["Y"], lod_from=None)
def _mask(node: PaddleOp) -> Node:
    length, lead = node.constant("maxlen", "MaxLenTensor", -1), tensors.shape(node.tensor())
    dtype = node.dtype("out_dtype")
    mask = relay_ops.sequence_mask(_vector(node, "X"), None if length < 0 else length, dtype)
    return mask if len(lead) == 1 else tensors.reshape(mask, [*lead, tensors.shape(mask)[1]])


@converter("sequence_reshape")
def _reshape(node: PaddleOp) -> Ragged:
    return relay_ops.sequence_reshape(node.ragged(), node.attribute("new_dim", int))


@converter("sequence_enumerate")
def _enumerate(node: PaddleOp) -> Ragged:
    size, pad_value = node.attribute("win_size", int), node.attribute("pad_value", 0)
    return relay_ops.sequence_enumerate(node.ragged(), size=size, pad_value=pad_value)


@converter("sequence_conv")
def _conv(node: PaddleOp) -> Ragged:
    if node.attribute("paddingTrainable", False) or node.attribute("contextStride", 1) != 1:
        raise ValueError("trainable padding and a stride other than 1 are not supported")
    size, start = node.attribute("contextLength", int), node.attribute("contextStart", 0)
    return relay_ops.sequence_conv(
        node.ragged(), weight=node.tensor("Filter"), size=size, start=start
    )
