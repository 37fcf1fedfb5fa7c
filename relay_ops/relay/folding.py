"""Folding constants with NumPy where it can be done.

Relay compiles a kernel for each op that it folds. An exported transformer has thousands of ops on
shapes and weights, and would take minutes to import.
"""

import tvm
from tvm import relay

from .. import host
from ..host import Expr
from ..passes import adopt, constants, vocabulary
from ..passes.nodes import Builder
from . import translate
from .graph import nodes_of, op_name


def fold_constants(expr: Expr, mod: tvm.IRModule | None = None) -> Expr:
    """`expr`, with each op whose inputs are all constants replaced by its result."""
    nodes = nodes_of(expr)
    if not any(isinstance(node, relay.Function | relay.Let | relay.If) for node in nodes):
        folder = _Folder()
        for node in nodes:  # producers first, so that a deep graph needs no deep recursion
            folder.visit(node)
        expr = folder.visit(expr)
    return relay.transform.FoldConstantExpr(expr, mod or tvm.IRModule())


class _Folder(relay.ExprMutator):
    def visit_call(self, call: relay.Call) -> Expr:
        call = super().visit_call(call)
        if op_name(call) not in (*vocabulary.VALUES, "strided_slice"):
            return call
        if not all(map(_is_constant, call.args)):
            return call
        typed = relay.transform.InferType()(tvm.IRModule.from_expr(call))["main"].body
        graph = translate.read(typed)
        with host.using(Builder(translate.infer_foreign)):
            graph.rewrite([adopt.strided_slice, constants.fold])
        return translate.write(graph.result) if graph.result.op == "constant" else call


def _is_constant(expr: Expr) -> bool:
    if isinstance(expr, relay.Tuple):
        return all(map(_is_constant, expr.fields))
    return isinstance(expr, relay.Constant)
