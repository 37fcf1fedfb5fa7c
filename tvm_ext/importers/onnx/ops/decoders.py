"""Converters of ONNX Runtime's ops for decoders: rotary embeddings, and attention on a cache."""

import numpy as np

import relay_ops
from relay_ops.graph import extents, stock
from relay_ops.graph.nodes import Node

from ... import tensors
from ...recipes import indexing
from ...tensors import along, cast, count_to, reshape, shape, tensor_of
from ..converters import OnnxNode, microsoft
from .attention import by_head


def _rotated(x: Node, places: Node, tables: list[Node], interleaved: bool, width: int = 0) -> Node:
    """The first `width` columns of `x` [batch, heads, rows, size], at `places` [batch, rows]."""
    half = width // 2 or shape(tables[0])[-1]
    if 2 * half > shape(x)[3]:
        raise ValueError(f"it rotates {2 * half} columns, but a head has {shape(x)[3]}")
    rows = (indexing.take(each, places, 0, from_end=False) for each in tables)
    cos, sin = (stock.expand_dims(relay_ops.slice(each, 0, half, None, -1), 1) for each in rows)
    pairs = np.arange(2 * half).reshape((half, 2) if interleaved else (2, half))
    axis = 1 if interleaved else 0
    spread = stock.const(np.indices(pairs.shape)[1 - axis].ravel())
    signs = tensors.scalar(2 * np.indices(pairs.shape)[axis].ravel() - 1, x)
    partners = stock.take(x, stock.const(np.flip(pairs, axis).ravel()), 3)
    own, rest = (
        relay_ops.slice(x, 0, 2 * half, None, 3),
        relay_ops.slice(x, 2 * half, None, None, 3),
    )
    turned = own * stock.take(cos, spread, 3) + partners * (stock.take(sin, spread, 3) * signs)
    return tensors.concatenate([turned, rest], 3)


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


def _appended(past: Node | None, new: Node, starts: Node, room: Node) -> Node:
    """For each of the places `room`: the past up to `starts` [batch, 1], `new`, and then zeros."""
    batch, heads, count, size = shape(new)
    blank = tensors.broadcast_to(tensors.scalar(0, new), [batch, heads, 1, size])
    rows = tensors.concatenate([x for x in (past, new, blank) if x is not None], 2)
    length, fresh = shape(rows)[2], stock.minimum(room - starts, tensor_of([count]))
    sources = stock.where(fresh < 0, room, fresh + tensor_of([length - count - 1]))
    firsts = reshape(count_to(batch * heads) * tensor_of([length]), [batch, heads, 1])
    table = reshape(rows, [batch * heads * length, size])
    return indexing.take(table, firsts + stock.expand_dims(sources, 1), 0, from_end=False)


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
    ends = reshape(cast(lasts, "int64"), [batch, 1]) + 1
    starts = stock.where(
        tensor_of([extents.equal(total, count)], "bool"), ends * 0, ends - tensor_of([count])
    )
    room = extents.maximum(extents.maximum(total, kept), count)
    fits = stock.logical_and(
        starts >= 0, starts <= tensor_of([extents.minimum(kept, room - count)])
    )
    starts = tensors.guarded(
        starts, fits, "attention: seqlens_k does not fit the past and the total"
    )
    own, slots = starts + count_to(count), count_to(room)
    if get("do_rotary"):
        if places is None or places.rank < 2:
            places = own if places is None else reshape(places, [1, 1]) + count_to(count)
        interleaved = bool(get("rotary_interleaved"))
        query, key = (_rotated(x, places, [cos, sin], interleaved) for x in (query, key))
    key, value = (_appended(a, b, starts, slots) for a, b in zip(pasts, (key, value), strict=True))
    ages = reshape(own, [batch, 1, count, 1]) - slots
    mask = stock.logical_and(ages >= 0, slots < along(reshape(ends, [batch]), 0, 4))
    if (window := get("local_window_size", -1)) > 0:
        mask = stock.logical_and(mask, ages < window)
    if bias is not None:
        mask = stock.where(mask, stock.take(bias, slots, 3), tensors.scalar(-np.inf, bias))
    result = relay_ops.attention(
        query, key, value, mask, scale=get("scale") or None, zero_if_masked=True
    )
    return [reshape(stock.transpose(result, [0, 2, 1, 3]), [batch, count, width]), key, value]
