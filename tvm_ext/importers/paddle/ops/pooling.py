"""Pools. With `ceil_mode`, Paddle keeps a last window that starts past the input."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

import relay_ops
from relay_ops.graph import extents, stock
from relay_ops.graph.nodes import Node
from topi_ext.scalar import known
from topi_ext.window import Slide, Window

from ... import tensors
from ...recipes.convolution import slides_of
from ..converters import PaddleOp, converter
from .windows import is_channels_last, padding_of


def _geometry(node: PaddleOp) -> tuple[dict[str, Any], list[Slide]]:
    """The arguments that describe the windows, and how these slide unless the pool is adaptive."""
    x, letters = node.floats(), "DHW" if "3d" in node.operation.kind else "HW"
    layout = f"N{letters}C" if is_channels_last(node, "data_format") else f"NC{letters}"
    if node.attribute("global_pooling", False):
        return {"output_size": 1, "layout": layout}, []
    if node.attribute("adaptive", False):
        return {"output_size": node.integers("ksize"), "layout": layout}, []
    kernel, strides = (tuple(node.integers(name)) for name in ("ksize", "strides"))
    padding, ceil = padding_of(node, len(letters)), node.attribute("ceil_mode", False)
    if padding == "SAME_UPPER" and ceil:  # Paddle rounds up even then, on the padded size
        same = slides_of(x, Window(kernel, strides, padding, layout=layout))
        _expect_static(same, "SAME padding in ceil mode")
        padding = (*(each.before for each in same), *(each.after for each in same))
    slides = slides_of(x, Window(kernel, strides, padding, (), ceil, ceil, layout=layout))
    window = {"kernel": kernel, "strides": strides, "padding": padding, "layout": layout}
    return window | {"ceil_mode": ceil and "keep_last"}, slides


def _expect_static(slides: Sequence[Slide], feature: str) -> None:
    if not known(*(each.extent for each in slides)):
        raise ValueError(f"{feature} needs a static image size; give it in shape_dict")


@converter("pool2d", "pool3d")
def _pool(node: PaddleOp) -> Node:
    x, (window, slides) = node.tensor(), _geometry(node)
    if node.choice("pooling_type", ["max", "avg"]) == "avg":
        if not slides:
            return relay_ops.adaptive_avg_pool(x, **window)
        return _average(x, window, slides, node.attribute("exclusive", True))
    if not slides:
        return relay_ops.adaptive_max_pool(x, **window)
    result = relay_ops.max_pool(x, **window)
    if not any(each.may_be_empty for each in slides):
        return result
    lowest = tensors.scalar(float(np.finfo("float32").min), x)  # Paddle's maximum of nothing
    return stock.where(result < lowest, lowest, result)


def _may_be_empty(slide: Slide, ceil: bool) -> bool:
    """SAME padding, which alone is dynamic, is narrower than the kernel."""
    wide = known(slide.before, slide.after) and max(slide.before, slide.after) >= slide.kernel
    return slide.may_be_empty and (known(slide.extent) or ceil or wide)


def _average(x: Node, window: dict[str, Any], slides: Sequence[Slide], exclusive: bool) -> Node:
    """Paddle's divisor is the usual one, but for empty windows and for uneven padding."""
    if exclusive:
        unusual = any(_may_be_empty(each, bool(window["ceil_mode"])) for each in slides)
    else:
        unusual = any(not known(each.before) or each.before != each.after for each in slides)
    if not unusual:
        return relay_ops.avg_pool(x, count_include_pad=not exclusive, **window)
    total, dtype = relay_ops.avg_pool(x, divisor_override=1, **window), tensors.dtype(x)
    tensors.expect_shape(tensors.shape(total))
    last = window["layout"].endswith("C")
    counts = [
        stock.expand_dims(_counts(each, exclusive, dtype), 1, len(slides) - 1 - i + last)
        for i, each in enumerate(slides)
    ]
    return total / functools.reduce(stock.multiply, counts)


def _counts(slide: Slide, exclusive: bool, dtype: str) -> Node:
    """The cells that Paddle counts per window. It takes the end to be padded like the start."""
    outputs, extent, before = map(extents.of, (slide.outputs, slide.extent, slide.before))
    start = tensors.count_to(outputs) * slide.stride - tensors.tensor_of([before])
    border = 0 if exclusive else before
    end = stock.minimum(start + slide.kernel, tensors.tensor_of([extent + border]))
    return stock.cast(end - stock.maximum(start, tensors.tensor_of([-border])), dtype)


@converter("max_pool2d_with_index", "max_pool3d_with_index", outputs=["Out", "Mask"], lod_from=None)
def _max_pool_with_index(node: PaddleOp) -> list[Node]:
    window, slides = _geometry(node)
    pool: Any = relay_ops.max_pool if slides else relay_ops.adaptive_max_pool
    values, indices = pool(node.tensor(), return_indices=True, **window)
    return [values, stock.cast(indices, "int32")]
