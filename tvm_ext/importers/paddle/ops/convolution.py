"""Convolutions and transposed convolutions."""

from typing import Any

import relay_ops
from relay_ops.graph.nodes import Node
from topi_ext.window import Window

from ... import tensors
from ...recipes import convolution
from ...tensors import shape, static
from ..converters import PaddleOp, converter
from .windows import channels_first, in_layout_of, padding_of


def _operands(node: PaddleOp) -> tuple[Node, Node, Window]:
    """The data with its channels first, the weight, and the window. SAME drops the dilation."""
    x, weight = channels_first(node, node.floats("Input")), node.floats("Filter")
    rank = 3 if "3d" in node.operation.kind else 2
    if not tensors.rank(x) == tensors.rank(weight) == rank + 2 or not static(*shape(weight)):
        raise ValueError(f"Input and a static Filter must have rank {rank + 2}")
    padding, strides = padding_of(node, rank), tuple(node.integers("strides"))
    dilation = (1,) * rank if padding == "SAME_UPPER" else tuple(node.integers("dilations"))
    return x, weight, Window(tuple(shape(weight)[2:]), strides, padding, dilation)


@converter("conv2d", "depthwise_conv2d", "conv3d", outputs=["Output"], lod_from=None)
def _conv(node: PaddleOp) -> Node:
    return in_layout_of(node, convolution.convolve(*_operands(node), node.attribute("groups", 1)))


@converter(
    *("conv2d_transpose", "depthwise_conv2d_transpose", "conv3d_transpose"),
    outputs=["Output"],
    lod_from=None,
)
def _conv_transpose(node: PaddleOp) -> Node:
    """For SAME, Paddle cuts off what a convolution would pad this op's input with."""
    x, weight, window = _operands(node)
    pads: Any = 0 if window.padding == "VALID" else window.padding
    if pads == "SAME_UPPER":
        slides = convolution.slides_of(x, window)
        pads = [each.before for each in slides] + [each.after for each in slides]
        if not static(*pads):
            raise ValueError("SAME padding needs a static image size; give it in shape_dict")

    def transposed(extra: Any) -> Node:
        steps = window.strides, pads, window.dilation, node.attribute("groups", 1)
        return relay_ops.conv_transpose(x, weight, None, *steps, output_padding=extra)

    extra = node.integers("output_padding", []) or 0
    if wanted := node.integers("output_size", []):
        least = shape(transposed(0))[2:]
        if not static(*least) or len(wanted) != len(least):
            raise ValueError(f"output_size {wanted} needs a static image size of its rank")
        extra = [a - b for a, b in zip(wanted, least, strict=True)]
    return in_layout_of(node, transposed(extra))
