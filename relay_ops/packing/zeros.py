"""Which layers read the result of a ReLU, and so may gain by skipping zeros.

It is only a guess, since each kernel looks at its input before it skips any.
"""

import numpy as np

from topi_ext.activation.compute import Activation

from ..graph import vocabulary
from ..graph.nodes import Node
from .pending import PendingKernel

#: Ops that keep many of the zeros of their inputs.
_KEEPERS = {
    *("concatenate", "ext.max_pool", "ext.slice", "ext.split", "item", "multiply", "transpose"),
    *vocabulary.RESHAPES,
}
#: The ReLU may lie behind so many of them.
_FARTHEST = 4


def may_skip(pending: PendingKernel) -> bool:
    """Whether its input is likely to have zeros, and they meet no weight that makes NaN of them."""
    return _reads_zeros(pending, _FARTHEST) and bool(np.isfinite(pending.stages[-1].weight).all())


def _is_rectifier(activation: Activation) -> bool:
    return activation[:2] == ("clip", 0)


def _reads_zeros(pending: PendingKernel, reach: int) -> bool:
    if pending.before or pending.shift:
        return _is_rectifier(pending.before)
    return any(_has_zeros(each, reach) for each in pending.parts)


def _has_zeros(node: Node, reach: int) -> bool:
    if node.op == "pending":
        pending = PendingKernel.of(node)
        if pending.layer.method == "max":
            return reach > 0 and _reads_zeros(pending, reach - 1)
        return _is_rectifier(pending.layer.activation)
    if node.op == "ext.activation":
        return _is_rectifier(node.attributes["activation"])
    return reach > 0 and node.op in _KEEPERS and any(_has_zeros(x, reach - 1) for x in node.inputs)
