"""The compute of grid_sample: each output is a weighted sum of the pixels around a point."""

import functools
import operator

from tvm import te

from ..compat import Expr, Tensor, tir
from ..reduce.reductions import working_type
from ..scalar import (
    Int,
    all_of,
    as_expr,
    clamp,
    dims,
    maximum,
    minimum,
    remainder,
    select,
    te_shape,
)
from ..vectors import constant, convert, element_of, like
from .tables import table

#: The pixels that each method reads along an axis.
TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
PADDINGS = ("zeros", "border", "reflection")
#: -1 and 1 are the outer edges of the end pixels, or their centres; or a coordinate is an index.
UNITS = ("edges", "centres", "pixels")

_CUBIC_SLOPE = -0.75
#: Points further out than this count as this far, where float32 still tells pixels apart.
_FAR = 2.0**23


def _in_pixels(point: Expr, extent: Int, units: str) -> Expr:
    size, one, half = as_expr(extent, element_of(point)), like(point, 1), like(point, 0.5)
    if units == "edges":
        point = ((point + one) * size - one) * half
    elif units == "centres":
        point = (point + one) * half * (size - one)
    far = like(point, _FAR)
    return tir.Select(tir.abs(point) > far, tir.Select(point > far, far, -far), point)


def _weight(distance: Expr, method: str) -> Expr:
    c = functools.partial(like, distance)
    if method != "cubic":
        return c(1) - distance if method == "linear" else c(1)
    a = _CUBIC_SLOPE
    near = (c(a + 2) * distance - c(a + 3)) * distance * distance + c(1)
    far = ((c(a) * distance - c(5 * a)) * distance + c(8 * a)) * distance - c(4 * a)
    return tir.Select(distance <= c(1), near, far)


def _reflected(index: Int, extent: Int, units: str) -> Int:
    """The mirrors stand where -1 and 1 are."""
    repeats_end = int(units == "edges")
    period = maximum(2 * (extent - 1 + repeats_end), 1)
    index = remainder(select(index < 0, -index - repeats_end, index), period)
    return minimum(index, period - repeats_end - index)


def grid_sample(data: Tensor, grid: Tensor, *, method: str, padding: str, units: str) -> Tensor:
    """`data` at the points of `grid`, whose coordinates start with that of the last axis."""
    (batch, channels, *extents), dtype = dims(data), working_type(str(data.dtype))
    places, taps = dims(grid)[:-1], TAPS[method]

    def tables(axis: int, extent: Int) -> tuple[Tensor, Tensor]:
        """The index of each tap along an axis, which is -1 for a zero, and its weight."""

        def located(*at: Expr) -> Expr:
            return _in_pixels(convert(grid(*at, len(extents) - 1 - axis), dtype), extent, units)

        points = table(places, located, "points")

        def pixel(*at: Expr) -> Expr:
            rounded = (tir.nearbyint if method == "nearest" else tir.floor)(points(*at[:-1]))
            return rounded + convert(at[-1] - int(method == "cubic"), dtype)

        def index(*at: Expr) -> Expr:
            found = as_expr(
                tir.Select(tir.isnan(points(*at[:-1])), constant(-1, dtype), pixel(*at))
            )
            if padding == "zeros":
                return select(found < extent, found, -1)
            return clamp(found, 0, extent - 1) if padding == "border" else found

        def weight(*at: Expr) -> Expr:
            return _weight(tir.abs(points(*at[:-1]) - pixel(*at)), method)

        indices = plain = table([*places, taps], index, "indices")
        if padding == "reflection":
            indices = table(
                dims(plain), lambda *at: _reflected(plain(*at), extent, units), "inside"
            )
        return indices, table([*places, taps], weight, "weights")

    axes = [tables(axis, extent) for axis, extent in enumerate(extents)]

    def element(image: Expr, channel: Expr, *at: Expr) -> Expr:
        over = [te.reduce_axis((0, taps), "tap") for _ in extents]
        indices, weights = (
            [axis[kind](image, *at, tap) for axis, tap in zip(axes, over, strict=True)]
            for kind in (0, 1)
        )
        value = convert(data(image, channel, *(maximum(each, 0) for each in indices)), dtype)
        value = tir.Select(all_of(*(each >= 0 for each in indices)), value, constant(0, dtype))
        return te.sum(functools.reduce(operator.mul, weights, value), axis=over)

    total = te.compute(te_shape([batch, channels, *places[1:]]), element, name="grid_sample")
    return te.compute(total.shape, lambda *at: convert(total(*at), str(data.dtype)), name="narrow")
