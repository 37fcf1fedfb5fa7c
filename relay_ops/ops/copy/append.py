"""Appending to a cache."""

from typing import Any

import numpy as np

from topi_ext.copy import append as kernel
from topi_ext.scalar import Int, all_of

from ... import infer_shape
from ...infer_shape import Type, require
from ...op import define_op


@define_op("ext.append", fusion="none")
def append_op(
    past: Type,
    new: Type,
    starts: Type | None = None,
    places: Type | None = None,
    *,
    axis: int = 2,
    column: int = 0,
    kept: Int = None,
    room: Int = None,
    in_place: bool = False,
) -> Type:
    """The first `kept` rows of `past` along `axis`, by default all; then `new`; and then zeros.

    The result has `room` rows, by default no more than it needs. If `in_place`, those to spare may
    hold anything, and a result with the shape of `past` must be given the memory of `past`.

    Parameters
    ----------
    past : (Tensor) Any dtype.
    new : (Tensor) Alike but for `axis`. For a past of shape [batch, heads, rows, size] it may be
        [batch, rows, columns], with the heads side by side from `column` on.
    starts : (Tensor) For each item of the batch, how many rows of the past stay.
    places : (Tensor) A vector with as many elements as the result needs rows; it is not read.
    """
    require(0 <= axis < past.rank, "axis {} is outside rank {}", axis, past.rank)
    infer_shape.expect_same_dtype(new, past)
    if (past.rank, new.rank, axis) == (4, 3, 2):
        infer_shape.expect_shape(new, [past.shape[0], *new.shape[1:]])
        holds = column >= 0 and column + past.shape[1] * past.shape[3] <= new.shape[2]
        require(holds, "rows of shape {} do not fit a past of shape {}", new.shape, past.shape)
    else:
        infer_shape.expect_rank(new, past.rank)
        infer_shape.expect_shape(past, new.with_extent(axis, past.shape[axis]).shape)
    if starts is not None:
        require(axis > 0, "starts need a batch axis")
        infer_shape.expect_indices(starts, past.shape[0])
    if places is not None:
        require(starts is not None, "places need starts")
        infer_shape.expect_rank(places, 1)
    found = kernel.Geometry.of(past.shape, new.shape, places, axis, column, kept)
    room = found.length if room is None else room
    fits = all_of(found.kept >= 0, found.kept <= past.shape[axis], found.length <= room)
    require(fits, "a past of shape {} has no room for its rows", past.shape)
    if past.rank == new.rank:
        return new.with_extent(axis, room)
    return past.with_extent(axis, room)


append_op.implement(
    kernel.append, cpu=kernel.schedule, cuda=kernel.schedule_cuda, checks=kernel.check_starts
)


@append_op.sample_inputs
def _from_the_first(_: Any, past: Type, *__: Any, **___: Any) -> dict[str, Any]:
    return {"starts": np.zeros(past.shape[0])}
