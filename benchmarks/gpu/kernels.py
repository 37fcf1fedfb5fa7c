"""Lowering the benchmark's workloads, and building many kernels as one module."""

from collections.abc import Mapping

import numpy as np
import tvm
from tvm import relay
from tvm.driver import _ffi_api as driver
from tvm.relay.backend import te_compiler
from tvm.target import Target

import tvm_ext
from relay_ops.op import registered_ops
from topi_ext.attention.geometry import Heads
from topi_ext.compat import PrimFunc
from tvm_ext.testing import Sample
from tvm_ext.testing.calls import Call

from .. import workloads
from ..workloads import RAGGED, Workload
from .layers import Layer


def batched(workload: Workload, batch: int) -> Workload:
    """`workload` with `batch` times the inputs."""
    if workload["op"] in RAGGED:
        return workload | {"sequences": batch * workload["sequences"]}
    first, *rest = workload["shape"]
    return workload | {"shape": [batch * first, *rest]}


def lower(workload: Workload, target: Target, with_plugin: bool) -> PrimFunc:
    """The kernel that `relay.build` makes of `workload`, inside `enabled()` or not."""
    if workload["op"] in RAGGED:  # only shapes matter here, and the inputs take gigabytes
        column, *others = workloads.inputs(workload | {"width": 1})
        arrays = [np.broadcast_to(column, (len(column), workload["width"])), *others]
    else:
        arrays = [
            np.broadcast_to(np.zeros((), workload.get("dtype", "float32")), workload["shape"])
        ]
    mod = workloads.relay_module(workload, arrays)
    mod = tvm_ext.optimize(mod, target) if with_plugin else relay.transform.InferType()(mod)
    compiler = te_compiler.get()
    compiler.clear()  # or it would rename the kernel
    try:
        with target:
            lowered = compiler.lower(mod["main"].with_attr("Primitive", 1), target)
    finally:
        compiler.clear()
    [kernel] = lowered.funcs.functions.values()
    return kernel


def lower_layer(layer: Layer, target: Target) -> PrimFunc:
    """The kernel of one of `layers`."""
    arrays = [np.broadcast_to(np.zeros((), dtype), shape) for dtype, shape in layer["inputs"]]
    settings = layer["settings"]
    if layer["op"] == "attention":
        _, heads, _, size = arrays[0].shape
        settings = {"heads": Heads(heads, heads, size, size, size**-0.5, **settings)}
    op = registered_ops()[f"ext.{layer['op']}"]
    return Call.of(op, Sample(lambda *_, **__: None, *arrays, **settings)).lower(target)


def build(kernels: Mapping[str, PrimFunc], target: Target) -> tvm.runtime.Module:
    """One module that has each of `kernels` under its key."""
    named = {name: each.with_attr("global_symbol", name) for name, each in kernels.items()}
    return driver.tir_to_runtime({target: tvm.IRModule(named)}, target.host)
