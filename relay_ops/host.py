"""What the operators need from the graph IR that hosts them: Relay, Relax, or our own."""

import contextlib
import contextvars
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

from .infer_shape import Type

#: An expression of the host IR.
Expr: TypeAlias = Any


class Host(Protocol):
    """A graph IR."""

    def is_expr(self, value: object) -> bool:
        """Whether `value` is an expression."""

    def type_of(self, expr: Expr) -> Type | None:
        """The type of a tensor expression, if it can be told yet."""

    def call(self, op: Any, inputs: Sequence[Expr], attributes: Mapping[str, Any]) -> Expr:
        """A call of `op`. Several results come as `pack` gives them, if the inputs have types."""

    def const(self, value: Any, dtype: str) -> Expr:
        """A constant."""

    def value_of(self, expr: Expr) -> Any:
        """The NumPy value of a constant; None for anything else."""

    def pack(self, fields: Sequence[Expr]) -> Sequence[Expr]:
        """Several results, in the form that the host's own ops return them."""

    def unpack(self, expr: Expr, count: int) -> Sequence[Expr]:
        """The `count` fields of a tuple, in the same form."""

    def stock(self, name: str, *args: Any) -> Expr:
        """One of the host's own ops, by its name in Relay, with at most one attribute."""

    def keeps_rows(self, result: Expr, source: Expr) -> bool:
        """Whether row i of `result` stands for row i of `source`."""


class NativeHost(Host, Protocol):
    """The graph IR of the installed TVM. It also knows the stock ops that our graph does not."""

    def register(self, op: Any) -> None:
        """Make an `Op` known, or what has changed in it."""

    def infer_stock(self, node: Any) -> Any:
        """The type of a node that calls a stock op, with None for each dynamic extent."""

    def fold_stock(self, node: Any) -> Any:
        """The node that such a call comes to on constants; None if it stays."""

    def is_elementwise(self, name: str) -> bool:
        """Whether the stock op of that name in Relay works element by element."""


_installed: list[NativeHost] = []
_borrowed: contextvars.ContextVar[Host | None] = contextvars.ContextVar("host", default=None)


def install(host: NativeHost) -> None:
    """Make `host` the IR that ops are emitted into."""
    _installed[:] = [host]


@contextlib.contextmanager
def using(host: Host) -> Iterator[None]:
    """Emit ops into `host` in this block, on this thread."""
    token = _borrowed.set(host)
    try:
        yield
    finally:
        _borrowed.reset(token)


def current() -> Host:
    """The IR that ops are emitted into."""
    if not is_installed():
        raise RuntimeError("calling an op needs TVM's compiler; unset TVM_USE_RUNTIME_LIB")
    return _borrowed.get() or _installed[0]


def native() -> NativeHost:
    """The IR of the installed TVM, whichever one ops are emitted into."""
    return _installed[0]


def is_installed() -> bool:
    """Whether there is a host."""
    return bool(_installed or _borrowed.get())


def announce(op: Any) -> None:
    """Tell the IR of the installed TVM about an op."""
    for each in _installed:
        each.register(op)
