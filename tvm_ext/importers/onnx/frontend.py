"""An ONNX model as a graph, and as a Relay module."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from relay_ops.graph import names, nodes
from relay_ops.graph.builder import building
from relay_ops.graph.nodes import Node
from relay_ops.graph.rewriting import Graph
from relay_ops.infer_shape import NUMBERS, Type
from topi_ext.scalar import fold, known

from ...installed import expect
from .. import onnx_file
from ..modules import as_relay
from ..recipes import lists
from .dtypes import constant_of, expect_whole_bytes
from .reader import Reader, needed_nodes, opsets_of

#: Some exporters write these for every extent that they do not know.
_NO_NAMES = ("", "?", "None", "-1")
#: No shape follows from the values of a larger constant.
_LARGEST_SETTING = 1024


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
    listed = needed_nodes(model.graph)
    opsets = {"": 1} | opsets_of(model) | ({"": opset} if opset else {})
    Reader(model, {}).expect_supported(listed, opsets)
    with building():
        constants = {each.name: constant_of(each) for each in model.graph.initializer}
    for each in model.graph.output:
        expect_whole_bytes(each)

    def read(types: Mapping[str, Type], free: Mapping[str, Node], params: Any) -> Graph:
        """The weights in `free` are inputs."""
        inputs = nodes.inputs_named(types)
        weights = nodes.inputs_named({name: each.type for name, each in free.items()})
        params |= zip(weights, free.values(), strict=True)
        values = {name: nodes.copy_of(each) for name, each in constants.items()}
        values |= {each.attributes["name"]: each for each in [*weights, *inputs]}
        outputs = Reader(model, params).read(model.graph, values, opsets, listed=listed)
        if any(map(lists.is_list, outputs)):
            raise ValueError("an output that is a sequence of dynamic length is not supported")
        return Graph(outputs[0] if len(outputs) == 1 else nodes.pack(outputs), inputs)

    large = {k: x for k, x in constants.items() if math.prod(x.shape) > _LARGEST_SETTING}
    # One length serves the caches of all layers.
    caches = {
        x for node in listed if node.op_type == "GroupQueryAttention" for x in node.input[3:5]
    }
    declared = _input_types(model, shapes, dtypes or {})
    types = names.relied_on(declared, lambda x: read(x, large, {}), caches)
    unfrozen: dict[Node, Node] = {}
    with building():
        graph = read(types, {} if freeze else constants, unfrozen)
    used = {each: weight for each, weight in unfrozen.items() if each.readers}
    graph.inputs += used
    return graph, {each.attributes["name"]: weight.value for each, weight in used.items()}


def _input_types(
    model: onnx.ModelProto, shapes: Mapping[str, Sequence[Any]], dtypes: Mapping[str, str]
) -> dict[str, Type]:
    declared, found = onnx_file.declared_inputs(model), {}
    for option, named in (("shape", shapes), ("dtype", dtypes)):
        if unknown := sorted(set(named) - set(declared)):
            raise ValueError(
                f"{option} names {unknown}, but the model's inputs are {list(declared)}"
            )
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
