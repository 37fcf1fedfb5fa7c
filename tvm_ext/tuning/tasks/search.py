"""Which candidate of a task to try next: a climb from the best so far, one knob at a time."""

import math
import random
from collections.abc import Iterable, Iterator
from typing import Any

from tvm import autotvm
from tvm.autotvm.task import ConfigEntity, Task
from tvm.autotvm.task.space import FallbackConfigEntity, SplitEntity

from relay_ops.hosts.relay.templates import template_of

from ...logs.files import Record
from .finding import label

#: For each knob, the place of its value among those on offer; -1 for any other value.
Point = tuple[int, ...]


class Search:
    """The state of one task. It is all in the log, which is how a run resumes."""

    def __init__(self, task: Task, records: Iterable[Record]) -> None:
        self.task, self.label, self._space = task, label(task), task.config_space
        self.default = self._space.get(0) if template_of(task) else _fallback(task)
        self._random = random.Random(self.label)
        self._offers = {
            name: [_identity(knob[at]) for at in range(len(knob))]
            for name, knob in self._space.space_map.items()
        }
        #: The seconds of each point tried: infinite if it failed, or has not ended.
        self._costs: dict[Point, float] = {}
        for measured, result in records:
            same = measured.task.workload == task.workload
            if same and str(measured.target) == str(task.target):
                self.note(measured.config, result)
        if self.default_cost == math.inf:  # whatever kept it from running may be mended
            self._costs.pop(self._point(self.default), None)

    @property
    def trials(self) -> int:
        """How many candidates have been tried or handed out."""
        return len(self._costs)

    @property
    def default_cost(self) -> float:
        """The seconds of the default; infinite until it has run."""
        return self._costs.get(self._point(self.default), math.inf)

    @property
    def best_cost(self) -> float:
        """The seconds of the best candidate."""
        return min(self._costs.values(), default=math.inf)

    @property
    def changes(self) -> str:
        """The knobs of the best candidate that are not the default's."""
        best = min(self._costs, key=self._costs.__getitem__)
        knobs = zip(self._offers.items(), best, self._point(self.default), strict=True)
        return " ".join(
            f"{name}={offers[at]}" for (name, offers), at, old in knobs if old != at >= 0
        )

    def note(self, config: ConfigEntity, result: autotvm.MeasureResult) -> None:
        """Take in a measurement."""
        point = self._point(config)
        cost = math.inf if result.error_no else sum(result.costs) / len(result.costs)
        self._costs[point] = min(cost, self._costs.get(point, math.inf))

    def propose(self) -> ConfigEntity | None:
        """The default first, then an untried candidate. None if there is none, or none yet."""
        if self._point(self.default) not in self._costs:
            self._costs[self._point(self.default)] = math.inf
            return self.default
        for point in self._candidates() if self.default_cost < math.inf else ():
            index = self._space.knob2point(point)
            if point not in self._costs and self._space.is_index_valid(index):
                self._costs[point] = math.inf
                return self._space.get(index)
        return None

    def _candidates(self) -> Iterator[Point]:
        """The neighbours of each point tried, best first. In the end that reaches every point."""
        sizes = list(map(len, self._offers.values()))
        for centre in sorted(self._costs, key=self._costs.__getitem__):
            start = [max(at, 0) for at in centre]
            moves = [(knob, at) for knob, size in enumerate(sizes) for at in range(size)]
            self._random.shuffle(moves)
            yield from ((*start[:knob], at, *start[knob + 1 :]) for knob, at in moves)

    def _point(self, config: ConfigEntity) -> Point:
        """Knobs are matched by name and value, since a later release numbers its points anew."""
        given = {name: _identity(entity) for name, entity in config._entity_map.items()}
        wanted = [(given.get(name, offers[0]), offers) for name, offers in self._offers.items()]
        return tuple(offers.index(value) if value in offers else -1 for value, offers in wanted)


def _identity(entity: Any) -> str:
    """The outer factor of a split is implied, and a log turns tuples into lists."""
    value = list(entity.size[1:]) if isinstance(entity, SplitEntity) else entity
    return str(value).replace("(", "[").replace(")", "]")


def _fallback(task: Task) -> ConfigEntity:
    """What a stock template chooses when there is no record."""
    config = FallbackConfigEntity()
    with task.target:
        task.instantiate(config)
    return ConfigEntity(-1, None, config._entity_map, [])
