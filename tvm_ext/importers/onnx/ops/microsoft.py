"""Converters of the attention ops that ONNX Runtime's optimizer writes."""

import functools
import operator
from collections.abc import Sequence

import relay_ops
from relay_ops.graph import stock
from relay_ops.graph.nodes import Node
from topi_ext.scalar import Int

from ... import tensors
from ...recipes import indexing
from ...tensors import along, cast, count_to, shape
from ..converters import OnnxNode, microsoft
from .attention import by_head
from .quantization import integer_product


def _seen(mask: Node, batch: Int, queries: Int, keys: Int) -> Node:
    """Which keys a mask lets a query see, to broadcast to [batch, heads, queries, keys].

    It has a flag for each key, or for each query and key; or else the ends, and then any starts.
    """
    if tensors.rank(mask) in (2, 3):
        return stock.expand_dims(mask > 0, 1, 4 - mask.rank)
    if mask.rank == 4:  # it has room for more queries and keys
        rows = indexing.take(mask, count_to(queries) + tensors.tensor_of([keys - queries]), 2)
        return indexing.take(rows, count_to(keys), 3) > 0
    if mask.rank != 1:
        raise ValueError(f"a mask of shape {tensors.shown(shape(mask))} is not supported")
    given, rows = cast(mask, "int64"), count_to(batch)
    length, count = tensors.tensor_of(shape(mask)), tensors.tensor_of([batch])
    has_starts = stock.equal(length, count * 2)
    fits = stock.logical_or(has_starts, stock.equal(length, count))
    given = tensors.guarded(given, fits, "attention: its mask needs one or two entries a sequence")
    starts = stock.where(has_starts, stock.take(given, rows + count, 0), stock.const(0, "int64"))
    first, end = along(starts, 0, 4), along(stock.take(given, rows, 0), 0, 4)
    return stock.logical_and(count_to(keys) >= first, count_to(keys) < end)


def _attend(
    node: OnnxNode,
    operands: Sequence[Node],
    pasts: Sequence[Node],
    mask: Node | None,
    bias: Node | None,
) -> tuple[Node, list[Node]]:
    """The result, and the keys and values by head, after those of the past."""
    (query, *cache), heads = operands, node.required("num_heads")
    if pasts or node.outputs > 1:
        cache = [by_head(each, heads) for each in cache]
    if pasts:
        cache = [tensors.concatenate(pair, 2) for pair in zip(pasts, cache, strict=True)]
    terms = [] if bias is None else [bias]
    if mask is not None:
        hidden = tensors.scalar(node.attributes.get("mask_filter_value", -10000.0), query)
        seen = _seen(mask, shape(query)[0], shape(query)[1], shape(cache[0])[-2])
        terms.append(stock.where(seen, tensors.scalar(0, query), hidden))
    result = relay_ops.attention(
        query,
        cache[0],
        cache[1],
        functools.reduce(operator.add, terms) if terms else None,
        heads=heads,
        key_heads=heads,
        scale=node.attributes.get("scale") or None,
        causal="end" if node.choice("unidirectional", (0, 1)) else False,
    )
    return result, cache


def _self_attention(
    node: OnnxNode, packed: Node, mask: Node | None, past: Node | None, bias: Node | None
) -> list[Node | None]:
    """`packed` has the query, the key and the value side by side."""
    parts = relay_ops.split(packed, node.attributes.get("qkv_hidden_sizes") or 3, 2)
    pasts = [] if past is None else [stock.take(past, stock.const(at), 0) for at in (0, 1)]
    result, cache = _attend(node, parts, pasts, mask, bias)
    return [result, tensors.stack(cache, 0) if node.outputs > 1 else None]


_SHARED = "mask_filter_value num_heads scale unidirectional"


@microsoft("Attention", f"{_SHARED} qkv_hidden_sizes", inputs=6)
def _attention(node: OnnxNode) -> list[Node | None]:
    x, weight, bias, mask, past, scores = map(node.input, range(6))
    packed = relay_ops.matmul(x, weight)
    return _self_attention(node, packed if bias is None else packed + bias, mask, past, scores)


@microsoft("QAttention", _SHARED, inputs=9)
def _quantized_attention(node: OnnxNode) -> list[Node | None]:
    x, weight, bias, scale, scales, mask, zero, zeros, past = map(node.input, range(9))
    sums = cast(integer_product(x, weight, zero, zeros), tensors.dtype(bias))
    return _self_attention(node, sums * (scale * scales) + bias, mask, past, None)


@microsoft("MultiHeadAttention", _SHARED, inputs=8)
def _multi_head_attention(node: OnnxNode) -> list[Node]:
    """A key and a value that come by head have their biases already."""
    *operands, bias, mask, scores, past_key, past_value = map(node.input, range(8))
    if any(each is None or each.rank not in (3, 4) for each in operands) or operands[0].rank != 3:
        raise ValueError("a packed query, key or value is not supported")
    if bias is not None:
        width = shape(operands[0])[2]
        terms = relay_ops.split(bias, tensors.vector([width, width, -1]))
        operands = [x + b if x.rank == 3 else x for x, b in zip(operands, terms, strict=True)]
    pasts = [] if past_key is None else [past_key, past_value]
    result, cache = _attend(node, operands, pasts, mask, scores)
    return [result, *cache]
