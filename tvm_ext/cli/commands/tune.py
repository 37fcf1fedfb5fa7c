"""``tvm-ext tune``."""

import argparse
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from ... import environment
from ...build.compiling import build_model, tuning_log
from ...build.sources import Source
from ...console import Progress, show
from ...importers.modules import as_relay
from ...serving.signature import Spec
from ...toolchain import targets
from .. import baseline, inputs
from ..model import open_model

_ROUNDS = 15


def execute(options: argparse.Namespace) -> None:
    """Tune the model with the shapes that ``build`` would give it."""
    environment.require("Relay", "tvm-ext tune")
    from ...tuning import tune

    progress, target = Progress(options.quiet), targets.resolve(options.target)
    source, fixed = open_model(options, writes=[options.log])
    if options.all_tasks and not all(each.is_static for each in fixed):
        warnings.warn(
            "stock's tasks need static shapes: fix them with --dim or --shape", stacklevel=1
        )
    with progress.step(f"Importing {source.name}"):
        mod, _ = as_relay(source.convert(fixed), {})
    report = tune(
        mod,
        target,
        log=options.log,
        budget_seconds=options.budget,
        trials=options.trials,
        all_tasks=options.all_tasks,
        tracker=options.tracker,
        progress=not options.quiet,
        winograd=options.winograd,
    )
    tasks = [
        {"task": str(task), "default_us": default, "tuned_us": tuned}
        for task, default, tuned in report.rows
    ]
    whole, lines = None, [str(report)]
    if options.tracker is None and any(row.tuned_us < row.default_us for row in report.rows):
        if all(each.is_static for each in fixed):
            whole = _race(source, fixed, target, options, progress)
            verdict = "kept" if whole["kept"] else "withdrawn, since it gains nothing"
            times = "{default_us:.1f} us by default, {tuned_us:.1f} tuned".format(**whole)
            lines.append(f"The whole model takes {times}: the tuning is {verdict}.")
        else:
            lines.append("The whole model was not timed: that needs static shapes.")
    result = {"log": str(options.log), "tasks": tasks, "model": whole}
    show(result, "\n".join(lines), options.json)


def _race(
    source: Source,
    fixed: Sequence[Spec],
    target: Any,
    options: argparse.Namespace,
    progress: Progress,
) -> dict[str, Any]:
    """Time the model without the log and with it: a kernel may win alone, and lose in there."""
    arrays = inputs.make_up(fixed, inputs.declared_samples(source.convert(fixed), 0), 0)

    def timer() -> Callable[[], float]:
        built = build_model(
            source, fixed, source.convert(fixed), target, options.winograd, progress
        )
        return baseline.Session(built, list(arrays.values())).time

    timers = [timer()]
    with tuning_log(options.log) as records:
        timers.append(timer())
    default, tuned = baseline.in_turns(timers, _ROUNDS)
    if tuned >= default:
        records.withdraw(target)
    return {"default_us": default, "tuned_us": tuned, "kept": tuned < default}
