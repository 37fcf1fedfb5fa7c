"""Resizing."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from topi_ext import layout as layouts
from topi_ext.resize import compute, cpu, geometry

from ... import infer_shape
from ...arguments import integers, is_sequence, number
from ...host import Expr
from ...infer_shape import FLOATS, Type, require
from ...nested import known_type
from ...op import define_op


@define_op("ext.resize", keeps_rows=lambda _, axis, **__: axis > 0)
def resize_op(
    data: Type,
    *,
    axis: int,
    sizes: tuple[int, ...],
    scales: tuple[float, ...],
    method: str = "nearest",
    coordinates: str = "half_pixel",
    rounding: str = "round_prefer_floor",
) -> Type:
    """Resize one axis or two, from `axis` on: each to its size, or by its scale if that size is 0.

    Parameters
    ----------
    data : (Tensor) Any dtype; floats if the method is linear.
    """
    infer_shape.expect_choice("method", method, geometry.METHODS)
    infer_shape.expect_choice("coordinates", coordinates, geometry.COORDINATES)
    infer_shape.expect_choice("rounding", rounding, geometry.ROUNDINGS)
    if method == "linear":
        infer_shape.expect_dtype(data, FLOATS)
    fits = len(sizes) == len(scales) in (1, 2) and 0 <= axis <= data.rank - len(sizes)
    require(fits, "{} axes from {} on do not fit data of rank {}", len(sizes), axis, data.rank)
    shape = list(data.shape)
    for at, (size, scale) in enumerate(zip(sizes, scales, strict=True), axis):
        require(
            min(size, scale) >= 0 < max(size, scale) < math.inf,
            "a size or scale must be positive, not {}",
            size or scale,
        )
        require(size == 0 or shape[at] > 0, "axis {} has size 0: there is nothing to resize", at)
        shape[at] = size or geometry.scaled(shape[at], scale)
    return data.with_shape(shape)


resize_op.implement(compute.resize, cpu=cpu.schedule)


@resize_op.layout
def _follow(
    _: Type, old: str, new: str, *, axis: int, sizes: Sequence[int], **__: Any
) -> dict[str, Any] | None:
    letters, names = list(old[axis : axis + len(sizes)]), layouts.axis_names(new)
    first = names.index(letters[0])
    whole = all(layouts.block_size(new, letter) == 1 for letter in letters)
    return {"axis": first} if whole and names[first : first + len(sizes)] == letters else None


def resize(
    data: Expr,
    sizes: int | Sequence[int] | None = None,
    scales: float | Sequence[float] | None = None,
    *,
    axes: Sequence[int] | None = None,
    method: str = "nearest",
    coordinates: str = "half_pixel",
    rounding: str = "round_prefer_floor",
) -> Expr:
    """Resize some axes, as ONNX's ``Resize`` does.

    Parameters
    ----------
    data : (Tensor) Any dtype; floats if the method is linear.
    sizes, scales : One number, or one per axis. A scale gives ``floor(extent * scale)`` outputs. If
        both are given, the sizes are the extents and the scales place the outputs.
    axes : By default all after the batch and channels. Channels-last images have ``(1, 2)``.
    method : "nearest" or "linear".
    coordinates : "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
        "asymmetric" or "tf_half_pixel_for_nn". PyTorch's "nearest" is "asymmetric" with "floor".
    rounding : "round_prefer_floor", "round_prefer_ceil", "floor" or "ceil".
    """
    rank = known_type("resize", data).rank
    axes = integers("resize", "axes", range(2, rank) if axes is None else axes)
    if sizes is None and scales is None:
        raise ValueError("resize: needs sizes or scales")
    sizes = integers("resize", "sizes", 0 if sizes is None else sizes, len(axes))
    factors: Any = scales if is_sequence(scales) else [scales or 0] * len(axes)
    factors = [float(np.float32(number("resize", "a scale", each))) for each in factors]
    wanted = {axis % max(rank, 1): pair for axis, *pair in zip(axes, sizes, factors, strict=False)}
    if not len(wanted) == len(axes) == len(sizes) == len(factors) or not all(
        -rank <= axis < rank for axis in axes
    ):
        raise ValueError(
            f"resize: axes {axes} of data of rank {rank} do not fit its sizes and scales"
        )
    while wanted:
        last = max(wanted)
        first = last - 1 if last - 1 in wanted else last
        some, by = zip(*map(wanted.pop, range(first, last + 1)), strict=True)
        data = resize_op(
            data,
            axis=first,
            sizes=some,
            scales=by,
            method=method,
            coordinates=coordinates,
            rounding=rounding,
        )
    return data
