"""Norms. Statistics are taken about the mean, and in float32 at least."""

from collections.abc import Iterable, Sequence

import relay_ops
from relay_ops.graph import stock
from relay_ops.graph.nodes import Node

from .. import tensors
from ..tensors import shape
from . import reductions


def moments(x: Node, axes: Iterable[int]) -> tuple[Node, Node]:
    """The mean and the variance along `axes`, which stay with extent 1."""
    x, axes = tensors.widened(x), sorted(axes)
    mean = reductions.mean(x, axes, True)
    return mean, reductions.mean((x - mean) * (x - mean), axes, True)


def batch_norm(x: Node, parameters: Sequence[Node], axis: int, epsilon: float) -> Node:
    """As in inference. `parameters` are the scale, shift, mean and variance of each channel."""
    wide = tensors.widened(x)
    sizes = shape(x)
    for each in parameters:
        tensors.expect_equal(
            "the shape of a parameter and the channels,", shape(each), [sizes[axis]]
        )
    sizes[axis] = shape(parameters[0])[0]
    exact = "float64" if all(each.value is not None for each in parameters) else wide.dtype
    gain, shift, mean, variance = (tensors.cast(each, exact) for each in parameters)
    scale = gain / stock.sqrt(variance + epsilon)
    line = [tensors.cast(each, wide.dtype) for each in (scale, shift - mean * scale)]
    scale, shift = (tensors.along(each, axis, len(sizes)) for each in line)
    return tensors.cast(tensors.assume(wide, sizes) * scale + shift, tensors.dtype(x))


def group_norm(x: Node, groups: int, epsilon: float) -> Node:
    """Channels-first `x`, with mean 0 and variance 1 in each group of channels of each item."""
    batch, channels, *sizes = shape(x)
    if not tensors.static(channels, groups) or groups <= 0 or channels % groups:
        raise ValueError(f"{tensors.shown([channels])} channels do not form {groups} groups")
    grouped = tensors.reshape(x, [batch, groups, tensors.product([channels // groups, *sizes])])
    return tensors.reshape(relay_ops.layer_norm(grouped, epsilon=epsilon), shape(x))
