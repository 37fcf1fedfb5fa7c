"""The layers that are one op in Relax but not in Relay, as the plugin's ops."""

from collections.abc import Sequence

from topi_ext.scalar import known, product

from ...graph import extents
from ...graph.nodes import Node, reshape, stock, transpose
from ...graph.rewriting import rule
from ...infer_shape import FLOATS, INDICES
from ...ops.activation.activation import activation_op
from ...ops.attention.attention import attention
from ...ops.norm.norm import norm_op
from ...ops.ragged.reducing import embedding_op

_ACTIVATIONS = {"nn.gelu": ("gelu",), "nn.gelu_tanh": ("gelu_tanh",), "nn.silu": ("silu", 1.0)}
_CAUSAL: dict[str | None, bool | str] = {None: False, "TopLeft": True, "BottomRight": "end"}
_BY_HEADS = (0, 2, 1, 3)


def _of_one_float_type(node: Node) -> bool:
    return node.dtype in FLOATS and all(each.dtype == node.dtype for each in node.inputs)


@rule(*_ACTIVATIONS)
def activation(node: Node) -> Node | None:
    """Stock's call libm for each element."""
    found = _ACTIVATIONS[node.op]
    return activation_op(*node.inputs, activation=found) if node.dtype == "float32" else None


@rule("square")
def square(node: Node) -> Node:
    """As a norm that is spelled out has it."""
    return node.inputs[0] * node.inputs[0]


def _are_last(axes: Sequence[int], rank: int, first: int) -> bool:
    return first < rank and [axis % rank for axis in axes] == list(range(first, rank))


@rule("nn.layer_norm_over_axes", "nn.rms_norm")
def row_norm(node: Node) -> Node | None:
    """Over the last axes. Stock applies both weights, whatever `center` and `scale` say."""
    axes, epsilon = node.attributes["axes"], node.attributes["epsilon"]
    if not (_of_one_float_type(node) and _are_last(axes, node.rank, node.rank - len(axes))):
        return None
    centred = node.op == "nn.layer_norm_over_axes"
    return norm_op(*node.inputs, axis=-len(axes), epsilon=epsilon, centred=centred)


@rule("nn.group_norm", "nn.instance_norm")
def group_norm(node: Node) -> Node | None:
    """With the channels first, each group is a row."""
    (data, scale, shift), found = node.inputs, node.attributes
    first = found["channel_axis"] % node.rank == 1 and _are_last(found["axes"], node.rank, 2)
    if not (first and _of_one_float_type(node) and known(channels := data.shape[1])):
        return None
    groups = found.get("num_groups", channels)
    rows = reshape(data, [data.shape[0], groups, extents.divided(data.shape[1:], [groups])])
    result = reshape(norm_op(rows, epsilon=found["epsilon"]), data.shape)
    scale, shift = (
        stock("expand_dims", each, axis=1, num_newaxis=node.rank - 2) for each in (scale, shift)
    )
    return result * scale + shift


@rule("nn.attention")
def attend(node: Node) -> Node | None:
    """Relax has the rows before the heads; the pipeline then reads them in place."""
    found, (query, key, value, *bias) = node.attributes, node.inputs
    if not _of_one_float_type(node) or found["window_size"] is not None:
        return None
    if not all(known(*each.shape[2:]) for each in (query, key, value)):
        return None
    if bias and (bias[0].rank != 4 or not extents.same(bias[0].shape[3], key.shape[1])):
        return None
    heads = [transpose(each, _BY_HEADS) for each in (query, key, value)]
    result = attention(*heads, *bias, scale=found["scale"], causal=_CAUSAL[found["causal_mask"]])
    return transpose(result, _BY_HEADS)


@rule("take")
def checked_lookup(node: Node) -> Node | None:
    """Stock reads outside a table if an id says so."""
    (table, ids), found = node.inputs, node.attributes
    if (found["mode"], found["axis"]) != ("fast", 0) or table.rank < 2 or ids.dtype not in INDICES:
        return None
    flat = reshape(ids, [product(ids.shape)])
    return reshape(embedding_op(table, flat), node.shape)


#: For any target with kernels. The other two rules are for CPUs, where they cost no launch.
RULES = (square, row_norm, group_norm, attend)
OPS = {name for each in (activation, *RULES) for name in each.ops or ()}
