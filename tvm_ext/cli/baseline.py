"""What ``run`` compares a model with. One module serves Relay, and another Relax.

Each has `stock_module(mod, proto)`, `sample_values(mod, seed)` and `Uses(mod, target)`.
"""

import importlib
import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from relay_ops.op import Op

from ..errors import cause_of
from ..installed import installed_ir
from ..serving import Model
from ..serving.compiling import build_module
from ..serving.library import Build
from ..serving.runner import Runner

#: The plugin's other ops are so many in a whole network that only the profile shows them.
_FAMILIES = tuple(
    f"relay_ops.ops.{each}" for each in ("pool", "ragged", "copy.slice", "copy.split", "copy.empty")
)


@dataclass(frozen=True)
class Use:
    """One of a model's ops as a module of its own, in the layout that it has in the whole."""

    op: str
    detail: str
    implementation: str
    count: int
    ours: Any
    #: The module to give to `stock_module`.
    plain: Any
    arguments: Sequence[np.ndarray]


class Session:
    """A build that has run on its inputs."""

    def __init__(self, built: Build, arrays: Sequence[np.ndarray]) -> None:
        runner = Runner(built)
        self.model, self.arrays = Model(runner), arrays
        self.outputs = self.model.run(self.feeds)
        #: Runs it for a moment, and gives the microseconds of one run.
        self.time = runner.program().executor().timer(arrays)

    @property
    def feeds(self) -> dict[str, np.ndarray]:
        """The inputs, by name."""
        return {spec.name: each for spec, each in zip(self.model.inputs, self.arrays, strict=True)}


def for_this_tvm() -> Any:
    """The module for the installed TVM."""
    return importlib.import_module(f"{__package__}.{str(installed_ir()).lower()}_baseline")


def is_timed_alone(op: Op) -> bool:
    """Whether uses of `op` get rows of their own."""
    return op.rule.__module__.startswith(_FAMILIES) or not op.name.startswith("ext.")


def without_stock(ours: Session, rounds: int, note: str) -> dict[str, Any]:
    """As `with_stock`, where there is no stock build for the reason `note`."""
    time = statistics.median(ours.time() for _ in range(rounds))
    return {"us": time, "stock_us": None, "max_difference": None, "note": note}


def with_stock(
    ours: Session, mod: Any, target: Any, rounds: int, proto: Any = None
) -> dict[str, Any]:
    """The times of `ours` and of stock's build of `mod`, and how far their results differ.

    `proto` is the ONNX model that `mod` was imported from, if any.
    """
    try:
        stock = Session(build_module(for_this_tvm().stock_module(mod, proto), target), ours.arrays)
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
