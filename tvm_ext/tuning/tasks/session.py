"""Shares a budget among the tasks of a model, and keeps the log."""

import concurrent.futures
import contextlib
import math
import time
from collections.abc import Sequence
from typing import Any

from tvm import autotvm
from tvm.autotvm.task import ConfigEntity, Task

from relay_ops.graph.rewriting import Graph
from relay_ops.hosts.relay.templates import quiet

from ...importers.modules import as_relay
from ...logs.files import Log
from ..budget import Budget
from ..report import Row
from ..subject import Subject
from . import finding
from .measure import Outcome
from .search import Search
from .tracker import Tracker
from .workers import Workers

#: A candidate must take less than this share of the default's time: less of a gain is noise.
_WORTHWHILE = 0.97
#: With `all_tasks`, the share of what is left of the budget that the stock tasks may use.
_STOCK_SHARE = 0.85


def tune_tasks(
    subject: Subject,
    log: Log,
    budget: Budget,
    all_tasks: bool,
    tracker: str | None,
    with_layers: bool,
) -> None:
    """Spend the rest of `budget`. Packed layers are tasks too, if it is to be `with_layers`."""
    mod = subject.source.convert(subject.inputs)
    mod = as_relay(mod, {})[0] if isinstance(mod, Graph) else mod
    with contextlib.closing(
        Workers(None if tracker is None else Tracker.parse(tracker))
    ) as workers:
        # Stock tasks come first: tuned convolutions choose the layouts that the pools then see.
        phases = [(finding.stock_tasks, _STOCK_SHARE)] * all_tasks + [(finding.plugin_tasks, 1)]
        for find, share in phases:
            with autotvm.apply_history_best(log.records):
                found = find(mod, subject.target, subject.allowed)
            found = [each for each in found if with_layers or not finding.layers_of(each)]
            until = share * budget.seconds + (1 - share) * budget.spent
            _Session(log, workers, budget).run(found, until)


class _Session:
    """Runs trials, and writes them to the log, the report and the progress bar."""

    def __init__(self, log: Log, workers: Workers, budget: Budget) -> None:
        self.log, self.workers, self.budget, self.report = log, workers, budget, budget.report

    def run(self, found: Sequence[Task], until: float) -> None:
        """Tune `found`, until `until` seconds of the budget are spent."""
        with quiet():
            searches = [Search(task, self.log.records) for task in found]
        running: dict[Any, tuple[Search, ConfigEntity]] = {}
        self.budget.resume()
        while True:
            while self.budget.spent < until and len(running) < self.workers.count:
                if (trial := self._next(searches)) is None:
                    break
                running[self.workers.submit(trial[0].task, trial[0].default, trial[1])] = trial
            if not running:
                break
            done, _ = concurrent.futures.wait(running, return_when="FIRST_COMPLETED")
            for future in done:
                self._record(*running.pop(future), future.result())
        for search in searches:
            if search.default_cost < math.inf:
                row = Row(search.label, search.default_cost * 1e6, search.best_cost * 1e6)
                self.report.rows.append(row)
                self.report.changes[search.label] = search.changes
            else:
                self.report.skipped.setdefault(search.label, "the budget ran out before its turn")

    def _next(self, searches: Sequence[Search]) -> tuple[Search, ConfigEntity] | None:
        """Every default first; then each task gets trials in proportion to its time."""
        for search in sorted(searches, key=lambda each: -each.best_cost / (each.trials + 1)):
            if search.trials < self.budget.trials and (config := search.propose()) is not None:
                return search, config
        return None

    def _record(self, search: Search, config: ConfigEntity, outcome: Outcome) -> None:
        cost = None
        if outcome.error and config is search.default:
            self.report.skipped[search.label] = f"the default failed: {outcome.message}"
        elif config is search.default:
            cost = outcome.default
        elif not outcome.error:
            # Relative to the default's record, so that the lowest cost in the log is the best.
            ratio = outcome.candidate / outcome.default
            cost = search.default_cost * (ratio if ratio < _WORTHWHILE else max(ratio, 1 + 1e-6))
        result = autotvm.MeasureResult((cost,), outcome.error, 0.0, time.time())
        search.note(config, result)
        self.log.append((autotvm.MeasureInput(search.task.target, search.task, config), result))
        knobs = " ".join(f"{name}={value}" for name, value in config._entity_map.items())
        us = None if cost is None else cost * 1e6
        self.budget.note(search.label, us, knobs, outcome.message)
