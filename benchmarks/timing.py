"""Measuring and summarizing."""

import pathlib
import re
import statistics
import time
from collections.abc import Callable, Iterable


def microseconds(run: Callable[[], object], samples: int = 11) -> float:
    """The median time of `run`, over samples of about 10 ms each."""

    def sample(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            run()
        return (time.perf_counter() - start) / calls

    first = min(sample(1), sample(1))
    calls, samples = max(int(0.01 / first), 1), samples if first < 0.05 else 1
    return statistics.median(sample(calls) for _ in range(samples)) * 1e6


def megabytes(field: str = "VmRSS") -> float:
    """The memory that this process holds, or with "VmHWM" the most that it has held."""
    status = pathlib.Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) / 1024


def summary(ratios: Iterable[float]) -> str:
    """The geometric mean, the median and the range of `ratios`."""
    values = list(ratios)
    mean, median = statistics.geometric_mean(values), statistics.median(values)
    return f"{mean:.2f}x (median {median:.2f}, from {min(values):.2f} to {max(values):.2f})"
