"""The best record of each task in a log."""

import statistics
from collections.abc import Sequence
from typing import Any

from tvm import autotvm

from relay_ops.hosts.relay.templates import is_variant

from .files import Log, Record


class BestRecords(autotvm.task.ApplyHistoryBest):
    """It knows which `workloads` it has, and which of those builds have `used`."""

    def __init__(self, records: Sequence[Record]) -> None:
        super().__init__(records)
        self.workloads = {workload for _, workload in self.best_by_targetkey}
        self.used: set[Any] = set()

    def withdraw(self, log: Log, target: Any) -> None:
        """Make the default the best record of each task that a build has asked for.

        It is the first that `tune` measures. The other records stay, so they are not tried again.
        """
        for workload in self.used:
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
        if config is not None and workload in self.workloads:
            self.used.add(workload)
        return config
