"""Work on all cores, in forks of this process.

A fork has the user's ops and the graph already. It needs no ``__main__`` guard, and unlike
`multiprocessing` it may start from a daemon process or a notebook. It also keeps LLVM apart, which
cannot be interrupted, and ends its process when a write fails.
"""

import contextlib
import os
import pickle
import signal
import sys
import tempfile
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from multiprocessing import connection
from pathlib import Path
from typing import Any, NoReturn

from ..cores import core_count
from ..errors import expect_room

Task = Callable[[], Any]


@contextlib.contextmanager
def in_background(tasks: Sequence[Task]) -> Iterator[Iterator[tuple[int, Any]]]:
    """Start `tasks`, in order; gives an iterator of each one's number and result, as they end.

    It raises the error of one that fails. If no fork can be made, it runs them itself.
    """
    with contextlib.ExitStack() as undo:
        folder = Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="tvm-ext-")))
        workers: list[_Worker] = []
        undo.callback(lambda: [each.end() for each in workers])
        with contextlib.suppress(OSError):
            for _ in range(min(core_count(), len(tasks))):
                workers.append(_Worker())
                workers[-1].start(tasks, folder)
        running = [each for each in workers if each.pid]
        yield _results(running) if running else enumerate(task() for task in tasks)


def call(task: Task) -> Any:
    """The result of one task."""
    with in_background([task]) as results:
        return dict(results)[0]


class _Worker:
    """It reports each result or an error, and then None. What it prints is kept until then."""

    def __init__(self) -> None:
        self.pid = 0
        self.reports, self._report = connection.Pipe(duplex=False)
        self._printed, self._print = connection.Pipe(duplex=False)
        for each in (self._printed, self._print):
            os.set_blocking(each.fileno(), False)

    def start(self, tasks: Sequence[Task], folder: Path) -> None:
        with self._report, self._print, warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # that other threads are not forked
            parent = os.getpid()
            try:
                self.pid = os.fork()
            finally:  # also if Ctrl-C falls just here
                if os.getpid() != parent:
                    self._work(tasks, folder)

    def _work(self, tasks: Sequence[Task], folder: Path) -> NoReturn:
        """Reporting fails once the parent is gone, which ends the worker."""
        try:
            self.reports.close()
            os.dup2(self._print.fileno(), 2)
            tempfile.tempdir = str(folder)
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent sees to that
            for number, task in enumerate(tasks):
                if _claim(folder / str(number)):
                    self._report.send((number, task()))
            self._report.send(None)
        except Exception as error:
            self._report.send((_portable(error), traceback.format_exc()))
        finally:
            os._exit(0)

    def receive(self) -> tuple[int, Any] | None:
        """Its next result; None after the last."""
        try:
            report = self.reports.recv()
        except EOFError:
            expect_room(text := self._last_words())
            raise RuntimeError(f"a worker of the build died (code {self.end()}): {text}") from None
        if report is None:
            print(self._last_words(), end="", file=sys.stderr)
        elif isinstance(report[0], Exception):
            raise report[0] from RuntimeError(f"in a worker of the build:\n{report[1]}")
        return report

    def _last_words(self) -> str:
        data = os.read(self._printed.fileno(), 2**16) if self._printed.poll() else b""
        return data.decode(errors="replace")

    def end(self) -> int:
        """Its exit code, which is negative for a signal."""
        pid, self.pid, status = self.pid, 0, 0
        if pid:
            with contextlib.suppress(ProcessLookupError, ChildProcessError):
                os.kill(pid, signal.SIGKILL)
                status = os.waitpid(pid, 0)[1]
        self.reports.close()
        self._printed.close()
        return os.waitstatus_to_exitcode(status)


def _results(workers: Sequence[_Worker]) -> Iterator[tuple[int, Any]]:
    running: dict[Any, _Worker] = {each.reports: each for each in workers}
    while running:
        # The wait ends now and then, in case a signal has gone to another thread.
        for ready in connection.wait(list(running), timeout=0.2):
            if report := running[ready].receive():
                yield report
            else:
                del running[ready]


def _claim(path: Path) -> bool:
    try:
        path.mkdir()
    except FileExistsError:
        return False
    return True


def _portable(error: Exception) -> Exception:
    try:
        return pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(str(error))
