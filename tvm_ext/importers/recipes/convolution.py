"""Convolutions: stock's, which any target has and the pipeline adopts, wherever they can build."""

import dataclasses

import relay_ops
from relay_ops.graph import nodes
from relay_ops.graph.nodes import Node
from topi_ext.builder.checks import requirements_of
from topi_ext.reduce.reductions import working_type
from topi_ext.window import Slide, Window

from .. import tensors
from ..tensors import shape, static


def slides_of(x: Node, window: Window) -> list[Slide]:
    """How `window` moves along each of its axes of `x`."""
    with requirements_of("its window"):
        axes = window.axes(tensors.type_of_tensor(x).shape)
    return [each for each in axes.values() if isinstance(each, Slide)]


def kernel_of(x: Node, weight: Node) -> tuple[int, ...]:
    """The spatial extents of a weight that suits the channels-first `x`."""
    if not (3 <= tensors.rank(x) == tensors.rank(weight) <= 5 and static(*shape(weight))):
        shapes = tensors.shown(shape(x)), tensors.shown(shape(weight))
        raise ValueError(f"data and a static weight must have one rank, of 3 to 5, not {shapes}")
    return tuple(shape(weight)[2:])


def convolve(x: Node, weight: Node, window: Window, groups: int) -> Node:
    """`x` of [batch, channels, ...] by a weight of [filters, channels / groups, *kernel]."""
    window = dataclasses.replace(window, kernel=kernel_of(x, weight))
    (filters, depth, *_), (batch, channels, *sizes) = shape(weight), shape(x)
    tensors.expect_same_dtype(x, weight)
    if groups <= 0 or filters % groups:
        raise ValueError(f"{filters} filters do not form {groups} groups")
    tensors.expect_equal("the channels of the data and the weight,", [channels], [depth * groups])
    x = tensors.assume(x, [batch, depth * groups, *sizes])
    slides = slides_of(x, window)
    borders = [(each.before, each.after) for each in slides]
    # Stock has a dynamic batch only in 2-D, where its shape function takes both ends to be alike.
    if not static(*sizes) or not (
        static(batch) or (window.rank == 2 and all(a == b for a, b in borders))
    ):
        steps = window.strides or 1, window.padding or 0, window.dilation or 1
        return relay_ops.conv(x, weight, None, *steps, groups)
    dtype = tensors.dtype(x)
    letters = "DHW"[-window.rank :]
    result = nodes.stock(
        f"nn.conv{window.rank}d",
        x,
        weight,
        strides=[each.stride for each in slides],
        padding=[pair[end] for end in (0, 1) for pair in borders],
        dilation=[each.dilation for each in slides],
        groups=groups,
        channels=filters,
        kernel_size=window.kernel,
        data_layout=f"NC{letters}",
        kernel_layout=f"OI{letters}",
        out_layout="",
        out_dtype="" if working_type(dtype) == dtype else working_type(dtype),
    )
    return tensors.cast(result, dtype)


def add_bias(x: Node, bias: Node | None) -> Node:
    """Channels-first `x`, plus a value per channel if there is a `bias`."""
    if bias is None:
        return x
    tensors.expect_same_dtype(x, bias)
    tensors.expect_equal("the shape of the bias and the channels,", shape(bias), shape(x)[1:2])
    return x + tensors.along(bias, 1, tensors.rank(x))
