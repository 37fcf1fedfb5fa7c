"""The knobs of each schedule as an AutoTVM template.

A workload is (task name, a description of each input, the attributes as strings). A record names
its knobs, so it still applies when knobs, or values of a knob, have come or gone.
"""

import contextlib
import importlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tvm import autotvm, te, tir
from tvm.target import Target

from topi_ext.builder.lowering import LoopNest
from topi_ext.compat import Tensor
from topi_ext.scalar import dims, estimate, known, product

from ... import kernel
from ...attributes import from_strings, to_strings
from ...infer_shape import Type
from ...op import Op, as_list
from . import bridge

#: Modules that a tuner's worker process imports before it builds a task.
WORKER_IMPORTS: list[str] = []

#: Takes the place of AutoTVM's "TENSOR" for an input with dynamic extents, which are None.
_DYNAMIC = "DYNAMIC"


@dataclass(frozen=True)
class Template:
    """The function of a task. It is pickled with its op, so a worker need not know the op."""

    op: Op
    schedule: LoopNest

    def __call__(self, *args: Any) -> tuple[te.Schedule, list[Tensor]]:
        *described, strings = args
        inputs = [each if isinstance(each, te.Tensor) else _dynamic(*each) for each in described]
        config = autotvm.get_config()
        for name, values in self.schedule.knobs.items():
            config.define_knob(name, list(values))
        anchor = kernel.apply(self.op, inputs, from_strings(self.op, strings or ()))
        tensors = [*inputs, *anchor.results]
        # AutoTVM insists on a count of operations; these ops are bound by the elements they move.
        config.add_flop(max(sum(estimate(product(dims(each)), 1) for each in tensors), 1))
        knobs = self.knobs(config)
        return bridge.schedule(self.op, anchor, anchor.results, Target.current(), knobs), tensors

    def knobs(self, config: Any) -> dict[str, Any]:
        """Those settings of `config` that the schedule offers."""
        given = {name: json.dumps(entity.val) for name, entity in config._entity_map.items()}
        return {
            name: value
            for name, values in self.schedule.knobs.items()
            for value in values
            if json.dumps(value) == given.get(name)
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return _in_worker, (WORKER_IMPORTS, self.op, self.schedule)


def _in_worker(modules: Sequence[str], op: Op, schedule: LoopNest) -> Template:
    for module in modules:
        importlib.import_module(module)
    return Template(op, schedule)


def _dynamic(_: str, shape: Sequence[int | None], dtype: str) -> Tensor:
    extents = [tir.SizeVar("any", "int32") if size is None else size for size in shape]
    return te.placeholder(extents, dtype)


def task_name(op: Op, backend: str) -> str:
    """The name of the AutoTVM task, and of the Relay implementation."""
    return f"{op.name}.{backend}"


def register(op: Op) -> None:
    """Register a template for each schedule of `op` that has knobs."""
    for backend, schedule in kernel.implementation_of(op).schedules.items():
        autotvm.task.task.TASK_TABLE.pop(task_name(op, backend), None)
        if isinstance(schedule, LoopNest) and schedule.knobs:
            autotvm.template(task_name(op, backend), Template(op, schedule))


def template_of(task: autotvm.task.Task) -> Template | None:
    """The template of a task of the plugin; None for any other task."""
    function = getattr(task.func, "fcustomized", None)
    return function if isinstance(function, Template) else None


def workload(
    op: Op,
    inputs: Sequence[Type],
    outputs: Type | Sequence[Type],
    attributes: Mapping[str, Any],
    target: Target,
) -> tuple[Any, ...] | None:
    """The key of this use of `op` in a tuning log; None if it cannot be tuned."""
    schedule = kernel.schedule_of(op, target)
    sized_by_data = any(op.reads_values) and not all(known(*x.shape) for x in as_list(outputs))
    if sized_by_data or not (isinstance(schedule, LoopNest) and schedule.knobs):
        return None
    # AutoTVM cannot read an empty tuple back.
    described = [*map(_describe, inputs), to_strings(op, attributes) or None]
    return task_name(op, kernel.backend_of(target)), *autotvm.task.serialize_args(described)


def _describe(tensor: Type) -> tuple[Any, ...]:
    shape = tuple(size if known(size) else None for size in tensor.shape)
    return _DYNAMIC if None in shape else "TENSOR", shape, tensor.dtype


def is_variant(one: tuple[Any, ...], other: tuple[Any, ...]) -> bool:
    """Whether two workloads of the plugin differ only in which extents they leave dynamic."""
    if (one[0], one[-1], len(one)) != (other[0], other[-1], len(other)):
        return False
    if not template_of(autotvm.task.Task(one[0], one[1:])):
        return False
    return all(
        (a[2], len(a[1])) == (b[2], len(b[1]))
        and all(x is None or y is None or x == y for x, y in zip(a[1], b[1], strict=True))
        for a, b in zip(one[1:-1], other[1:-1], strict=True)
    )


def announce(key: tuple[Any, ...]) -> None:
    """Report a workload to `autotvm.task.extract_from_program`, if that is running."""
    extraction = autotvm.task.TaskExtractEnv.current
    if extraction is not None and extraction.tracing:
        extraction.add_task(key[0], key[1:])


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Silence the warnings that a task is not tuned yet."""
    silent, autotvm.GLOBAL_SCOPE.silent = autotvm.GLOBAL_SCOPE.silent, True
    try:
        yield
    finally:
        autotvm.GLOBAL_SCOPE.silent = silent


def tuned_knobs(key: tuple[Any, ...], target: Target) -> dict[str, Any]:
    """The knobs that the log in force has for a workload. Defaults are good, so no warning."""
    with quiet():
        config = autotvm.DispatchContext.current.query(target, key)
    template = template_of(autotvm.task.Task(key[0], key[1:]))
    return {} if config.is_fallback or template is None else template.knobs(config)
