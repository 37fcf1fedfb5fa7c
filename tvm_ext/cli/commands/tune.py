"""``tvm-ext tune``."""

import argparse
import warnings

from ... import environment
from ...console import Progress, show
from ...toolchain import targets
from ..model import open_model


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
        mod = source.convert(fixed)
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
    show({"log": str(options.log), "tasks": tasks}, str(report), options.json)
