"""From the graph to Relay's expressions. What has not changed is the expression that was read.

Relay has no names for extents. An op that names one becomes its form that takes a tensor, and a
static extent that Relay would forget is told to it again.
"""

import functools
from collections.abc import Mapping, Sequence

import tvm
from tvm import relay

from topi_ext import compat
from topi_ext.scalar import known

from ...graph import extents, nodes
from ...graph.nodes import Node
from ...graph.rewriting import Graph, upstream
from ...host import Expr
from ...infer_shape import Type
from ...op import registered_ops
from .calls import make_call
from .dimensions import with_checked_dimensions
from .expressions import LAYER_SEPARATOR, children_of, takes_a_tuple
from .sizes import Sizes
from .types import to_relay, type_of


def module_of(graph: Graph) -> tvm.IRModule:
    """A typed module whose main is `graph`."""
    names = [each.attributes["name"] for each in graph.inputs]
    variables = [relay.Var(k, to_relay(x.type)) for k, x in zip(names, graph.inputs, strict=True)]
    with graph.scope():
        body = Writer(dict(zip(graph.inputs, variables, strict=True))).write(graph.result)
    declared = {
        name: [n if known(n) else n.atom.name for n in node.shape]
        for name, node in zip(names, graph.inputs, strict=True)
    }
    mod = tvm.IRModule.from_expr(relay.Function(variables, body))
    return relay.transform.InferType()(with_checked_dimensions(mod, declared))


class Writer:
    """Writes each node once. An input is in `given`, or else is what it was read from."""

    def __init__(self, given: Mapping[Node, Expr] | None = None) -> None:
        self._written = dict(given or {})
        self._sizes = Sizes(self.write)

    def write(self, last: Node) -> Expr:
        """The expression of a node."""
        for node in upstream(last, self._written.__contains__):
            if node not in self._written:
                expr = self._expression(node, [self._written[each] for each in node.inputs])
                self._written[node] = _with_static_extents(expr, node)
        return self._written[last]

    def _expression(self, node: Node, inputs: list[Expr]) -> Expr:
        source = node.source
        if node.op == "constant" and 0 in node.shape:  # TVM saves such a tensor, but cannot load it
            return relay.zeros(node.shape, node.dtype)
        if node.op == "constant":
            return source or relay.Constant(compat.to_tensor(node.read()))
        if node.op == "input" or (source is not None and inputs == children_of(source)):
            return source
        if node.op == "tuple":
            return relay.Tuple(inputs)
        if node.op == "item":
            return relay.TupleGetItem(inputs[0], node.attributes["index"])
        if node.op.startswith("host."):
            return _rebuilt(source, inputs)
        if node.op in ("if", "loop"):
            return (self._branch if node.op == "if" else self._loop)(node, *inputs)
        call = self._named(node, *inputs) if node.symbols else self._call(node, inputs)
        if not (node.layers and isinstance(call, relay.Call)):
            return call
        span = tvm.ir.Span(tvm.ir.SourceName(LAYER_SEPARATOR.join(node.layers)), 0, 0, 0, 0)
        return relay.Call(call.op, call.args, call.attrs, span=span)

    def _call(self, node: Node, inputs: list[Expr]) -> Expr:
        if op := registered_ops().get(node.op):
            return make_call(op, inputs, node.attributes)
        if node.source is None and known(*nodes.axes_of(node.type)):  # no shape function will run
            for condition, message in nodes.infer(node)[1]:
                flag = relay.cast(self._sizes.vector([extents.of(condition)]), "bool")
                guard = registered_ops()["ext.guard"]
                inputs[0] = make_call(guard, [inputs[0], flag], {"message": str(message)})
        return stock_call(node, inputs)

    def _named(self, node: Node, *inputs: Expr) -> Expr:
        """A call whose attributes name extents."""
        found, vector, ops = node.attributes, self._sizes.vector, registered_ops()
        if node.op == "extents":
            return relay.cast(relay.reshape(vector(found["entries"]), node.shape), node.dtype)
        if node.op == "iota":
            # `arange` would keep its end in its attributes too, with all that it is computed from.
            zero, one = relay.const(0, "int64"), relay.const(1, "int64")
            blank = relay.arange(zero, relay.zeros((), "int64"), one, "int64")
            end = relay.reshape(vector(node.shape), [])
            return relay.Call(blank.op, [zero, end, one], blank.attrs)
        if node.op == "reshape":
            return self._reshape(node, *inputs)
        if node.op == "broadcast_to":
            return relay.broadcast_to(inputs[0], vector(node.shape))
        if node.op == "nn.pad":
            widths = vector([each for pair in found["pad_width"] for each in pair])
            return relay.nn.pad(inputs[0], relay.reshape(widths, [-1, 2]), inputs[1])
        if node.op == "ext.split":
            attributes = {"axis": found["axis"], "infer": True}
            return make_call(
                ops["ext.dynamic_split"], [*inputs, vector(found["sizes"])], attributes
            )
        if node.op == "ext.slice":
            bounds = [vector(found[key]) for key in ("starts", "ends", "steps", "axes")]
            attributes = {"axes": found["axes"], "onnx": found["onnx"]}
            return make_call(ops["ext.dynamic_slice"], [*inputs, *bounds], attributes)
        raise TypeError(f"{node.op}: in Relay, an attribute cannot be a dynamic extent")

    def _reshape(self, node: Node, data: Expr) -> Expr:
        old = [*node.inputs[0].shape, *[None] * node.rank]
        codes = [
            n if known(n) else 0 if n is was else -1
            for n, was in zip(node.shape, old, strict=False)
        ]
        is_empty = any(extents.same(n, 0) for n in node.shape)
        if codes.count(-1) > 1 or is_empty or nodes.infer(node)[1]:
            return relay.reshape(data, self._sizes.vector(node.shape), allowzero=True)
        return relay.reshape(data, codes)

    def _body(self, graph: Graph, inputs: Sequence[Expr]) -> list[Expr]:
        self._written |= zip(graph.inputs, inputs, strict=True)
        return list(map(self.write, graph.results))

    def _branch(self, node: Node, condition: Expr, *captured: Expr) -> Expr:
        graphs = node.attributes["then"], node.attributes["otherwise"]

        def widened(value: Expr, own: Node, joined: Type) -> Expr:
            """Relay would take a static extent of one branch for that of both."""
            if nodes.static_part(own.type).shape == nodes.static_part(joined).shape:
                return value
            shape = relay.shape_of(value, "int64")
            return _told(relay.reshape(value, relay.where(condition, shape, shape), True), joined)

        results = (map(widened, self._body(x, captured), x.results, node.type) for x in graphs)
        return relay.If(condition, *(relay.Tuple(list(each)) for each in results))

    def _loop(self, node: Node, *inputs: Expr) -> Expr:
        """What it only reads is carried along too, or Relay would compute that in each turn."""
        body, count = node.attributes["body"], len(node.type)
        flag = relay.var("again", shape=(), dtype="bool")
        carried = [relay.Var("state", to_relay(each.type)) for each in body.inputs]
        loop, kinds = relay.Var("loop"), relay.TupleType(list(map(to_relay, node.type)))
        turn = loop(*self._body(body, carried), *carried[count:])
        chosen = relay.If(flag, turn, relay.Tuple(carried[:count]))
        return relay.Let(loop, relay.Function([flag, *carried], chosen, kinds), loop)(*inputs)


