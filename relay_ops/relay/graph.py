"""Looking at Relay expressions."""

import tvm
from tvm import relay

from ..host import Expr


def op_name(expr: Expr) -> str:
    """The name of the op that `expr` calls; "" if it is anything else."""
    return expr.op.name if isinstance(expr, relay.Call) and isinstance(expr.op, tvm.ir.Op) else ""


def nodes_of(expr: Expr) -> list[Expr]:
    """`expr` and all that it is made of, producers first."""
    nodes: list[Expr] = []
    relay.analysis.post_order_visit(expr, nodes.append)
    return nodes
