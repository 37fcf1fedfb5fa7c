"""`from_onnx`."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import onnx.inliner
import tvm
from tvm import relay
from tvm.relay.frontend.onnx import export_model

from relay_ops.relay.optimize import simplify

from .. import onnx_file
from ..dimensions import with_checked_dimensions
from . import embedding_bag, stock
from .graph import Graph
from .node import CONVERTERS


def from_onnx(
    model: Any,
    shape: Mapping[str, Sequence[Any]] | None = None,
    dtype: str | Mapping[str, str] = "float32",
    opset: int | None = None,
    freeze_params: bool = True,
    convert_config: Mapping[str, Any] | None = None,
    export_node_renamed_model_path: str | None = None,
) -> tuple[tvm.IRModule, dict[str, tvm.nd.NDArray]]:
    """Convert an ONNX model to a Relay module and its weights. The arguments are stock's.

    Parameters
    ----------
    model : An `onnx.ModelProto`, which is left unchanged, or the path of a model file.
    shape : Shapes that replace the declared ones, by input. None or `relay.Any()` is dynamic.
    dtype : Dtypes that replace the declared ones, by input. As in stock, one string has no effect.
    opset : Replaces the model's version of the standard ops.
    freeze_params : Make the weights constants. Otherwise they are parameters, and are returned.
    convert_config : Options of stock's converters, for this call only.
    export_node_renamed_model_path : A folder for a copy of the graph with every node named.
    """
    model = onnx_file.load(model, inline=False)
    if model.functions:  # one that has a converter stays a node
        model = onnx.inliner.inline_selected_functions(model, list(CONVERTERS), exclude=True)
    embedding_bag.replace_loops(model.graph)
    _drop_unused_nodes(model.graph)
    graph = Graph(_input_shapes(model, shape or {}), dtype, freeze_params, op_type_dict={})
    graph.functions = {(each.domain, each.name): each for each in model.functions}
    with stock.adapted(Graph, convert_config or {}), graph:
        mod, params = graph.from_onnx(model.graph, opset or onnx_file.opset_of(model))
    if export_node_renamed_model_path:
        export_model(export_node_renamed_model_path, model.graph)
    if freeze_params:
        mod = relay.transform.DynamicToStatic()(mod)
    declared = {name: each for name, (each, _) in onnx_file.declared_inputs(model).items()}
    return simplify(with_checked_dimensions(mod, declared)), params


def _input_shapes(model: onnx.ModelProto, given: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
    shapes: dict[str, Sequence[Any]] = {
        name: shape for name, (shape, _) in onnx_file.declared_inputs(model).items()
    }
    if unknown := sorted(set(given) - set(shapes)):
        raise ValueError(f"shape names {unknown}, but the model's inputs are {list(shapes)}")
    return {
        name: [relay.Any() if isinstance(extent, str | None) else extent for extent in shape]
        for name, shape in {**shapes, **given}.items()
    }


def _drop_unused_nodes(graph: onnx.GraphProto) -> None:
    """A node that no output needs must not stop the import."""
    needed = {output.name for output in graph.output}
    for index in reversed(range(len(graph.node))):
        node = graph.node[index]
        if needed.isdisjoint(node.output):
            del graph.node[index]
            continue
        needed.update(filter(None, node.input))
        for inner in onnx_file.subgraphs(node).values():
            for each in onnx_file.graphs_in(inner):
                needed.update(name for nested in each.node for name in nested.input if name)
                needed.update(output.name for output in each.output)
