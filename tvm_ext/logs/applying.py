"""Using a log's records in builds."""

import contextlib
import warnings
from collections.abc import Mapping
from typing import Any

from relay_ops.packing.choices import Choices, Settings, following
from topi_ext.compat import HAS_RELAY

from ..files import PathLike
from .files import Contents


class Records:
    """The best record of each layer and task in a log. Printing it says how many builds have used.

    A tuner may give other `settings` for the layers.
    """

    def __init__(self, path: PathLike, settings: Mapping[str, Settings] | None = None) -> None:
        contents, self._path, self._stack = Contents(path), path, contextlib.ExitStack()
        self.choices = Choices(contents.kept if settings is None else settings)
        self.tasks: Any = None
        if HAS_RELAY:
            from .tasks import BestRecords

            self.tasks = BestRecords(contents.records)

    @property
    def total(self) -> int:
        """How many layers and tasks have a record."""
        return len(self.choices.settings) + len(self.tasks.workloads if self.tasks else ())

    @property
    def applied(self) -> int:
        """How many of those records a build has asked for."""
        return len(self.choices.used) + len(self.tasks.used if self.tasks else ())

    @contextlib.contextmanager
    def in_force(self) -> Any:
        """A block in which builds use them."""
        with following(self.choices), self.tasks or contextlib.nullcontext():
            yield

    def __enter__(self) -> "Records":
        self._stack.enter_context(self.in_force())
        return self

    def __exit__(self, kind: Any, *_: Any) -> None:
        self._stack.close()
        if kind is None and not self.applied:
            warnings.warn(
                f"no record of {self._path} was applied: it holds {self.total} tasks, "
                "and none has this build's ops, shapes and kind of target",
                stacklevel=2,
            )

    def __str__(self) -> str:
        return f"Applied {self.applied} of the {self.total} best records in {self._path}"


def apply_log(path: PathLike) -> Records:
    """A context in which builds use the best records of a log; see `read_log`.

    It counts the records that are `applied`, and warns at its end if there were none.
    """
    return Records(path)
