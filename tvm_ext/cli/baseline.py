"""Timing a build, and comparing it with another."""

import functools
import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..build.compiling import build, runner_of
from ..errors import cause_of
from ..serving import Model
from ..serving.library import Build


class Session:
    """A build that has run on its inputs."""

    def __init__(
        self, built: Build, arrays: Sequence[np.ndarray], threads: int | None = None
    ) -> None:
        runner = runner_of(built)
        self.model, self.arrays = Model(runner, threads), arrays
        self.outputs = self.model.run(self.feeds)
        timer = runner.program().executor().timer(arrays)
        #: Runs it for a moment, and gives the microseconds of one run.
        self.time = functools.partial(runner.on_threads, self.model.threads, timer)

    @property
    def feeds(self) -> dict[str, np.ndarray]:
        """The inputs, by name."""
        return {spec.name: each for spec, each in zip(self.model.inputs, self.arrays, strict=True)}


def without_stock(ours: Session, rounds: int, note: str) -> dict[str, Any]:
    """As `with_stock`, where there is no stock build for the reason `note`."""
    time = statistics.median(ours.time() for _ in range(rounds))
    return {"us": time, "stock_us": None, "max_difference": None, "note": note}


def with_stock(
    ours: Session, module: Callable[[], Any], target: Any, rounds: int
) -> dict[str, Any]:
    """The times of `ours` and of stock's build of `module()`, and how far their results differ."""
    try:
        stock = Session(build(module(), target), ours.arrays, ours.model.threads)
    except Exception as error:  # whatever stops stock, the plugin's result stands
        return without_stock(ours, rounds, cause_of(error))
    time, stock_time = in_turns([ours.time, stock.time], rounds)
    return {"us": time, "stock_us": stock_time, **agreement(ours.outputs, stock.outputs, "stock")}


def in_turns(timers: Sequence[Callable[[], float]], rounds: int) -> list[float]:
    """The median of each. Taking turns keeps a change in the machine's load from favouring one."""
    times = [[time() for time in timers] for _ in range(rounds)]
    return [statistics.median(each) for each in zip(*times, strict=True)]


def agreement(
    ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray], name: str
) -> Mapping[str, Any]:
    """The largest difference from the results of `name`, or a note on why there is none."""
    gap = largest_difference(ours, theirs)
    if math.isfinite(gap):
        return {"max_difference": gap, "note": None}
    return {"max_difference": None, "note": f"{name} differs in shape, NaNs or infinities"}


def largest_difference(ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray]) -> float:
    """The largest absolute difference; infinite if shapes differ or only one side has a NaN."""
    if [each.shape for each in ours] != [each.shape for each in theirs]:
        return math.inf
    largest = 0.0
    for mine, other in zip(ours, theirs, strict=True):
        differs = (mine != other) & ~(np.isnan(mine) & np.isnan(other))
        gaps = np.abs(mine[differs].astype("float64") - other[differs].astype("float64"))
        largest = max(largest, float(np.where(np.isnan(gaps), math.inf, gaps).max(initial=0)))
    return largest
