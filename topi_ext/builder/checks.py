"""Conditions on shapes and data, checked as early as they can be."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import tvm

from ..compat import Expr
from ..scalar import Bool, Int, fold, known


class Message(str):
    """A text with a ``?`` for each of its `unknowns`, which lie between its `pieces`."""

    pieces: Sequence[str]
    unknowns: Sequence[Expr]

    @classmethod
    def of(cls, pieces: Sequence[str], unknowns: Sequence[Expr] = ()) -> "Message":
        """The one with these parts."""
        message = cls("?".join(pieces))
        message.pieces, message.unknowns = pieces, unknowns
        return message


@dataclass
class Requirements:
    """The conditions of one op that only run-time values can decide, with their messages."""

    op: str
    deferred: list[tuple[Expr, str]] = field(default_factory=list)


@dataclass(frozen=True)
class DataCheck:
    """`holds(i)` must be true for every i in [0, count) before a kernel may run."""

    count: Int
    holds: Callable[[Int], Bool]
    message: str


_current: contextvars.ContextVar[Requirements] = contextvars.ContextVar("requirements")


@contextlib.contextmanager
def requirements_of(op: str) -> Iterator[Requirements]:
    """Attribute each `require` in the block to `op`, and gather those that must wait."""
    requirements = Requirements(op)
    token = _current.set(requirements)
    try:
        yield requirements
    finally:
        _current.reset(token)


def require(condition: Bool, message: str, *values: Any, error: type = ValueError) -> None:
    """Refuse the op's arguments unless `condition` holds.

    A condition that is known raises now; any other becomes a run-time assertion. `message` is
    formatted with `values`, and those not yet known are shown as ``?``.
    """
    condition = fold(condition)
    if known(condition) and condition:
        return
    requirements = _current.get(Requirements("topi_ext"))
    unknowns: list[Expr] = []

    def shown(value: Any) -> str:
        if isinstance(value, tuple | list):
            return f"({', '.join(map(shown, value))})"
        if not isinstance(value := fold(value), tvm.runtime.Object):
            return str(value)
        unknowns.append(value)
        return "\0"

    pieces = f"{requirements.op}: {message.format(*map(shown, values))}".split("\0")
    if known(condition):
        raise error("?".join(pieces))
    requirements.deferred.append((condition, Message.of(pieces, unknowns)))
