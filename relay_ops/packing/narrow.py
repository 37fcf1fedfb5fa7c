"""Weights that stay narrow in memory."""

import dataclasses
import math

import numpy as np

from topi_ext.conv import methods
from topi_ext.conv.layers import Layer
from topi_ext.matmul import rounded
from topi_ext.matmul.formats import Format, narrowest
from topi_ext.scalar import known
from topi_ext.targets.cpu import Cpu

from ..graph.nodes import Node
from ..graph.rewriting import Rule, rule
from .pending import PendingKernel, Stage

#: A packed block is a multiple of this, and at most that long.
_GRAIN, _LONGEST = 16, 256


def _fields(packed: np.ndarray, bits: int, count: int) -> np.ndarray:
    """The first `count` fields of each row, a byte for each."""
    fields = np.empty((*packed.shape, 8 // bits), "uint8")
    for at in range(8 // bits):
        np.bitwise_and(packed >> at * bits, 2**bits - 1, out=fields[..., at])
    return fields.reshape(len(packed), -1)[:, :count]


def stage_of(node: Node, depth: int) -> Stage | None:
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
        if node.shape[-1] < cpu.lanes("float32") or not (stage := stage_of(node, depth)):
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
