"""The forms in which a model may come."""

import glob
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from .. import environment
from ..importers import onnx_file, torch_export
from . import backend
from .signature import Spec

_PADDLE_SUFFIXES = (".pdmodel", ".json")


@dataclass(frozen=True)
class Source:
    """A model whose inputs are known, before it is imported with their final shapes."""

    name: str
    inputs: Sequence[Spec]
    #: Gives the module for some shapes of the inputs, with the weights as constants.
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
    if not backend.part("build").is_module(mod):
        raise TypeError(
            "compile: expected the path of an ONNX or Paddle model, an onnx.ModelProto, a TVM "
            f"module or a PyTorch model, not {type(source).__name__}"
        )
    return _from_module("the module", mod, params)


def from_onnx(given: Path | onnx.ModelProto, name: str) -> Source:
    """An ONNX model, or its file."""
    files = [given] if isinstance(given, Path) else []
    model = onnx_file.load(given, environment.installed_ir() != "Relay", files.append)
    declared = onnx_file.declared_inputs(model)
    ranked = {each.name for each in model.graph.input if each.type.tensor_type.HasField("shape")}
    inputs = [
        Spec(k, dtype, shape if k in ranked else None) for k, (shape, dtype) in declared.items()
    ]
    outputs = [Spec(each.name, None, onnx_file.declared_shape(each)) for each in model.graph.output]

    def convert(fixed: Sequence[Spec]) -> Any:
        return backend.part("build").from_onnx(model, fixed)

    return Source(name, inputs, convert, outputs, files, model)


def _from_module(name: str, given: Any, params: Mapping[str, Any]) -> Source:
    builder = backend.part("build")
    mod = builder.from_module(given, params)
    inputs = builder.inputs_of(mod)
    names = [each.name for each in inputs]
    if twice := sorted({each for each in names if names.count(each) > 1}):
        raise ValueError(f"compile: several inputs are named {twice[0]}")

    def convert(fixed: Sequence[Spec]) -> Any:
        return mod if list(fixed) == inputs else builder.with_shapes(mod, fixed)

    return Source(name, inputs, convert)


def _is_paddle(path: Path) -> bool:
    """A model file, the folder that holds one, or its name without the suffix."""
    if path.is_dir() or path.suffix.lower() in _PADDLE_SUFFIXES:
        return True
    beside = () if path.exists() else path.parent.glob(f"{glob.escape(path.name)}.*")
    return any(each.name[len(path.name) :].lower() in _PADDLE_SUFFIXES for each in beside)


def _from_paddle(path: Path) -> Source:
    environment.require("Relay", "a Paddle model")
    from ..importers.paddle import from_paddle

    builder = backend.part("build")

    def imported(fixed: Sequence[Spec]) -> Any:
        shapes = {s.name: [e if isinstance(e, int) else -1 for e in s.shape] for s in fixed}
        with builder.quietly():
            return builder.from_module(*from_paddle(path, shapes))

    mod = imported([])
    inputs = builder.inputs_of(mod)
    folder = path if path.is_dir() else path.parent
    stem = "" if path.is_dir() else path.stem if path.exists() else path.name
    files = [
        each
        for each in folder.glob(f"{glob.escape(stem)}*")
        if each.suffix.lower() in (*_PADDLE_SUFFIXES, ".pdiparams") and stem in ("", each.stem)
    ]
    return Source(
        str(path),
        inputs,
        lambda fixed: mod if list(fixed) == inputs else imported(fixed),
        (),
        files,
    )


def _from_pytorch(model: Any, example: Any, shapes: Mapping[str, Any]) -> Source:
    import torch

    name = getattr(model, "original_name", type(model).__name__)
    is_trace = isinstance(model, torch.jit.ScriptModule | torch.jit.ScriptFunction)
    if not is_trace and environment.installed_ir() != "Relay":
        return from_onnx(torch_export.to_onnx(model, example, shapes), name)
    environment.require("Relay", "a traced module")
    from ..importers import pytorch

    if not is_trace:
        return from_onnx(torch_export.to_onnx(model, example, shapes, pytorch.KEPT), name)
    with backend.part("build").quietly():
        imported = pytorch.from_pytorch(model, pytorch.traced_inputs(model, example))
    return _from_module(name, *imported)
