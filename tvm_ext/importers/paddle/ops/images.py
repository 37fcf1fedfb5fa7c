"""Interpolation, sampling, padding and shuffles."""

from collections.abc import Sequence
from typing import Any

from relay_ops.graph import stock
from relay_ops.graph.nodes import Node
from relay_ops.ops.sample.sampling import grid_sample_op
from topi_ext.scalar import Int

from ... import tensors
from ...recipes import padding, resizing
from ...recipes.resizing import Filter, Target
from ...tensors import cast, reshape, shape, static, tensor_of
from ..converters import PaddleOp, converter
from .windows import channels_first, in_layout_of

_METHODS = {"nearest": "nearest", "bicubic": "cubic"}
_INTERPOLATIONS = [
    f"{each}_interp_v2" for each in ("nearest", "linear", "bilinear", "trilinear", "bicubic")
]


def _targets(node: PaddleOp, rank: int) -> list[Target]:
    """Sizes in a tensor go first, then scales, then sizes in attributes."""
    scales = node.attribute("scale", [])
    if node.has("Scale"):
        if (given := node.tensor("Scale").value) is None:
            raise ValueError("input Scale must be a constant")
        scales = given.ravel().tolist()
    if not all(isinstance(each, int | float) for each in scales):
        raise ValueError(f"attribute scale must list numbers, not {scales}")
    if node.has("SizeTensor") or node.has("OutSize"):
        found = list(map(Target, node.extents("", "SizeTensor", "OutSize")))
    elif scales and min(scales) > 0:
        found = [Target(scale=float(each)) for each in scales * (1 if scales[1:] else rank)]
    else:
        found = [Target(node.attribute(f"out_{letter}", int)) for letter in "dhw"[-rank:]]
    if len(found) != rank:
        raise ValueError(f"{len(found)} sizes or scales do not fit {rank} axes")
    return found


def _unless_alike(x: Node, targets: dict[int, Target]) -> dict[int, Target]:
    """Scales that leave every extent as it is count as 1."""
    scales = [each.scale for each in targets.values()]
    if not all(each is not None and 1 <= each < 2 for each in scales) or set(scales) == {1}:
        return targets
    sizes = cast(tensor_of(shape(x)[2:]), "float32")
    alike = stock.all(stock.equal(stock.floor(sizes * stock.const(scales)), sizes), keepdims=True)
    if alike.value is not None:
        return {} if alike.value.all() else targets
    chosen = (stock.where(alike, stock.const(1.0), stock.const([each])) for each in scales)
    return {at: Target(scale=each) for at, each in zip(targets, chosen, strict=True)}


def _is_multiple(extent: Int, target: Target) -> bool:
    if target.scale is not None:
        return isinstance(target.scale, float) and target.scale.is_integer()
    return static(extent, target.size) and extent > 0 and target.size % extent == 0


def _nearest(x: Node, axis: int, target: Target) -> Node:
    """Paddle multiplies by the inverse scale, whose rounding decides between two pixels."""
    extent = cast(tensor_of([shape(x)[axis]]), "float32")
    if target.scale is None:
        size, step = target.size, extent / cast(tensor_of([target.size]), "float32")
    else:
        scale = stock.const(target.scale) if isinstance(target.scale, float) else target.scale
        size, step = tensors.elements(cast(extent * scale, "int64"))[0], stock.const(1.0) / scale
    x = tensors.guarded(x, extent > stock.const(0.0), f"interpolate: axis {axis} is empty")
    return stock.take(x, cast(cast(tensors.count_to(size), "float32") * step, "int64"), axis)


