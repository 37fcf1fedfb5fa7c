"""What serving needs of each of TVM's executors."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

#: Makes a result of a tensor on a GPU.
Fetch = Callable[[Any], Any]


class Call(NamedTuple):
    """One kernel's turn in a run."""

    symbol: str
    #: Its key in the manifest; None for the executor's own work.
    key: str | None
    us: float
    #: The dtype and shape of each input, and then of each output.
    arguments: Sequence[tuple[str, tuple[int, ...]]]


class Executor(Protocol):
    """Runs a model for one thread at a time."""

    def run(self, arrays: Sequence[Any], fetch: Fetch) -> list[Any]:
        """The outputs, in memory that nothing else refers to."""

    def timer(self, arrays: Sequence[Any]) -> Callable[[], float]:
        """A function that gives the microseconds of one run, without Python's share."""


class Program(Protocol):
    """A loaded library. It holds the weights, which all its executors share."""

    def executor(self) -> Executor:
        """A new executor."""

    def trace(self, arrays: Sequence[Any], rounds: int) -> list[list[Call]]:
        """The calls in each of several runs."""


def timer(module: Any, function: str, device: Any, *args: Any) -> Callable[[], float]:
    """An `Executor.timer` for a function of a runtime module."""
    evaluate = module.time_evaluator(function, device, number=1, min_repeat_ms=20)
    return lambda: evaluate(*args).mean * 1e6