def _with_static_extents(expr: Expr, node: Node) -> Expr:
    if not isinstance(node.type, Type) or node.op in ("input", "constant"):
        return expr
    if not node.symbols and all(known(*nodes.axes_of(each.type)) for each in node.inputs):
        return expr
    if node.op == "item" and node.inputs[0].op in ("if", "loop"):
        relay.transform.InferTypeLocal(expr)
    if (found := type_of(expr)) is None:
        return expr
    pairs = zip(node.shape, found.shape, strict=True)
    forgotten = any(known(ours) and ours and not known(theirs) for ours, theirs in pairs)
    return _told(expr, node.type) if forgotten else expr


def _told(expr: Expr, found: Type) -> Expr:
    """`expr` with the static extents of a type. A 0 here copies an extent."""
    return relay.reshape(expr, [n if known(n) else 0 for n in found.shape])


def stock_call(node: Node, inputs: Sequence[Expr]) -> Expr:
    """The call of a stock op that `node` stands for, on `inputs`."""
    arguments = [relay.Tuple(list(inputs))] if takes_a_tuple(node.op) else list(inputs)
    if node.source is not None:
        return relay.Call(node.source.op, arguments, node.source.attrs)
    if node.op == "nn.pad":
        return relay.nn.pad(arguments[0], pad_value=arguments[1], **node.attributes)
    if node.op == "broadcast_to":
        return relay.broadcast_to(arguments[0], node.attributes["shape"])
    result = functools.reduce(getattr, node.op.split("."), relay)(*arguments, **node.attributes)
    return result.astuple() if isinstance(result, relay.TupleWrapper) else result


def _rebuilt(source: Expr, inputs: Sequence[Expr]) -> Expr:
    if isinstance(source, relay.Call):
        return relay.Call(inputs[0], list(inputs[1:]), source.attrs, span=source.span)
    if isinstance(source, relay.If):
        return relay.If(*inputs, source.span)
    if isinstance(source, relay.Let):
        return relay.Let(source.var, *inputs, source.span)
    return relay.function.FunctionWithFields(source, body=inputs[0])
