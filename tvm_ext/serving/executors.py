"""Which of TVM's executors a runtime module is for."""

from typing import Any

from topi_ext.compat import HAS_RELAY

from . import relax_vm
from .backend import Program
from .manifest import Manifest

if HAS_RELAY:
    from . import graph_executor, relay_vm


def describe(module: Any) -> Manifest:
    """What can be told of a library without a manifest."""

    def kind_of(each: Any) -> str:
        return str(each.type_key if HAS_RELAY else each.kind)

    on_gpu = module._collect_from_import_tree(lambda each: "cuda" in kind_of(each))
    device = "cuda" if on_gpu else "cpu"
    if kind_of(module) == "GraphExecutorFactory":
        return Manifest("graph", *graph_executor.Plan(module).describe(), device)
    if kind_of(module) == "VMExecutable":
        return Manifest("vm", *relay_vm.describe(module), device)
    if module.implements_function("vm_load_executable"):
        return Manifest("relax_vm", relax_vm.inputs_of(module), [], device)
    raise ValueError("it holds no model for TVM's graph executor or VM")


def start(module: Any, manifest: Manifest, device: Any) -> Program:
    """The program in a runtime module."""
    if manifest.executor == "relax_vm":
        return relax_vm.RelaxProgram(module, manifest, device)
    kind = graph_executor.GraphProgram if manifest.executor == "graph" else relay_vm.VmProgram
    return kind(module, device)
