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
from relay_ops.op import registered_ops
from relay_ops.passes import adopt, pools
from relay_ops.passes.nodes import Builder, Node
from topi_ext.builder.scalar import known

from ..relax import Legalize, translate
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
        with host.using(Builder(translate.infer_foreign)):
            for block in self.mod["main"].body.blocks:
                for node in translate.read(self.mod, block)[0].nodes():
                    if ours := _adopted(node):
                        alone = _alone(node.source)
                        found.setdefault(tvm_ffi.structural_hash(alone), [alone, ours, 0])[2] += 1
        random = np.random.default_rng(0)
        return [
            Kernel(
                registered_ops()[ours.op].label,
                describe(ours.inputs[0].shape, ours.attributes),
                f"{ours.op}.{kernel.backend_of(target)}",
                count,
                RelaxModel(alone, ["data"]),
                {"data": random.random(ours.inputs[0].shape).astype(ours.inputs[0].dtype)},
            )
            for alone, ours, count in found.values()
        ]

    def _start(self, executable: Any, arrays: Arrays) -> Session:
        machine = relax.VirtualMachine(executable, tvm.cpu())
        arguments = [tvm.runtime.tensor(arrays[name]) for name in self.names]
        outputs = flattened(machine["main"](*arguments))
        return Session(outputs, timer(machine, "main", tvm.cpu(), *arguments))


def _adopted(node: Node) -> Node | None:
    """The plugin's form of a stock call on static shapes."""
    for rule in (pools.find_global_pool, *adopt.RULES):
        if (
            node.op in (rule.ops or ())
            and known(*node.inputs[0].shape)
            and (ours := rule.apply(node))
        ):
            return ours.inputs[0] if ours.op == "squeeze" else ours
    return None


def _alone(call: Expr) -> tvm.IRModule:
    builder, data = relax.BlockBuilder(), relax.Var("data", call.args[0].ty)
    with builder.function("main", [data]):
        with builder.dataflow():
            result = builder.emit_output(relax.Call(call.op, [data, *call.args[1:]], call.attrs))
        builder.emit_func_output(result)
    return builder.get()
