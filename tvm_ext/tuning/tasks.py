"""Finding the tasks of a model."""

from collections.abc import Mapping
from typing import Any

import tvm
from tvm import autotvm, relay
from tvm.autotvm.task import Task

from relay_ops.relay.scope import enabled
from relay_ops.relay.templates import quiet, template_of

Params = Mapping[str, Any] | None


def plugin_tasks(mod: tvm.IRModule, target: tvm.target.Target, params: Params) -> list[Task]:
    """The tasks of the plugin's ops and of the stock ops that `enabled` takes over.

    AutoTVM's own extraction leaves layouts alone. At ``opt_level=3`` a pool behind a convolution
    sees another layout, and so is another task; both are found here.
    """
    found = _extract(mod, target, params, alter_layout=True)
    found += _extract(mod, target, params, alter_layout=False)
    ours = [key for key in dict.fromkeys(found) if template_of(Task(*key))]
    return [autotvm.task.create(*key, target) for key in ours]


def stock_tasks(mod: tvm.IRModule, target: tvm.target.Target, params: Params) -> list[Task]:
    """The other tasks, such as convolutions."""
    found = _extract(mod, target, params, alter_layout=False)
    with quiet():
        tasks = [autotvm.task.create(*key, target) for key in found if not template_of(Task(*key))]
    return [task for task in tasks if all(map(_is_static, task.args))]


def _is_static(argument: Any) -> bool:
    if isinstance(argument, tuple):
        return all(map(_is_static, argument))
    return not isinstance(argument, tvm.tir.PrimExpr)


def _extract(
    mod: tvm.IRModule, target: tvm.target.Target, params: Params, alter_layout: bool
) -> list[tuple[str, tuple[Any, ...]]]:
    """Unlike ``extract_from_program`` this lowers on the calling thread, so errors are not lost."""
    extraction = autotvm.task.TaskExtractEnv.get()
    extraction.reset()
    disabled = [] if alter_layout else ["AlterOpLayout"]
    compiler = relay.vm.VMCompiler()
    compiler.set_params(params or {})
    relay.backend.te_compiler.get().clear()
    with quiet(), enabled(), extraction, tvm.transform.PassContext(3, disabled_pass=disabled):
        compiler.lower(mod, target)
    relay.backend.te_compiler.get().clear()
    return list(extraction.get_tasks())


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
