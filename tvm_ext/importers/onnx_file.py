"""Reading an ONNX model and its declared inputs."""

import os
import pathlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper as external

#: Per axis: its extent, or the name of a dynamic one ("" if it has none).
DeclaredShape = tuple[int | str, ...]


def load(
    source: Any, reading: Callable[[pathlib.Path], object] = lambda _: None
) -> onnx.ModelProto:
    """A private copy of a model or model file, with its weights read.

    `reading` is told of each other file that holds weights.
    """
    if isinstance(source, str | os.PathLike):
        model = _read(pathlib.Path(source), reading)
    elif isinstance(source, onnx.ModelProto):
        model = onnx.ModelProto()
        model.CopyFrom(source)
        if any(map(external.uses_external_data, external._get_all_tensors(model))):
            raise ValueError("the model's weights are in another file: give the model's path")
    else:
        raise TypeError(f"expected an onnx.ModelProto or a path, not {type(source).__name__}")
    return model


def _read(path: pathlib.Path, reading: Callable[[pathlib.Path], object]) -> onnx.ModelProto:
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except DecodeError:
        raise ValueError(f"{path} is truncated, or is not an ONNX model") from None
    # A file that is cut between two fields still parses. The opsets come after the graph.
    if not (model.graph.output and model.opset_import):
        raise ValueError(f"{path} is truncated, or is not an ONNX model")
    files: dict[str, pathlib.Path] = {}
    try:
        for tensor in filter(external.uses_external_data, external._get_all_tensors(model)):
            place = external.ExternalDataInfo(tensor)
            if place.location not in files:
                files[place.location] = _weights_file(path, place.location)
                reading(files[place.location])
            _read_tensor(tensor, files[place.location], place.offset or 0, place.length)
    except (OSError, ValueError) as error:
        raise ValueError(f"cannot read the external weights of {path}: {error}") from None
    return model


def _weights_file(model: pathlib.Path, location: str) -> pathlib.Path:
    """onnx refuses all links, lest a model read any file. A download cache consists of them.

    So links may lead anywhere in the folder that holds both the model's name and its contents, and
    into the `blobs` beside that folder, which Hugging Face's repositories share.
    """
    if os.path.isabs(location) or ".." in pathlib.PurePath(location).parts:
        raise ValueError(f"{location} lies outside the model's folder")
    found = (model.parent / location).resolve(strict=True)
    home = pathlib.Path(os.path.commonpath([model.parent.resolve(), model.resolve()]))
    if not (found.is_relative_to(home) or found.is_relative_to(home.parent / "blobs")):
        raise ValueError(f"{location} is a link that leads out of {home}; put the file there")
    if not found.is_file():
        raise ValueError(f"{location} is not a file")
    return found


def _read_tensor(
    tensor: onnx.TensorProto, path: pathlib.Path, offset: int, length: int | None
) -> None:
    if min(offset, length or 0) < 0 or offset + (length or 0) > path.stat().st_size:
        raise ValueError(f"{path} is too short to hold {tensor.name}")
    with path.open("rb") as file:
        file.seek(offset)
        tensor.raw_data = file.read(-1 if length is None else length)
    tensor.data_location = onnx.TensorProto.DEFAULT
    del tensor.external_data[:]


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


def nodes_in(listed: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """Some nodes, and all that are nested in them."""
    for node in listed:
        yield node
        for inner in subgraphs(node).values():
            yield from nodes_in(inner.node)


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """`graph` and all that are nested in it."""
    yield graph
    for node in graph.node:
        for inner in subgraphs(node).values():
            yield from graphs_in(inner)
