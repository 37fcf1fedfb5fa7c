"""`from_onnx`."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import onnx.inliner
import tvm
from tvm import relay
from tvm.relay.frontend.onnx import export_model

from relay_ops.hosts.relay.optimize import simplify
from relay_ops.infer_shape import NUMBERS

from .. import lookups, onnx_file
from ..dimensions import with_checked_dimensions
from . import stock
from .converters import CONVERTERS
from .dtypes import constant_of
from .ops import embedding_bag
from .reader import Reader, opsets_of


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
    if model.functions:  # one that a user converts stays a node
        kept = [key for key, each in CONVERTERS.items() if not each[0].is_built_in]
        model = onnx.inliner.inline_selected_functions(model, kept, exclude=True)
    embedding_bag.replace_loops(model.graph)
    _drop_unused_nodes(model.graph)
    opsets = opsets_of(model) | ({"": opset} if opset else {})
    params: dict[str, tvm.nd.NDArray] = {}
    reader = Reader(model, params)
    reader.expect_supported(model.graph, opsets)
    inputs = _inputs(model, shape or {}, dtype if isinstance(dtype, Mapping) else {})
    weights = {tensor.name: constant_of(tensor) for tensor in model.graph.initializer}
    if not freeze_params:
        params |= {name: each.data for name, each in weights.items()}
        weights = {k: relay.var(k, shape=v.shape, dtype=v.dtype) for k, v in params.items()}
    with stock.configured(convert_config or {}), lookups.remembering():
        outputs = reader.read(model.graph, weights | inputs, opsets)
    if export_node_renamed_model_path:
        export_model(export_node_renamed_model_path, model.graph)
    body = outputs[0] if len(outputs) == 1 else relay.Tuple(outputs)
    used = set(relay.analysis.free_vars(body)) if params else set()
    params = {name: value for name, value in params.items() if weights[name] in used}
    function = relay.Function([*inputs.values(), *(weights[name] for name in params)], body)
    declared = {name: each for name, (each, _) in onnx_file.declared_inputs(model).items()}
    return simplify(with_checked_dimensions(tvm.IRModule.from_expr(function), declared)), params


def _inputs(
    model: onnx.ModelProto, shapes: Mapping[str, Sequence[Any]], dtypes: Mapping[str, str]
) -> dict[str, relay.Var]:
    declared, found = onnx_file.declared_inputs(model), {}
    if unknown := sorted(set(shapes) - set(declared)):
        raise ValueError(f"shape names {unknown}, but the model's inputs are {list(declared)}")
    for name, (shape, dtype) in declared.items():
        if (dtype := str(dtypes.get(name, dtype))) not in ("bool", *NUMBERS):
            raise ValueError(f"input {name} has the element type {dtype}, which is not supported")
        extents = [relay.Any() if isinstance(n, str | None) else n for n in shapes.get(name, shape)]
        found[name] = relay.var(name, shape=extents, dtype=dtype)
    return found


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
