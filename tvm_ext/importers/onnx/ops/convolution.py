"""Converters of convolutions on floats."""

from typing import Any

import numpy as np

import relay_ops
from relay_ops.graph import nodes
from relay_ops.graph.nodes import Node
from relay_ops.ops.sample.sampling import grid_sample_op
from topi_ext.window import Window

from ... import tensors
from ...recipes import convolution
from ...tensors import reshape, shape, static
from ..converters import OnnxNode, microsoft, standard
from .activations import FUSED, activated

#: The attributes of every convolution.
GEOMETRY = "auto_pad dilations group kernel_shape pads strides"


def _auto_pad(node: OnnxNode) -> str:
    mode = node.choice("auto_pad", ("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", ""))
    return "" if mode == "NOTSET" else mode


def window_of(node: OnnxNode, x: Node, weight: Node) -> Window:
    """How the kernel of a convolution moves."""
    kernel, get = convolution.kernel_of(x, weight), node.attributes.get
    if get("kernel_shape", kernel) != kernel:
        raise ValueError(f"kernel_shape {get('kernel_shape')} is not that of the weight, {kernel}")
    ones, pads = (1,) * len(kernel), get("pads") or (0,) * 2 * len(kernel)
    return Window(kernel, get("strides") or ones, _auto_pad(node) or pads, get("dilations") or ones)


@standard("Conv", GEOMETRY)
def _conv(node: OnnxNode) -> Node:
    (x, weight), groups = node.inputs[:2], node.attributes.get("group", 1)
    result = convolution.convolve(x, weight, window_of(node, x, weight), groups)
    return convolution.add_bias(result, node.input(2))


@microsoft("FusedConv", f"{GEOMETRY} {FUSED}", inputs=4)
def _fused_conv(node: OnnxNode) -> Node:
    result = _conv(node)
    return activated(node, result if node.input(3) is None else result + node.inputs[3])


@standard("ConvTranspose", f"{GEOMETRY} output_padding output_shape")
def _conv_transpose(node: OnnxNode) -> Node:
    (x, weight), get = node.inputs[:2], node.attributes.get
    window, wanted, mode = window_of(node, x, weight), get("output_shape"), _auto_pad(node)
    rank, strides, dilation = window.rank, window.strides, window.dilation
    extras = get("output_padding") or (0,) * rank
    if {len(strides), len(dilation), len(extras)} != {rank} or 0 < len(wanted or ()) < rank:
        raise ValueError(f"its attributes do not all fit {rank} axes")
    pads: Any = (0,) * 2 * rank if mode else window.padding
    if wanted or mode.startswith("SAME"):
        cuts = []
        for i, extent in enumerate(shape(x)[2:]):
            cut = (window.kernel[i] - 1) * dilation[i] + 1 + extras[i] - strides[i]
            if wanted and not static(extent):
                raise ValueError("its padding depends on a dynamic axis: fix that extent")
            cut += extent * strides[i] - wanted[i - rank] if wanted else 0
            start = max(cut // 2 if mode == "SAME_UPPER" else cut - cut // 2, 0)
            cuts.append((start, cut - start))
        pads = [pair[end] for end in (0, 1) for pair in cuts]
    return relay_ops.conv_transpose(
        x, weight, node.input(2), strides, pads, dilation, get("group", 1), output_padding=extras
    )


@standard("DeformConv", "dilations group kernel_shape offset_group pads strides")
def _deform_conv(node: OnnxNode) -> Node:
    """Sample each tap where its offset puts it; then the taps are channels of a plain product."""
    (x, weight, offsets), mask = node.inputs[:3], node.input(4)
    window, sets = window_of(node, x, weight), node.attributes.get("offset_group", 1)
    slides, rank, taps = convolution.slides_of(x, window), window.rank, int(np.prod(window.kernel))
    (batch, channels, *sizes), outputs = shape(x), [each.outputs for each in slides]
    if not static(channels, *outputs) or sets <= 0 or channels % sets:
        raise ValueError(f"it needs static extents, and channels that form {sets} offset groups")
    grid = np.indices([*window.kernel, *outputs])
    usual = [s.start(grid[rank + i]) + grid[i] * s.dilation for i, s in enumerate(slides)]
    planes, count = batch * sets, int(np.prod(outputs))
    moved = tensors.move_axis(reshape(tensors.widened(offsets), [planes, taps, rank, count]), 2, 3)
    points = moved + nodes.const(
        np.stack(usual, -1).reshape(taps, count, rank).astype(tensors.dtype(moved))
    )
    points = reshape(
        relay_ops.slice(points, None, None, -1, 3), [planes, taps * count, *[1] * (rank - 1), rank]
    )
    sampled = grid_sample_op(reshape(x, [planes, channels // sets, *sizes]), points, units="pixels")
    if mask is not None:
        sampled = sampled * reshape(mask, [planes, 1, *shape(sampled)[2:]])
    columns, pointwise = reshape(sampled, [batch, channels * taps, *outputs]), (1,) * rank
    flat = reshape(weight, [shape(weight)[0], -1, *pointwise])
    result = convolution.convolve(columns, flat, Window(pointwise), node.attributes.get("group", 1))
    return convolution.add_bias(result, node.input(3))
