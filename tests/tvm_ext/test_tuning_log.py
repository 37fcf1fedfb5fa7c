"""Reading tuning logs, and applying one that the first release wrote."""

import json
from pathlib import Path

import pytest
from tvm import autotvm, relay

import relay_ops
from relay_ops.hosts.relay import bridge
from tests.executors import as_module
from tvm_ext.logs.files import Log
from tvm_ext.tuning import apply_log, read_log

#: Written by release 0.1.0. Never write it anew: users keep their logs too.
RELEASED = Path(__file__).parents[1] / "data" / "tuning-0.1.0.log"
TEXT = RELEASED.read_text()
LINES = TEXT.splitlines()


def summary(records):
    return [(each.task.workload, str(each.config), result.costs) for each, result in records]


@pytest.mark.parametrize(
    "data",
    [
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\n \n").encode(),
        TEXT.strip().encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        b"".join(f"{line}\n".encode("utf-8-sig") for line in LINES),
        f"# on the board\n{TEXT}".encode(),
        (TEXT + LINES[0][:70]).encode(),
        (TEXT + '{"in\n\n').encode(),
    ],
    ids=["crlf", "blank", "bom", "utf-16", "joined", "comment", "cut", "cut-early"],
)
def test_untidy_logs_read_alike_and_can_be_continued(data, tmp_path):
    path, expected = tmp_path / "log", list(autotvm.record.load_from_file(RELEASED))
    path.write_bytes(data)
    assert summary(read_log(path)) == summary(expected)
    Log(path).append(expected[0])
    assert summary(autotvm.record.load_from_file(path)) == summary([*expected, expected[0]])


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("notes", 1),
        ('{"a": 1}', 1),
        (f"\n{LINES[0][:70]}\n{TEXT}", 2),
        (f"{LINES[0]},", 1),
        (TEXT.replace('"ot"', '"OT"'), 1),
    ],
)
def test_anything_else_is_refused_and_left_as_it_is(text, line, tmp_path):
    (path := tmp_path / "log").write_text(text)
    with pytest.raises(ValueError, match=f"log, line {line}: not an AutoTVM record"):
        Log(path)
    assert path.read_text() == text


def test_a_tidied_log_keeps_its_mode(tmp_path):
    (path := tmp_path / "log").write_text(TEXT.replace("\n", "\n\n"))
    path.chmod(0o640)
    Log(path)
    assert (path.read_text(), path.stat().st_mode & 0o777) == (TEXT, 0o640)


def knobs_used(path, monkeypatch, shape=(1, 8, 28, 28)):
    used, lower = [], bridge.lower
    monkeypatch.setattr(bridge, "lower", lambda *xs, **ys: used.append(xs[-1]) or lower(*xs, **ys))
    with apply_log(path):
        mod = as_module([relay_ops.max_pool(relay.var("x", shape=shape), 3, 2)])
        relay.vm.VMCompiler().lower(mod, "llvm")
    return used


@pytest.mark.parametrize("line", LINES, ids=range(len(LINES)))
def test_a_released_record_still_applies(line, tmp_path, monkeypatch):
    wanted = {name: value for name, _, value in json.loads(line)["config"]["entity"]}
    (tmp_path / "log").write_text(line)
    (used,) = knobs_used(tmp_path / "log", monkeypatch)
    assert used and used.items() <= wanted.items()


def test_knobs_and_values_that_are_gone_fall_back_on_defaults(tmp_path, monkeypatch):
    record = json.loads(LINES[0])
    record["config"]["entity"] = [["unroll", "ot", 2], ["method", "ot", "gone"], ["gone", "ot", 1]]
    (tmp_path / "log").write_text(json.dumps(record))
    assert knobs_used(tmp_path / "log", monkeypatch) == [{"unroll": 2}]


def test_a_record_serves_dynamic_extents_but_no_other_static_ones(tmp_path, monkeypatch):
    record = json.loads(LINES[0])
    record["config"]["entity"] = [["unroll", "ot", 2]]
    (log := tmp_path / "log").write_text(json.dumps(record))
    assert knobs_used(log, monkeypatch, (relay.Any(), 8, 28, 28)) == [{"unroll": 2}]
    with pytest.warns(UserWarning, match="no record of .*log was applied: it holds 1 tasks"):
        assert knobs_used(log, monkeypatch, (relay.Any(), 4, 28, 28)) == [{}]
