"""Computes on offsets and lengths themselves, and what their inputs must satisfy."""

from tvm import te

from ..builder.checks import DataCheck
from ..builder.views import View
from ..compat import Expr, Tensor
from ..scalar import (
    Bool,
    Int,
    all_of,
    as_expr,
    dims,
    equal,
    product,
    quotient,
    remainder,
    te_shape,
    wide,
)
from .bags import check_offsets
from .rows import Shapes, length


def check_sequences(data: View, offsets: View, *_: View, **__: object) -> list[DataCheck]:
    """`offsets` must describe the rows of `data`."""
    return check_offsets(offsets, data.shape[0])


def lengths_to_offsets(lengths: Tensor) -> Tensor:
    """The running sum of `lengths`, from 0, in int64."""

    def before(sequence: Expr) -> Expr:
        earlier = te.reduce_axis((0, sequence), "earlier")
        return te.sum(wide(lengths(earlier.var)), axis=earlier)

    return te.compute(te_shape([dims(lengths)[0] + 1]), before, name="offsets")


def check_lengths(lengths: View, **_: object) -> list[DataCheck]:
    """No length is negative, or so large that the sum could wrap."""

    def sane(at: Int) -> Bool:
        return all_of(lengths.element(at) >= 0, wide(lengths.element(at)) < 2**31)

    return [DataCheck(product(lengths.shape), sane, "a length is negative, or 2^31 or more")]


def sequence_lengths(data: Tensor, offsets: Tensor) -> Tensor:
    """The number of rows in each sequence, in int64."""
    return te.compute(te_shape([dims(offsets)[0] - 1]), lambda i: length(offsets, i), "lengths")


def slice_starts(data: Tensor, offsets: Tensor, starts: Tensor, lengths: Tensor) -> Tensor:
    """The row of `data` where the slice of each sequence starts."""
    return te.compute(starts.shape, lambda i: wide(offsets(i)) + wide(starts(i)), name="starts")


def check_slices(data: View, offsets: View, starts: View, lengths: View) -> list[DataCheck]:
    """Each slice must lie in its sequence."""

    def inside(i: Int) -> Bool:
        room = length(offsets, i) - wide(starts[i])
        return all_of(starts[i] >= 0, lengths[i] >= 0, wide(lengths[i]) <= room)

    within = DataCheck(starts.shape[0], inside, "a slice lies outside its sequence")
    return [*check_sequences(data, offsets), within]


def reshape_offsets(data: Tensor, offsets: Tensor, *, width: int) -> Tensor:
    """The offsets of the same elements in rows of `width`."""
    old = product(dims(data)[1:])
    return te.compute(
        offsets.shape, lambda i: as_expr(quotient(wide(offsets(i)) * old, width)), name="offsets"
    )


def check_reshape(data: View, offsets: View, *, width: int) -> list[DataCheck]:
    """Each sequence must fill whole rows of `width`."""
    old = product(data.shape[1:])
    whole = DataCheck(
        offsets.shape[0],
        lambda i: equal(remainder(wide(offsets[i]) * old, width), 0),
        f"a sequence does not fill whole rows of {width}",
    )
    return [*check_sequences(data, offsets), whole]


def sequence_mask(lengths: Tensor, *, dtype: str, shapes: Shapes, **_: object) -> Tensor:
    """1 in the first `lengths[i]` columns of row i, then 0."""
    return te.compute(
        te_shape(shapes[0]), lambda i, j: (wide(j) < wide(lengths(i))).astype(dtype), name="mask"
    )
