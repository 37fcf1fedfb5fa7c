"""Which of Relay's executors a runtime module is for."""

from typing import Any

import tvm

from .. import graph_executor
from ..backend import Program
from ..manifest import Manifest
from . import vm
from .tensors import view as to_numpy

__all__ = ["Tensor", "describe", "from_dlpack", "start", "to_numpy"]

Tensor, from_dlpack = tvm.nd.NDArray, tvm.nd.from_dlpack


def describe(module: Any) -> Manifest:
    """What can be told of a library without a manifest."""
    on_gpu = module._collect_from_import_tree(lambda each: "cuda" in each.type_key)
    device = "cuda" if on_gpu else "cpu"
    if module.type_key == "GraphExecutorFactory":
        return Manifest("graph", *graph_executor.Plan(module).describe(), device)
    if module.type_key == "VMExecutable":
        return Manifest("vm", *vm.describe(module), device)
    raise ValueError("it holds no model for TVM's graph executor or VM")


def start(module: Any, manifest: Manifest, device: Any) -> Program:
    """The program in a runtime module."""
    kind = graph_executor.GraphProgram if manifest.executor == "graph" else vm.VmProgram
    return kind(module, device)
