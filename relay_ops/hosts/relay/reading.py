"""From Relay's expressions to the graph."""

from collections.abc import Callable, Mapping
from typing import Any

import tvm
from tvm import relay

from topi_ext import compat

from ...graph import nodes, vocabulary
from ...graph.nodes import Node
from ...graph.rewriting import Graph
from ...host import Expr
from ...op import registered_ops
from . import attrs
from .expressions import LAYER_SEPARATOR, children_of, nodes_of, op_name, takes_a_tuple
from .types import from_relay


def read(function: relay.Function) -> Graph:
    """The graph of a typed function. Branches, bindings and calls of functions are nodes too."""
    result, found = read_body(function, {})
    hosted = [x for x, node in found.items() if node.op.startswith("host.")]
    flat = all(isinstance(each, relay.Call) for each in hosted)
    return Graph(result, [found[each] for each in function.params], flat)


def read_body(
    function: relay.Function, given: Mapping[Expr, Node]
) -> tuple[Node, dict[Expr, Node]]:
    """The node of a typed function's result, and of each expression but those `given`."""
    found = dict(given)
    for expr in [*function.params, *nodes_of(function.body)]:
        if not isinstance(expr, tvm.ir.Op) and expr not in found:
            node = node_of(expr, type_in_graph(expr._checked_type_), found.__getitem__)
            node.refresh()
            found[expr] = nodes.folded(node) or node
    return found[function.body], found


def node_of(expr: Expr, kind: Any, operand: Callable[[Expr], Node]) -> Node:
    """The node of one expression, whose type is `kind`."""
    if isinstance(expr, relay.Var):
        return Node("input", [], {"name": expr.name_hint}, kind, expr)
    if isinstance(expr, relay.Constant):
        return nodes.deferred(kind, lambda: compat.to_array(expr.data), expr)
    inputs = list(map(operand, children_of(expr)))
    if isinstance(expr, relay.Tuple):
        return Node("tuple", inputs, type=[each.type for each in inputs], source=expr)
    if isinstance(expr, relay.TupleGetItem):
        if inputs[0].op == "tuple":
            return inputs[0].inputs[expr.index]
        return Node("item", inputs, {"index": expr.index}, kind, expr)
    if not (name := op_name(expr)):
        return Node(f"host.{type(expr).__name__}", inputs, type=kind, source=expr)
    if takes_a_tuple(expr.op.name):
        inputs = nodes.items(inputs[0])
    if op := registered_ops().get(name):
        attributes = attrs.decode(op, expr.attrs)
    else:
        fields = () if expr.attrs is None else tvm.ir.Attrs.list_field_info(expr.attrs)
        stored = {str(each.name): _python(getattr(expr.attrs, each.name)) for each in fields}
        attributes = vocabulary.normalized(name, inputs and inputs[0].type, stored)
    node = Node(name, inputs, attributes, kind, expr)
    node.layers = layers_of(expr)
    return node


def layers_of(expr: Expr) -> tuple[str, ...]:
    """The names of the model's layers that the span of `expr` holds."""
    source = getattr(expr.span, "source_name", None)
    return tuple(filter(None, str(source.name).split(LAYER_SEPARATOR))) if source else ()


def type_in_graph(found: Any) -> Any:
    """A Relay type, with None for each dynamic extent."""
    if isinstance(found, relay.TupleType):
        return list(map(type_in_graph, found.fields))
    return nodes.static_part(from_relay(found)) if isinstance(found, relay.TensorType) else None


def _python(value: Any) -> Any:
    if isinstance(value, tvm.ir.Array):
        return tuple(map(_python, value))
    if isinstance(value, tvm.tir.IntImm | tvm.tir.FloatImm):
        return value.value
    return str(value) if isinstance(value, str) else value
