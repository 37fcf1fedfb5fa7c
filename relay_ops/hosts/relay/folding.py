"""Folding constants with NumPy where it can be done.

Relay compiles a kernel for each op that it folds. An exported transformer has thousands of ops on
shapes and weights, and would take minutes to import.
"""

import tvm
from tvm import relay

from ... import host
from ...graph import vocabulary
from ...graph.nodes import Builder
from ...host import Expr
from ...rewrite import adopt, constants
from . import translate
from .expressions import nodes_of, op_name


def fold_constants(expr: Expr, mod: tvm.IRModule | None = None) -> Expr:
    """`expr`, with each op whose inputs are all constants replaced by its result.

    Quantized weights stay integers, for the layers that multiply those.
    """
    nodes, folder = nodes_of(expr), _Folder()
    if not any(isinstance(node, relay.Function | relay.Let | relay.If) for node in nodes):
        for node in nodes:  # producers first, so that a deep graph needs no deep recursion
            folder.visit(node)
        expr = folder.visit(expr)
    expr = relay.transform.FoldConstantExpr(expr, mod or tvm.IRModule())
    return relay.bind(expr, folder.hidden) if folder.hidden else expr


class _Folder(relay.ExprMutator):
    def __init__(self) -> None:
        super().__init__()
        #: The calls that Relay must not fold, by the variables that stand in for them.
        self.hidden: dict[relay.Var, relay.Call] = {}

    def visit_call(self, call: relay.Call) -> Expr:
        call = super().visit_call(call)
        if op_name(call) == "ext.dequantize" and all(map(_is_constant, call.args)):
            data, scale, _ = (each.data for each in call.args)
            self.hidden[name := relay.var("weights", shape=data.shape, dtype=scale.dtype)] = call
            return name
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