@converter(*_INTERPOLATIONS, lod_from=None)
def _interpolate(node: PaddleOp) -> Node:
    x = channels_first(node, node.tensor(), "data_layout")
    if not 3 <= tensors.rank(x) <= 5:
        raise ValueError(f"X must have rank 3 to 5, not shape {tensors.shown(shape(x))}")
    targets = _unless_alike(x, dict(enumerate(_targets(node, tensors.rank(x) - 2), 2)))
    method = _METHODS.get(node.operation.kind.partition("_")[0], "linear")
    if node.attribute("align_corners", True):
        how = Filter(method, "align_corners", "round_prefer_ceil")
    elif method == "nearest":
        how = Filter(method, "asymmetric", "floor")
        for axis in [at for at in targets if not _is_multiple(shape(x)[at], targets[at])]:
            x = _nearest(x, axis, targets.pop(axis))
    elif method == "cubic":
        how = Filter(method, "paddle_half_pixel")
    elif node.attribute("align_mode", 1):
        how = Filter(method, "asymmetric")
    else:  # they differ in where a single output lies
        centres = node.operation.release > 2 and tensors.rank(x) != 4
        how = Filter(method, "half_pixel" if centres else "pytorch_half_pixel")
    return in_layout_of(node, resizing.resize(x, targets, how), "data_layout")


@converter("grid_sampler", outputs=["Output"], lod_from=None)
def _grid_sample(node: PaddleOp) -> Node:
    return grid_sample_op(
        node.floats(),
        node.floats("Grid"),
        method=node.choice("mode", ["bilinear", "nearest"]).removeprefix("bi"),
        padding=node.choice("padding_mode", ["zeros", "border", "reflection"]),
        units="centres" if node.attribute("align_corners", True) else "edges",
    )


def _pairs(sizes: Sequence[Int], rank: int) -> list[Any]:
    if len(sizes) != 2 * rank:
        raise ValueError(f"{len(sizes)} paddings do not fit {rank} axes")
    return list(zip(sizes[::2], sizes[1::2], strict=True))


@converter("pad", lod_from=None)
def _pad(node: PaddleOp) -> Node:
    x = node.tensor()
    value = tensors.scalar(node.attribute("pad_value", 0.0), x)
    return padding.pad(x, _pairs(node.integers("paddings"), tensors.rank(x)), value=value)


@converter("pad3d", lod_from=None)
def _pad3d(node: PaddleOp) -> Node:
    """The paddings start with those of the width."""
    x = channels_first(node, node.tensor())
    modes = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
    widths = [
        (0, 0),
        (0, 0),
        *_pairs(node.extents("paddings", "Paddings"), tensors.rank(x) - 2)[::-1],
    ]
    value = tensors.scalar(node.attribute("value", 0.0), x)
    return in_layout_of(
        node, padding.pad(x, widths, modes[node.choice("mode", list(modes))], value)
    )


def _image(node: PaddleOp, parts: int) -> tuple[Node, list[Int]]:
    """The input, channels first, and the shape of one of that many `parts` of its channels."""
    x = channels_first(node, node.tensor())
    if tensors.rank(x) != 4 or parts <= 0:
        raise ValueError(f"shape {tensors.shown(shape(x))} is no image of {parts} parts")
    batch, channels, *sizes = shape(x)
    return x, [batch, channels // parts, *sizes]


@converter("channel_shuffle", lod_from=None)
def _channel_shuffle(node: PaddleOp) -> Node:
    groups = node.attribute("groups", int)
    x, (batch, *part) = _image(node, groups)
    turned = stock.transpose(reshape(x, [batch, groups, *part]), [0, 2, 1, 3, 4])
    return in_layout_of(node, reshape(turned, shape(x)))


@converter("pixel_shuffle", lod_from=None)
def _pixel_shuffle(node: PaddleOp) -> Node:
    side = node.attribute("upscale_factor", int)
    x, (batch, channels, *sizes) = _image(node, side * abs(side))
    blocks = stock.transpose(reshape(x, [batch, channels, side, side, *sizes]), [0, 1, 4, 2, 5, 3])
    wide = [batch, channels, *(each * side for each in sizes)]
    return in_layout_of(node, reshape(blocks, wide))
