"""The converter of the common forms of Attention. ONNX's function for it has the others."""

import numpy as np

import relay_ops
from relay_ops.graph import stock
from relay_ops.graph.nodes import Node

from ... import tensors
from ...tensors import count_to, shape, static, tensor_of
from ..converters import OnnxNode, standard

#: The fused op has no other values of these.
_USUAL = {"left_window_size": -1, "right_window_size": -1, "softcap": 0, "softmax_precision": 1}
_OTHERS = "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale"


def by_head(x: Node, heads: int) -> Node:
    """As [batch, heads, rows, size]."""
    if tensors.rank(x) == 4:
        return x
    return stock.transpose(tensors.reshape(x, [*shape(x)[:2], heads, -1]), [0, 2, 1, 3])


def _with_causal(mask: Node | None, query: Node, key: Node, past: Node) -> Node:
    """Each query sees the past, and the new keys up to its own number."""
    last = tensors.along(count_to(shape(query)[-2]), 0, 2) + tensor_of([shape(past)[2]])
    seen = count_to(shape(key)[2]) <= last
    if mask is None or tensors.dtype(mask) == "bool":
        return seen if mask is None else stock.logical_and(seen, mask)
    return stock.where(seen, mask, tensors.scalar(-np.inf, mask))


def _is_common(node: OnnxNode) -> bool:
    query, key, value, mask, past, _, lengths = map(node.input, range(7))
    get, operands = node.attributes.get, (query, key, value)
    if node.outputs > 3 or any(get(name, usual) != usual for name, usual in _USUAL.items()):
        return False
    ranks = set(map(tensors.rank, operands))
    sizes = [n for x in operands for n in shape(x)[2 if ranks == {3} else 1 :: 2]]
    if ranks not in ({3}, {4}) or not static(*sizes) or (past is not None and lengths is not None):
        return False
    if mask is None:
        return True
    keys = [shape(x)[-2] for x in (key, past) if x is not None]
    # A mask that is shorter than the keys is padded, which only a dynamic one is taken not to be.
    whole = tensors.rank(mask) > 0 and (
        shape(mask)[-1] == sum(keys)
        if static(shape(mask)[-1], *keys)
        else not static(shape(mask)[-1])
    )
    return whole and tensors.dtype(mask) in ("bool", tensors.dtype(query))


@standard("Attention", f"{' '.join(_USUAL)} {_OTHERS}", since=23)
def _attention(node: OnnxNode) -> list[Node] | None:
    if not _is_common(node):
        return None
    query, key, value, mask, past_key, past_value, lengths = map(node.input, range(7))
    flat, causal = tensors.rank(query) == 3, bool(node.attributes.get("is_causal"))
    heads, key_heads = (node.required(f"{k}_num_heads") if flat else 0 for k in ("q", "kv"))
    if (past_key is None) != (past_value is None):
        raise ValueError("past_key and past_value must come together")
    if past_key is not None or node.outputs > 1:
        key, value = by_head(key, key_heads), by_head(value, key_heads)
    if past_key is not None:
        key, value = (
            tensors.concatenate(each, 2) for each in ([past_key, key], [past_value, value])
        )
        mask, causal = _with_causal(mask, query, key, past_key) if causal else mask, False
    result = relay_ops.attention(
        *(query, key, value, mask),
        heads=heads,
        key_heads=key_heads,
        scale=node.attributes.get("scale"),
        causal="end" if causal and lengths is not None else causal,
        lengths=lengths,
        zero_if_masked=True,
    )
    return [result, key, value]
