"""Relay as the host of the operators."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tvm
from tvm import relay

from topi_ext import compat

from ... import kernel
from ...graph import nodes, rows
from ...graph.builder import building
from ...graph.nodes import Node
from ...host import Expr
from ...infer_shape import Type
from ...op import Op
from . import attrs, reading, register
from .calls import make_call
from .expressions import children_of, nodes_of
from .templates import quiet
from .types import to_relay, type_of
from .writing import Writer, stock_call


class RelayHost:
    """See `relay_ops.host.NativeHost`."""

    def register(self, op: Op) -> None:
        register.register(op)

    def is_expr(self, value: object) -> bool:
        return isinstance(value, relay.Expr)

    def type_of(self, expr: Expr) -> Type | None:
        return type_of(expr)

    def call(self, op: Op, inputs: Sequence[Expr], attributes: Mapping[str, Any]) -> Expr:
        kernel.implementation_of(op)
        call = make_call(op, inputs, attributes)
        types = [found for found in map(type_of, inputs) if found is not None]
        if len(types) < len(inputs):
            return call
        # Inferring now reports a mistake at the line that makes it.
        result = register.infer(op, types, attrs.decode(op, call.attrs))
        return relay.TupleWrapper(call, len(result.fields)) if hasattr(result, "fields") else call

    def const(self, value: Any, dtype: str) -> Expr:
        if dtype == "bfloat16":  # NumPy has none
            return relay.cast(relay.const(value, "float32"), dtype)
        return relay.const(np.asarray(value, dtype), dtype)

    def value_of(self, expr: Expr) -> Any:
        return expr.data.numpy() if isinstance(expr, relay.Constant) else None

    def pack(self, fields: Sequence[Expr]) -> Sequence[Expr]:
        return _Fields(fields)

    def unpack(self, expr: Expr, count: int) -> Sequence[Expr]:
        return relay.TupleWrapper(expr, count)

    def stock(self, name: str, *args: Any) -> Expr:
        if name == "matmul":
            return relay.nn.dense(args[0], relay.transpose(args[1]))
        return getattr(relay, name)(*args)

    def keeps_rows(self, result: Expr, source: Expr) -> bool:
        def kind(expr: Expr) -> Any:
            if isinstance(expr, relay.Call):
                type_of(expr)  # which infers the type of a tuple too
            return reading.type_in_graph(expr._checked_type_) or nodes.static_part(type_of(expr))

        def operand(expr: Expr) -> Node:
            return found.get(expr) or Node("input", type=kind(expr))

        with building():
            found = {source: Node("input", type=kind(source))}
            for expr in nodes_of(result):
                if any(each in found for each in children_of(expr)):
                    found[expr] = reading.node_of(expr, kind(expr), operand)
            return rows.keeps_rows(operand(result), found[source])

    def infer_stock(self, node: Node) -> Any:
        inputs = [relay.Var("input", to_relay(each.type)) for each in node.inputs]
        return reading.type_in_graph(relay.transform.InferTypeLocal(stock_call(node, inputs)))

    def fold_stock(self, node: Node) -> Node | None:
        call = stock_call(node, list(map(Writer().write, node.inputs)))
        with quiet():
            result = relay.transform.FoldConstantExpr(call, tvm.IRModule())
        if not isinstance(result, relay.Constant | relay.Tuple):
            return None
        fields = [nodes.const(compat.to_array(x.data)) for x in getattr(result, "fields", [result])]
        return fields[0] if isinstance(result, relay.Constant) else nodes.pack(fields)

    def is_elementwise(self, name: str) -> bool:
        pattern = None if name.startswith("host.") else relay.op.get(name).get_attr("TOpPattern")
        return pattern is not None and pattern <= relay.op.OpPattern.BROADCAST


class _Fields(relay.TupleWrapper):
    """A `TupleWrapper` that gives its fields themselves, not projections of their tuple."""

    def __init__(self, fields: Sequence[Expr]) -> None:
        super().__init__(relay.Tuple(list(fields)), len(fields))

    def __getitem__(self, index: int) -> Expr:
        return list(self.tuple_value.fields)[index]
