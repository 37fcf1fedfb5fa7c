"""What `Op` knows of a ragged value. `Ragged` itself is built on ops."""

from typing import Any

from . import host
from .infer_shape import Type


class Nested:
    """Rows, and the offsets of each level of nesting, outermost first."""

    def __init__(self, data: Any, offsets: Any) -> None:
        self.data, self.offsets = data, offsets


def rows_of(value: Any) -> Any:
    """The rows of a ragged value; any other value as it is."""
    return value.data if isinstance(value, Nested) else value


def type_of(op: str, value: Any) -> Type | None:
    """The type of an expression or of the rows of a ragged one, if it can be told yet."""
    rows = rows_of(value)
    if not host.current().is_expr(rows):
        raise TypeError(f"{op}: data must be an expression, not {rows!r:.60}")
    return host.current().type_of(rows)


def known_type(op: str, data: Any) -> Type:
    """The type of the rows of `data`."""
    found = type_of(op, data)
    if found is None:
        raise TypeError(f"{op}: the type of the data must be known")
    return found
