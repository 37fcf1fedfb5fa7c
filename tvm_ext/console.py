"""Text for a terminal: progress on stderr, and tables."""

import contextlib
import json
import sys
import time
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import tqdm


def is_watched() -> bool:
    """Whether stderr is a terminal or a notebook's."""
    return bool(sys.stderr and sys.stderr.isatty()) or "ipykernel" in type(sys.stderr).__module__


class Progress:
    """A line per step, with the time that it took."""

    def __init__(self, quiet: bool = True) -> None:
        self._quiet = quiet
        self._step, self._status = "", ""

    def note(self, text: str, end: str = "\n") -> None:
        """Say something that is no part of the result."""
        if not self._quiet:
            print(text, end=end, file=sys.stderr, flush=True)

    def bar(self, done: int, total: int, unit: str) -> None:
        """As `status`, with a bar."""
        if not self._quiet:
            form = "|{bar:20}| {n}/{total} {unit}"
            self.status(
                tqdm.tqdm.format_meter(done, total, 0, unit=unit, bar_format=form, ascii=True)
            )

    def status(self, text: str) -> None:
        """On a terminal or in a notebook, show how far the step in hand has come."""
        if is_watched():
            self.note(f"\r{self._step}{text:{len(self._status)}}", end="")
            self._status = text

    @contextlib.contextmanager
    def step(self, text: str) -> Iterator[None]:
        """Show `text` while the block runs."""
        self._step, self._status = f"{text} ... ", ""
        self.note(self._step, end="")
        start, outcome = time.perf_counter(), "failed"
        try:
            yield
            outcome = f"{time.perf_counter() - start:.1f} s"
        finally:
            again = f"\r{self._step}" if self._status else ""
            self.note(f"{again}{outcome:{len(self._status)}}")


def table(rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> str:
    """Aligned columns; those in `right` are flush right."""
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

    def line(row: Sequence[str]) -> str:
        cells = enumerate(zip(row, widths, strict=True))
        return "  ".join((str.rjust if i in right else str.ljust)(*cell) for i, cell in cells)

    return "\n".join(line(row).rstrip() for row in rows)


def listed(names: Sequence[str], most: int | None) -> str:
    """Such as ``a, b +3``: the first `most` names, and how many follow."""
    shown = ", ".join(names[:most])
    return shown if most is None or len(names) <= most else f"{shown} +{len(names) - most}"


def printable(text: str) -> str:
    """`text` with its control characters spelled out, so that a terminal does not act on them."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def show(result: Any, text: str, as_json: bool) -> None:
    """Print a command's result in the form that was asked for."""
    print(json.dumps(result, indent=2, allow_nan=False) if as_json else text)


def shape_text(shape: Sequence[Any]) -> str:
    """Such as ``[batch, 3, ?]``."""
    return f"[{', '.join('?' if extent is None else str(extent) for extent in shape)}]"
