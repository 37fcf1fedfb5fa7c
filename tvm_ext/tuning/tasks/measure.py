"""Measuring one candidate against the default. This runs in a worker process, which may crash."""

import functools
import gc
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tvm
from tvm import autotvm
from tvm.autotvm.measure import MeasureErrorNo
from tvm.autotvm.task import ConfigEntity, Task
from tvm.contrib import tar

from relay_ops.hosts.relay.templates import template_of

from ...errors import cause_of
from .samples import noise, sample_inputs
from .tracker import Tracker

_ROUNDS, _ROUND_MS = 5, 4
#: A candidate that is this many times slower after one round gets no more.
_HOPELESS = 1.5
_TOLERANCES = {"float16": 1e-2, "bfloat16": 5e-2, "float32": 1e-3, "float64": 1e-9}


@dataclass(frozen=True)
class Outcome:
    """The seconds that the default and the candidate took, or AutoTVM's number of an error."""

    default: float = 0
    candidate: float = 0
    error: int = MeasureErrorNo.NO_ERROR
    message: str = ""


@dataclass(frozen=True, eq=False)
class _Built:
    module: tvm.runtime.Module
    #: An array for each input and output, and the places of the outputs.
    arrays: Sequence[np.ndarray]
    outputs: Sequence[int]


def measure(
    task: Task, default: ConfigEntity, candidate: ConfigEntity, tracker: Tracker | None
) -> Outcome:
    """Build, time and check `candidate`.

    It is timed in turns with the default, on one device, so that their ratio holds up on a busy
    machine and across unequal boards.
    """
    outcome = _measure(task, default, candidate, tracker)
    if tracker:
        gc.collect()  # TVM leaves its session in a cycle, and the server is busy until that goes
    return outcome


def _measure(
    task: Task, default: ConfigEntity, candidate: ConfigEntity, tracker: Tracker | None
) -> Outcome:
    configs = [default] if str(candidate) == str(default) else [default, candidate]
    try:
        pair = [_build(task, config, timed=True) for config in configs]
    except Exception as error:  # a template may raise anything at a config that it cannot build
        return _failure(MeasureErrorNo.COMPILE_HOST, error)
    try:
        device = _Device(task.target, tracker)
        seconds = device.race(pair)
        if seconds[-1] < seconds[0]:  # it must win twice, and the narrower win counts
            seconds = max(seconds, device.race(pair), key=lambda both: both[-1] / both[0])
        # Checking a stock task takes two more builds, which only a winner is worth.
        if len(pair) == 2 and (template_of(task) or seconds[1] < seconds[0]):
            wanted, found = (device.run(_build(task, config, timed=False)) for config in configs)
            if not _agree(wanted, found, in_order=template_of(task) is not None):
                return Outcome(error=MeasureErrorNo.WRONG_ANSWER, message="wrong results")
    except Exception as error:
        return _failure(MeasureErrorNo.RUNTIME_DEVICE, error)
    return Outcome(float(seconds[0]), float(seconds[-1]))


def _failure(number: int, error: Exception) -> Outcome:
    return Outcome(error=number, message=cause_of(error))


def _agree(wanted: Sequence[np.ndarray], found: Sequence[np.ndarray], in_order: bool) -> bool:
    """The knobs of a stock task also choose its output's layout, so only values are compared."""
    for a, b in zip(wanted, found, strict=True):
        tolerance = _TOLERANCES.get(str(a.dtype))
        a, b = (each.ravel() if in_order else np.sort(each, axis=None) for each in (a, b))
        if tolerance is None or a.shape != b.shape:
            same = np.array_equal(a, b)
        else:
            a, b = a.astype("float64"), b.astype("float64")
            scale = np.abs(a[np.isfinite(a)]).max(initial=0)
            same = np.allclose(a, b, tolerance, tolerance * scale / 10, equal_nan=True)
        if not same:
            return False
    return True


#: The latest builds, among them the default of the task in hand.
_builds: dict[tuple[Any, ...], _Built] = {}


def _build(task: Task, config: ConfigEntity, timed: bool) -> _Built:
    """In a `timed` build stock templates skip work that a model does once, and compute nonsense."""
    timed = timed and template_of(task) is None
    key = task.workload, str(config), timed
    built = _builds.pop(key, None)
    if built is None:
        autotvm.GLOBAL_SCOPE.in_tuning = timed
        with task.target:
            schedule, tensors = task.instantiate(config)
            if not config.valid():
                raise ValueError("; ".join(config.errors))
            module = tvm.build(schedule, tensors, target=task.target)
        outputs = [at for at, t in enumerate(tensors) if not isinstance(t.op, tvm.te.PlaceholderOp)]
        rng = np.random.default_rng(0)
        arrays = (noise(tuple(map(int, t.shape)), t.dtype, rng) for t in tensors)
        built = _Built(module, sample_inputs(task) if template_of(task) else list(arrays), outputs)
    _builds[key] = built
    while len(_builds) > 4:
        del _builds[next(iter(_builds))]
    return built


class _Device:
    """This machine's device, or one that a tracker lends until this object is dropped."""

    def __init__(self, target: tvm.target.Target, tracker: Tracker | None) -> None:
        self.session = tracker.request() if tracker else None
        self.device = (self.session or tvm).device(target.kind.name, 0)
        self._uploaded: dict[_Built, tvm.runtime.Module] = {}

    def race(self, contestants: Sequence[_Built]) -> list[float]:
        """The seconds of the best round of each."""
        timers, arrays = [], {}
        for each in contestants:
            module = self._load(each)
            timer = module.time_evaluator(module.entry_name, self.device, 1, 1, _ROUND_MS)
            # The same memory for all, since its alignment can matter more than a knob.
            types = str([(array.shape, array.dtype) for array in each.arrays])
            if types not in arrays:
                arrays[types] = [tvm.nd.array(array, self.device) for array in each.arrays]
            timers.append(functools.partial(timer, *arrays[types]))
        best = [timer().mean for timer in timers]
        for _ in range(_ROUNDS - 1 if best[-1] < _HOPELESS * best[0] else 0):
            best = [min(so_far, timer().mean) for so_far, timer in zip(best, timers, strict=True)]
        return best

    def run(self, built: _Built) -> list[np.ndarray]:
        """The outputs, written over a filling that shows the elements that were left out."""
        arrays = [
            tvm.nd.array(np.full_like(array, 77) if at in built.outputs else array, self.device)
            for at, array in enumerate(built.arrays)
        ]
        self._load(built)(*arrays)
        return [arrays[at].numpy() for at in built.outputs]

    def _load(self, built: _Built) -> tvm.runtime.Module:
        if self.session is None:
            return built.module
        if built not in self._uploaded:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, f"kernel{len(self._uploaded)}.tar")
                built.module.export_library(str(path), fcompile=tar.tar)
                self.session.upload(str(path))
            self._uploaded[built] = self.session.load_module(path.name)
        return self._uploaded[built]
