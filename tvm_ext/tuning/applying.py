"""Using a log's records in builds."""

import statistics
import warnings
from typing import Any

from tvm import autotvm

from relay_ops.hosts.relay.templates import is_variant

from ..files import PathLike
from .log import Log, read_log


class Records(autotvm.task.ApplyHistoryBest):
    """The best record of each task in a log. Printing it says how many builds have used."""

    def __init__(self, path: PathLike) -> None:
        super().__init__(read_log(path))
        self._path = path
        self._tasks = {workload for _, workload in self.best_by_targetkey}
        self._used: set[Any] = set()

    @property
    def total(self) -> int:
        """How many tasks have a record."""
        return len(self._tasks)

    @property
    def applied(self) -> int:
        """How many of those records a build has asked for."""
        return len(self._used)

    def withdraw(self, target: Any) -> None:
        """Make the default the best record of each task that a build has asked for.

        It is the first that `tune` measures. The other records stay, so they are not tried again.
        """
        log = Log(self._path)
        for workload in self._used:
            own = [
                (measured, result)
                for measured, result in log.records
                if (measured.task.workload, str(measured.target)) == (workload, str(target))
                and not result.error_no
            ]
            costs = [statistics.mean(result.costs) for _, result in own]
            if own and min(costs) < costs[0]:
                log.append((own[0][0], own[0][1]._replace(costs=(min(costs) * (1 - 1e-6),))))

    def _query_inside(self, target: Any, workload: Any) -> Any:
        """A task's own record; or else one of the same op, with other extents left dynamic."""
        config = super()._query_inside(target, workload)
        if config is None:
            for key, other in reversed(self.best_by_targetkey):
                if key in target.keys and is_variant(workload, other):
                    config, workload = super()._query_inside(target, other), other
                    break
        if config is not None and workload in self._tasks:
            self._used.add(workload)
        return config

    def __exit__(self, kind: Any, *details: Any) -> None:
        super().__exit__(kind, *details)
        if kind is None and not self._used:
            warnings.warn(
                f"no record of {self._path} was applied: it holds {self.total} tasks, "
                "and none has this build's ops, shapes and kind of target",
                stacklevel=2,
            )

    def __str__(self) -> str:
        return f"Applied {self.applied} of the {self.total} best records in {self._path}"


def apply_log(path: PathLike) -> Records:
    """A context in which builds use the best records of a log; see `read_log`.

    It counts the records that are `applied`, and warns at its end if there were none.
    """
    return Records(path)
