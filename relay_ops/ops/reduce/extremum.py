"""A maximum or minimum that is right on NaN, on infinities and on nothing, as stock's are not."""

from topi_ext.reduce import extremum

from ... import infer_shape
from ...infer_shape import NUMBERS, Type, require
from ...op import define_op


@define_op("ext.extremum")
def extremum_op(
    data: Type, *, axes: tuple[int, ...], keepdims: bool = False, smallest: bool = False
) -> Type:
    """The largest or smallest element along `axes`. NaN wins; no floats at all give an infinity.

    Parameters
    ----------
    data : (Tensor) Numbers.
    """
    infer_shape.expect_dtype(data, NUMBERS)
    distinct = 0 < len(axes) == len(set(axes) & set(range(data.rank)))
    require(distinct, "axes {} must be distinct and from 0 to {}", axes, data.rank - 1)
    return data.with_shape(extremum.reduced_shape(data.shape, axes, keepdims))


extremum_op.implement(extremum.extremum, cpu=extremum.schedule_rows)
