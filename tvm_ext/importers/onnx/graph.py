"""The walk over a graph's nodes."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import onnx.inliner
import tvm
from tvm import relay
from tvm.relay.frontend import common
from tvm.relay.frontend import onnx as frontend

from relay_ops.host import Expr
from relay_ops.relay.folding import fold_constants

from ..onnx_file import DeclaredShape, declared_shape, graphs_in, subgraphs
from . import stock
from .node import CONVERTERS, Node
from .repairs import constant_of


class Graph(frontend.GraphProto):
    """Stock's reader of one graph or subgraph, with the plugin's converters.

    Converters ask for types and fold constants, and both walk all that lies upstream. So each
    node is converted on typed stand-ins for its inputs, which keeps the import linear in time.
    """

    _nodes: dict[str, Expr]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._types: dict[Expr, Any] = {}
        #: The model's own functions that were not inlined, by domain and name.
        self.functions: dict[tuple[str, str], onnx.FunctionProto] = getattr(
            frontend.GraphProto.current, "functions", {}
        )

    def _parse_graph_initializers(self, graph: onnx.GraphProto) -> None:
        for tensor in graph.initializer:
            value = constant_of(tensor)
            if not self._freeze_params:
                self._params[tensor.name] = value.data
                value = relay.var(tensor.name, shape=value.data.shape, dtype=value.data.dtype)
            self._nodes[tensor.name] = value

    def _check_for_unsupported_ops(self, graph: onnx.GraphProto) -> None:
        used = {_key(node) for each in graphs_in(graph) for node in each.node}
        missing = [key for key in used - set(CONVERTERS) if not stock.supports(*key, self.opset)]
        if missing:
            names = sorted(".".join(filter(None, key)) for key in missing)
            raise tvm.error.OpNotImplemented(f"unsupported ONNX ops: {', '.join(names)}")

    def _construct_nodes(self, graph: onnx.GraphProto) -> None:
        declared = {each.name: declared_shape(each) for each in [*graph.value_info, *graph.output]}
        for proto in graph.node:
            name = frontend.get_source_name(proto, self._op_type_dict)
            try:
                results = self._convert(proto, declared)
            except Exception as error:  # stock's converters refuse with any type of exception
                raise ValueError(f"{proto.op_type} node {name!r}: {error}") from error
            self._nodes.update(zip(proto.output, results, strict=False))
        for output in graph.output:
            self._value(output.name)

    def _value(self, name: str) -> Expr:
        if name not in self._nodes:
            raise ValueError(f"nothing computes the value {name!r}")
        return self._nodes[name]

    def _convert(self, proto: onnx.NodeProto, declared: Mapping[str, DeclaredShape]) -> list[Expr]:
        inputs = [self._value(name) if name else None for name in proto.input]
        attributes = {
            each.name: _decoded(onnx.helper.get_attribute_value(each)) for each in proto.attribute
        }
        node = Node(proto.op_type, inputs, attributes, len(proto.output), self.opset, self._params)
        convert = functools.partial(self._first_to_accept, proto)
        if subgraphs(proto):  # they read outer values by name, past any stand-in
            return _listed(convert(node))
        originals: dict[Expr, Expr] = {}
        stand_ins = [self._stand_in(each, originals) for each in inputs]
        results = _listed(convert(dataclasses.replace(node, inputs=stand_ins)))[: node.outputs]
        if proto.op_type in ("Reshape", "Expand"):
            results = [_with_known_extents(results[0], declared.get(proto.output[0], ()))]
        with tvm.transform.PassContext(opt_level=3):
            local = fold_constants(relay.Tuple(results))
        local = common.infer_type(common.set_span(local, proto.name))
        # Inference and spans make new variables. Only a variable's id stays the same.
        bound = relay.bind(local, {v: originals[v.vid] for v in relay.analysis.free_vars(local)})
        self._types.update(zip(bound.fields, local.checked_type.fields, strict=True))
        return list(bound.fields)

    def _first_to_accept(self, proto: onnx.NodeProto, node: Node) -> Any:
        """The result of a converter; else of the model's own function; else stock's."""
        for convert in CONVERTERS.get(_key(proto), ()):
            if (result := convert(node)) is not None:
                return result
        if function := self.functions.get(_key(proto)):
            return self._expand(proto, function, node)
        if not stock.supports(*_key(proto), self.opset):
            raise ValueError("its converter declines it, and there is no other")
        return stock.convert(node)

    def _expand(self, proto: onnx.NodeProto, function: onnx.FunctionProto, node: Node) -> Any:
        """Convert the body of `function`, on the inputs of `node`."""
        inputs, outputs = (
            [onnx.helper.make_empty_tensor_value_info(name) for name in names if name]
            for names in (proto.input, proto.output)
        )
        alone = onnx.helper.make_graph([proto], "call", inputs, outputs)
        opsets = [*function.opset_import, onnx.helper.make_opsetid(function.domain, 1)]
        model = onnx.helper.make_model(alone, functions=[function], opset_imports=opsets)
        outer, self._nodes = self._nodes, dict(zip(proto.input, node.inputs, strict=True))
        try:
            self._construct_nodes(onnx.inliner.inline_local_functions(model).graph)
            return [self._value(name) for name in proto.output if name]
        finally:
            self._nodes = outer

    def _stand_in(self, expr: Expr | None, originals: dict[Expr, Expr]) -> Expr | None:
        if expr is None or isinstance(expr, relay.Constant):
            return expr
        if isinstance(expr, relay.Tuple):  # a sequence
            return relay.Tuple([self._stand_in(field, originals) for field in expr.fields])
        variable = expr
        if not isinstance(expr, relay.Var):
            if expr not in self._types:
                self._types[expr] = common.infer_type(expr).checked_type
            variable = relay.Var("", self._types[expr])
        originals[variable.vid] = expr
        return variable


def _key(node: onnx.NodeProto) -> tuple[str, str]:
    return "" if node.domain == "ai.onnx" else node.domain, node.op_type


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_decoded, value))
    return value.decode() if isinstance(value, bytes) else value


def _listed(result: Any) -> list[Expr]:
    return [result] if isinstance(result, relay.Expr) else list(result)


def _with_known_extents(expr: Expr, declared: Sequence[int | str]) -> Expr:
    """Relay forgets every extent in a shape that is computed at run time; the model may know some.

    A declared shape with no dynamic axis is left over from before the inputs were made dynamic.
    """
    forgets = isinstance(expr, relay.Call) and expr.op.name.startswith("dyn.")
    kinds = {type(extent) for extent in declared}
    if not forgets or kinds != {int, str}:
        return expr
    return relay.reshape(expr, [0 if isinstance(extent, str) else extent for extent in declared])
