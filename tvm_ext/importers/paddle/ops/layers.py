"""The ops that have weights: embeddings, matrix products and normalization."""

from collections.abc import Sequence

import relay_ops
from relay_ops import Ragged
from relay_ops.graph import stock
from relay_ops.graph.nodes import Node
from topi_ext.scalar import Int

from ... import tensors
from ...recipes import activations, norms
from ...tensors import product, reshape, scalar, shape
from ..converters import PaddleOp, Value, converter
from .windows import channels_first, in_layout_of, is_channels_last


def _with_lod_of(source: Value, result: Node) -> Value:
    """For a result whose rows were merged with other axes on the way, but are back in place."""
    return Ragged(result, source.offsets) if isinstance(source, Ragged) else result


@converter("lookup_table", "lookup_table_v2", lod_from="Ids")
def _embedding(node: PaddleOp) -> Value:
    table, ids, padding = node.tensor("W"), node.tensor("Ids"), node.attribute("padding_idx", -1)
    lead, extents = shape(ids), shape(table)
    if len(extents) != 2 or not tensors.static(*extents):
        raise ValueError(f"W must be a static matrix, not {tensors.shown(extents)}")
    if node.operation.kind == "lookup_table":
        tensors.expect_equal("the last extent of Ids and", lead[-1:], [1])
        lead = lead[:-1]
    if 0 <= padding < extents[0]:  # zeroing the table's row folds away, and lets a pool fuse
        rows = tensors.count_to(extents[0])
        is_padding = stock.expand_dims(stock.equal(rows, scalar(padding, rows)), 1)
        table = stock.where(is_padding, scalar(0, table), table)
    found = relay_ops.embedding(table, reshape(ids, [-1]))
    return _with_lod_of(node.value("Ids"), reshape(found, [*lead, extents[1]]))


def _contract(x: Node, lead: int, weight: Node, tail: Sequence[Int]) -> Node:
    """The axes of `x` from `lead` on times a matrix of [outputs, inputs], which give `tail`."""
    tensors.expect_same_dtype(x, weight)
    rows, depth = shape(x)[:lead], product(shape(x)[lead:])
    tensors.expect_equal("the contracted extents", [depth], shape(weight)[1:])
    flat = x if (lead, tensors.rank(x)) == (1, 2) else reshape(x, [product(rows), shape(weight)[1]])
    result = stock.dense(flat, weight)
    return result if (lead, len(tail)) == (1, 1) else reshape(result, [*rows, *tail])


def _flattened_product(node: PaddleOp, slots: Sequence[str], cuts: Sequence[int]) -> Node:
    x, y = map(node.tensor, slots)
    for slot, cut in zip(slots, cuts, strict=True):
        if not 0 < cut < tensors.rank(node.tensor(slot)):
            raise ValueError(f"{slot} cannot be cut into a matrix at axis {cut}")
    inner, tail = shape(y)[: cuts[1]], shape(y)[cuts[1] :]
    weight = stock.transpose(reshape(y, [product(inner), product(tail)]))
    return _contract(x, cuts[0], weight, tail)


@converter("mul")
def _mul(node: PaddleOp) -> Value:
    cuts = [node.attribute(f"{slot}_num_col_dims", 1) for slot in "xy"]
    return _with_lod_of(node.value("X"), _flattened_product(node, "XY", cuts))


@converter("fc", lod_from="Input")
def _fc(node: PaddleOp) -> Value:
    if node.attribute("padding_weights", False):
        raise ValueError("padded weights are not supported")
    result = _flattened_product(node, ["Input", "W"], [node.attribute("in_num_col_dims", 1), 1])
    if node.has("Bias"):
        result = result + _per_channel(node, "Bias", result, tensors.rank(result) - 1)
    if node.choice("activation_type", ["", "relu"]):
        result = activations.relu(result)
    return _with_lod_of(node.value("Input"), result)


def _matmul(node: PaddleOp, *flips: str) -> Node:
    a, b = (node.attribute(each, False) for each in flips)
    return relay_ops.matmul(node.tensor("X"), node.tensor("Y"), transpose_a=a, transpose_b=b)


@converter("matmul_v2", "bmm", lod_from=None)
def _matmul_v2(node: PaddleOp) -> Node:
    return _matmul(node, "trans_x", "trans_y")


@converter("matmul")
def _scaled_matmul(node: PaddleOp) -> Node:
    result, alpha = _matmul(node, "transpose_X", "transpose_Y"), node.attribute("alpha", 1.0)
    return result if alpha == 1 else result * scalar(alpha, result)


def _per_channel(node: PaddleOp, slot: str, x: Node, axis: int) -> Node:
    """An input with one value for each index of an axis of `x`, shaped to broadcast."""
    tensors.expect_same_dtype(x, node.tensor(slot))
    return reshape(node.tensor(slot), [shape(x)[axis], *[1] * (tensors.rank(x) - axis - 1)])


def _channel_axis(node: PaddleOp, attribute: str, x: Node) -> int:
    return tensors.axis(x, -1 if is_channels_last(node, attribute) else 1)


@converter("batch_norm", "sync_batch_norm", outputs=["Y"])
def _batch_norm(node: PaddleOp) -> Node:
    x = node.floats()
    axis = _channel_axis(node, "data_layout", x)
    parameters = [
        reshape(node.floats(slot), [-1]) for slot in ("Scale", "Bias", "Mean", "Variance")
    ]
    if node.attribute("trainable_statistics", False) and not node.attribute(
        "use_global_stats", False
    ):
        parameters[2:] = (
            reshape(each, [-1]) for each in norms.moments(x, set(range(x.rank)) - {axis})
        )
    return norms.batch_norm(x, parameters, axis, node.attribute("epsilon", 1e-5))


def _affine(node: PaddleOp, x: Node, extents: Sequence[Int]) -> Node:
    """`x` with the scale and the bias that are given, which broadcast with these `extents`."""
    for slot, apply in [("Scale", stock.multiply), ("Bias", stock.add)]:
        if node.has(slot):
            x = apply(x, reshape(tensors.cast(node.floats(slot), tensors.dtype(x)), extents))
    return x


@converter("group_norm", "instance_norm", outputs=["Y"], lod_from=None)
def _group_norm(node: PaddleOp) -> Node:
    x = channels_first(node, node.floats(), "data_layout")
    channels = shape(x)[tensors.axis(x, 1)]
    groups = node.attribute("groups", int) if node.operation.kind == "group_norm" else channels
    normalized = norms.group_norm(x, groups, node.attribute("epsilon", 1e-5))
    result = _affine(node, normalized, [channels, *[1] * (tensors.rank(x) - 2)])
    return in_layout_of(node, result, "data_layout")


@converter("layer_norm", outputs=["Y"])
def _layer_norm(node: PaddleOp) -> Node:
    x = node.floats()
    first = tensors.axis(x, node.attribute("begin_norm_axis", 1))
    result = relay_ops.layer_norm(x, axis=first, epsilon=node.attribute("epsilon", 1e-5))
    return _affine(node, result, shape(x)[first:])


@converter("prelu")
def _prelu(node: PaddleOp) -> Node:
    x, alpha = node.floats(), node.floats("Alpha")
    tensors.expect_same_dtype(x, alpha)
    mode = node.choice("mode", ["all", "channel", "element"])
    if mode == "channel":
        slope = _per_channel(node, "Alpha", x, _channel_axis(node, "data_format", x))
    else:
        slope = reshape(alpha, shape(x)[1:] if mode == "element" else [])
    return stock.where(x > scalar(0, x), x, x * slope)
