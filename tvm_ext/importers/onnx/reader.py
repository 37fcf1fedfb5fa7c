"""The walk over a graph's nodes."""

import collections
import dataclasses
import functools
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import onnx
import tvm

from relay_ops.graph import control, nodes
from relay_ops.graph.nodes import Node
from topi_ext.compat import HAS_RELAY

from .. import tensors
from ..onnx_file import declared_shape, nodes_in, subgraphs
from . import functions, refusals
from .converters import CONVERTERS, Converter, OnnxNode
from .dtypes import constant_of
from .ops import embedding_bag

#: By name: a node, or why there is none.
Values = MutableMapping[str, Any]
#: The version of each domain.
Opsets = Mapping[str, int]
#: Each may double the graph.
_MOST_FORKS = 6


def key_of(node: onnx.NodeProto) -> tuple[str, str]:
    """The domain and op type."""
    return "" if node.domain == "ai.onnx" else node.domain, node.op_type


def opsets_of(source: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    """The versions that a model or a function imports."""
    return {"" if x.domain == "ai.onnx" else x.domain: x.version for x in source.opset_import}


def needed_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """A node that no output needs must not stop the import."""
    needed, kept = {output.name for output in graph.output}, []
    for node in reversed(embedding_bag.replace_loops(graph)):
        if not needed.isdisjoint(node.output):
            kept.append(node)
            for each in nodes_in([node]):
                needed.update(filter(None, each.input))
                needed.update(x.name for inner in subgraphs(each).values() for x in inner.output)
    return kept[::-1]


class Reader:
    """Converts the graphs of one model."""

    def __init__(self, model: onnx.ModelProto, params: Mapping[Node, Node]) -> None:
        self._functions = {(x.domain, x.name, x.overload): x for x in model.functions}
        #: How many ifs the rest of a graph is being read within.
        self._forks = 0
        self._params = params
        self._counts: collections.Counter[str] = collections.Counter()

    def expect_supported(self, listed: Sequence[onnx.NodeProto], opsets: Opsets) -> None:
        """Refuse a graph with ops that nothing converts, naming them all."""
        missing, entered, pending = set(), set(), [(listed, opsets)]
        for some, versions in pending:
            for proto in nodes_in(some):
                key, own = key_of(proto), (proto.domain, proto.op_type, proto.overload)
                if own in self._functions:
                    if own not in entered and all(x.is_built_in for x in CONVERTERS.get(key, ())):
                        function = self._functions[own]
                        pending.append((function.node, {**versions, **opsets_of(function)}))
                    entered.add(own)
                elif key not in CONVERTERS:
                    schema = functions.schema_of(*key, versions.get(key[0], 1))
                    missing |= (
                        set() if functions.is_function(schema) else {".".join(filter(None, key))}
                    )
        if missing:
            raise tvm.error.OpNotImplemented(f"unsupported ONNX ops: {', '.join(sorted(missing))}")

    def read(
        self,
        graph: onnx.GraphProto,
        values: Values,
        opsets: Opsets,
        layer: str = "",
        listed: Sequence[onnx.NodeProto] | None = None,
    ) -> list[Node]:
        """The outputs of `graph`. Within a function, all ops count as the `layer` that calls it.

        `listed` takes the place of its nodes.
        """
        declared = {each.name: each for each in [*graph.value_info, *graph.output]}
        listed = list(graph.node if listed is None else listed)
        for place, proto in enumerate(listed):
            if not proto.name and not layer:
                proto.name = f"{proto.op_type}_{self._counts[proto.op_type]}"
                self._counts[proto.op_type] += 1
            name, inputs, start = layer or proto.name, [], nodes.next_serial()
            try:
                inputs = [_value(values, each) if each else None for each in proto.input]
                results = self._convert(proto, inputs, values, opsets, name)
                if proto.op_type in ("Reshape", "Expand") and proto.output[0] in declared:
                    results = [_with_declared_extents(results[0], declared[proto.output[0]])]
                nodes.name_layer(results, start, name)
            except control.RanksDiffer:
                return self._fork(graph, listed[place:], values, opsets, layer)
            except Exception as error:
                where = f"in its {proto.op_type}" if layer else f"{proto.op_type} node {name!r}"
                raise ValueError(f"{where}: {refusals.explained(error, inputs)}") from error
            for at, output in enumerate(proto.output):
                found = results[at] if at < len(results) else None
                lack = f"output {at} of the {proto.op_type} node {name!r} is not supported"
                values[output] = lack if found is None else found
        return [_value(values, output.name) for output in graph.output]

    def _fork(
        self,
        graph: onnx.GraphProto,
        listed: Sequence[onnx.NodeProto],
        values: Values,
        opsets: Opsets,
        layer: str,
    ) -> list[Node]:
        """`listed` starts with an If whose branches differ in rank, so each gets the rest too.

        If the rest does not fit one of them, a call that takes that branch is refused.
        """
        (proto, *rest), faults = listed, dict[bool, ValueError]()
        where = f"If node {layer or proto.name!r}"
        if self._forks >= _MOST_FORKS:
            raise ValueError(f"{where}: over {_MOST_FORKS} ifs in a row have branches of two ranks")
        flag = tensors.reshape(values[proto.input[0]], [])
        bodies = {each.name == "then_branch": each.g for each in proto.attribute}

        def onward(taken: bool) -> list[Node]:
            results = self._enter(values, opsets, bodies[taken], [])
            if faults:
                fits = flag if taken else tensors.negated(flag)
                message = f"{where} takes a branch that does not fit {faults[not taken]}"
                results = [tensors.guarded(each, fits, message) for each in results]
            scope = collections.ChainMap(dict(zip(proto.output, results, strict=False)), values)
            try:
                return self.read(graph, scope, opsets, layer, rest)
            except ValueError as error:
                faults[taken] = error
                raise

        self._forks += 1
        try:
            return control.branch(flag, lambda: onward(True), lambda: onward(False))
        except ValueError as error:
            if not faults:
                raise ValueError(f"{where}: {error}") from error
            return onward(True not in faults)
        finally:
            self._forks -= 1

    def _convert(
        self,
        proto: onnx.NodeProto,
        inputs: Sequence[Any],
        values: Values,
        opsets: Opsets,
        name: str,
    ) -> list[Any]:
        """The results of the first converter that accepts the node, or else of its function."""
        key, reasons = key_of(proto), []
        opset = opsets.get(key[0], 1)
        schema = functions.schema_of(*key, opset)
        function = self._functions.get((proto.domain, proto.op_type, proto.overload))
        attributes = {
            each.name: _decoded(onnx.helper.get_attribute_value(each)) for each in proto.attribute
        }
        enter = functools.partial(self._enter, values, opsets)
        node = OnnxNode(
            proto.op_type, inputs, attributes, len(proto.output), opsets[""], self._params
        )
        node = dataclasses.replace(node, name=name, enter=enter)
        converters: Sequence[Converter] = CONVERTERS.get(key, ())
        for converter in (each for each in converters if not (function and each.is_built_in)):
            if reason := refusals.objection(converter, proto, key[0], opset):
                reasons.append(reason)
                continue
            if schema and converter.is_built_in:
                refusals.expect_form(proto, schema)
            if (results := _converted(converter, node)) is not None:
                return results
        if function is None and schema and functions.is_function(schema):
            if reason := refusals.strangers(proto, schema.attributes):
                raise ValueError(reason)
            refusals.expect_form(proto, schema)
            function = functions.definition(schema, proto, list(map(refusals.type_proto, inputs)))
        if function is None:
            raise ValueError([*reasons, "its converter declines it, and there is no other"][0])
        body, given = functions.body(function, proto), [x for x in inputs if x is not None]
        scope = {each.name: value for each, value in zip(body.input, given, strict=True)}
        listed = needed_nodes(body)
        given_back = iter(self.read(body, scope, {**opsets, **opsets_of(function)}, name, listed))
        return [next(given_back) if output else None for output in proto.output]

    def _enter(
        self, outer: Values, opsets: Opsets, graph: onnx.GraphProto, inputs: Sequence[Node]
    ) -> list[Node]:
        if len(inputs) != len(graph.input):
            raise ValueError(f"its graph takes {len(graph.input)} inputs, not {len(inputs)}")
        own = {each.name: constant_of(each) for each in graph.initializer}
        own |= {each.name: value for each, value in zip(graph.input, inputs, strict=True)}
        return self.read(graph, collections.ChainMap(own, outer), opsets)


def _converted(converter: Converter, node: OnnxNode) -> list[Any] | None:
    """On TVM 0.19, a user's converter works on Relay expressions."""
    if converter.is_built_in or not HAS_RELAY:
        result = converter.convert(node)
        return [result] if isinstance(result, Node) else result and list(result)
    from relay_ops.hosts.relay.crossing import in_relay

    def convert(inputs: Sequence[Any]) -> Any:
        pairs = zip(inputs, node.inputs, strict=True)
        params = {new: node.params[old] for new, old in pairs if old in node.params}
        return converter.convert(dataclasses.replace(node, inputs=inputs, params=params))

    return in_relay(convert, node.inputs)


def _value(values: Values, name: str) -> Node:
    found = values.get(name, f"nothing computes the value {name!r}")
    if isinstance(found, str):
        raise ValueError(found)
    return found


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_decoded, value))
    return value.decode() if isinstance(value, bytes) else value


def _with_declared_extents(result: Node, info: onnx.ValueInfoProto) -> Node:
    """The model may know extents of a shape that is computed at run time.

    A declared shape with no dynamic axis is left over from before the inputs were made dynamic.
    """
    declared = declared_shape(info)
    return tensors.assume(result, declared) if set(map(type, declared)) == {int, str} else result
