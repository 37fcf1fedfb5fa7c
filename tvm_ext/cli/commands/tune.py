"""``tvm-ext tune``."""

import argparse
import contextlib
import warnings

from ...console import show
from ...toolchain import targets
from ...tuning import report, session
from ...tuning.budget import Budget
from ...tuning.subject import Subject
from ..model import allowed_by, open_model, read_inputs


def execute(options: argparse.Namespace) -> None:
    """Tune the model with the shapes that ``build`` would give it."""
    target = targets.resolve(options.target)
    source, fixed = open_model(options, writes=[options.log, options.plot], reads=[options.inputs])
    if options.plot:
        report.expect_plots(options.plot)
    if options.all_tasks and not all(each.is_static for each in fixed):
        warnings.warn(
            "stock's tasks need static shapes: fix them with --dim or --shape", stacklevel=1
        )
    given = read_inputs(options.inputs, fixed) if options.inputs else {}
    subject = Subject(source, fixed, target, allowed_by(options), given, options.threads)
    with contextlib.closing(Budget(options.budget, options.trials, not options.quiet)) as budget:
        found = session.run(subject, options.log, budget, options.all_tasks, options.tracker)
    if options.plot:
        found.plot(options.plot)
    result = {
        "log": str(options.log),
        "tasks": [row._asdict() | {"changed": found.changes[row.task]} for row in found.rows],
        "model": found.model and found.model._asdict(),
        "skipped": found.skipped,
        "note": found.note or None,
    }
    show(result, str(found), options.json)
