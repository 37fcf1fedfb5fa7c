"""Between a block of Relax bindings and the pipeline's graph."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tvm
from tvm import relax

from ...graph import extents, nodes, vocabulary
from ...graph.nodes import Node
from ...graph.rewriting import Graph, upstream
from ...host import Expr
from ...infer_shape import Type
from ...op import registered_ops
from . import shapes, stock
from .blocks import op_name
from .kernel import Use
from .types import fields_of, from_relax, has_shape, spelled, to_relax


def module_of(graph: Graph) -> tvm.IRModule:
    """A module whose main is a static graph of stock ops."""
    builder = relax.BlockBuilder()
    written = {x: relax.Var(x.attributes["name"], to_relax(x.type)) for x in graph.inputs}
    with builder.function("main", list(written.values())):
        with builder.dataflow():
            for node in (each for each in graph.nodes() if each not in written):
                inputs = [written[each] for each in node.inputs]
                written[node] = builder.emit(_stock(node, inputs))
            result = builder.emit_output(written[graph.result])
        builder.emit_func_output(result)
    return builder.get()


def read(mod: tvm.IRModule, block: relax.BindingBlock) -> tuple[Graph, list[Any]]:
    """The graph of a block, and the bindings whose values make up its result."""
    found: dict[Expr, Node] = {}

    def operand(expr: Expr) -> Node:
        if isinstance(expr, tvm.ir.GenericConst):
            return nodes.deferred(_type(expr.ty), expr.value.numpy, expr)
        if expr not in found:
            found[expr] = Node("input", type=_type(expr.ty), source=expr)
        return found[expr]

    for binding in block.bindings:
        found[binding.var] = node = _read(mod, binding, operand)
        node.pinned = all(map(has_shape, fields_of(binding.var.ty)))
    kept = [
        each
        for each in block.bindings
        if isinstance(each, relax.MatchCast) or not isinstance(each.var, relax.DataflowVar)
    ]
    # Outside a dataflow block, calls may have effects whose order counts.
    flat = isinstance(block, relax.DataflowBlock)
    return Graph(Node("host.block", [found[each.var] for each in kept]), flat=flat), kept


def _read(mod: tvm.IRModule, binding: Any, operand: Callable[[Expr], Node]) -> Node:
    value, kind = binding.value, _type(binding.var.ty)
    if isinstance(binding, relax.VarBinding) and kind is not None:
        if _is_leaf(value):
            return operand(value)
        if isinstance(value, relax.TupleGetItem) and _is_leaf(value.tuple_value):
            return Node("item", [operand(value.tuple_value)], {"index": value.index}, kind, value)
        if isinstance(value, relax.Tuple) and all(map(_is_leaf, value.fields)):
            return nodes.pack(list(map(operand, value.fields)))
        use = Use.recorded(mod, value)
        if use and not (use.after or any(use.op.reads_values)):
            return Node(
                use.op.name, list(map(operand, use.inputs)), _named(use.attributes), kind, value
            )
        if op_name(value) == "relax.shape_to_tensor" and (data := _measured(value, operand)):
            return Node("shape_of", [data], type=kind)
        if (call := stock.read(mod, value)) and (inputs := _operands(call.inputs, operand)):
            attributes = vocabulary.normalized(call.op, inputs[0].type, _named(call.attributes))
            return Node(call.op, inputs, attributes, kind, call.source)
    variables = relax.analysis.free_vars(value)
    return Node("host.binding", list(map(operand, variables)), type=kind, source=binding)


def _is_leaf(expr: Expr) -> bool:
    return isinstance(expr, relax.Var | tvm.ir.GenericConst) and _type(expr.ty) is not None


def _operands(given: Sequence[Any], operand: Callable[[Expr], Node]) -> list[Node] | None:
    """The inputs of a stock op, if all are tensors."""
    if not all(isinstance(each, int | float) or _is_leaf(each) for each in given):
        return None
    first = operand(given[0])
    inputs = nodes.items(first) if isinstance(first.type, list) else [first]
    inputs += [
        nodes.like(first, x) if isinstance(x, int | float) else operand(x) for x in given[1:]
    ]
    return inputs if all(isinstance(each.type, Type) for each in inputs) else None


def _measured(call: Expr, operand: Callable[[Expr], Node]) -> Node | None:
    """The tensor whose shape `call` makes a tensor of."""
    shape = operand(call.args[0]) if isinstance(call.args[0], relax.Var) else None
    if (
        shape is None
        or shape.op != "host.binding"
        or op_name(shape.source.value) != "relax.shape_of"
    ):
        return None
    data = operand(shape.source.value.args[0])
    return data if has_shape(shape.source.value.args[0].ty) else None


def _type(found: Any) -> Any:
    if isinstance(found, relax.TupleType):
        fields = list(map(_type, found.fields))
        return None if None in fields else fields
    tensor = from_relax(found)
    if tensor is None or not has_shape(found):
        return nodes.static_part(tensor)
    return tensor.with_shape(list(map(extents.of_host, tensor.shape)))


def _named(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """`attributes`, with Relax's symbolic integers as extents."""

    def named(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(named, value))
        return extents.of_host(value, signed=True) if tvm.ir.is_prim_expr(value) else value

    return {key: named(each) for key, each in attributes.items()}


