"""See `baseline`: on the official ``apache-tvm``."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import relax

from relay_ops import host, kernel
from relay_ops.graph.nodes import Builder, Node
from relay_ops.host import Expr
from relay_ops.hosts.relax import translate
from relay_ops.hosts.relax.legalize import Legalize
from relay_ops.op import registered_ops
from relay_ops.rewrite import adopt, pools
from topi_ext.scalar import known

from .baseline import Use, is_timed_alone
from .details import describe


def stock_module(mod: tvm.IRModule, proto: Any) -> tvm.IRModule:
    """Relax's importer emits stock's ops alone."""
    return mod


def sample_values(mod: tvm.IRModule, seed: int) -> dict[str, np.ndarray]:
    """None of those ops declares its inputs."""
    return {}


class Uses:
    """Finds the calls that the plugin takes over in an imported module."""

    watching = contextlib.nullcontext

    def __init__(self, mod: tvm.IRModule, target: Any) -> None:
        self._mod, self._target = mod, target

    def distinct(self, arrays: Mapping[str, np.ndarray]) -> list[Use]:
        """Each use, on random data."""
        found: dict[int, list[Any]] = {}
        with host.using(Builder(translate.infer_foreign)):
            for block in self._mod["main"].body.blocks:
                for node in translate.read(self._mod, block)[0].nodes():
                    if (ours := _adopted(node)) and _has_row(ours):
                        alone = _alone(node.source)
                        found.setdefault(tvm_ffi.structural_hash(alone), [alone, ours, 0])[2] += 1
        random = np.random.default_rng(0)
        return [
            Use(
                registered_ops()[ours.op].label,
                describe(ours.inputs[0].shape, ours.attributes),
                f"{ours.op}.{kernel.backend_of(self._target)}",
                count,
                Legalize(self._target)(alone),
                alone,
                [random.random(ours.inputs[0].shape).astype(ours.inputs[0].dtype)],
            )
            for alone, ours, count in found.values()
        ]


def _has_row(node: Node) -> bool:
    return node.op in registered_ops() and is_timed_alone(registered_ops()[node.op])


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
