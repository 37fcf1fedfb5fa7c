"""The two forms of a ragged operand: a `Ragged`, or rows and offsets."""

from typing import Any

from ..host import Expr
from ..infer_shape import Type
from ..ragged import Ragged, rows_of, type_of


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


def known_type(op: str, data: Any) -> Type:
    """The type of the rows of `data`."""
    found = type_of(op, data)
    if found is None:
        raise TypeError(f"{op}: the type of the data must be known")
    return found


def with_last_level(source: Ragged, rows: Expr, offsets: Expr) -> Ragged:
    """New rows and innermost offsets, below the outer levels of `source`."""
    return Ragged(rows, (*source.offsets[:-1], offsets))
