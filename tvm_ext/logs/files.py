"""AutoTVM logs, also as editors and interrupted runs leave them.

A decision about a layer is a record like any other, so that stock's tools read the log too.
"""

import enum
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from relay_ops.packing.choices import Settings
from topi_ext.compat import HAS_RELAY

from .. import environment
from ..files import PathLike, replacing

#: AutoTVM's pair of a `MeasureInput` and a `MeasureResult`.
Record = Any

_RECORD_START, _LAYER_TASK = '{"input"', "ext.layer"


class Status(enum.IntEnum):
    """Of a `Decision`. Builds follow only the last one that was kept."""

    TRIED = 0
    WON = 1
    KEPT = 2


class Decision(NamedTuple):
    """Some `settings` for the layers that `key` describes, and the seconds that they took."""

    key: str
    settings: Settings
    status: Status
    seconds: float

    def encoded(self) -> str:
        """As a line of the log."""
        entity = [[name, "ot", value] for name, value in self.settings.items()]
        return json.dumps(
            {
                "input": ["llvm -keys=cpu", _LAYER_TASK, [self.key], {}],
                "config": {"index": self.status, "code_hash": None, "entity": entity},
                "result": [[self.seconds], 0, 0, time.time()],
                "version": 0.2,
            }
        )


def read_log(path: PathLike) -> list[Record]:
    """The records of an AutoTVM log.

    Blank lines, comments, CRLF, a byte-order mark and a last line that was cut short are passed
    over. Any other line that is no record raises ValueError.
    """
    environment.require("Relay", "tvm_ext.tuning.read_log")
    return [line.record for line in _lines(Path(path)) if line.record]


class _Line(NamedTuple):
    text: str
    #: None for a comment, and on a TVM without AutoTVM.
    record: Record | None = None
    decision: Decision | None = None


def _decoded(text: str) -> _Line:
    found, decision = json.loads(text), None
    if isinstance(found, dict) and found.get("v") == 0.1:  # AutoTVM passes over its first format
        return _Line(text)
    (_, task, arguments, _), config = found["input"], found["config"]
    if task == _LAYER_TASK:
        settings = {name: value for name, _, value in config["entity"]}
        (key,), ((seconds,), *_) = arguments, found["result"]
        decision = Decision(str(key), settings, Status(config["index"]), float(seconds))
    if not HAS_RELAY:
        return _Line(text, None, decision)
    from tvm import autotvm

    return _Line(text, autotvm.record.decode(text), decision)


def _lines(path: Path) -> Iterator[_Line]:
    """Each comment and each whole record."""
    data = path.read_bytes()
    text = data.decode(json.detect_encoding(data), errors="replace")
    # Logs that were joined have a byte-order mark in the middle.
    lines = [line.strip("\ufeff\0\x1a \t\r") for line in text.splitlines()]
    for number, line in enumerate(lines, 1):
        if not line:
            continue
        try:
            yield _Line(line) if line.startswith("#") else _decoded(line)
        except (ValueError, KeyError, TypeError, RuntimeError) as error:
            began = _RECORD_START.startswith(line[: len(_RECORD_START)])
            short = isinstance(error, json.JSONDecodeError) and error.msg != "Extra data"
            if not (began and short and not any(lines[number:])):
                message = f"{path}, line {number}: not an AutoTVM record: {line!r:.60}"
                raise ValueError(message) from error


class Contents:
    """What a log holds: the `records` of tasks, and the `decisions` about layers."""

    def __init__(self, path: PathLike) -> None:
        self._lines = list(_lines(Path(path)))
        self.records = [x.record for x in self._lines if x.record and not x.decision]
        self.decisions = [x.decision for x in self._lines if x.decision]

    @property
    def kept(self) -> dict[str, Settings]:
        """By key, the settings that were kept last."""
        return {each.key: each.settings for each in self.decisions if each.status == Status.KEPT}


class Log(Contents):
    """A log that is being written. It is first put in the strict form that stock AutoTVM reads."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).resolve()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.touch()
        super().__init__(self.path)
        strict = "".join(f"{line.text}\n" for line in self._lines).encode()
        if strict != self.path.read_bytes():
            with replacing(self.path) as temporary:
                temporary.write_bytes(strict)

    def append(self, record: Record) -> None:
        """Add the record of a task, and write it out at once."""
        from tvm import autotvm

        self.records.append(record)
        self._write(autotvm.record.encode(*record))

    def decide(self, decision: Decision) -> None:
        """As `append`, for a layer."""
        self.decisions.append(decision)
        self._write(decision.encoded())

    def _write(self, line: str) -> None:
        with self.path.open("ab") as file:
            file.write(f"{line}\n".encode())
