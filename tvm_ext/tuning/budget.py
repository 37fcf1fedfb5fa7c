"""The time that a tuning run has, and its progress bar."""

import math
import sys
import time

from tqdm import tqdm

from .report import Report, Trial


class Budget:
    """So many `seconds`, for at most `trials` of each task. They go into its `report`."""

    def __init__(self, seconds: float, trials: int | None, progress: bool) -> None:
        if not seconds > 0:
            raise ValueError(f"tune: budget_seconds must be positive, not {seconds}")
        if trials is not None and trials < 1:
            raise ValueError(f"tune: trials must be positive, not {trials}")
        self.seconds, self.trials, self.report = seconds, trials or math.inf, Report()
        #: When the last trial ended.
        self.spent, self._start = 0.0, 0.0
        self._bar = tqdm(
            total=seconds if math.isfinite(seconds) else None,
            disable=not progress,
            file=sys.stderr,
            bar_format="tuning {bar} {elapsed}{postfix}",
        )

    def resume(self) -> None:
        """Trials begin. The time since the last one does not count."""
        self._start = time.monotonic() - self.spent

    def note(self, task: str, us: float | None, knobs: str, error: str = "") -> None:
        """A trial has ended."""
        self.spent, bar, history = time.monotonic() - self._start, self._bar, self.report.history
        history.append(Trial(task, self.spent, us, knobs, error))
        bar.set_postfix_str(f"{len(history)} trials", False)
        bar.update(min(self.spent, bar.total or math.inf) - bar.n)

    def close(self) -> None:
        """End the progress bar."""
        self._bar.close()
