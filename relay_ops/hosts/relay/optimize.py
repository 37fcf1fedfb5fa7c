"""The pipeline, on a Relay module."""

from collections.abc import Mapping
from typing import Any

import tvm
from tvm import relay
from tvm.relay.build_module import bind_params_by_name
from tvm.target import Target

from topi_ext.conv.methods import USUAL, Allowed

from ...graph.builder import building
from ...rewrite import pipeline
from ...workarounds.simplifier import protect
from . import reading
from .expressions import is_open
from .writing import Writer


def optimize(
    mod: Any, target: Any, params: Mapping[str, Any] | None, allowed: Allowed
) -> tvm.IRModule:
    """See `tvm_ext.optimize`."""
    mod = mod if isinstance(mod, tvm.IRModule) else tvm.IRModule.from_expr(mod)
    targets = Target.canon_multi_target(Target.target_or_current(target))
    # Which device runs an op is decided later, so the one with the fewest kernels speaks for all.
    target = max(targets, key=lambda each: {"llvm": 0, "cuda": 1}.get(each.kind.name, 2))
    mod = relay.transform.InferType()(mod)
    if params and "main" in (name.name_hint for name in mod.get_global_vars()):
        mod["main"] = bind_params_by_name(mod["main"], params)
    return _rewritten(mod, target, allowed)


def simplify(mod: tvm.IRModule) -> tvm.IRModule:
    """A typed module after the steps that need no target."""
    return _rewritten(mod, None, USUAL)


def _rewritten(mod: tvm.IRModule, target: Target | None, allowed: Allowed) -> tvm.IRModule:
    mod = relay.transform.InferType()(mod)
    for name, function in list(mod.functions.items()):
        if is_open(function):
            with building():
                graph = reading.read(function)
                graph.fills_buffers = name.name_hint == "main"
                pipeline.optimize(graph, target, allowed)
                pipeline.run(graph, [protect])
                body = Writer().write(graph.result)
            mod.update_func(name, relay.function.FunctionWithFields(function, body=body))
    return relay.transform.InferType()(mod)
