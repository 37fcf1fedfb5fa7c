"""What the commands need from a TVM. One module serves Relay, and another Relax."""

import argparse
import contextlib
import importlib
import pathlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from .. import environment
from ..importers import onnx_file
from . import network
from .inputs import Arrays, Ids, Input, Inputs, Offsets


@dataclass(frozen=True)
class Session:
    """A compiled model that has run on its inputs."""

    outputs: Sequence[np.ndarray]
    #: Runs it for a moment, and gives the microseconds of one run.
    time: Callable[[], float]


@dataclass(frozen=True)
class Library:
    """A compiled model, and which executor loads it: "graph", "vm" or "relax_vm"."""

    module: Any
    executor: str
    #: Runs it on this CPU.
    start: Callable[[Arrays], Session]


@dataclass(frozen=True)
class Kernel:
    """One of a model's ops as a model of its own, in the layout that it has in the whole."""

    op: str
    detail: str
    implementation: str
    count: int
    model: "Model"
    #: Its inputs, in order.
    arguments: Arrays


class Model(Protocol):
    """An imported model."""

    def build(self, target: Any) -> Library:
        """Compile with the plugin's kernels."""

    def build_stock(self, target: Any) -> Library:
        """Compile with stock's; NotImplementedError if stock cannot express the model."""

    def roles(self) -> Mapping[str, Ids | Offsets]:
        """The integer inputs that must hold ids or offsets."""

    def kernels(self, target: Any, arrays: Arrays) -> Sequence[Kernel]:
        """The distinct ops that the last `build` gave the plugin's kernels."""


class Source:
    """The model that a command names, before it is imported with its final shapes."""

    def __init__(self, path: pathlib.Path | None) -> None:
        self.name = str(path) if path else "the built-in network"
        self._paddle = path if path and (path.suffix == ".pdmodel" or path.is_dir()) else None
        if self._paddle:
            environment.require("Relay", "a Paddle model")
            self.inputs: Inputs = _backend().from_paddle(self._paddle, {}).inputs
        else:
            self._onnx = onnx_file.load(
                path or network.built_in(), environment.installed_ir() != "Relay"
            )
            declared = onnx_file.declared_inputs(self._onnx)
            self.inputs = {name: Input(*each) for name, each in declared.items()}

    def load(self, inputs: Inputs) -> Model:
        """Import the model with the shapes of `inputs`."""
        if self._paddle:
            return _backend().from_paddle(self._paddle, inputs)
        return _backend().from_onnx(self._onnx, inputs)


def _backend() -> Any:
    environment.require(None, "tvm-ext")
    return importlib.import_module(
        f"{__package__}.{str(environment.installed_ir()).lower()}_backend"
    )


def target_of(text: str | None) -> Any:
    """The target that `text` describes; by default, this CPU."""
    backend = _backend()
    import tvm

    if text is None:
        return tvm.target.Target({"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()})
    return backend.parse_target(text)


def tuning_log(options: argparse.Namespace) -> contextlib.AbstractContextManager[Any]:
    """A block in which builds use the records of ``--log``."""
    if options.log is None:
        return contextlib.nullcontext()
    environment.require("Relay", "--log")
    if not options.log.is_file():
        raise FileNotFoundError(f"there is no tuning log at {options.log}")
    return importlib.import_module("tvm_ext.tuning").apply_log(options.log)


def timer(module: Any, function: str, device: Any, *args: Any) -> Callable[[], float]:
    """A `Session.time` for a function of a runtime module."""
    evaluate = module.time_evaluator(function, device, number=1, min_repeat_ms=20)
    return lambda: evaluate(*args).mean * 1e6


def flattened(result: Any) -> list[np.ndarray]:
    """The arrays in what a VM returns."""
    if hasattr(result, "numpy"):
        return [result.numpy()]
    if isinstance(result, int):  # an extent of a shape
        return [np.array(result)]
    return [array for field in result for array in flattened(field)]


def expect_writable(path: pathlib.Path | None) -> None:
    """Refuse an output file before the work, not after it."""
    if path and (path.is_dir() or not path.parent.is_dir()):
        cause = "it is a folder" if path.is_dir() else f"there is no folder {path.parent}"
        raise ValueError(f"cannot write {path}: {cause}")
