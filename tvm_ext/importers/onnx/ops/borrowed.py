"""The ops that go to stock's converters, with what each of those honours."""

import dataclasses
from typing import Any

import numpy as np
from tvm import relay

from relay_ops.host import Expr

from ... import tensors
from ...integers import tensor_of
from ...tensors import cast, scalar, shape
from .. import stock
from ..converters import OnnxNode, converter, microsoft, standard


def _with(node: OnnxNode, *inputs: Expr | None, **attributes: Any) -> list[Expr]:
    changed = {**node.attributes, **attributes}
    return stock.convert(dataclasses.replace(node, inputs=inputs, attributes=changed))


@standard("NonMaxSuppression", "center_point_box")
def _non_max_suppression(node: OnnxNode) -> list[Expr]:
    """Stock drops a box at the threshold itself, and by default each score up to 0."""
    node.choice("center_point_box", (0, 1))
    defaults = [relay.const(0, "int64"), relay.const(0.0), relay.const(-np.inf)]
    most, overlap, lowest = (
        default if node.input(at) is None else tensors.reshape(node.inputs[at], [])
        for at, default in enumerate(defaults, 2)
    )
    above = relay.reinterpret(relay.reinterpret(overlap, "int32") + relay.const(1), "float32")
    most = relay.minimum(most, relay.reshape(tensor_of(shape(node.inputs[0])[1:2]), []))
    return _with(node, *node.inputs[:2], most, above, lowest)


@standard("Unique", "axis sorted")
def _unique(node: OnnxNode) -> list[Expr]:
    x = node.inputs[0]
    if "axis" in node.attributes and tensors.rank(x) != 1:
        raise ValueError("an axis is supported for vectors only")
    return _with(node, tensors.reshape(x, [-1]), axis=0)


@standard("MaxRoiPool", "pooled_shape spatial_scale")
def _max_roi_pool(node: OnnxNode) -> list[Expr]:
    x, boxes = node.inputs
    images = relay.take(boxes, relay.const(0), 1)
    batch = cast(tensor_of(shape(x)[:1]), tensors.dtype(boxes))
    inside = relay.logical_and(images >= scalar(0, boxes), images < batch)
    boxes = tensors.guarded(boxes, inside, "max_roi_pool: an image index is out of range")
    return _with(node, x, boxes, pooled_shape=node.required("pooled_shape"))


@converter(
    "LinearRegressor",
    domain="ai.onnx.ml",
    opsets=range(1, 2),
    attributes=["coefficients", "intercepts", "post_transform", "targets"],
)
def _linear_regressor(node: OnnxNode) -> list[Expr]:
    node.choice("post_transform", ("NONE",))
    return _with(node, cast(node.inputs[0], "float32"), coefficients=node.required("coefficients"))


@microsoft("Attention", "mask_filter_value num_heads unidirectional", inputs=5)
@microsoft("QAttention", "mask_filter_value num_heads unidirectional", inputs=9)
def _attention(node: OnnxNode) -> list[Expr]:
    node.choice("mask_filter_value", (-10000,))
    if not tensors.static(*shape(node.inputs[0])):
        raise ValueError("it needs a static batch and length: give them in `shape`")
    heads, causal = node.required("num_heads"), node.choice("unidirectional", (0, 1))
    return _with(node, *node.inputs, num_heads=heads, unidirectional=causal)
