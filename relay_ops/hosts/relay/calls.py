"""Calls of an op in Relay.

A Relay op has a fixed number of arguments, so one with optional or variadic inputs takes them all
in one tuple, as `concatenate` does. The AOT executor passes garbage for an input or a constant in a
tuple. So a build legalizes such a call to one of `name.3`, say, an op that takes the three fields.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from tvm import relay

from ...host import Expr
from ...op import Op
from . import attrs


def make_call(
    op: Op, inputs: Sequence[Expr], attributes: Mapping[str, Any], span: Any = None
) -> Expr:
    """A call of `op`."""
    arguments = [relay.Tuple(list(inputs), span)] if op.is_flexible else list(inputs)
    return relay.Call(relay.op.get(op.name), arguments, attrs.encode(op, attributes), span=span)


def inputs_of(op: Op, arguments: Sequence[Expr]) -> list[Expr]:
    """The inputs that the arguments of a call of `op` hold."""
    spread = len(arguments) != 1 or isinstance(arguments[0]._checked_type_, relay.TensorType)
    return fields_in(arguments[0]) if op.is_flexible and not spread else list(arguments)


def spread_name(op: Op, count: int) -> str:
    """The name of the Relay op that takes `count` inputs of `op` one by one."""
    return f"{op.name}.{count}"


def fields_in(whole: Expr) -> list[Expr]:
    """The fields of an expression whose type is a tuple."""
    if isinstance(whole, relay.Tuple):
        return list(whole.fields)
    count = len((whole._checked_type_ or relay.transform.InferTypeLocal(whole)).fields)
    return list(relay.TupleWrapper(whole, count))
