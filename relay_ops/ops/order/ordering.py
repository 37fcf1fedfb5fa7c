"""Running totals, and sorting."""

from topi_ext.order import sorting, totals

from ... import infer_shape
from ...infer_shape import INDICES, INTEGERS, Type, require
from ...op import define_op


@define_op("ext.accumulate", keeps_rows=lambda _, axis, **__: axis > 0)
def accumulate_op(
    data: Type, *, axis: int, kind: str = "sum", exclusive: bool = False, backward: bool = False
) -> Type:
    """The running sum or product along `axis`; if `exclusive`, without each element itself.

    Parameters
    ----------
    data : (Tensor) Integers, float32 or float64.
    """
    infer_shape.expect_dtype(data, ("float32", "float64", *INTEGERS))
    infer_shape.expect_choice("kind", kind, tuple(totals.KINDS))
    require(0 <= axis < data.rank, "axis {} is outside rank {}", axis, data.rank)
    return data


accumulate_op.implement(totals.accumulate, cpu=totals.schedule, cuda=totals.schedule)


@define_op("ext.argsort", fusion="none")
def argsort_op(keys: Type, *, axis: int, count: int = -1) -> Type:
    """The int64 indices of the `count` smallest keys along `axis`, or of all, in a stable order.

    Parameters
    ----------
    keys : (Tensor) int32 or int64.
    """
    infer_shape.expect_dtype(keys, INDICES)
    require(0 <= axis < keys.rank, "axis {} is outside rank {}", axis, keys.rank)
    require(count <= keys.shape[axis], "{} keys are more than axis {} has", count, axis)
    return (keys if count < 0 else keys.with_extent(axis, count)).with_dtype("int64")


argsort_op.implement(sorting.argsort, cpu=sorting.schedule, cuda=sorting.schedule)
