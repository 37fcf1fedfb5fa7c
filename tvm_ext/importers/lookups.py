"""What is asked of an expression again and again. Each answer takes many slow calls into TVM."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from tvm import relay

from relay_ops.hosts.relay import expressions, types

_Answer = TypeVar("_Answer")
_answers: contextvars.ContextVar[dict[Any, Any]] = contextvars.ContextVar("answers")


@contextlib.contextmanager
def remembering() -> Iterator[None]:
    """Within this block, a `remembered` function runs once for each expression."""
    token = _answers.set({})
    try:
        yield
    finally:
        _answers.reset(token)


def address(expr: relay.Expr) -> int:
    """What tells `expr` from all others while it lives. Its hash would call into TVM."""
    return expr.handle.value


def table(name: Any) -> dict[int, tuple[relay.Expr, Any]]:
    """Expressions and answers by `address`. Outside `remembering`, an empty one each time."""
    return _answers.get({}).setdefault(name, {})


def remembered(function: Callable[[relay.Expr], _Answer]) -> Callable[[relay.Expr], _Answer]:
    """Decorator; see `remembering`. None is no answer, and is asked for again."""

    @functools.wraps(function)
    def wrapper(expr: relay.Expr) -> _Answer:
        known, key = table(function), address(expr)
        if key not in known or known[key][1] is None:
            known[key] = expr, function(expr)
        return known[key][1]

    return wrapper


op_name = remembered(expressions.op_name)
type_of = remembered(types.type_of)


@remembered
def operands_of(call: relay.Call) -> list[relay.Expr]:
    """The tensors that a call takes, in a tuple or not."""
    return [x for arg in call.args for x in (arg.fields if isinstance(arg, relay.Tuple) else [arg])]
