"""Converters of the pooling ops."""

import math
from typing import Any

import relay_ops
from relay_ops.graph import stock
from relay_ops.graph.nodes import Node
from topi_ext.scalar import Int, known
from topi_ext.window import Window

from ..converters import OnnxNode, standard

_WINDOW = "auto_pad ceil_mode dilations kernel_shape pads strides"


def _window(node: OnnxNode) -> dict[str, Any]:
    kernel, get = node.required("kernel_shape"), node.attributes.get
    if len(kernel) != node.type().rank - 2:
        raise ValueError(f"kernel_shape {kernel} does not suit data of rank {node.type().rank}")
    automatic = get("auto_pad", "NOTSET") not in ("NOTSET", "")
    return {
        "kernel": kernel,
        "strides": get("strides") or 1,
        "padding": get("auto_pad") if automatic else get("pads") or 0,
    }


def _sliding(node: OnnxNode) -> dict[str, Any]:
    get = node.attributes.get
    return _window(node) | {"dilation": get("dilations") or 1, "ceil_mode": bool(get("ceil_mode"))}


@standard("MaxPool", f"{_WINDOW} storage_order")
def _max_pool(node: OnnxNode) -> Any:
    return relay_ops.max_pool(
        node.inputs[0],
        **_sliding(node),
        return_indices=node.outputs > 1,
        numbering="tensor",
        column_major=bool(node.attributes.get("storage_order")),
    )


@standard("AveragePool", f"{_WINDOW} count_include_pad")
def _average_pool(node: OnnxNode) -> Node:
    counts_padding = bool(node.attributes.get("count_include_pad"))
    return relay_ops.avg_pool(node.inputs[0], **_sliding(node), count_include_pad=counts_padding)


@standard("LpPool", f"{_WINDOW} p")
def _lp_pool(node: OnnxNode) -> Node:
    return relay_ops.lp_pool(node.inputs[0], **_sliding(node), p=node.attributes.get("p", 2))


def _global_input(node: OnnxNode) -> Node:
    if node.type().rank < 3:
        raise ValueError(f"data of rank {node.type().rank} has no axis to pool")
    return node.inputs[0]


@standard("GlobalMaxPool")
def _global_max_pool(node: OnnxNode) -> Node:
    return relay_ops.adaptive_max_pool(_global_input(node), 1)


@standard("GlobalAveragePool")
def _global_average_pool(node: OnnxNode) -> Node:
    return relay_ops.adaptive_avg_pool(_global_input(node), 1)


@standard("GlobalLpPool", "p")
def _global_lp_pool(node: OnnxNode) -> Node:
    return relay_ops.lp_pool(_global_input(node), p=node.attributes.get("p", 2))


@standard("MaxUnpool", "kernel_shape pads strides")
def _max_unpool(node: OnnxNode) -> Node:
    (data, indices), window, shape = node.inputs[:2], _window(node), node.argument(2)
    if len(window["kernel"]) <= 3:
        return relay_ops.max_unpool(data, indices, **window, output_shape=shape, numbering="tensor")
    # The indices are flat, so more axes than the op takes can be unpooled as one.
    shape = node.constant(2, "output_shape") or _unpooled_shape(node)
    if not known(*shape[2:]):
        raise ValueError("over more than 3 axes, it needs static extents")
    rows = [stock.reshape(each, [0, 0, -1]) for each in (data, indices)]
    flat = relay_ops.max_unpool(
        rows[0], rows[1], 1, output_shape=[math.prod(shape[2:])], numbering="tensor"
    )
    return stock.reshape(flat, [0, 0, *shape[2:]])


def _unpooled_shape(node: OnnxNode) -> list[Int]:
    shape, kernel = list(node.type().shape), node.required("kernel_shape")
    strides = node.attributes.get("strides", (1,) * len(kernel))
    pads = node.attributes.get("pads", ())
    for i, (size, stride) in enumerate(zip(kernel, strides, strict=True)):
        window = Window((size,), (stride,), pads[i :: len(kernel)])
        (shape[2 + i],) = window.unpooled_shape((1, 1, shape[2 + i]))[2:]
    return shape
