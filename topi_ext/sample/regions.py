"""The compute of roi_align: each bin of a box pools a lattice of bilinear samples."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tvm import te

from ..builder.checks import DataCheck
from ..builder.views import View
from ..compat import Expr, Tensor, tir
from ..reduce.reductions import Max, working_type
from ..scalar import Bool, Int, all_of, as_expr, dims, minimum, te_shape, wide
from ..vectors import constant, convert, element_of, like
from .tables import table

#: The samples of a box grow with its size, which must therefore have a bound.
_FARTHEST = 2.0**20


def _neighbour(point: Expr, extent: Int, which: Expr) -> tuple[Int, Expr]:
    """The index and weight of the pixel before `point`, or with `which` the one after it."""
    size, one = as_expr(extent, element_of(point)), like(point, 1)
    clamped = tir.Min(tir.Max(point, like(point, 0)), size - one)
    weight = one - tir.abs(tir.floor(clamped) + convert(which, element_of(point)) - clamped)
    counts = all_of(point >= -one, point <= size)
    return minimum(as_expr(clamped) + which, extent - 1), tir.Select(counts, weight, like(point, 0))


def roi_align(
    data: Tensor,
    boxes: Tensor,
    images: Tensor,
    *,
    size: Sequence[int],
    mode: str,
    scale: float,
    samples: int,
    half_pixel: bool,
) -> Tensor:
    """As ONNX's, whose maximum is over the weighted pixels of each sample, not over their sum."""
    (_, channels, *extents), dtype = dims(data), working_type(str(data.dtype))
    c = functools.partial(constant, element=dtype)
    largest, count = Max(dtype), dims(boxes)[0]

    def corner(box: Expr, at: int) -> Expr:
        return convert(boxes(box, at), dtype) * c(scale) - c(0.5 * half_pixel)

    def side(axis: int) -> tuple[Callable[[Expr], Expr], ...]:
        """Along an axis: where each box starts, the size of its bins, and the samples in each."""

        def step(box: Expr) -> Expr:
            length = corner(box, 3 - axis) - corner(box, 1 - axis)
            return (length if half_pixel else tir.Max(length, c(1))) / c(size[axis])

        steps = table([count], step, "steps")
        starts = table([count], lambda box: corner(box, 1 - axis), "starts")
        if samples:
            return starts, steps, lambda _: as_expr(samples)
        return (
            starts,
            steps,
            table([count], lambda box: as_expr(tir.ceil(tir.Max(steps(box), c(0)))), "n"),
        )

    sides = [side(0), side(1)]

    def pooled(box: Expr, channel: Expr, *bins: Expr) -> Expr:
        over: list[Expr] = []
        indices: list[Expr] = []
        weight = c(1)
        for extent, at, tables in zip(extents, bins, sides, strict=True):
            start, step, points = (each(box) for each in tables)
            sample, which = te.reduce_axis((0, points), "sample"), te.reduce_axis((0, 2), "which")
            offset = (convert(sample.var, dtype) + c(0.5)) * step / convert(points, dtype)
            index, share = _neighbour(start + convert(at, dtype) * step + offset, extent, which.var)
            over, indices, weight = [*over, sample, which], [*indices, index], weight * share
        value = weight * convert(data(images(box), channel, *indices), dtype)
        if mode == "avg":
            return te.sum(value, axis=over)
        reducer = te.comm_reducer(
            lambda a, b: largest.combine([a, b]), lambda _: largest.identity()
        )
        return reducer(value, axis=over)

    total = te.compute(te_shape([count, channels, *size]), pooled, name="samples")

    def element(box: Expr, *at: Expr) -> Expr:
        points = as_expr(sides[0][2](box) * sides[1][2](box), dtype)
        value = total(box, *at) / points if mode == "avg" else total(box, *at)
        return convert(tir.Select(points > c(0), value, c(0)), str(data.dtype))

    return te.compute(total.shape, element, name="roi_align")


def check_boxes(
    data: View, boxes: View, images: View, *, scale: float, **_: Any
) -> list[DataCheck]:
    """Each box must be finite, and name an image."""

    def names_an_image(box: Int) -> Bool:
        return all_of(wide(images[box]) >= 0, wide(images[box]) < data.shape[0])

    def is_near(at: Int) -> Bool:
        corner = convert(boxes.element(at), working_type(boxes.dtype))
        return tir.abs(corner * like(corner, scale)) <= like(corner, _FARTHEST)

    return [
        DataCheck(images.shape[0], names_an_image, "an image index is out of range"),
        DataCheck(boxes.shape[0] * 4, is_near, "a corner is NaN, or beyond 2^20 pixels"),
    ]
