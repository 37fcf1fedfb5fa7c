"""Convolutions with automatic padding.

Stock computes that padding in the graph and pads in a kernel of its own. Where the extents allow,
it becomes the attribute `pads` here, and stock converts the rest.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

from relay_ops.host import Expr
from topi_ext.builder.scalar import Int, known
from topi_ext.window import Slide, Window

from . import stock
from .node import Node, converter

_SAME = ("SAME_UPPER", "SAME_LOWER")


def _geometry(node: Node) -> tuple[tuple[int, ...], ...]:
    """The kernel, strides and dilations."""
    kernel = tuple(node.type(3 if node.op_type == "QLinearConv" else 1).shape[2:])
    ones = (1,) * len(kernel)
    return kernel, node.attributes.get("strides", ones), node.attributes.get("dilations", ones)


def _with_pads(node: Node, pads: Sequence[Int], **more: Any) -> Expr:
    if not known(*pads):
        if node.op_type == "Conv":
            return None
        raise ValueError("its padding depends on a dynamic axis: fix that extent")
    replaced = ("auto_pad", "output_shape")
    kept = {name: value for name, value in node.attributes.items() if name not in replaced}
    return stock.convert(
        dataclasses.replace(node, attributes={**kept, "pads": tuple(pads), **more})
    )


@converter("Conv", "ConvInteger", "QLinearConv")
def _convolution(node: Node) -> Expr:
    mode = node.attributes.get("auto_pad")
    if mode not in _SAME:
        return None
    kernel, strides, dilations = _geometry(node)
    axes = Window(kernel, strides, mode, dilations).axes(node.type().shape).values()
    slides = [axis for axis in axes if isinstance(axis, Slide)]
    return _with_pads(node, [each.before for each in slides] + [each.after for each in slides])


@converter("ConvTranspose")
def _transposed_convolution(node: Node) -> Expr:
    mode, wanted = node.attributes.get("auto_pad"), node.attributes.get("output_shape")
    if mode not in _SAME and not wanted:
        return None
    kernel, strides, dilations = _geometry(node)
    extras = list(node.attributes.get("output_padding", (0,) * len(kernel)))
    starts, ends = [], []
    for i, extent in enumerate(node.type().shape[2:]):
        surplus = (kernel[i] - 1) * dilations[i] + 1 + extras[i] - strides[i]
        if wanted:
            surplus += extent * strides[i] - wanted[i - len(kernel)]
        if known(surplus) and surplus < 0:
            extras[i], surplus = extras[i] - surplus, 0
        starts.append(surplus // 2 if mode == "SAME_UPPER" else surplus - surplus // 2)
        ends.append(surplus - starts[-1])
    return _with_pads(node, starts + ends, output_padding=tuple(extras))
