"""AutoTVM logs, also as editors and interrupted runs leave them."""

import json
from collections.abc import Iterator
from pathlib import Path

from tvm import autotvm

from ..files import PathLike, replacing

Record = tuple[autotvm.MeasureInput, autotvm.MeasureResult]

_RECORD_START = '{"input"'


def read_log(path: PathLike) -> list[Record]:
    """The records of an AutoTVM log.

    Blank lines, comments, CRLF, a byte-order mark and a last line that was cut short are passed
    over. Any other line that is no record raises ValueError.
    """
    return [record for _, record in _lines(Path(path)) if record is not None]


def _lines(path: Path) -> Iterator[tuple[str, Record | None]]:
    """Each comment and each whole record, with its text."""
    data = path.read_bytes()
    text = data.decode(json.detect_encoding(data), errors="replace")
    # Logs that were joined have a byte-order mark in the middle.
    lines = [line.strip("\ufeff\0\x1a \t\r") for line in text.splitlines()]
    for number, line in enumerate(lines, 1):
        if not line:
            continue
        try:
            yield line, None if line.startswith("#") else autotvm.record.decode(line)
        except (ValueError, KeyError, TypeError, RuntimeError) as error:
            began = _RECORD_START.startswith(line[: len(_RECORD_START)])
            short = isinstance(error, json.JSONDecodeError) and error.msg != "Extra data"
            if not (began and short and not any(lines[number:])):
                message = f"{path}, line {number}: not an AutoTVM record: {line!r:.60}"
                raise ValueError(message) from error


class Log:
    """A log that is being written. It is first put in the strict form that stock AutoTVM reads."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).resolve()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.touch()
        lines = list(_lines(self.path))
        self.records = [record for _, record in lines if record is not None]
        strict = "".join(f"{line}\n" for line, _ in lines).encode()
        if strict != self.path.read_bytes():
            with replacing(self.path) as temporary:
                temporary.write_bytes(strict)

    def append(self, record: Record) -> None:
        """Add a record, and write it out at once."""
        self.records.append(record)
        with self.path.open("ab") as file:
            file.write(f"{autotvm.record.encode(*record)}\n".encode())
