"""What a tuning run found."""

import importlib.util
import itertools
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from .. import files
from ..console import printable, table

#: The task of a trial of layers, which runs the whole model.
WHOLE = "whole model"


class Row(NamedTuple):
    """Some layers or a task, and the microseconds that they take by default and as tuned."""

    task: str
    default_us: float
    tuned_us: float


class Trial(NamedTuple):
    """One measurement. `us` is None if the candidate failed, and `error` then says why."""

    task: str
    #: When it ended, in seconds from the start of the run.
    seconds: float
    us: float | None
    knobs: str
    error: str = ""


class Race(NamedTuple):
    """A call of the whole model without the log and with it, and whether the tuning was kept."""

    default_us: float
    tuned_us: float
    kept: bool


@dataclass
class Report:
    """The result of `tune`. Printing it gives a table."""

    rows: list[Row] = field(default_factory=list)
    #: The trials of this run in order, without those that the log held already.
    history: list[Trial] = field(default_factory=list)
    #: The tasks that have no row, each with the reason.
    skipped: dict[str, str] = field(default_factory=dict)
    #: By the task of a row, the settings that differ from the defaults.
    changes: dict[str, str] = field(default_factory=dict)
    #: None if no candidate won, or if `note` says why the whole model was not timed.
    model: Race | None = None
    note: str = ""

    def __str__(self) -> str:
        lines = []
        if rows := self.rows:
            total = Row("total", sum(r.default_us for r in rows), sum(r.tuned_us for r in rows))
            cells = [
                [f"{old:.1f}", f"{new:.1f}", f"{old / new:.2f}x", task, self.changes.get(task, "")]
                for task, old, new in (*rows, total)
            ]
            headings = ["default us", "tuned us", "speedup", "layers", "changed"]
            lines.append(table([headings, *cells], right=range(3)))
        lines += [printable(f"skipped {task}: {why}") for task, why in self.skipped.items()]
        if self.model:
            old, new, kept = self.model
            verdict = "kept" if kept else "withdrawn, since it gains nothing"
            times = f"{old:.1f} us by default, {new:.1f} tuned"
            lines.append(f"The whole model takes {times}: the tuning is {verdict}.")
        if self.note:
            lines.append(printable(f"The whole model was not timed: {self.note}"))
        return "\n".join(lines) or "The model has no task to tune."

    def plot(self, path: files.PathLike | None = None) -> Any:
        """A matplotlib figure of each trial's time, and the best so far. It is saved at `path`."""
        expect_plots(path)
        from matplotlib import pyplot
        from matplotlib.ticker import MaxNLocator

        defaults = {row.task: row.default_us for row in self.rows}
        base = sum(defaults.values())
        # The whole model has no row, but its first trial is its default.
        times = [
            (base + trial.us - defaults.setdefault(trial.task, trial.us)) / 1e3
            for trial in self.history
            if trial.us is not None
        ]
        figure, panel = pyplot.subplots(figsize=(7, 3.5), layout="constrained")
        numbers = range(1, len(times) + 1)
        panel.plot(numbers, times, "o", label="trial")
        panel.step(
            numbers, list(itertools.accumulate(times, min)), where="post", label="best trial"
        )
        panel.axhline(base / 1e3, color="gray", linestyle=":", label="default")
        panel.axhline(sum(row.tuned_us for row in self.rows) / 1e3, color="green", label="tuned")
        panel.set(xlabel="trial", ylabel="milliseconds in all tuned kernels")
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        panel.legend()
        if path is not None:
            with files.replacing(path) as temporary:
                figure.savefig(temporary, format=_format(path))
        return figure


def _format(path: files.PathLike) -> str:
    return Path(path).suffix[1:].lower() or "png"


def expect_plots(path: files.PathLike | None) -> None:
    """Raise unless matplotlib is installed, and can write such a file."""
    if importlib.util.find_spec("matplotlib") is None:
        raise ModuleNotFoundError("a plot needs matplotlib: pip install matplotlib")
    from matplotlib.backend_bases import FigureCanvasBase

    if path is not None and _format(path) not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"{path}: a plot cannot be saved in that format; try .png or .svg")
