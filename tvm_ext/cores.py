"""How many cores this process may use. It imports no TVM."""

import contextlib
import math
import numbers
import os
from collections.abc import Iterator
from pathlib import Path

#: As in ``pool.c``.
MOST_THREADS = 512
_ROOT = Path("/")


def thread_count(given: int | None = None) -> int:
    """A model's threads: those `given`, or else `TVM_NUM_THREADS`, or else one for each core."""
    name, count = "threads", given
    if given is None:
        name, text = "TVM_NUM_THREADS", os.environ.get("TVM_NUM_THREADS", "").strip() or "0"
        count = (int(text) or core_count()) if text.isdecimal() else text  # type: ignore[assignment]
    whole = isinstance(count, numbers.Integral) and not isinstance(count, bool)
    if not (whole and count and 1 <= count <= MOST_THREADS):
        raise ValueError(f"{name} must be a whole number from 1 to {MOST_THREADS}, not {count!r}")
    return int(count)


def core_count() -> int:
    """The physical cores within the process's affinity and its container's quota."""
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    cores = len(set(map(_core_of, allowed))) if allowed else os.cpu_count() or 1
    # Part of a core is left unused: a thread that is throttled would hold up the others.
    return max(min(cores, MOST_THREADS, *map(math.floor, _quotas())), 1)


def _core_of(cpu: int) -> str:
    """The same text for the hardware threads of one core."""
    try:
        return (
            _ROOT / f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"
        ).read_text()
    except OSError:
        return str(cpu)


def _quotas() -> Iterator[float]:
    """In cores, the limits of the process's control groups (v1 or v2), and of their parents."""
    try:
        groups = [
            line.split(":", 2) for line in (_ROOT / "proc/self/cgroup").read_text().split("\n")
        ]
    except OSError:
        return
    for _, controllers, path in (each for each in groups if len(each) == 3):
        names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        group = Path(path.lstrip("/"))
        for each in (group, *group.parents):
            with contextlib.suppress(OSError, ValueError):  # there is no such limit, or it is "max"
                folder = _ROOT / "sys/fs/cgroup" / controllers / each
                quota, period = map(int, " ".join((folder / x).read_text() for x in names).split())
                if quota > 0:
                    yield quota / period
