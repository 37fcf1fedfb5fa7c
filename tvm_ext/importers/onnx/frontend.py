"""An ONNX model as a graph, and as a Relay module."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx.inliner

from relay_ops.graph import nodes
from relay_ops.graph.builder import building
from relay_ops.graph.nodes import Node
from relay_ops.graph.rewriting import Graph
from relay_ops.infer_shape import NUMBERS, Type
from topi_ext.scalar import fold, known

from ...installed import expect
from .. import onnx_file
from ..modules import as_relay
from .converters import CONVERTERS
from .dtypes import constant_of
from .ops import embedding_bag
from .reader import Reader, opsets_of

#: Some exporters write these for every extent that they do not know.
_NO_NAMES = ("", "?", "None", "-1")


def from_onnx(
    model: Any,
    shape: Mapping[str, Sequence[Any]] | None = None,
    dtype: str | Mapping[str, str] = "float32",
    opset: int | None = None,
    freeze_params: bool = True,
    convert_config: Mapping[str, Any] | None = None,
    export_node_renamed_model_path: str | None = None,
) -> tuple[Any, dict[str, Any]]:
    """Convert an ONNX model to a Relay module and its weights. The arguments are stock's.

    Parameters
    ----------
    model : An `onnx.ModelProto`, which is left unchanged, or the path of a model file.
    shape : Shapes that replace the declared ones, by input. None or `relay.Any()` is dynamic.
    dtype : Dtypes that replace the declared ones, by input. As in stock, one string has no effect.
    opset : Replaces the model's version of the standard ops.
    freeze_params : Make the weights constants. Otherwise they are parameters, and are returned.
    convert_config : Options of stock's converters, none of which is used. It has no effect.
    export_node_renamed_model_path : A folder for a copy of the graph with every node named.
    """
    expect("Relay", "from_onnx")
    model, dtypes = onnx_file.load(model), dtype if isinstance(dtype, Mapping) else {}
    graph, params = graph_of(model, shape or {}, dtypes, opset, freeze_params)
    if export_node_renamed_model_path:
        from tvm.relay.frontend.onnx import export_model

        export_model(export_node_renamed_model_path, model.graph)
    return as_relay(graph, params)


def graph_of(
    model: onnx.ModelProto,
    shapes: Mapping[str, Sequence[Any]],
    dtypes: Mapping[str, str] | None = None,
    opset: int | None = None,
    freeze: bool = True,
) -> tuple[Graph, dict[str, Any]]:
    """The graph of a model, and the weights that are its last inputs. It names `model`'s nodes."""
    if model.functions:  # one that a user converts stays a node
        kept = [key for key, each in CONVERTERS.items() if not each[0].is_built_in]
        model = onnx.inliner.inline_selected_functions(model, kept, exclude=True)
    listed = _needed(embedding_bag.replace_loops(model.graph), model.graph.output)
    opsets = opsets_of(model) | ({"": opset} if opset else {})
    unfrozen: dict[Node, Node] = {}
    reader = Reader(model, unfrozen)
    reader.expect_supported(listed, opsets)
    with building():
        inputs = nodes.inputs_named(_input_types(model, shapes, dtypes or {}))
        values = {each.name: constant_of(each) for each in model.graph.initializer}
        if not freeze:
            weights = nodes.inputs_named({name: each.type for name, each in values.items()})
            unfrozen |= zip(weights, values.values(), strict=True)
        values |= {each.attributes["name"]: each for each in [*unfrozen, *inputs]}
        outputs = reader.read(model.graph, values, opsets, listed=listed)
        graph = Graph(outputs[0] if len(outputs) == 1 else nodes.pack(outputs), inputs)
    graph.inputs += [each for each in unfrozen if each.readers]
    return graph, {x.attributes["name"]: unfrozen[x].value for x in graph.inputs[len(inputs) :]}


def _input_types(
    model: onnx.ModelProto, shapes: Mapping[str, Sequence[Any]], dtypes: Mapping[str, str]
) -> dict[str, Type]:
    declared, found = onnx_file.declared_inputs(model), {}
    if unknown := sorted(set(shapes) - set(declared)):
        raise ValueError(f"shape names {unknown}, but the model's inputs are {list(declared)}")
    for name, (shape, dtype) in declared.items():
        if (dtype := str(dtypes.get(name, dtype))) not in ("bool", *NUMBERS):
            raise ValueError(f"input {name} has the element type {dtype}, which is not supported")
        given = shapes.get(name, shape)
        found[name] = Type(tuple(map(_extent, given, [*shape, *[None] * len(given)])), dtype)
    return found


def _extent(given: Any, declared: Any) -> int | str | None:
    """An int; or else the name that the caller or the model gives a dynamic extent."""
    if known(size := given.item() if isinstance(given, np.integer) else fold(given)):
        return size
    return next((n for n in (given, declared) if isinstance(n, str) and n not in _NO_NAMES), None)


def _needed(listed: Sequence[onnx.NodeProto], outputs: Sequence[Any]) -> list[onnx.NodeProto]:
    """A node that no output needs must not stop the import."""
    needed, kept = {output.name for output in outputs}, []
    for node in reversed(listed):
        if not needed.isdisjoint(node.output):
            kept.append(node)
            for each in onnx_file.nodes_in([node]):
                needed.update(filter(None, each.input))
                inner = onnx_file.subgraphs(each).values()
                needed.update(output.name for graph in inner for output in graph.output)
    return kept[::-1]
