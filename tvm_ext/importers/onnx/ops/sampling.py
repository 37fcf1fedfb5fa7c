"""Converters of the ops that read between pixels: Resize, GridSample and RoiAlign."""

import functools
from collections.abc import Sequence
from typing import Any

from relay_ops.graph import nodes, stock
from relay_ops.graph.nodes import Node
from relay_ops.ops.sample.sampling import grid_sample_op, roi_align_op
from topi_ext.sample.grid import PADDINGS
from topi_ext.scalar import Int

from ... import tensors
from ...recipes import resizing
from ...recipes.resizing import Filter, Target
from ...tensors import cast, shape, tensor_of
from ..converters import OnnxNode, converter, microsoft, standard

#: Older opsets have other names for the methods.
_METHODS = {"bilinear": "linear", "bicubic": "cubic"}


def _reals(values: Node | None) -> list[Any]:
    """The floats in a short vector: numbers, or where they are not known vectors of one."""
    if values is None:
        return []
    if not tensors.static(*shape(values)) or tensors.product(shape(values)) > nodes.MOST_FOLLOWED:
        raise ValueError(f"shape {tensors.shown(shape(values))} is not that of a short list")
    if values.op == "concatenate" and values.rank == 1:
        return [each for part in values.inputs for each in _reals(part)]
    entries = (
        stock.take(values, tensor_of([at]), 0) for at in range(tensors.product(values.shape))
    )
    return [each if each.value is None else float(each.number) for each in entries]


def _expect_count(name: str, values: Sequence[Any], count: int) -> None:
    if len(values) != count:
        raise ValueError(f"{name} has {len(values)} entries, not {count}")


def _fitted(before: Sequence[Int], sizes: Sequence[Int], policy: str) -> list[Target]:
    """One scale for all axes, at which they just fit into `sizes`, or just cover them."""
    old = cast(tensor_of(before), "float32")
    ratios = cast(tensor_of(sizes), "float32") / old
    pick = stock.minimum if policy == "not_larger" else stock.maximum
    scale = functools.reduce(
        pick, (stock.take(ratios, tensor_of([at]), 0) for at in range(len(sizes)))
    )
    rounded = tensors.elements(cast(scale * old + stock.const(0.5), "int64"))
    return [Target(size, *_reals(scale)) for size in rounded]


_RESIZE = """antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside
extrapolation_value keep_aspect_ratio_policy mode nearest_mode"""


@standard("Resize", _RESIZE, since=11)
def _resize(node: OnnxNode) -> Node:
    x, get = node.inputs[0], node.attributes.get
    how = Filter(
        node.choice("mode", resizing.METHODS),
        node.choice("coordinate_transformation_mode", resizing.COORDINATES),
        node.choice("nearest_mode", resizing.ROUNDINGS),
        get("cubic_coeff_a", -0.75),
        bool(get("exclude_outside")),
        bool(get("antialias")),
        get("extrapolation_value", 0.0),
    )
    axes = tensors.axes(x, get("axes") or range(tensors.rank(x)))
    scales, sizes = _reals(node.known(2)), node.integers(3) or []
    policy = node.choice("keep_aspect_ratio_policy", ("stretch", "not_larger", "not_smaller"))
    if bool(scales) == bool(sizes):
        raise ValueError("it needs either scales or sizes")
    _expect_count("scales" if scales else "sizes", scales or sizes, len(axes))
    targets = [Target(scale=each) for each in scales] or list(map(Target, sizes))
    if sizes and policy != "stretch":
        targets = _fitted([shape(x)[axis] for axis in axes], sizes, policy)
    if how.coordinates == "tf_crop_and_resize":
        _expect_count("roi", roi := _reals(node.known(1)), 2 * len(axes))
        targets = [t._replace(region=tuple(roi[at :: len(axes)])) for at, t in enumerate(targets)]
    return resizing.resize(x, dict(zip(axes, targets, strict=True)), how)


@converter("Resize", opsets=range(10, 11), attributes=["mode"])
@standard("Upsample", "height_scale mode scales width_scale")
def _upsample(node: OnnxNode) -> Node:
    """When shrinking, the nearest pixel is the next one, as in ONNX Runtime."""
    x, mode = node.inputs[0], node.choice("mode", ("nearest", "linear", "bilinear"))
    scales = _reals(node.known(1)) or node.attributes.get("scales")
    scales = scales or [1.0, 1.0, node.required("height_scale"), node.required("width_scale")]
    _expect_count("scales", scales, tensors.rank(x))
    if (
        node.op_type == "Resize"
        and mode == "nearest"
        and not all(isinstance(s, float) for s in scales)
    ):
        x = tensors.guarded(
            x, node.inputs[1] >= stock.const(1.0), "resize: a run-time scale below 1 needs opset 11"
        )
    for rounding in ("ceil", "floor"):
        shrinks = [isinstance(each, float) and each < 1 for each in scales]
        targets = {
            at: Target(scale=s)
            for at, s in enumerate(scales)
            if shrinks[at] == (rounding == "ceil")
        }
        x = resizing.resize(x, targets, Filter(_METHODS.get(mode, mode), "asymmetric", rounding))
    return x


@standard("GridSample", "align_corners mode padding_mode")
@microsoft("GridSample", "align_corners mode padding_mode", inputs=2)
def _grid_sample(node: OnnxNode) -> Node:
    mode = node.choice("mode", ("linear", "nearest", "cubic", *_METHODS))
    return grid_sample_op(
        *node.inputs,
        method=_METHODS.get(mode, mode),
        padding=node.choice("padding_mode", PADDINGS),
        units="centres" if node.attributes.get("align_corners") else "edges",
    )


_ROI_ALIGN = """coordinate_transformation_mode mode output_height output_width sampling_ratio
spatial_scale"""


@standard("RoiAlign", _ROI_ALIGN)
def _roi_align(node: OnnxNode) -> Node:
    get, modes = node.attributes.get, ("half_pixel", "output_half_pixel")
    mode = node.choice("coordinate_transformation_mode", modes if node.opset >= 16 else modes[::-1])
    return roi_align_op(
        *node.inputs,
        size=(get("output_height", 1), get("output_width", 1)),
        mode=node.choice("mode", ("avg", "max")),
        scale=get("spatial_scale", 1.0),
        samples=get("sampling_ratio", 0),
        half_pixel=mode == "half_pixel",
    )
