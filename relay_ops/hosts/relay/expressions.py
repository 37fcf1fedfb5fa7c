"""Small helpers on Relay expressions."""

from typing import Any

import tvm
from tvm import relay

from topi_ext.scalar import known

from ...host import Expr
from ...op import registered_ops

#: Between the names of the layers in a span.
LAYER_SEPARATOR = "\n"
#: A function with one of these attributes is fused already, or belongs to another compiler.
_CLOSED = ("Primitive", "Compiler", "Composite")


def op_name(expr: Expr) -> str:
    """The name of the op that `expr` calls; "" if it is anything else."""
    if not (isinstance(expr, relay.Call) and isinstance(expr.op, tvm.ir.Op)):
        return ""
    stem, _, count = expr.op.name.rpartition(".")
    return str(stem if count.isdigit() else expr.op.name)  # see `calls.spread_name`


def nodes_of(expr: Expr) -> list[Expr]:
    """`expr` and all that it is made of, producers first."""
    nodes: list[Expr] = []
    relay.analysis.post_order_visit(expr, nodes.append)
    return nodes


def count_to(stop: Expr, extent: Any) -> Expr:
    """0, 1, ... up to `stop`, whose value is `extent` if that is known."""
    return relay.arange(relay.const(extent, "int32") if known(extent) else stop, dtype="int32")


def is_open(function: Any) -> bool:
    """Whether `function` is one that may be rewritten."""
    if not isinstance(function, relay.Function):
        return False
    return not function.attrs or not any(key in function.attrs for key in _CLOSED)


def takes_a_tuple(name: str) -> bool:
    """Whether the op of that name has all its inputs in one argument."""
    op = registered_ops().get(name)
    return op.is_flexible if op else name in ("concatenate", "stack")


def children_of(expr: Expr) -> list[Expr]:
    """The expressions that `expr` is made of, as far as they may be rewritten."""
    if isinstance(expr, relay.Call):
        return list(expr.args) if op_name(expr) else [expr.op, *expr.args]
    if isinstance(expr, relay.Tuple):
        return list(expr.fields)
    if isinstance(expr, relay.TupleGetItem):
        return [expr.tuple_value]
    if isinstance(expr, relay.If):
        return [expr.cond, expr.true_branch, expr.false_branch]
    if isinstance(expr, relay.Let):
        return [expr.value, expr.body]
    return [expr.body] if is_open(expr) else []
