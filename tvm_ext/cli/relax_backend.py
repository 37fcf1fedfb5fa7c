"""The commands' backend on the official ``apache-tvm``."""

import contextlib
import functools
import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import relax
from tvm.relax.frontend import onnx as frontend

from relay_ops import host, kernel
from relay_ops.host import Expr
from topi_ext.scalar import known

from ..relax import Legalize, stock
from .backend import Kernel, Library, Session, flattened, timer
from .details import describe
from .inputs import Arrays, Ids, Inputs, Offsets


def parse_target(text: str) -> Any:
    """This TVM takes JSON and tags, but no longer ``llvm -mcpu=...``, which the commands keep."""
    kind, *options = text.split() or [""]
    if not options or text.lstrip().startswith("{"):
        return tvm.target.Target(text)
    config: dict[str, Any] = {"kind": kind}
    for option in options:
        key, _, value = option.lstrip("-").partition("=")
        listed = key in ("keys", "libs", "mattr")
        config[key] = value.split(",") if listed else int(value) if value.isdecimal() else value
    return tvm.target.Target(config)


def from_onnx(model: Any, inputs: Inputs) -> "RelaxModel":
    """Import an ONNX model with Relax's own importer."""
    shapes = {name: list(each.shape) for name, each in inputs.items() if each.is_static}
    fixed = _with_extents(model, inputs)
    # The importer prints the node that it fails on, and warns of every name that it changes.
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        mod = frontend.from_onnx(fixed, shapes)
    return RelaxModel(relax.transform.DecomposeOpsForInference()(mod), list(inputs))


def _with_extents(model: Any, inputs: Inputs) -> Any:
    """A copy of `model` that declares the fixed extents: the importer takes only whole shapes."""
    copy = type(model)()
    copy.CopyFrom(model)
    for value in (each for each in copy.graph.input if each.name in inputs):
        for axis, size in zip(
            value.type.tensor_type.shape.dim, inputs[value.name].shape, strict=True
        ):
            if not isinstance(size, str):
                axis.dim_value = size
    return copy


class RelaxModel:
    """See `backend.Model`. The importer changes the inputs' names, so `names` keeps them."""

    def __init__(self, mod: tvm.IRModule, names: Sequence[str]) -> None:
        self.mod, self.names = mod, names

    def build(self, target: Any) -> Library:
        return RelaxModel(Legalize(target)(self.mod), self.names).build_stock(target)

    def build_stock(self, target: Any) -> Library:
        executable = tvm.compile(
            self.mod, target, relax_pipeline=relax.get_default_pipeline(target)
        )
        return Library(executable, "relax_vm", functools.partial(self._start, executable))

    def roles(self) -> Mapping[str, Ids | Offsets]:
        return {}

    def kernels(self, target: Any, arrays: Arrays) -> Sequence[Kernel]:
        found: dict[int, list[Any]] = {}
        for block in self.mod["main"].body.blocks:
            for call in (each.value for each in block.bindings if stock.is_readable(each.value)):
                data = host.current().type_of(call.args[0])
                if data is None or not known(*data.shape) or not (use := stock.use_of(call, data)):
                    continue
                if not (
                    stock.is_identity(use, data)
                    or any(map(relax.analysis.free_vars, call.args[1:]))
                ):
                    alone = _alone(call)
                    found.setdefault(tvm_ffi.structural_hash(alone), [alone, data, use, 0])[3] += 1
        random = np.random.default_rng(0)
        return [
            Kernel(
                use.op.label,
                describe(data.shape, use.attributes),
                f"{use.op.name}.{kernel.backend_of(target)}",
                count,
                RelaxModel(alone, ["data"]),
                {"data": random.random(data.shape).astype(data.dtype)},
            )
            for alone, data, use, count in found.values()
        ]

    def _start(self, executable: Any, arrays: Arrays) -> Session:
        machine = relax.VirtualMachine(executable, tvm.cpu())
        arguments = [tvm.runtime.tensor(arrays[name]) for name in self.names]
        outputs = flattened(machine["main"](*arguments))
        return Session(outputs, timer(machine, "main", tvm.cpu(), *arguments))


def _alone(call: Expr) -> tvm.IRModule:
    builder, data = relax.BlockBuilder(), relax.Var("data", call.args[0].ty)
    with builder.function("main", [data]):
        with builder.dataflow():
            result = builder.emit_output(relax.Call(call.op, [data, *call.args[1:]], call.attrs))
        builder.emit_func_output(result)
    return builder.get()
