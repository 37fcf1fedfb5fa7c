"""Layers too light to repay a change of layout stay channels first."""

import math

from topi_ext.conv import costs
from topi_ext.targets.cpu import Cpu

from ..graph.nodes import Node, const, order_of, transpose
from ..graph.rewriting import Rule, rule
from ..ops.conv.planar import planar_conv_op
from .pending import PendingKernel


def _is_plain(pending: PendingKernel) -> bool:
    """Whether it is a convolution of floats, and at most an activation."""
    layer = pending.layer
    more = pending.scale or pending.shift or pending.before or pending.residual
    other = layer.quantized_input or layer.quantized_output or layer.method in ("transposed", "max")
    return bool(layer.kernel) and not (more or other)


def keeping(cpu: Cpu) -> Rule:
    """The rule for pending kernels that have their methods, and are not joined yet."""

    @rule("pending")
    def keep_planes(node: Node) -> Node | None:
        pending, rank = PendingKernel.of(node), node.rank
        to_last, to_first = (0, *range(2, rank), 1), (0, rank - 1, *range(1, rank - 1))
        (stage,), data, chosen = pending.stages, pending.whole_input, pending.layer
        inputs, groups = chosen.inputs // pending.repeat, chosen.groups // pending.repeat
        first = pending.planar or (data and (inputs == 1 or order_of(data) == to_last))
        back = all(order_of(reader) == to_first for reader in node.readers)
        if not (first and _is_plain(pending) and (back or chosen.outputs <= inputs)):
            return None
        layer = chosen._replace(method="direct", operand_dtype="float32", storage=(), tiles=())
        layer = layer._replace(inputs=inputs, groups=groups, sparse=False)
        alone = data is None or len(data.readers) == 1
        moved = inputs * math.prod(layer.strides) * (inputs > 1 and alone)
        moved += layer.outputs * (layer.outputs > 1) * (1 if back else -1)
        if not costs.stays_planar(cpu, layer, chosen, costs.usual(node.shape[1:-1]), moved):
            return None
        planes = transpose(data, to_first) if data else pending.parts[0]
        weights = (const(each, "float32") for each in (stage.weight, stage.bias))
        return transpose(planar_conv_op(planes, *weights, layer=layer.stored), to_last)

    return keep_planes
