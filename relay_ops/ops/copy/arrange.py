"""The ops that the pipeline makes of a transposition or concatenation that must be carried out."""

from topi_ext.copy import compute, cpu

from ... import infer_shape
from ...infer_shape import MAX_RANK, Type, require
from ...op import define_op


@define_op("ext.transpose", fusion="inline")
def transpose_op(data: Type, *, axes: tuple[int, ...]) -> Type:
    """`data` with its axes in the order `axes`.

    Parameters
    ----------
    data : (Tensor) Any dtype.
    """
    infer_shape.expect_rank(data, 1, MAX_RANK)
    require(sorted(axes) == list(range(data.rank)), "axes {} do not fit rank {}", axes, data.rank)
    return data.with_shape([data.shape[axis] for axis in axes])


transpose_op.implement(compute.transpose, cpu=cpu.schedule_transpose)


@define_op("ext.concat")
def concat_op(first: Type, *others: Type, axis: int) -> Type:
    """Tensors one after the other along `axis`, which counts from the front.

    Parameters
    ----------
    first, others : (Tensor) Of one dtype, and of one shape but for `axis`.
    """
    require(0 <= axis < first.rank, "axis {} is outside rank {}", axis, first.rank)
    for other in others:
        infer_shape.expect_same_dtype(other, first)
        infer_shape.expect_rank(other, first.rank)
        infer_shape.expect_shape(other, first.with_extent(axis, other.shape[axis]).shape)
    return first.with_extent(axis, sum(part.shape[axis] for part in (first, *others)))


concat_op.implement(compute.concat, cpu=cpu.schedule_concat)
