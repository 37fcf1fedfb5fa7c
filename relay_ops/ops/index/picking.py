"""Gather and scatter. An index out of range is an error, before any access."""

from typing import Any

from topi_ext.index import compute, cpu, cuda
from topi_ext.index.picks import FORMS, Picks, check_indices
from topi_ext.scalar import Int, all_of, equal

from ... import infer_shape
from ...infer_shape import INDICES, NUMBERS, Type, require
from ...op import define_op


def _picked_shape(data: Type, indices: Type, picks: Picks) -> list[Int]:
    infer_shape.expect_choice("form", picks.form, FORMS)
    infer_shape.expect_dtype(indices, INDICES)
    inside = 0 <= picks.axis <= picks.axis + picks.depth <= data.rank
    message = "{} indices from axis {} on do not fit data of rank {}"
    require(inside, message, picks.depth, picks.axis, data.rank)
    require(picks.form == "tuples" or picks.depth == 1, "only tuples have a depth")
    fits = True
    if picks.form == "elements":
        pairs = enumerate(zip(indices.shape, data.shape, strict=False))
        within = [mine <= theirs for axis, (mine, theirs) in pairs if axis != picks.axis]
        fits = all_of(indices.rank == data.rank, *within)
    elif picks.form == "tuples":
        shared = map(equal, indices.shape[: picks.axis], data.shape)
        fits = indices.rank > picks.axis and all_of(equal(indices.shape[-1], picks.depth), *shared)
    require(fits, "indices of shape {} do not fit data of shape {}", indices.shape, data.shape)
    return [*picks.rows(data.shape, indices.shape), *picks.tail(data.shape)]


@define_op("ext.gather")
def gather_op(data: Type, indices: Type, *, picks: Picks) -> Type:
    """The slices or elements of `data` that `indices` pick.

    Parameters
    ----------
    data : (Tensor) Any dtype.
    indices : (Tensor) int32 or int64.
    """
    return data.with_shape(_picked_shape(data, indices, picks))


gather_op.implement(compute.gather, cpu=cpu.schedule_gather, checks=check_indices)


@define_op("ext.scatter", fusion="none")
def scatter_op(
    data: Type, indices: Type, updates: Type, *, picks: Picks, reduction: str = "none"
) -> Type:
    """`data`, with `updates` put in or combined with what `indices` pick, in their order.

    Parameters
    ----------
    data : (Tensor) Any dtype.
    indices : (Tensor) int32 or int64.
    updates : (Tensor) With the shape that a gather would give.
    """
    infer_shape.expect_choice("reduction", reduction, compute.REDUCTIONS)
    if reduction != "none":
        infer_shape.expect_dtype(data, NUMBERS)
    infer_shape.expect_same_dtype(updates, data)
    infer_shape.expect_shape(updates, _picked_shape(data, indices, picks))
    return data


scatter_op.implement(
    compute.scatter, cpu=cpu.schedule_scatter, cuda=cuda.schedule_scatter, checks=check_indices
)


@gather_op.sample_inputs
@scatter_op.sample_inputs
def _valid_indices(random: Any, data: Type, indices: Type, *_: Type, **attributes: Any) -> Any:
    picks = attributes["picks"]
    extents = data.shape[picks.axis : picks.axis + picks.depth]
    return {"indices": random.integers(max(min(extents, default=1), 1), size=indices.shape)}
