"""Ops that give their input back: in a buffer of its own, or once its extents are checked."""

from topi_ext.copy import compute

from ...infer_shape import Type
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
