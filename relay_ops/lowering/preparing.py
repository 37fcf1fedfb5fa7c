"""The last rewrites, which leave only ops that have a compute, and no broadcast in doubt."""

import math
from typing import Any

from topi_ext.compat import HAS_RELAY

from ..graph import extents, nodes, stock, vocabulary
from ..graph.nodes import Node
from ..graph.rewriting import Graph, rule
from ..infer_shape import FLOATS, MAX_RANK, NUMBERS, Type
from ..op import as_list, registered_ops
from ..ops.copy.views import output_op
from ..ops.matmul.matmul import matmul
from ..ops.reduce.extremum import extremum_op
from ..rewrite import constants, layers
from .computes import COMPUTES
from .fusion import NO_KERNEL

_REWRITTEN = {*vocabulary.REDUCTIONS, "nn.dense"}


def obstacle(graph: Graph) -> Node | None:
    """A node that no kernel of ours computes, if there is one."""
    own = next((node for node in graph.nodes() if not _has_kernel(node)), None)
    return own or next(filter(None, map(obstacle, graph.subgraphs())), None)


def _has_kernel(node: Node) -> bool:
    found, tensors = node.attributes, [] if node.op == "tuple" else as_list(node.type)
    if not all(isinstance(x, Type) and x.dtype in ("bool", *NUMBERS) for x in tensors):
        return False
    if node.op in NO_KERNEL or node.op in registered_ops():
        return node.op != "input" or isinstance(node.type, Type)
    if node.op in layers.CONVOLUTIONS:  # Relay has schedules for them
        return not HAS_RELAY
    if node.op not in {*COMPUTES, *_REWRITTEN} or node.is_sized_by_itself or node.rank > MAX_RANK:
        return False
    if node.op == "take":
        return found["axis"] is not None and not found["batch_dims"]
    if node.op == "nn.dense":
        return node.inputs[0].dtype == node.inputs[1].dtype == node.dtype
    if node.op in ("clip", "power"):
        return node.dtype in FLOATS
    return node.op != "nn.pad" or found["pad_mode"] == "constant"


@rule(*layers.CONVOLUTIONS, "nn.dense")
def adopt_rest(node: Node) -> Node | None:
    """In any dtype, and on any target."""
    return (
        matmul(*node.inputs, transpose_b=True) if node.op == "nn.dense" else layers.as_plugins(node)
    )


@rule(*vocabulary.REDUCTIONS)
def reduce_simply(node: Node) -> Node | None:
    """By a sum, a product or an extremum."""
    (data,), axes, keep = node.inputs, node.attributes["axis"], bool(node.attributes["keepdims"])
    if not axes:
        return data
    if node.op in ("sum", "prod"):
        return None
    if node.op == "mean":
        count = nodes.of_extents([math.prod(data.shape[at] for at in axes)])
        return stock.sum(data, axes, keep) / stock.cast(nodes.reshape(count, ()), node.dtype)
    numbers = stock.cast(data, "uint8") if data.dtype == "bool" else data
    found = extremum_op(numbers, axes=axes, keepdims=keep, smallest=node.op in ("min", "all"))
    return stock.cast(found, node.dtype)


@rule(*vocabulary.ELEMENTWISE)
def settle_broadcast(node: Node) -> Node | None:
    """An operand whose extents may turn out to be 1 is broadcast by a node of its own."""

    def settled(operand: Node) -> Node:
        pairs = list(zip(operand.shape, node.shape[node.rank - operand.rank :], strict=True))
        if all(extents.is_one(old) or extents.same(old, new) for old, new in pairs):
            return operand
        shape = tuple(1 if extents.is_one(a) else b for a, b in pairs)
        operands = tuple(each.shape for each in node.inputs)
        return nodes.stock("broadcast_to", operand, shape=shape, operands=operands)

    inputs = list(map(settled, node.inputs))
    return None if inputs == node.inputs else node.on(*inputs)


def _copied(node: Node) -> Any:
    if node.op == "tuple":
        fields = list(map(_copied, node.inputs))
        return node if fields == node.inputs else nodes.pack(fields)
    if isinstance(node.type, list):
        return nodes.pack(nodes.items(node))
    return output_op(node, index=0) if node.op == "constant" else node


@rule("if", "loop")
def copy_constants(node: Node) -> Node | None:
    """A weight lies in the library, and only kernels can read it there."""
    inputs = list(map(_copied, node.inputs))
    if inputs == node.inputs:
        return None
    return Node(node.op, inputs, node.attributes, node.type)


def compute_empty_constants(graph: Graph) -> None:
    """For weights that TVM itself stores: it saves an empty tensor, but cannot load it."""
    for node in (each for each in graph.nodes() if each.op == "constant" and 0 in each.shape):
        zero = nodes.const(0, node.dtype)
        graph.replace(node, Node("broadcast_to", [zero], {"shape": node.shape}, node.type))


def prepare(graph: Graph) -> None:
    """Make `graph`, which has no `obstacle`, ready to be fused."""
    graph.rewrite([constants.fold, adopt_rest, reduce_simply, settle_broadcast, copy_constants])
    if (result := _copied(graph.result)) is not graph.result:
        graph.result = result
