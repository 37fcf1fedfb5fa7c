"""Finding the tasks of a model."""

import dataclasses
from typing import Any

import tvm
from tvm import autotvm, relay
from tvm.autotvm.task import Task

from relay_ops.attributes import from_strings
from relay_ops.hosts.relay.optimize import optimize
from relay_ops.hosts.relay.templates import quiet, template_of
from relay_ops.ops.conv.packed import packed_conv_op, packed_matmul_op
from relay_ops.workarounds.autotvm_features import is_static
from topi_ext.conv.layers import Layer
from topi_ext.conv.methods import USUAL, Allowed


def plugin_tasks(
    mod: tvm.IRModule, target: tvm.target.Target, allowed: Allowed = USUAL
) -> list[Task]:
    """The tasks of the plugin's ops and of the stock ops that `enabled` takes over.

    AutoTVM's own extraction leaves layouts alone. At ``opt_level=3`` a pool after a convolution
    sees another layout, and so is another task; that is the one found here.
    """
    found = _extract(mod, target, allowed, alter_layout=True)
    return [autotvm.task.create(*key, target) for key in found if template_of(Task(*key))]


def stock_tasks(
    mod: tvm.IRModule, target: tvm.target.Target, allowed: Allowed = USUAL
) -> list[Task]:
    """The other tasks, such as convolutions. AutoTVM cannot measure those with dynamic shapes."""
    found = _extract(mod, target, allowed, alter_layout=False)
    keys = [key for key in found if not template_of(Task(*key)) and is_static(key[1])]
    with quiet():
        return [autotvm.task.create(*key, target) for key in keys]


def _extract(
    mod: tvm.IRModule, target: tvm.target.Target, allowed: Allowed, alter_layout: bool
) -> list[tuple[str, tuple[Any, ...]]]:
    """Unlike ``extract_from_program`` this lowers on the calling thread, so errors are not lost."""
    extraction = autotvm.task.TaskExtractEnv.get()
    extraction.reset()
    disabled = [] if alter_layout else ["AlterOpLayout"]
    mod = optimize(mod, target, None, allowed)
    relay.backend.te_compiler.get().clear()
    with quiet(), extraction, tvm.transform.PassContext(3, disabled_pass=disabled):
        relay.vm.VMCompiler().lower(mod, target)
    relay.backend.te_compiler.get().clear()
    return list(dict.fromkeys(extraction.get_tasks()))


def _attributes(task: Task) -> dict[str, Any]:
    template = template_of(task)
    return dict(from_strings(template.op, task.args[-1] or ())) if template else {}


def layers_of(task: Task) -> list[Layer]:
    """Those that it computes, if it is a packed op."""
    template = template_of(task)
    if template is None or template.op not in (packed_conv_op, packed_matmul_op):
        return []
    return [Layer(*each) for each in _attributes(task)["layers"]]


def label(task: Task) -> str:
    """A line that tells `task` from the others."""
    tensors, others = [], [] if template_of(task) is None else _described(task)
    for argument in task.args:
        if isinstance(argument, tuple) and argument[:1] in (("TENSOR",), ("DYNAMIC",)):
            extents = ("?" if size is None else str(size) for size in argument[1])
            tensors.append(f"{argument[2]}[{','.join(extents)}]")
        elif not template_of(task):
            others.append(str(argument).replace(" ", ""))
    return " ".join([task.name, *tensors, *others])


def _described(task: Task) -> list[str]:
    """The attributes of a task of the plugin that are set, with the fields of each record."""
    if layers := layers_of(task):
        return [", then ".join(layer.description for layer in layers)]
    found: dict[str, Any] = {}
    for name, value in _attributes(task).items():
        found |= vars(value) if dataclasses.is_dataclass(value) else {name: value}
    texts = {k: "x".join(map(str, x)) if isinstance(x, tuple) else x for k, x in found.items() if x}
    return [f"{name}={text}" for name, text in texts.items()]
