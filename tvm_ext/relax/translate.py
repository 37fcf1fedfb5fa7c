"""Between a block of Relax bindings and the pipeline's graph."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tvm
from tvm import relax

from relay_ops.host import Expr
from relay_ops.infer_shape import Type
from relay_ops.op import registered_ops
from relay_ops.passes import adopt, nodes, vocabulary
from relay_ops.passes.graph import Graph, upstream
from relay_ops.passes.nodes import Node
from topi_ext.builder.scalar import fold

from . import shapes
from .blocks import op_name
from .kernel import Use
from .types import fields_of, from_relax, has_shape, to_relax

#: Relay's name for each op of Relax that has another.
_RENAMED = {
    "astype": "cast",
    "concat": "concatenate",
    "nn.leakyrelu": "nn.leaky_relu",
    "permute_dims": "transpose",
    **dict.fromkeys(("expand_dims", "flatten", "squeeze"), "reshape"),
}
#: The ops whose attributes mean what Relay's do, once `_attributes` has added to them.
_READABLE = {
    *vocabulary.ELEMENTWISE - {"clip"},
    *vocabulary.REDUCTIONS,
    *adopt.POOLS,
    *(
        "concatenate",
        "nn.log_softmax",
        "nn.softmax",
        "reshape",
        "split",
        "strided_slice",
        "transpose",
    ),
}


def read(mod: tvm.IRModule, block: relax.BindingBlock) -> tuple[Graph, list[Any]]:
    """The graph of a block, and the bindings whose values make up its result."""
    found: dict[Expr, Node] = {}

    def operand(expr: Expr) -> Node:
        if isinstance(expr, tvm.ir.GenericConst):
            return Node("constant", type=_type(expr.ty), source=(expr, expr.value.numpy))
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
    return Graph(Node("host.block", [found[each.var] for each in kept]), flat), kept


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
            return Node(use.op.name, list(map(operand, use.inputs)), use.attributes, kind, value)
        name = op_name(value).removeprefix("relax.")
        name = _RENAMED.get(name, name)
        if name in _READABLE and (tensors := _tensors(name, value)):
            inputs = list(map(operand, tensors))
            inputs = nodes.items(inputs[0]) if isinstance(inputs[0].type, list) else inputs
            attributes = _attributes(name, value, kind)
            if attributes is not None and all(isinstance(each.type, Type) for each in inputs):
                attributes = vocabulary.normalized(name, inputs[0].type, attributes)
                return Node(name, inputs, attributes, kind, value)
    variables = relax.analysis.free_vars(value)
    return Node("host.binding", list(map(operand, variables)), type=kind, source=binding)


def _is_leaf(expr: Expr) -> bool:
    return isinstance(expr, relax.Var | tvm.ir.GenericConst) and _type(expr.ty) is not None


def _tensors(name: str, call: Expr) -> list[Expr] | None:
    """The arguments of a call that are its inputs."""
    arguments = list(call.args)
    if name == "concatenate" and isinstance(arguments[0], relax.Tuple):
        arguments = list(arguments[0].fields)
    elif name in ("reshape", "strided_slice"):
        if any(isinstance(each, relax.Var) for each in arguments[1:]):
            return None
        arguments = arguments[:1]
    return arguments if all(map(_is_leaf, arguments)) else None


def _attributes(name: str, call: Expr, kind: Any) -> dict[str, Any] | None:
    """The attributes of a call, as Relay would have them."""
    if name == "reshape":
        return {"newshape": tuple(kind.shape), "allowzero": True} if has_shape(call.ty) else None
    if name == "strided_slice":
        axes, begin, end, *steps = (_python(each.fields) for each in call.args[1:])
        return {"axes": axes, "begin": begin, "end": end, "strides": steps and steps[0]}
    fields = type(call.attrs).__tvm_ffi_type_info__.fields if call.attrs else ()
    found = {each.name: _python(getattr(call.attrs, each.name)) for each in fields}
    if name in adopt.POOLS:
        return found | {"keep_last": False}
    if name == "split":
        return found | {"uneven": True}
    return None if name == "concatenate" and found["axis"] is None else found


def _python(value: Any) -> Any:
    if isinstance(value, str | tvm.DataType):
        return str(value)
    return tuple(map(_python, value)) if hasattr(value, "__len__") else fold(value)


def _type(found: Any) -> Any:
    if isinstance(found, relax.TupleType):
        fields = list(map(_type, found.fields))
        return None if None in fields else fields
    return from_relax(found)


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
            return source[0] if source else relax.const(np.array(node.value, order="C"), node.dtype)
        if node.op == "host.binding":
            for old, new in zip(relax.analysis.free_vars(source.value), inputs, strict=True):
                if isinstance(old, relax.DataflowVar):
                    self.mutator.set_var_remap(
                        old, new if isinstance(new, relax.Var) else self.builder.emit(new)
                    )
            self.mutator.visit_binding(source)
            return self.mutator.visit_expr(source.var)
        if op := registered_ops().get(node.op):
            like = node.type if node.pinned and all(has_shape(x.ty) for x in inputs) else None
            use = shapes.typed_use(self.builder, op, inputs, node.attributes, like)
            operands = [*use.inputs, *use.after]
            stand_in = emit(relax.call_pure_packed(op.name, *operands, ty_args=use.type))
            self.uses[stand_in] = use
            return stand_in
        return emit(_stock(node, inputs))


def _stock(node: Node, inputs: list[Expr]) -> Expr:
    if node.op == "tuple":
        return relax.Tuple(inputs)
    if node.op == "item":
        return relax.TupleGetItem(inputs[0], node.attributes["index"])
    arguments = [relax.Tuple(inputs)] if node.op == "concatenate" else inputs
    if (source := node.source) is not None:
        return relax.Call(source.op, [*arguments, *source.args[len(arguments) :]], source.attrs)
    if node.op in vocabulary.RESHAPES:
        return relax.op.reshape(inputs[0], to_relax(node.type).shape)
    name = next((theirs for theirs, ours in _RENAMED.items() if ours == node.op), node.op)
    make = functools.reduce(getattr, name.split("."), relax.op)
    return make(*arguments, **_keywords(node.attributes))


def _keywords(attributes: Mapping[str, Any]) -> dict[str, Any]:
    listed = {key: list(x) if isinstance(x, tuple) else x for key, x in attributes.items()}
    return {key: each for key, each in listed.items() if key != "exclude"}


def infer_foreign(node: Node) -> Any:
    """The type that Relax gives a call of a stock op."""
    inputs = [relax.Var("input", to_relax(each.type)) for each in node.inputs]
    return _type(relax.BlockBuilder().normalize(_stock(node, inputs)).ty)