class Writer:
    """Emits graphs through a mutator. A call of an op of the plugin is a stand-in, in `uses`."""

    def __init__(self, mutator: Any) -> None:
        self.mutator, self.builder = mutator, mutator.builder_
        self.uses: dict[Expr, Use] = {}

    def write(self, graph: Graph, kept: list[Any]) -> None:
        """Emit the block that `read` gave `graph` and `kept` for."""
        builder, written = self.builder, dict[Node, Expr]()
        give = builder.emit_output if builder.current_block_is_dataflow() else builder.emit
        for binding, result in zip(kept, graph.result.inputs, strict=True):
            for node in [] if result in written else upstream(result, written.__contains__):
                inputs = [written[each] for each in node.inputs]
                written[node] = self._write(node, inputs, give if node is result else builder.emit)
            value = written[result]
            if not binding.same_as(result.source):
                is_local = isinstance(value, relax.DataflowVar) or not isinstance(value, relax.Var)
                self.mutator.set_var_remap(binding.var, give(value) if is_local else value)

    def _write(self, node: Node, inputs: list[Expr], emit: Callable[[Expr], Expr]) -> Expr:
        source = node.source
        if node.op == "input":
            return self.mutator.visit_expr(source)
        if node.op == "constant":
            return _stock(node, []) if source is None else source
        if node.op == "host.binding":
            for old, new in zip(relax.analysis.free_vars(source.value), inputs, strict=True):
                if isinstance(old, relax.DataflowVar):
                    self.mutator.set_var_remap(
                        old, new if isinstance(new, relax.Var) else self.builder.emit(new)
                    )
            self.mutator.visit_binding(source)
            return self.mutator.visit_expr(source.var)
        if op := registered_ops().get(node.op):
            named = node.pinned and all(has_shape(x.ty) for x in inputs)
            attributes = {k: extents.mapped(x, extents.spelled) for k, x in node.attributes.items()}
            like = spelled(node.type) if named else None
            use = shapes.typed_use(self.builder, op, inputs, attributes, like)
            operands = [*use.inputs, *use.after]
            stand_in = emit(relax.call_pure_packed(op.name, *operands, ty_args=use.type))
            self.uses[stand_in] = use
            return stand_in
        return emit(_stock(node, inputs))


def _stock(node: Node, inputs: list[Expr]) -> Expr:
    if node.op == "constant":
        return relax.const(np.array(node.value, order="C"), node.dtype)
    if node.op == "tuple":
        return relax.Tuple(inputs)
    if node.op == "item":
        return relax.TupleGetItem(inputs[0], node.attributes["index"])
    return stock.write(node, inputs)


def infer_stock(node: Node) -> Any:
    """The type that Relax gives a call of a stock op."""
    inputs = [relax.Var("input", to_relax(spelled(each.type))) for each in node.inputs]
    return _type(relax.BlockBuilder().normalize(_stock(node, inputs)).ty)
