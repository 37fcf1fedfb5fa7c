"""Reading an image at the points of a grid, or within boxes."""

from typing import Any

from topi_ext.sample import grid as grids
from topi_ext.sample import regions
from topi_ext.scalar import all_of

from ... import infer_shape
from ...infer_shape import FLOATS, MAX_RANK, Type, require
from ...op import define_op


def _expect_image(data: Type, lowest_rank: int, highest_rank: int) -> None:
    infer_shape.expect_rank(data, lowest_rank, highest_rank)
    infer_shape.expect_dtype(data, FLOATS)
    has_pixels = all_of(*(extent > 0 for extent in data.shape[2:]))
    require(has_pixels, "data of shape {} has no pixels", data.shape)


@define_op("ext.grid_sample")
def grid_sample_op(
    data: Type, grid: Type, *, method: str = "linear", padding: str = "zeros", units: str = "edges"
) -> Type:
    """`data`, interpolated at the points of `grid`.

    Parameters
    ----------
    data : (Tensor) Floats, shape [batch, channels, ...], with n more axes.
    grid : (Tensor) Floats, shape [batch, ..., n]. Coordinates start with that of the last axis.
    """
    _expect_image(data, 3, MAX_RANK)
    infer_shape.expect_dtype(grid, FLOATS)
    infer_shape.expect_shape(grid, [data.shape[0], *grid.shape[1:-1], data.rank - 2])
    infer_shape.expect_choice("method", method, tuple(grids.TAPS))
    infer_shape.expect_choice("padding", padding, grids.PADDINGS)
    infer_shape.expect_choice("units", units, grids.UNITS)
    return data.with_shape([*data.shape[:2], *grid.shape[1:-1]])


grid_sample_op.implement(grids.grid_sample)


@define_op("ext.roi_align")
def roi_align_op(
    data: Type,
    boxes: Type,
    images: Type,
    *,
    size: tuple[int, ...],
    mode: str = "avg",
    scale: float = 1.0,
    samples: int = 0,
    half_pixel: bool = True,
) -> Type:
    """Each box as `size` bins, which pool `samples` points a side, or by default one per pixel.

    Parameters
    ----------
    data : (Tensor) Floats, shape [batch, channels, height, width].
    boxes : (Tensor) Left, top, right and bottom, in pixels over `scale`; shape [boxes, 4].
    images : (Tensor) Which of the batch each box lies in, shape [boxes].
    """
    _expect_image(data, 4, 4)
    infer_shape.expect_indices(images)
    infer_shape.expect_dtype(boxes, FLOATS)
    infer_shape.expect_shape(boxes, [images.shape[0], 4])
    infer_shape.expect_choice("mode", mode, ("avg", "max"))
    require(len(size) == 2 and min(size) > 0, "size {} must be two positive extents", size)
    require(samples >= 0, "samples {} must not be negative", samples)
    return data.with_shape([boxes.shape[0], data.shape[1], *size])


roi_align_op.implement(regions.roi_align, checks=regions.check_boxes)


@roi_align_op.sample_inputs
def _valid_images(random: Any, data: Type, _: Type, images: Type, **__: Any) -> dict[str, Any]:
    return {"images": random.integers(max(data.shape[0], 1), size=images.shape)}
