"""Ops that give their input back: in a buffer of its own, or once its extents are checked."""

from topi_ext.copy import compute
from topi_ext.scalar import equal

from ...infer_shape import Type, require
from ...op import define_op


@define_op("ext.output", fusion="elementwise", keeps_rows=True)
def output_op(data: Type, *, index: int) -> Type:
    """A copy of `data` that no pass removes, or merges with that of another `index`.

    Parameters
    ----------
    data : (Tensor) Any dtype.
    """
    return data


output_op.implement(compute.identity)


@define_op("ext.same_extent", fusion="view", keeps_rows=True, known_as="inputs")
def same_extent_op(
    data: Type, other: Type, *, axis: int, other_axis: int, names: tuple[str, ...]
) -> Type:
    """`data`, once an extent has proved equal to one of `other`.

    Parameters
    ----------
    data, other : (Tensor) Any dtype. `names` are theirs and that of the extent, for the message.
    """
    same = equal(data.shape[axis], other.shape[other_axis])
    require(same, "{} and {} differ in the dimension {}", *names)
    return data.with_extent(axis, other.shape[other_axis])


same_extent_op.implement(compute.identity)
