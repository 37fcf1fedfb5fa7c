"""Small helpers on Relay expressions."""

from typing import Any

import tvm
from tvm import relay

from topi_ext.scalar import known

from ...host import Expr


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
