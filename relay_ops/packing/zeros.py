"""How much of a layer's input is likely to be zero, from a ReLU or from padding.

It is only a guess. Each kernel looks at its input before it skips any.
"""

import math
import statistics

import numpy as np

from topi_ext.activation.compute import Activation
from topi_ext.scalar import known
from topi_ext.window import Slide

from ..graph import vocabulary
from ..graph.nodes import Node
from .pending import PendingKernel

#: The share that is left by a ReLU; by one of a residual sum, whose other term is rarely negative;
#: and by a max pool of either.
_RECTIFIED, _SUMMED, _POOLED = 0.5, 0.7, 0.8
#: Ops that keep the zeros of their inputs.
_MOVERS = {"concatenate", "ext.slice", "ext.split", "item", "transpose", *vocabulary.RESHAPES}
#: The ReLU may lie behind so many ops.
_FARTHEST = 5


def nonzero_share(pending: PendingKernel) -> float:
    """Of its input. All counts if few are zero, or if a weight would make NaN of them."""
    share, layer, shape = _of_input(pending, _FARTHEST), pending.layer, pending.parts[0].shape
    extents = shape[2:] if pending.planar else shape[1:-1]
    if layer.method == "direct" and layer.kernel and known(*extents):
        share *= math.prod(map(_inside, layer.axes(extents)))
    return share if share <= _POOLED and np.isfinite(pending.stages[-1].weight).all() else 1


def _inside(axis: Slide) -> float:
    """The share of all taps that meet no padding."""
    if not (axis.is_padded and axis.outputs):
        return 1
    firsts = axis.start(0) + axis.dilation * np.arange(axis.kernel)
    begins, ends = (np.ceil((edge - firsts) / axis.stride) for edge in (0, axis.extent))
    return float(np.mean(ends.clip(0, axis.outputs) - begins.clip(0, axis.outputs))) / axis.outputs


def _after(activation: Activation, share: float = _RECTIFIED) -> float:
    return share if activation[:2] == ("clip", 0) else 1


def _pooled(share: float) -> float:
    return max(share, _POOLED)


def _of_input(pending: PendingKernel, reach: int) -> float:
    if pending.before or pending.shift:
        return _after(pending.before)
    shares = [_of(each, reach) for each in pending.parts]
    parts, _, counts = zip(*pending.picks, strict=True)
    return float(np.average([shares[part] for part in parts], weights=counts))


def _of(node: Node, reach: int) -> float:
    if not reach:
        return 1
    if node.op == "pending":
        pending = PendingKernel.of(node)
        if pending.layer.method == "max":
            return _pooled(_of_input(pending, reach - 1))
        return _after(pending.layer.activation, _SUMMED if pending.residual else _RECTIFIED)
    if node.op == "ext.activation":
        return _after(node.attributes["activation"])
    if node.op == "ext.max_pool":
        return _pooled(_of(node.inputs[0], reach - 1))
    if node.op in _MOVERS:
        return statistics.fmean(_of(each, reach - 1) for each in node.inputs)
    return min(_of(each, reach - 1) for each in node.inputs) if node.op == "multiply" else 1
