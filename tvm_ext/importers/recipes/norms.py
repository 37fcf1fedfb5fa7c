"""Norms. Statistics are taken about the mean, and in float32 at least."""

from collections.abc import Sequence

from tvm import relay

import relay_ops

from .. import tensors
from ..tensors import shape


def batch_norm(
    x: relay.Expr, parameters: Sequence[relay.Expr], axis: int, epsilon: float
) -> relay.Expr:
    """As in inference. `parameters` are the scale, shift, mean and variance of each channel."""
    wide = tensors.widened(x)
    extents = shape(x)
    for each in parameters:
        tensors.expect_equal(
            "the shape of a parameter and the channels,", shape(each), [extents[axis]]
        )
    extents[axis] = shape(parameters[0])[0]
    vectors = [tensors.cast(each, tensors.dtype(wide)) for each in parameters]
    normalized = relay.nn.batch_norm(tensors.assume(wide, extents), *vectors, axis, epsilon)[0]
    return tensors.cast(normalized, tensors.dtype(x))


def group_norm(x: relay.Expr, groups: int, epsilon: float) -> relay.Expr:
    """Channels-first `x`, with mean 0 and variance 1 in each group of channels of each item."""
    batch, channels, *sizes = shape(x)
    if not tensors.static(channels, groups) or groups <= 0 or channels % groups:
        raise ValueError(f"{tensors.shown([channels])} channels do not form {groups} groups")
    grouped = tensors.reshape(x, [batch, groups, tensors.product([channels // groups, *sizes])])
    return tensors.reshape(relay_ops.layer_norm(grouped, epsilon=epsilon), shape(x))
