"""Work on all cores, in forks of this process.

A fork has the user's ops and the graph already. It needs no ``__main__`` guard, and unlike
`multiprocessing` it may start from a daemon process or a notebook.
"""

import contextlib
import os
import signal
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path


def core_count() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextlib.contextmanager
def in_background(tasks: Sequence[Callable[[], object]]) -> Iterator[Iterator[None]]:
    """Start `tasks`, in order; gives an iterator that steps as each succeeds.

    A task leaves its result in a file. One that fails leaves none, and the caller can then run it
    itself to see the error. Without a second core, or without `fork`, that goes for all.
    """
    count = min(core_count(), len(tasks)) if hasattr(os, "fork") else 0
    with contextlib.ExitStack() as undo:
        claims = Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="tvm-ext-")))
        reader, writer = os.pipe()
        reports = undo.enter_context(open(reader, "rb", buffering=0))
        with open(writer, "wb", buffering=0) as report, contextlib.suppress(OSError):
            for _ in range(count if count > 1 else 0):
                with warnings.catch_warnings():  # that other threads are not forked
                    warnings.simplefilter("ignore", DeprecationWarning)
                    worker = os.fork()
                if not worker:
                    try:
                        reports.close()
                        _work(tasks, claims, report.write)
                    finally:
                        os._exit(0)
                undo.callback(_end, worker)
        yield (None for _ in iter(lambda: reports.read(1), b""))


def _work(
    tasks: Sequence[Callable[[], object]], claims: Path, report: Callable[[bytes], object]
) -> None:
    """Reporting fails once the parent is gone, which ends the worker."""
    for number, task in enumerate(tasks):
        try:
            (claims / str(number)).mkdir()
        except FileExistsError:
            continue
        task()
        report(b".")


def _end(worker: int) -> None:
    with contextlib.suppress(ProcessLookupError, ChildProcessError):
        os.kill(worker, signal.SIGKILL)
        os.waitpid(worker, 0)
