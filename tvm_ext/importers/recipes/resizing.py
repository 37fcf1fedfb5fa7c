"""Resizing, in ONNX's terms.

`relay_ops.resize` has the common cases. In any other, each axis is gathered by a table of taps and
weights, which is computed in the graph and so folds to a constant where the extents are static.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import relay_ops
from relay_ops.graph import extents, stock
from relay_ops.graph.extents import Extent
from relay_ops.graph.nodes import Node
from topi_ext.scalar import Int

from .. import tensors
from ..tensors import shape, static, tensor_of
from . import activations, reductions

METHODS = ("nearest", "linear", "cubic")
ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
COORDINATES = (
    *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"),
    *("tf_half_pixel_for_nn", "tf_crop_and_resize"),
)

#: Up to this many taps are spelled out, and fuse into one kernel.
_MOST_UNROLLED = 4

_c = functools.partial(stock.const, dtype="float32")


@dataclass(frozen=True)
class Filter:
    """How an output follows from its neighbours in the input."""

    method: str = "nearest"
    coordinates: str = "half_pixel"
    rounding: str = "round_prefer_floor"
    cubic_slope: float = -0.75
    excludes_outside: bool = False
    antialias: bool = False
    #: What a point of ``tf_crop_and_resize`` outside the input gives.
    fill: float = 0.0


class Target(NamedTuple):
    """What becomes of an axis. It needs a size or a scale; with both, the scale places outputs."""

    size: Int = None
    #: A number, or a float32 tensor of one element; and so are the two ends of the region.
    scale: Any = None
    region: tuple[Any, Any] = (0.0, 1.0)


def _real(value: Any) -> Node:
    if isinstance(value, Node):
        return tensors.cast(value, "float32")
    return stock.cast(tensor_of([value]), "float32") if isinstance(value, Extent) else _c([value])


def _whole(value: Node) -> Int:
    return tensors.elements(stock.cast(value, "int64"))[0]


def _keeps(x: Node, axis: int, target: Target) -> bool:
    size, scale, region = target
    extent = shape(x)[axis]
    same = size is None or extents.same(size, extent)
    plain = [1 if scale is None else scale, *region]
    return same and not any(isinstance(each, Node) for each in plain) and plain == [1, 0, 1]


def resize(x: Node, targets: Mapping[int, Target], how: Filter) -> Node:
    """`x`, with each axis in `targets` resized."""
    targets = {axis: each for axis, each in targets.items() if not _keeps(x, axis, each)}
    for size, scale, _ in targets.values():
        if (static(size) and size < 0) or (isinstance(scale, float) and not 0 < scale < np.inf):
            raise ValueError(
                f"a size or scale must be positive, not {size if scale is None else scale}"
            )
    dtype = tensors.dtype(x)
    if how.method != "nearest" and "float" not in dtype and targets:
        limits, exact = np.iinfo(dtype), resize(stock.cast(x, "float64"), targets, how)
        rounded = activations.round_to_even(exact)
        return stock.cast(activations.clip(rounded, limits.min, limits.max), dtype)
    common = {axis: each for axis, each in targets.items() if _is_common(each, how)}
    if common:
        x = relay_ops.resize(
            x,
            [each.size or 0 for each in common.values()],
            [each.scale or 0 for each in common.values()],
            axes=list(common),
            method=how.method,
            coordinates=how.coordinates,
            rounding=how.rounding,
        )
    for axis in sorted(set(targets) - set(common), reverse=True):
        x = _resample(
            x if how.method == "nearest" else tensors.widened(x), axis, targets[axis], how
        )
    return tensors.cast(x, dtype)


def _is_common(target: Target, how: Filter) -> bool:
    fixed = not any(isinstance(each, Node | Extent) for each in target[:2]) and target.size != 0
    filtered = how.method == "cubic" or (how.antialias and how.method == "linear")
    return fixed and not filtered and how.coordinates != "tf_crop_and_resize"


def _resample(x: Node, axis: int, target: Target, how: Filter) -> Node:
    extent, rank = _real(shape(x)[axis]), tensors.rank(x)
    size = _whole(_real(target.scale) * extent) if target.size is None else target.size
    scale = _real(size) / extent if target.scale is None else _real(target.scale)
    sound = tensor_of([shape(x)[axis] - 1, size]) >= 0
    x = tensors.guarded(x, sound, f"resize: axis {axis} is empty, or its size negative")
    last = extent - _c(1)
    points = _points(extents.maximum(size, 0), extent, scale, target.region, how.coordinates)

    def taken(places: Node) -> Node:
        inside = stock.minimum(stock.maximum(places, _c(0)), last)
        return stock.take(x, stock.cast(inside, "int64"), axis)

    if how.method == "nearest":
        shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(how.rounding, 0)
        upward = how.rounding in ("round_prefer_floor", "ceil")
        result = taken((stock.ceil if upward else stock.floor)(points + _c(shift)))
    else:
        places, weights = _taps(points, last, scale, how)
        weights = tensors.cast(weights, tensors.dtype(x))
        count = shape(places)[0]
        if static(count) and count <= _MOST_UNROLLED:
            rows = [
                [stock.take(each, stock.const(i), 0) for each in (places, weights)]
                for i in range(count)
            ]
            terms = [taken(at) * tensors.along(weight, axis, rank) for at, weight in rows]
            result = functools.reduce(stock.add, terms)
        else:
            spread = stock.expand_dims(weights, 2, rank - axis - 1)
            result = reductions.total(taken(places) * spread, [axis])
    if how.coordinates != "tf_crop_and_resize":
        return result
    inside = tensors.along(stock.logical_and(points >= _c(0), points <= last), axis, rank)
    return stock.where(inside, result, tensors.scalar(how.fill, x))


def _points(size: Int, extent: Node, scale: Node, region: Any, coordinates: str) -> Node:
    """Where in the input each output lies. The float32 steps are ONNX Runtime's, for its ties."""
    at, outputs = stock.cast(tensors.count_to(size), "float32"), _real(size)
    one, half, last = _c(1), _c(0.5), extent - _c(1)
    centred = (at + half) / scale
    if coordinates == "tf_crop_and_resize":
        start, end = map(_real, region)
        spread = start * last + at * (end - start) * last / (outputs - one)
        return stock.where(outputs > one, spread, half * (start + end) * last)
    points = {
        "half_pixel": centred - half,
        "half_pixel_symmetric": extent * half * (one - outputs / (scale * extent)) + centred - half,
        "pytorch_half_pixel": stock.where(outputs > one, centred - half, _c(0)),
        "paddle_half_pixel": stock.where(outputs > one, centred, _c(0)) - half,
        "align_corners": stock.where(outputs > one, at * last / (outputs - one), _c(0)),
        "asymmetric": at / scale,
        "tf_half_pixel_for_nn": stock.where(stock.equal(scale, one), at, centred),
    }
    return points[coordinates]


def _taps(points: Node, last: Node, scale: Node, how: Filter) -> tuple[Node, Node]:
    """The places and weights of the taps, both of shape [taps, outputs]."""
    squeeze = stock.minimum(scale, _c(1)) if how.antialias else _real(1)
    reach = _whole(stock.ceil(_c(METHODS.index(how.method)) / squeeze))
    steps = tensors.count_to(reach * 2) - tensor_of([reach - 1])
    places = stock.floor(points) + stock.expand_dims(stock.cast(steps, "float32"), 1)
    d, a = stock.abs(places - points) * squeeze, how.cubic_slope
    weights = stock.maximum(_c(1) - d, _c(0))
    if how.method == "cubic":
        near = (_c(a + 2) * d - _c(a + 3)) * d * d + _c(1)
        far = ((_c(a) * d - _c(5 * a)) * d + _c(8 * a)) * d - _c(4 * a)
        weights = stock.where(d <= _c(1), near, stock.where(d < _c(2), far, _c(0)))
    if how.excludes_outside:
        weights = stock.where(stock.logical_and(places >= _c(0), places <= last), weights, _c(0))
    if how.excludes_outside or how.antialias:
        weights = weights / stock.sum(weights, 0)
    return places, weights
