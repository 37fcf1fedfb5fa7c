"""Finding the tasks of a model."""

from collections.abc import Mapping
from typing import Any

import tvm
from tvm import autotvm, relay
from tvm.autotvm.task import Task

from relay_ops.hosts.relay.optimize import optimize
from relay_ops.hosts.relay.templates import quiet, template_of
from relay_ops.workarounds.autotvm_features import is_static

Params = Mapping[str, Any] | None


def plugin_tasks(
    mod: tvm.IRModule, target: tvm.target.Target, params: Params, winograd: bool = True
) -> list[Task]:
    """The tasks of the plugin's ops and of the stock ops that `enabled` takes over.

    AutoTVM's own extraction leaves layouts alone. At ``opt_level=3`` a pool after a convolution
    sees another layout, and so is another task; that is the one found here.
    """
    found = _extract(mod, target, params, winograd, alter_layout=True)
    return [autotvm.task.create(*key, target) for key in found if template_of(Task(*key))]


def stock_tasks(
    mod: tvm.IRModule, target: tvm.target.Target, params: Params, winograd: bool = True
) -> list[Task]:
    """The other tasks, such as convolutions. AutoTVM cannot measure those with dynamic shapes."""
    found = _extract(mod, target, params, winograd, alter_layout=False)
    keys = [key for key in found if not template_of(Task(*key)) and is_static(key[1])]
    with quiet():
        return [autotvm.task.create(*key, target) for key in keys]


def _extract(
    mod: tvm.IRModule, target: tvm.target.Target, params: Params, winograd: bool, alter_layout: bool
) -> list[tuple[str, tuple[Any, ...]]]:
    """Unlike ``extract_from_program`` this lowers on the calling thread, so errors are not lost."""
    extraction = autotvm.task.TaskExtractEnv.get()
    extraction.reset()
    disabled = [] if alter_layout else ["AlterOpLayout"]
    mod = optimize(mod, target, params, winograd=winograd)
    relay.backend.te_compiler.get().clear()
    with quiet(), extraction, tvm.transform.PassContext(3, disabled_pass=disabled):
        relay.vm.VMCompiler().lower(mod, target)
    relay.backend.te_compiler.get().clear()
    return list(dict.fromkeys(extraction.get_tasks()))


def label(task: Task) -> str:
    """A line that tells `task` from the others."""
    tensors, others = [], []
    for argument in task.args:
        if isinstance(argument, tuple) and argument[:1] in (("TENSOR",), ("DYNAMIC",)):
            extents = ("?" if size is None else str(size) for size in argument[1])
            tensors.append(f"{argument[2]}[{','.join(extents)}]")
        elif template_of(task):
            others += [f"{name}={value}" for name, value in argument or ()]
        else:
            others.append(str(argument))
    return " ".join([task.name, *tensors, *(each.replace(" ", "") for each in others)])
