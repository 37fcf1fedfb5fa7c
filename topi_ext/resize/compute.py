"""What a resize of one axis, or of two that follow each other, computes."""

from collections.abc import Sequence
from typing import Any

from tvm import te

from ..compat import Expr, Tensor
from ..reduce.reductions import working_type
from ..scalar import Int, dims, te_shape, wide
from ..vectors import convert, like
from .geometry import Stretch


def stretches(
    shape: Sequence[Int],
    result: Sequence[Int],
    *,
    axis: int,
    scales: Sequence[float],
    coordinates: str,
    **_: Any,
) -> list[Stretch]:
    """The geometry of each resized axis."""
    return [
        Stretch(shape[at], result[at], scale, coordinates) for at, scale in enumerate(scales, axis)
    ]


def blend(low: Expr, high: Expr, weight: Expr) -> Expr:
    """`low`, moved toward `high` by `weight`."""
    return low * (like(weight, 1) - weight) + high * weight


def resize(
    data: Tensor, *, method: str, rounding: str, shapes: Sequence[Sequence[Int]], **geometry: Any
) -> Tensor:
    """`data` at the positions of the outputs."""
    axes = dict(enumerate(stretches(dims(data), shapes[0], **geometry), geometry["axis"]))
    dtype = working_type(str(data.dtype))

    def linear(index: list[Int], pending: list[int]) -> Expr:
        if not pending:
            return convert(data(*index), dtype)
        at = pending[0]
        *around, weight = axes[at].between(index[at])
        low, high = (linear([*index[:at], each, *index[at + 1 :]], pending[1:]) for each in around)
        return blend(low, high, convert(weight, dtype))

    def element(*index: Expr) -> Expr:
        if method == "linear":
            return convert(linear(list(map(wide, index)), list(axes)), str(data.dtype))
        return data(
            *(axes[at].nearest(i, rounding) if at in axes else i for at, i in enumerate(index))
        )

    return te.compute(te_shape(shapes[0]), element, name="resize")
