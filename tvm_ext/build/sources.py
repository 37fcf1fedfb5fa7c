"""The forms in which a model may come."""

import glob
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from .. import environment
from ..importers import onnx_file, paddle, pytorch, torch_export
from ..importers.onnx.frontend import graph_of as onnx_graph
from ..serving.signature import Spec
from .assembling import spec_of
from .native import modules

_PADDLE_SUFFIXES = (".pdmodel", ".json")


@dataclass(frozen=True)
class Source:
    """A model whose inputs are known, before it is imported with their final shapes."""

    name: str
    inputs: Sequence[Spec]
    #: Gives the model for some shapes of the inputs, with the weights as constants: a new graph,
    #: or a module if it came as one.
    convert: Callable[[Sequence[Spec]], Any]
    #: What the model declares, if anything.
    outputs: Sequence[Spec] = ()
    #: The files that it consists of.
    files: Sequence[Path] = ()
    #: The model itself, if it is an ONNX one.
    proto: onnx.ModelProto | None = None


def open_source(
    source: Any, example: Any = None, shapes: Mapping[str, Any] | None = None
) -> Source:
    """See `tvm_ext.compile`. Only PyTorch needs `shapes` this early."""
    if any(each.__module__.partition(".")[0] == "torch" for each in type(source).__mro__):
        return _from_pytorch(source, example, shapes or {})
    if example is not None:
        raise TypeError("compile: example is for PyTorch modules; fix other inputs with shapes")
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        return _from_paddle(path) if _is_paddle(path) else from_onnx(path, str(path))
    if isinstance(source, onnx.ModelProto):
        return from_onnx(source, source.graph.name or "the model")
    is_pair = isinstance(source, tuple) and len(source) == 2 and isinstance(source[1], Mapping)
    mod, params = source if is_pair else (source, {})
    if not modules.is_module(mod):
        raise TypeError(
            "compile: expected the path of an ONNX or Paddle model, an onnx.ModelProto, a TVM "
            f"module or a PyTorch model, not {type(source).__name__}"
        )
    return _from_module("the module", mod, params)


def from_onnx(given: Path | onnx.ModelProto, name: str) -> Source:
    """An ONNX model, or its file."""
    files = [given] if isinstance(given, Path) else []
    model = onnx_file.load(given, files.append)
    declared = onnx_file.declared_inputs(model)
    ranked = {each.name for each in model.graph.input if each.type.tensor_type.HasField("shape")}
    inputs = [
        Spec(k, dtype, shape if k in ranked else None) for k, (shape, dtype) in declared.items()
    ]
    outputs = [Spec(each.name, None, onnx_file.declared_shape(each)) for each in model.graph.output]

    def convert(fixed: Sequence[Spec]) -> Any:
        return onnx_graph(model, {each.name: each.shape for each in fixed})[0]

    return Source(name, inputs, convert, outputs, files, model)


def _from_module(name: str, given: Any, params: Mapping[str, Any]) -> Source:
    mod = modules.from_module(given, params)
    inputs = modules.inputs_of(mod)
    names = [each.name for each in inputs]
    if twice := sorted({each for each in names if names.count(each) > 1}):
        raise ValueError(f"compile: several inputs are named {twice[0]}")

    def convert(fixed: Sequence[Spec]) -> Any:
        return mod if list(fixed) == inputs else modules.with_shapes(mod, fixed)

    return Source(name, inputs, convert)


def _is_paddle(path: Path) -> bool:
    """A model file, the folder that holds one, or its name without the suffix."""
    if path.is_dir() or path.suffix.lower() in _PADDLE_SUFFIXES:
        return True
    beside = () if path.exists() else path.parent.glob(f"{glob.escape(path.name)}.*")
    return any(each.name[len(path.name) :].lower() in _PADDLE_SUFFIXES for each in beside)


def _from_paddle(path: Path) -> Source:
    def imported(fixed: Sequence[Spec]) -> Any:
        shapes = {s.name: [e if isinstance(e, int) else -1 for e in s.shape] for s in fixed}
        return paddle.graph_of(path, shapes)[0]

    inputs = [spec_of(each.attributes["name"], each.type) for each in imported([]).inputs]
    folder = path if path.is_dir() else path.parent
    stem = "" if path.is_dir() else path.stem if path.exists() else path.name
    files = [
        each
        for each in folder.glob(f"{glob.escape(stem)}*")
        if each.suffix.lower() in (*_PADDLE_SUFFIXES, ".pdiparams") and stem in ("", each.stem)
    ]
    return Source(str(path), inputs, imported, (), files)


def _from_pytorch(model: Any, example: Any, shapes: Mapping[str, Any]) -> Source:
    import torch

    name = getattr(model, "original_name", type(model).__name__)
    if not isinstance(model, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        return from_onnx(torch_export.to_onnx(model, example, shapes, pytorch.KEPT), name)
    environment.require("Relay", "a traced module")
    with modules.quietly():
        imported = pytorch.from_pytorch(model, pytorch.traced_inputs(model, example))
    return _from_module(name, *imported)
