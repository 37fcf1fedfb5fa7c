"""Between Relay's expressions and the pipeline's graph."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tvm
from tvm import relay

from ...graph import nodes, vocabulary
from ...graph.nodes import Node
from ...graph.rewriting import Graph, upstream
from ...host import Expr
from ...op import registered_ops
from . import attrs
from .calls import make_call
from .expressions import nodes_of, op_name
from .types import from_relay, to_relay

#: Between the names of the layers in a span.
LAYER_SEPARATOR = "\n"
#: A function with one of these attributes is fused already, or belongs to another compiler.
_CLOSED = ("Primitive", "Compiler", "Composite")


def is_open(function: Any) -> bool:
    """Whether `function` is one that may be rewritten."""
    if not isinstance(function, relay.Function):
        return False
    return not function.attrs or not any(key in function.attrs for key in _CLOSED)


def read(body: Expr) -> Graph:
    """The graph of a typed expression. Branches, bindings and calls of functions are nodes too."""
    found: dict[Expr, Node] = {}
    flat = True
    for expr in nodes_of(body):
        if not isinstance(expr, tvm.ir.Op):
            found[expr] = node = _read(expr, found)
            flat &= not node.op.startswith("host.") or isinstance(expr, relay.Call)
    return Graph(found[body], flat)


def _read(expr: Expr, found: dict[Expr, Node]) -> Node:
    kind = _type(expr._checked_type_)
    if isinstance(expr, relay.Var):
        return Node("input", type=kind, source=expr)
    if isinstance(expr, relay.Constant):
        return Node("constant", type=kind, source=(expr, expr.data.numpy))
    inputs = [found[each] for each in _children(expr)]
    if isinstance(expr, relay.Tuple):
        return Node("tuple", inputs, type=kind, source=expr)
    if isinstance(expr, relay.TupleGetItem):
        return Node("item", inputs, {"index": expr.index}, kind, expr)
    if not (name := op_name(expr)):
        return Node(f"host.{type(expr).__name__}", inputs, type=kind, source=expr)
    if _takes_a_tuple(expr.op.name):
        inputs = nodes.items(inputs[0])
    if op := registered_ops().get(name):
        attributes = attrs.decode(op, expr.attrs)
    else:
        fields = () if expr.attrs is None else tvm.ir.Attrs.list_field_info(expr.attrs)
        given = {str(each.name): _python(getattr(expr.attrs, each.name)) for each in fields}
        attributes = vocabulary.normalized(name, inputs and inputs[0].type, given)
    node = Node(name, inputs, attributes, kind, expr)
    node.layers = layers_of(expr)
    return node


def layers_of(expr: Expr) -> tuple[str, ...]:
    """The names of the model's layers that the span of `expr` holds."""
    source = getattr(expr.span, "source_name", None)
    return tuple(filter(None, str(source.name).split(LAYER_SEPARATOR))) if source else ()


def _takes_a_tuple(name: str) -> bool:
    op = registered_ops().get(name)
    return op.is_flexible if op else name in ("concatenate", "stack")


def _children(expr: Expr) -> list[Expr]:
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


def _type(found: Any) -> Any:
    if isinstance(found, relay.TupleType):
        return list(map(_type, found.fields))
    return from_relay(found) if isinstance(found, relay.TensorType) else None


def _python(value: Any) -> Any:
    if isinstance(value, tvm.ir.Array):
        return tuple(map(_python, value))
    if isinstance(value, tvm.tir.IntImm | tvm.tir.FloatImm):
        return value.value
    return str(value) if isinstance(value, str) else value


def write(result: Node) -> Expr:
    """The expression of a node. What has not changed is the expression that was read."""
    written: dict[Node, Expr] = {}
    for node in upstream(result):
        written[node] = _write(node, [written[each] for each in node.inputs])
    return written[result]


def _write(node: Node, inputs: Sequence[Expr]) -> Expr:
    source = node.source
    if node.op == "constant":
        return (
            source[0] if source else relay.Constant(tvm.nd.array(np.array(node.value, order="C")))
        )
    if source is not None and list(inputs) == _children(source):
        return source
    if node.op == "tuple":
        return relay.Tuple(list(inputs))
    if node.op == "item":
        return relay.TupleGetItem(inputs[0], node.attributes["index"])
    if node.op.startswith("host."):
        return _rebuilt(source, inputs)
    span = None
    if node.layers:
        span = tvm.ir.Span(tvm.ir.SourceName(LAYER_SEPARATOR.join(node.layers)), 0, 0, 0, 0)
    if op := registered_ops().get(node.op):
        return make_call(op, inputs, node.attributes, span)
    arguments = [relay.Tuple(list(inputs))] if _takes_a_tuple(node.op) else list(inputs)
    call = _stock(node, arguments) if source is None else source
    return relay.Call(call.op, call.args if source is None else arguments, call.attrs, span=span)


def _stock(node: Node, arguments: Sequence[Expr]) -> Expr:
    make = functools.reduce(getattr, node.op.split("."), relay)
    if node.op == "nn.pad":
        return relay.nn.pad(arguments[0], pad_value=arguments[1], **node.attributes)
    result = make(*arguments, **node.attributes)
    return result.astuple() if isinstance(result, relay.TupleWrapper) else result


def _rebuilt(source: Expr, inputs: Sequence[Expr]) -> Expr:
    if isinstance(source, relay.Call):
        return relay.Call(inputs[0], list(inputs[1:]), source.attrs, span=source.span)
    if isinstance(source, relay.If):
        return relay.If(*inputs, source.span)
    if isinstance(source, relay.Let):
        return relay.Let(source.var, *inputs, source.span)
    return relay.function.FunctionWithFields(source, body=inputs[0])


def infer_foreign(node: Node) -> Any:
    """The type that Relay gives a call of a stock op."""
    inputs = [relay.Var("input", to_relay(each.type)) for each in node.inputs]
    return _type(relay.transform.InferTypeLocal(_write(node, inputs)))
