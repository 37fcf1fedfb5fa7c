"""The processes that measure. They talk over pipes, so local tuning opens no port."""

import os
import queue
import sys
from concurrent.futures import Future, ThreadPoolExecutor

from tvm.autotvm.measure import MeasureErrorNo
from tvm.autotvm.task import ConfigEntity, Task
from tvm.contrib.popen_pool import PopenWorker

from .measure import Outcome, measure
from .tracker import TRIAL_SECONDS, Tracker

#: Not more: a candidate that crashes takes its server with it.
_ATTEMPTS = 2


def _start(paths: list[str]) -> None:
    """Let a worker import whatever its parent can."""
    sys.path += [path for path in paths if path not in sys.path]


class Workers:
    """One process for this machine's device, or one for each server of a tracker."""

    def __init__(self, tracker: Tracker | None) -> None:
        self.tracker = tracker
        self.count = min(tracker.servers(), 2 * (os.cpu_count() or 1)) if tracker else 1
        self._processes = [PopenWorker(_start, (sys.path,)) for _ in range(self.count)]
        self._idle: queue.SimpleQueue[PopenWorker] = queue.SimpleQueue()
        for process in self._processes:
            self._idle.put(process)
        self._threads = ThreadPoolExecutor(self.count)
        self._closed = False

    def submit(self, task: Task, default: ConfigEntity, candidate: ConfigEntity) -> Future[Outcome]:
        """Start a trial."""
        return self._threads.submit(self._trial, task, default, candidate)

    def close(self) -> None:
        """End the processes, also in the middle of a trial."""
        self._closed = True
        for process in self._processes:
            process.kill()
        self._threads.shutdown(cancel_futures=True)

    def _trial(self, *arguments: Task | ConfigEntity) -> Outcome:
        """A server that dies is no fault of the candidate, which goes to another."""
        lost = (MeasureErrorNo.RUNTIME_DEVICE, MeasureErrorNo.RUN_TIMEOUT)
        for _ in range(_ATTEMPTS):
            outcome = self._attempt(*arguments)
            if self.tracker is None or self._closed or outcome.error not in lost:
                break
            self.tracker.servers()
        return outcome

    def _attempt(self, *arguments: Task | ConfigEntity) -> Outcome:
        process = self._idle.get()
        try:
            process.send(measure, (*arguments, self.tracker), timeout=TRIAL_SECONDS)
            return process.recv()
        except TimeoutError:
            return Outcome(error=MeasureErrorNo.RUN_TIMEOUT, message="it timed out")
        except ChildProcessError:
            return Outcome(error=MeasureErrorNo.RUNTIME_DEVICE, message="it crashed")
        finally:
            self._idle.put(process)
