"""Reading an ONNX model and its declared inputs. It needs no TVM, so it serves Relay and Relax."""

import os
import pathlib
from collections.abc import Iterator
from typing import Any

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError

__all__ = ["declared_inputs", "declared_shape", "graphs_in", "load", "opset_of", "subgraphs"]

#: Per axis: its extent, or the name of a dynamic one ("" if it has none).
DeclaredShape = tuple[int | str, ...]


def load(source: Any, inline: bool = True) -> onnx.ModelProto:
    """A private copy of a model or model file, with its weights read; `inline` its functions."""
    if isinstance(source, str | os.PathLike):
        model = _read(pathlib.Path(source))
    elif isinstance(source, onnx.ModelProto):
        model = onnx.ModelProto()
        model.CopyFrom(source)
        if any(map(onnx.external_data_helper.uses_external_data, model.graph.initializer)):
            raise ValueError("the model's weights are in another file: give the model's path")
    else:
        raise TypeError(f"expected an onnx.ModelProto or a path, not {type(source).__name__}")
    return onnx.inliner.inline_local_functions(model) if inline and model.functions else model


def _read(path: pathlib.Path) -> onnx.ModelProto:
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except DecodeError:
        raise ValueError(f"{path} is truncated, or is not an ONNX model") from None
    # A file that is cut between two fields still parses. The opsets come after the graph.
    if not (model.graph.output and model.opset_import):
        raise ValueError(f"{path} is truncated, or is not an ONNX model")
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except (onnx.checker.ValidationError, OSError, ValueError) as error:
        raise ValueError(f"cannot read the external weights of {path}: {error}") from None
    return model


def opset_of(model: onnx.ModelProto) -> int:
    """The version of the standard ops that `model` uses."""
    return next((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), 1)


def declared_shape(value: onnx.ValueInfoProto) -> DeclaredShape:
    """The shape that a graph states for a value."""
    return tuple(
        axis.dim_value if axis.HasField("dim_value") and axis.dim_value >= 0 else axis.dim_param
        for axis in value.type.tensor_type.shape.dim
    )


def declared_inputs(model: onnx.ModelProto) -> dict[str, tuple[DeclaredShape, str]]:
    """The shape and dtype of each input. Old models also list their weights, which are left out."""
    weights = {tensor.name for tensor in model.graph.initializer}
    found = {}
    for value in (each for each in model.graph.input if each.name not in weights):
        element = value.type.tensor_type.elem_type
        if element in (onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING):
            raise ValueError(f"input {value.name} is not a tensor of numbers")
        dtype = onnx.helper.tensor_dtype_to_np_dtype(element)
        found[value.name] = declared_shape(value), str(dtype)
    return found


def subgraphs(node: onnx.NodeProto) -> dict[str, onnx.GraphProto]:
    """The branches or the body of a control-flow node, by attribute."""
    return {each.name: each.g for each in node.attribute if each.HasField("g")}


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """`graph` and all that are nested in it."""
    yield graph
    for node in graph.node:
        for inner in subgraphs(node).values():
            yield from graphs_in(inner)
