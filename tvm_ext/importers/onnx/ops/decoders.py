"""Converters of ONNX Runtime's ops for decoders: rotary embeddings, and attention on a cache."""

import dataclasses

import relay_ops
from relay_ops.graph import extents, stock
from relay_ops.graph.nodes import Node
from relay_ops.ops.attention.attention import attention_op
from relay_ops.ops.copy.append import append_op
from topi_ext.attention.geometry import Heads

from ... import tensors
from ...tensors import cast, count_to, reshape, shape, tensor_of
from ..converters import OnnxNode, microsoft
from .attention import by_head


def _rotated(x: Node, places: Node, tables: list[Node], interleaved: bool, width: int = 0) -> Node:
    """The first `width` columns of `x` [batch, heads, rows, size], at `places` [batch, rows]."""
    if width:
        tables = [relay_ops.slice(each, 0, width // 2, None, -1) for each in tables]
    return relay_ops.rotary(x, tables[0], tables[1], cast(places, "int64"), interleaved=interleaved)


@microsoft(
    "RotaryEmbedding",
    "interleaved is_packed_batching num_heads rotary_embedding_dim scale",
    inputs=4,
)
def _rotary(node: OnnxNode) -> Node:
    """One position is that of the first row."""
    node.choice("is_packed_batching", (0,))
    node.choice("scale", (1.0,))
    (x, places, *tables), get = node.inputs, node.attributes.get
    heads = by_head(x, get("num_heads") or shape(x)[-1] // (2 * shape(tables[0])[-1]))
    if places.rank < 2:
        places = reshape(places, [1, 1]) + count_to(shape(heads)[2])
    result = _rotated(
        heads, places, tables, bool(get("interleaved")), get("rotary_embedding_dim", 0)
    )
    return result if x.rank == 4 else reshape(stock.transpose(result, [0, 2, 1, 3]), shape(x))


def _appended(past: Node | None, new: Node, starts: Node, slots: Node) -> Node:
    return append_op(
        relay_ops.slice(new, 0, 0, None, 2) if past is None else past, new, starts, slots
    )


_GROUPED = """do_rotary kv_num_heads local_window_size num_heads qk_output rotary_interleaved scale
smooth_softmax softcap"""


@microsoft("GroupQueryAttention", _GROUPED, inputs=11)
def _grouped_attention(node: OnnxNode) -> list[Node]:
    """A past may have room beyond its rows. A call with all rows so far ignores it."""
    query, key, value, *pasts, lasts, total, cos, sin, places, bias = map(node.input, range(11))
    heads, key_heads, get = (
        node.required("num_heads"),
        node.required("kv_num_heads"),
        node.attributes.get,
    )
    for name, usual in {"qk_output": (0,), "smooth_softmax": (0, -1), "softcap": (0,)}.items():
        node.choice(name, usual)
    if key is None:
        size = shape(query)[2] // (heads + 2 * key_heads)
        query, key, value = relay_ops.split(query, [heads * size, *[key_heads * size] * 2], 2)
    batch, count, width = shape(query)
    query, key, value = map(by_head, (query, key, value), (heads, key_heads, key_heads))
    (total,), kept = tensors.elements(total), 0 if pasts[0] is None else shape(pasts[0])[2]
    ends = reshape(cast(lasts, "int64"), [batch]) + 1
    is_first = tensor_of([extents.equal(total, count)], "bool")
    starts = stock.where(is_first, ends * 0, ends - tensor_of([count]))
    slots = count_to(extents.maximum(extents.maximum(total, kept), count))
    if get("do_rotary"):
        if places is None or places.rank < 2:
            firsts = reshape(starts, [batch, 1]) if places is None else reshape(places, [1, 1])
            places = firsts + count_to(count)
        interleaved = bool(get("rotary_interleaved"))
        query, key = (_rotated(x, places, [cos, sin], interleaved) for x in (query, key))
    key, value = (_appended(a, b, starts, slots) for a, b in zip(pasts, (key, value), strict=True))
    if bias is not None:
        bias = stock.take(bias, slots, 3)
    sizes = shape(query)[3], shape(value)[3]
    found = Heads(heads, key_heads, *sizes, get("scale") or sizes[0] ** -0.5, causal="cache")
    found = dataclasses.replace(
        found, zero_if_masked=True, window=max(get("local_window_size", -1), 0)
    )
    lengths = stock.minimum(stock.maximum(ends, ends * 0), starts + tensor_of([count]))
    result = attention_op(query, key, value, bias, lengths, heads=found)
    return [reshape(stock.transpose(result, [0, 2, 1, 3]), [batch, count, width]), key, value]
