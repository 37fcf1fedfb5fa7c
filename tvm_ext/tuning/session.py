"""`tune`: shares a time budget among the tasks of a model, and keeps the log."""

import concurrent.futures
import contextlib
import math
import sys
import time
from collections.abc import Sequence
from typing import Any

import tvm
from tqdm import tqdm
from tvm import autotvm
from tvm.autotvm.task import ConfigEntity, Task

from relay_ops.hosts.relay.templates import quiet
from topi_ext.targets.cpu import architecture

from ..files import PathLike
from ..toolchain import targets
from . import tasks
from .log import Log
from .measure import Outcome
from .report import Report, Row, Trial
from .search import Search
from .tracker import Tracker
from .workers import Workers

#: A candidate must take less than this share of the default's time: less of a gain is noise.
_WORTHWHILE = 0.97
#: With `all_tasks`, the share of the budget that the stock tasks may use.
_STOCK_SHARE = 0.85


def tune(
    mod: tvm.IRModule,
    target: Any,
    params: tasks.Params = None,
    *,
    log: PathLike,
    budget_seconds: float,
    trials: int | None = None,
    all_tasks: bool = False,
    tracker: str | None = None,
    progress: bool = True,
    winograd: bool = True,
) -> Report:
    """Tune the plugin's kernels in a Relay model. Build with ``apply_log(log)`` to use the result.

    Parameters
    ----------
    mod, target, params : As for ``relay.build``. Stock pools count as they do inside `enabled`.
    log : The AutoTVM log. Each trial is added at once, and those it holds already are not repeated.
    budget_seconds : No trial starts later than this after the tasks have been found.
    trials : The most candidates per task, counting the default and those in the log.
    all_tasks : Also tune the ops that the pipeline leaves to stock.
    tracker : ``"host:port:key"`` of an RPC tracker, to measure on its servers instead of here.
    progress : Show a progress bar on standard error.
    winograd : As in the build that will use the log.
    """
    if not budget_seconds > 0:
        raise ValueError(f"tune: budget_seconds must be positive, not {budget_seconds}")
    if trials is not None and trials < 1:
        raise ValueError(f"tune: trials must be positive, not {trials}")
    target = targets.resolve(target)
    mod = mod if isinstance(mod, tvm.IRModule) else tvm.IRModule.from_expr(mod)
    if tracker is None:
        _expect_local(target)
    with contextlib.ExitStack() as stack:
        workers = Workers(None if tracker is None else Tracker.parse(tracker))
        stack.callback(workers.close)
        bar = tqdm(
            total=budget_seconds if math.isfinite(budget_seconds) else None,
            disable=not progress,
            file=sys.stderr,
            bar_format="tuning {bar} {elapsed}{postfix}",
        )
        session = _Session(Log(log), workers, stack.enter_context(bar), trials or math.inf)
        # Stock tasks come first: tuned convolutions choose the layouts that the pools then see.
        phases = [(tasks.stock_tasks, _STOCK_SHARE)] * all_tasks + [(tasks.plugin_tasks, 1)]
        for find, share in phases:
            with autotvm.apply_history_best(session.log.records):
                found = find(mod, target, params, winograd)
            session.run(found, share * budget_seconds)
    return session.report


def _expect_local(target: tvm.target.Target) -> None:
    foreign = architecture(target) != architecture(tvm.target.Target("llvm"))
    if foreign if target.kind.name == "llvm" else not tvm.device(target.kind.name).exist:
        raise ValueError(
            f"tune: this machine cannot run {target}; give the tracker of one that can"
        )


class _Session:
    """Runs trials, and writes them to the log, the report and the progress bar."""

    def __init__(self, log: Log, workers: Workers, bar: tqdm, most_trials: float) -> None:
        self.log, self.workers, self.bar, self.most_trials = log, workers, bar, most_trials
        self.report = Report()
        self._spent = 0.0

    def run(self, found: Sequence[Task], until: float) -> None:
        """Tune `found`, until `until` seconds of the budget are spent."""
        with quiet():
            searches = [Search(task, self.log.records) for task in found]
        running: dict[Any, tuple[Search, ConfigEntity]] = {}
        start = time.monotonic() - self._spent
        while True:
            while self._spent < until and len(running) < self.workers.count:
                if (trial := self._next(searches)) is None:
                    break
                running[self.workers.submit(trial[0].task, trial[0].default, trial[1])] = trial
            if not running:
                break
            done, _ = concurrent.futures.wait(running, return_when="FIRST_COMPLETED")
            self._spent = time.monotonic() - start
            for future in done:
                self._record(*running.pop(future), future.result())
        for search in searches:
            if search.default_cost < math.inf:
                row = Row(search.label, search.default_cost * 1e6, search.best_cost * 1e6)
                self.report.rows.append(row)
            else:
                self.report.skipped.setdefault(search.label, "the budget ran out before its turn")

    def _next(self, searches: Sequence[Search]) -> tuple[Search, ConfigEntity] | None:
        """Every default first; then each task gets trials in proportion to its time."""
        for search in sorted(searches, key=lambda each: -each.best_cost / (each.trials + 1)):
            if search.trials < self.most_trials and (config := search.propose()) is not None:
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
        self.report.history.append(Trial(search.label, self._spent, us, knobs, outcome.message))
        self.bar.set_postfix_str(f"{len(self.report.history)} trials, {search.task.name}", False)
        self.bar.update(min(self._spent, self.bar.total or math.inf) - self.bar.n)
