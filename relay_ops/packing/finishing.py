"""The last step of packing: each layer gets its op, and a tied embedding its weights."""

import numpy as np

from topi_ext.conv.layers import Layer
from topi_ext.index.picks import Picks
from topi_ext.matmul.formats import narrowest
from topi_ext.targets.cpu import Cpu

from ..graph import stock
from ..graph.nodes import Node
from ..graph.rewriting import Graph, rule
from ..ops.conv.packed import packed_rows_op
from .narrow import stage_of
from .pending import PendingKernel, Stage, packed_op


def _is_tied(cpu: Cpu, lookup: Node, stage: Stage) -> bool:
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
        stored = stage.layer.format.dtype
        is_exact = stored == "float32" or stored == narrowest(cpu, stage.weight)
        return is_plain and is_exact and np.array_equal(table.value, stage.weight.T)
    own = stage_of(lookup, sizes[1])
    keys = "blocks", "zeros", "scale", "weight"
    return bool(own) and all(np.array_equal(getattr(own, k), getattr(stage, k)) for k in keys)


def pack_all(graph: Graph, cpu: Cpu) -> None:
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
            for each in (x for x in lookups if x.readers and _is_tied(cpu, x, stage)):
                tied[each] = packed.inputs[1], stage.layer
        return packed

    tied: dict[Node, tuple[Node, Layer]] = {}
    graph.rewrite([pack])
    for lookup, (weights, layer) in tied.items():
        rows = packed_rows_op(lookup.inputs[lookup.op == "ext.gather"], weights, layer=layer.stored)
        graph.replace(lookup, stock.cast(rows, lookup.dtype))
