"""Weights that stay narrow in memory, and embeddings that share those of a product."""

import dataclasses
import math

import numpy as np

from topi_ext.conv import methods
from topi_ext.conv.layers import Layer
from topi_ext.index.picks import Picks
from topi_ext.matmul import rounded
from topi_ext.matmul.formats import Format, narrowest
from topi_ext.scalar import known
from topi_ext.targets.cpu import Cpu

from ..graph import stock
from ..graph.nodes import Node
from ..graph.rewriting import Graph, Rule, rule
from ..ops.conv.packed import packed_rows_op
from .pending import PendingKernel, Stage, packed_op

#: A packed block is a multiple of this, and at most that long.
_GRAIN, _LONGEST = 16, 256


def _fields(packed: np.ndarray, bits: int, count: int) -> np.ndarray:
    """The first `count` fields of each row, a byte for each."""
    fields = np.empty((*packed.shape, 8 // bits), "uint8")
    for at in range(8 // bits):
        np.bitwise_and(packed >> at * bits, 2**bits - 1, out=fields[..., at])
    return fields.reshape(len(packed), -1)[:, :count]


def _stage_of(node: Node, depth: int) -> Stage | None:
    """The weights of a quantized product or lookup, if they are constants that can be packed.

    Blocks that do not divide the depth are cut into smaller ones that do.
    """
    weight, scales, *zeros = (each.value for each in node.inputs[1:])
    bits, size = node.attributes["bits"], node.attributes["block_size"]
    block = math.gcd(depth, size, _LONGEST)
    if any(each is None for each in (weight, scales, *zeros)) or block % _GRAIN or not depth:
        return None
    held = max(bits, 4)
    points = zeros[0] if zeros else np.full(scales.shape, 2 ** (bits - 1), "uint8")
    found = Format(f"uint{held}", block, has_zeros=bool((points != 2 ** (held - 1)).any()))
    layer = Layer("direct", depth, len(weight), (), (), (), (), storage=tuple(found))
    scales, points = (x.T.repeat(size // block, 0)[: depth // block] for x in (scales, points))
    stage = Stage.plain(layer, _fields(weight, bits, depth).T)
    return dataclasses.replace(stage, blocks=scales.astype("float32"), zeros=points)


def starting(cpu: Cpu) -> Rule:
    """The rule that starts pending kernels from quantized products."""

    @rule("ext.quantized_matmul")
    def start_quantized(node: Node) -> Node | None:
        data, (*_, depth) = node.inputs[0], node.inputs[0].shape
        if node.dtype != "float32" or node.rank < 2 or not known(depth, node.shape[-1]):
            return None
        if node.shape[-1] < cpu.lanes("float32") or not (stage := _stage_of(node, depth)):
            return None
        found, size = stage.layer.format, data.attributes.get("block_size", 0)
        if data.op == "ext.round_blocks" and rounded.is_possible(cpu) and size % found.block == 0:
            layer = stage.layer._replace(storage=tuple(found._replace(rounded=size)))
            data, stage = data.inputs[0], dataclasses.replace(stage, layer=layer)
        return PendingKernel.alone(stage, data).node(node)

    return start_quantized


def stored_narrow(cpu: Cpu, stage: Stage, allowed: methods.Allowed) -> Layer:
    """Its layer, with floats in 16 bits where that changes none of them, or is `allowed`."""
    layer = stage.layer
    if stage.blocks is not None:
        found = layer.format._replace(scales=narrowest(cpu, stage.blocks * stage.scale))
        return layer._replace(storage=tuple(found))
    if not methods.may_be_narrow(cpu, layer):
        return layer
    dtype = narrowest(cpu, stage.weight)
    dtype = allowed.precision if dtype == "float32" else dtype
    return layer if dtype == "float32" else layer._replace(storage=tuple(Format(dtype)))


def _is_tied(lookup: Node, stage: Stage) -> bool:
    """Whether the table of `lookup` holds the weights of `stage`."""
    table = lookup.inputs[lookup.op != "ext.gather"]
    sizes = table.shape[0], lookup.shape[-1]
    if (
        table.op != "constant"
        or table.rank != 2
        or sizes != (stage.layer.outputs, stage.layer.inputs)
    ):
        return False
    if lookup.op == "ext.gather":
        is_plain = lookup.attributes["picks"] == Picks() and "float" in table.dtype
        return is_plain and stage.blocks is None and np.array_equal(table.value, stage.weight.T)
    own = _stage_of(lookup, sizes[1])
    keys = "blocks", "zeros", "scale", "weight"
    return bool(own) and all(np.array_equal(getattr(own, k), getattr(stage, k)) for k in keys)


def pack_all(graph: Graph) -> None:
    """Pack each pending kernel. A lookup in the same weights then reads the packed ones."""
    lookups = [x for x in graph.nodes() if x.op in ("ext.gather", "ext.quantized_rows")]

    @rule("pending")
    def pack(node: Node) -> Node:
        packed, (stage, *others) = packed_op(node), PendingKernel.of(node).stages
        if not (
            others
            or stage.layer.kernel
            or stage.layer.quantized_input
            or stage.layer.rounds_operands
        ):
            for each in (x for x in lookups if x.readers and _is_tied(x, stage)):
                tied[each] = packed.inputs[1], stage.layer
        return packed

    tied: dict[Node, tuple[Node, Layer]] = {}
    graph.rewrite([pack])
    for lookup, (weights, layer) in tied.items():
        rows = packed_rows_op(lookup.inputs[lookup.op == "ext.gather"], weights, layer=layer.stored)
        graph.replace(lookup, stock.cast(rows, lookup.dtype))
