"""The two forms of a ragged operand, a `Ragged` or rows and offsets, and rules on them."""

from typing import Any

import ml_dtypes
import numpy as np

from topi_ext.scalar import Int, equal

from ... import infer_shape
from ...host import Expr
from ...infer_shape import INTEGERS, Type, Values, require
from ...nested import rows_of, type_of
from ...ragged import Ragged


def as_ragged(op: str, data: Any, offsets: Expr | None) -> Ragged:
    """`data` as a ragged value. Given `offsets` take the place of its last level."""
    type_of(op, data)
    if offsets is not None:
        outer = data.offsets[:-1] if isinstance(data, Ragged) else ()
        return Ragged(rows_of(data), (*outer, offsets))
    if not isinstance(data, Ragged):
        raise TypeError(f"{op}: needs offsets, or a Ragged value")
    return data


def as_given(data: Any, result: Any) -> Any:
    """`result`, ragged only if `data` was."""
    return result if isinstance(data, Ragged) else rows_of(result)


def with_last_level(source: Ragged, rows: Expr, offsets: Expr) -> Ragged:
    """New rows and innermost offsets, below the outer levels of `source`."""
    return Ragged(rows, (*source.offsets[:-1], offsets))


def expect_pad_value(data: Type, pad_value: float) -> None:
    """The dtype of `data` holds `pad_value`."""
    if data.dtype in INTEGERS:
        limits = np.iinfo(data.dtype)
        fits = limits.min <= pad_value <= limits.max and pad_value == int(pad_value)
        require(fits, "pad_value {} does not fit {}", pad_value, data.dtype)


def total_rows(offsets: Values) -> Int:
    """The rows that `offsets` describe."""
    total = offsets[infer_shape.expect_offsets(offsets)]
    require(total >= 0, "offsets must not be negative")
    return total


def expect_row_per_sequence(data: Type, offsets: Type) -> None:
    """`data` has one row for each sequence."""
    count = infer_shape.expect_offsets(offsets, into=data)
    require(equal(data.shape[0], count), "data has {} rows for {} sequences", data.shape[0], count)


def narrows_unless_it_grows(dtype: str, mode: str = "", pad_value: float = 0, **_: object) -> str:
    """The `Op.mixed_precision` of a ragged op: a sum or the padding may not fit `dtype`."""
    too_large = float(ml_dtypes.finfo(dtype).max) < abs(pad_value) < float("inf")
    return "never" if too_large or mode in ("sum", "sqrt") else "follow"
