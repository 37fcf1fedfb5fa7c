"""Reading what the profilers of Relay's executors report."""

import json
import re
from collections.abc import Callable

import tvm

from .backend import Call

_TENSOR = re.compile(r"(\w+)\[([\d, ]*)\]")
_OWN_WORK = re.compile(r"VM::|vm_mod_shape_func")
_BIG_CORES = 1  # the default affinity


def profiled(profile: Callable[[], str], rounds: int) -> list[list[Call]]:
    """The calls in each of several runs of a profiler, which resets the number of threads."""
    threads = tvm.runtime.num_threads()
    runs = [_calls_in(profile()) for _ in range(rounds)]
    if tvm.runtime.num_threads() != threads:
        tvm.get_global_func("runtime.config_threadpool")(_BIG_CORES, threads)
    return runs


def _calls_in(report: str) -> list[Call]:
    """The calls in a report in JSON, in running order. A reshape that runs no code is left out."""
    calls = []
    for entry in json.loads(report)["calls"]:
        symbol, key, types = (
            entry.get(name, {}).get("string", "") for name in ("Name", "Hash", "Argument Shapes")
        )
        arguments = [
            (dtype, tuple(map(int, re.findall(r"\d+", extents))))
            for dtype, extents in _TENSOR.findall(types)
        ]
        us = entry["Duration (us)"]["microseconds"]
        if symbol != "__nop":
            calls.append(Call(symbol, None if _OWN_WORK.match(symbol) else key, us, arguments))
    return calls
