"""`tune`: shares a budget between a model's layers and its other ops, and checks the result."""

import contextlib
from collections.abc import Mapping
from typing import Any

import tvm

from relay_ops import kernel
from relay_ops.op import registered_ops
from topi_ext.builder.lowering import LoopNest
from topi_ext.compat import HAS_RELAY
from topi_ext.conv.methods import Allowed
from topi_ext.targets.cpu import architecture

from .. import cores, environment
from ..build.compiling import fixed_inputs
from ..build.interrupts import interruptible
from ..build.sources import open_source
from ..errors import cause_of
from ..files import PathLike
from ..logs.applying import Records
from ..logs.files import Log
from ..serving import signature
from ..toolchain import targets
from .budget import Budget
from .layers import LayerTuner
from .report import Race, Report
from .subject import Subject

#: Other ops get their share of a model's time in the budget; below this, only what is left.
_LEAST_SHARE = 0.1
#: The tuned model must take less than this share of the default's time.
_WORTHWHILE = 0.995


def tune(
    mod: Any,
    target: Any = None,
    params: Mapping[str, Any] | None = None,
    *,
    log: PathLike,
    budget_seconds: float,
    trials: int | None = None,
    all_tasks: bool = False,
    tracker: str | None = None,
    progress: bool = True,
    winograd: bool = True,
    precision: str = "float32",
    shapes: Mapping[str, Any] | None = None,
    example: Any = None,
    inputs: Mapping[str, Any] | None = None,
    threads: int | None = None,
) -> Report:
    """Tune a model. Build with ``compile(log=log)`` or ``apply_log(log)`` to use the result.

    Parameters
    ----------
    mod, target, shapes, example, threads : As for `compile`.
    params : The weights of a module.
    log : The AutoTVM log. Each trial is added at once, and those it holds already are not repeated.
    budget_seconds : No trial starts later than this after the first.
    trials : The most candidates for a layer or task, counting the default and those in the log.
    all_tasks : Also tune the ops that the pipeline leaves to stock.
    tracker : ``"host:port:key"`` of an RPC tracker, to measure on its servers instead of here.
    progress : Show a progress bar on standard error.
    winograd, precision : As in the build that will use the log.
    inputs : By name, arrays to run it on, which leave its shapes dynamic. The rest is made up.
    """
    allowed, target = Allowed(winograd, precision), targets.resolve(target)
    shapes = dict(shapes or {})
    source = open_source((mod, params) if params else mod, example, shapes)
    subject = Subject(
        source, fixed_inputs(source.inputs, shapes), target, allowed, inputs or {}, threads
    )
    with contextlib.closing(Budget(budget_seconds, trials, progress)) as budget:
        return run(subject, log, budget, all_tasks, tracker)


@interruptible
def run(
    subject: Subject, path: PathLike, budget: Budget, all_tasks: bool, tracker: str | None
) -> Report:
    """See `tune`."""
    cores.thread_count(subject.threads)
    signature.expect_inputs("tune", subject.given, subject.inputs)
    is_local_cpu = tracker is None and subject.target.kind.name == "llvm"
    if all_tasks or not is_local_cpu:
        environment.require("Relay", "tuning stock's ops, for a GPU, or through a tracker")
    if tracker is None:
        _expect_local(subject.target)
    log, report = Log(path), budget.report
    layers = _layer_tuner(subject, log, budget) if is_local_cpu else None
    share = 1 if layers is None else _share_of_tasks(layers, all_tasks)
    reserved = share * budget.seconds if share >= _LEAST_SHARE else 0
    try:
        if layers:
            layers.search(budget.seconds - reserved)
        if HAS_RELAY and share and (reserved or budget.spent < budget.seconds):
            from .tasks.session import tune_tasks

            tune_tasks(subject, log, budget, all_tasks, tracker, with_layers=layers is None)
        wins = subject.has_own_sizes and any(x.tuned_us < x.default_us for x in report.rows)
        if not (tracker or report.note) and (wins or (layers and any(layers.settings.values()))):
            _race(subject, log, layers, report)
    finally:  # what has won before an interrupt holds
        if layers:
            layers.conclude(kept=report.model is None or report.model.kept)
    return report


def _expect_local(target: tvm.target.Target) -> None:
    if target.kind.name == "llvm":
        foreign = architecture(target) != architecture(tvm.target.Target("llvm"))
        foreign = foreign or bool(targets.missing_here(targets.instruction_sets(target)))
    else:
        foreign = not tvm.device(target.kind.name).exist
    if foreign:
        raise ValueError(
            f"tune: this machine cannot run {target}; give the tracker of one that can"
        )


def _layer_tuner(subject: Subject, log: Log, budget: Budget) -> LayerTuner | None:
    """None if it has no layers, or refuses the inputs that were made up for it."""
    if not subject.has_layers():
        return None
    try:
        tuner = LayerTuner(subject, log, budget)
    except (ValueError, RuntimeError) as error:
        if subject.given:
            raise
        budget.report.note = f"it needs inputs of yours, since on made-up ones: {cause_of(error)}"
        return None
    if not tuner.groups:
        budget.report.note = "its profile names no layers; tune the ONNX, Paddle or PyTorch model"
    return tuner if tuner.groups else None


def _share_of_tasks(layers: LayerTuner, all_tasks: bool) -> float:
    """Of the budget, for the ops that are no layers."""

    def has_knobs(name: str) -> bool:
        op = registered_ops().get(name)
        schedule = op and kernel.schedule_of(op, layers.subject.target)
        return isinstance(schedule, LoopNest) and bool(schedule.knobs)

    total, own = layers.profile.us, sum(each.us for each in layers.groups)
    tunable = sum(row.us for row in layers.profile.rows if any(map(has_knobs, row.ops)))
    share = ((total if all_tasks else tunable) - own) / total
    return max(share, _LEAST_SHARE) if all_tasks else HAS_RELAY * max(round(share, 6), 0)


def _race(subject: Subject, log: Log, layers: LayerTuner | None, report: Report) -> None:
    """Time the model without the log and with it: a kernel may win alone, and lose in there."""
    records = Records(log.path, layers.settings if layers else None)
    try:
        default = layers.default if layers else subject.build(contextlib.nullcontext())
        old, new = subject.race([default, subject.build(records.in_force())])
    except (ValueError, RuntimeError) as error:
        report.note = cause_of(error)
        return
    report.model = Race(old, new, new < _WORTHWHILE * old)
    if records.tasks and subject.has_own_sizes and not report.model.kept:
        records.tasks.withdraw(log, subject.target)
        report.rows = [row._replace(tuned_us=row.default_us) for row in report.rows]
        report.changes = dict.fromkeys(report.changes, "")
