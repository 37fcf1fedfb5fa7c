"""Layers too light to repay a change of layout stay channels first."""

import math

from topi_ext.conv import costs
from topi_ext.targets.cpu import Cpu

from ..ops.conv.planar import planar_conv_op
from .drafts import Draft
from .graph import Rule, rule
from .nodes import Node, const, order_of, transpose


def _is_plain(draft: Draft) -> bool:
    """Whether it is a convolution of floats, and at most an activation."""
    layer = draft.layer
    more = draft.scale or draft.shift or draft.before or draft.residual
    other = layer.takes or layer.gives or layer.method in ("transposed", "max")
    return bool(layer.kernel) and not (more or other)


def keeping(cpu: Cpu) -> Rule:
    """The rule for drafts that have their methods, and are not joined yet."""

    @rule("draft")
    def keep_planes(node: Node) -> Node | None:
        draft, rank = Draft.of(node), node.rank
        to_last, to_first = (0, *range(2, rank), 1), (0, rank - 1, *range(1, rank - 1))
        (stage,), data, chosen = draft.stages, draft.whole_input, draft.layer
        inputs, groups = chosen.inputs // draft.repeat, chosen.groups // draft.repeat
        first = draft.planar or (data and (inputs == 1 or order_of(data) == to_last))
        back = all(order_of(reader) == to_first for reader in node.readers)
        if not (first and _is_plain(draft) and (back or chosen.outputs <= inputs)):
            return None
        layer = chosen._replace(method="direct", inputs=inputs, groups=groups)
        alone = data is None or len(data.readers) == 1
        moved = inputs * math.prod(layer.strides) * (inputs > 1 and alone)
        moved += layer.outputs * (layer.outputs > 1) * (1 if back else -1)
        if not costs.stays_planar(cpu, layer, chosen, costs.usual(node.shape[1:-1]), moved):
            return None
        planes = transpose(data, to_first) if data else draft.parts[0]
        weights = (const(each, "float32") for each in (stage.weight, stage.bias))
        return transpose(planar_conv_op(planes, *weights, layer=tuple(layer)), to_last)

    return keep_planes
