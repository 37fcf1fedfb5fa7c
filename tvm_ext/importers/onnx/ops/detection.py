"""Converters of the ops on boxes."""

import numpy as np

from relay_ops.graph import stock
from relay_ops.graph.nodes import Node
from relay_ops.ops.order.suppression import suppress_op

from ... import tensors
from ...recipes import indexing, ordering, reductions
from ...tensors import along, cast, count_to, shape, tensor_of
from ..converters import OnnxNode, standard


@standard("NonMaxSuppression", "center_point_box")
def _non_max_suppression(node: OnnxNode) -> Node:
    boxes, scores = (cast(each, "float32") for each in node.inputs[:2])
    if tensors.rank(scores) != 3:
        raise ValueError(f"scores must have rank 3, not shape {tensors.shown(shape(scores))}")
    most, overlap, lowest = (
        default if node.input(at) is None else tensors.reshape(node.inputs[at], [])
        for at, default in enumerate([stock.const(0, "int64"), stock.const(0.0), None], 2)
    )
    eligible = scores >= -np.inf if lowest is None else scores > lowest
    order = ordering.order(stock.where(eligible, scores, stock.const(-np.inf)), 2, largest=True)
    counts = reductions.total(stock.cast(eligible, "int64"), [2])
    centred = bool(node.choice("center_point_box", (0, 1)))
    chosen = suppress_op(boxes, order, counts, most, overlap, centred=centred)
    places = indexing.nonzero(chosen >= 0)
    numbers = stock.expand_dims(indexing.gather(chosen, places, "tuples"), 1)
    return stock.where(count_to(3) < 2, places, numbers)


@standard("MaxRoiPool", "pooled_shape spatial_scale")
def _max_roi_pool(node: OnnxNode) -> Node:
    """The maximum of each bin, along one axis and then the other. An empty bin gives 0."""
    (x, boxes), bins = node.inputs, node.required("pooled_shape")
    if (tensors.rank(x), tensors.rank(boxes), len(bins)) != (4, 2, 2):
        raise ValueError("it needs images of rank 4, boxes of rank 2, and two pooled extents")
    image, *corners = (stock.take(cast(boxes, "float32"), stock.const(at), 1) for at in range(5))
    inside = stock.logical_and(image >= 0, image < cast(tensor_of(shape(x)[:1]), "float32"))
    x = tensors.guarded(x, inside, "max_roi_pool: an image index is out of range")
    x, some = stock.take(x, cast(image, "int64"), 0), stock.const(True)
    scaled = (each * node.attributes.get("spatial_scale", 1.0) for each in corners)
    left, top, right, bottom = (stock.sign(v) * stock.floor(stock.abs(v) + 0.5) for v in scaled)
    for axis, first, last in ((3, left, right), (2, top, bottom)):
        first, last, count = along(first, 0, 3), along(last, 0, 3), bins[axis - 2]
        size = stock.maximum(last - first + 1, stock.const(1.0)) / count
        steps, at = (cast(count_to(n), "float32") for n in (count, shape(x)[axis]))
        start, end = (along(steps + past, 1, 3) * size for past in (0, 1))
        within = stock.logical_and(at >= stock.floor(start) + first, at < stock.ceil(end) + first)
        mask = stock.expand_dims(within, 1, 2)  # [boxes, 1, 1, bins, extent]
        rows = stock.expand_dims(tensors.move_axis(x, axis, 3), 3)
        best = reductions.largest(stock.where(mask, rows, tensors.scalar(-np.inf, x)), [4])
        x = tensors.move_axis(best, 3, axis)
        some = stock.logical_and(some, tensors.move_axis(stock.any(mask, 4), 3, axis))
    return stock.where(some, x, tensors.scalar(0, x))
