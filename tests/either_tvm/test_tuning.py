"""Tuning the layers of a whole model. Times are made up, so that each outcome is certain."""

import dataclasses
import json

import onnx
import pytest

import tvm_ext
from tests import decoders
from tests.onnx_models import assert_same, floats, on_runtime, parse
from topi_ext.compat import HAS_RELAY
from tvm_ext.cli import main
from tvm_ext.logs.files import Contents, Status
from tvm_ext.serving import Model
from tvm_ext.tuning import layers, session, subject

PROTO = parse(
    "g (float[n,16,12,12] x) => (y) { c = Conv <group = 16> (x, d)  y = Conv (c, w) }",
    d=floats(16, 1, 3, 3),
    w=floats(48, 16, 1, 1),
)
PROTO.graph.node[0].name = "first\x1b[2J"
FEEDS = {"x": floats(2, 16, 12, 12)}
OPTIONS = {"budget_seconds": 600, "progress": False, "inputs": FEEDS}


def methods_of(model):
    return [row.method for row in model.profile(FEEDS, 1).rows if row.gflops]


@pytest.fixture(autouse=True)
def times(monkeypatch):
    """Each layer's kernel takes as long, so fusion wins. The list has the result of the race."""

    def profile(model, *arguments, real=Model.profile):
        found = real(model, *arguments)
        rows = [dataclasses.replace(row, us=100.0 * bool(row.gflops)) for row in found.rows]
        return dataclasses.replace(found, rows=rows)

    race = [200, 100]
    monkeypatch.setattr(Model, "profile", profile)
    monkeypatch.setattr(subject, "_MOST_ROUNDS", 1)
    monkeypatch.setattr(subject.Subject, "race", lambda *_: race)
    # The other knobs change no made-up time.
    monkeypatch.setattr("topi_ext.conv.methods.knobs", lambda *_: {"share": [0, 2]})
    return race


def test_a_winner_is_kept_resumed_and_applied(tmp_path):
    log = tmp_path / "log"
    first = tvm_ext.tune(PROTO, log=log, trials=2, **OPTIONS)
    assert first.model is None and [each.knobs for each in first.history] == ["", "share=2"]
    report = tvm_ext.tune(PROTO, log=log, **OPTIONS)
    assert [each.knobs for each in report.history] == ["", "share=2", "fused=True"]
    ((name, *both),) = report.rows
    assert both == [200, 100] and report.model.kept and report.changes[name] == "fused=True"
    assert r"first\x1b[2J" in str(report) and "\x1b" not in str(report)
    (panel,) = report.plot(tmp_path / "plot.svg").axes
    assert list(panel.lines[0].get_ydata()) == [0.2, 0.2, 0.1] and (tmp_path / "plot.svg").exists()

    assert methods_of(tvm_ext.compile(PROTO)) == ["depthwise", "direct"]
    for shapes in ({}, {"n": 2}):
        model = tvm_ext.compile(PROTO, log=log, shapes=shapes)
        assert methods_of(model) == ["depthwise+direct"] and model.applied_records == 3
        assert_same(model.run(FEEDS), on_runtime(PROTO, FEEDS), atol=1e-4)
    if HAS_RELAY:
        from tvm import autotvm

        assert len(list(autotvm.record.load_from_file(log))) == len(Contents(log).decisions)


def test_what_slows_the_whole_model_is_withdrawn(tmp_path, times, capfd, monkeypatch):
    times[:] = 100, 101
    monkeypatch.chdir(tmp_path)
    onnx.save(PROTO, "model.onnx")
    assert main(["tune", "model.onnx", "--log", "log", "--plot", "plot.png", "--json", "-q"]) == 0
    result = json.loads(capfd.readouterr().out)
    assert result["model"]["kept"] is False and result["tasks"][0]["tuned_us"] == 200
    assert Status.WON in [each.status for each in Contents("log").decisions]
    assert methods_of(tvm_ext.compile(PROTO, log="log")) == ["depthwise", "direct"]
    times[:] = 200, 100  # a later run takes up its winners again
    assert tvm_ext.tune(PROTO, log="log", **OPTIONS).model.kept
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_a_wrong_candidate_never_wins(tmp_path, monkeypatch):
    def spoiled(tuner, model, real=layers.LayerTuner._check):
        monkeypatch.setattr(model, "run", lambda feeds: [tuner.default.run(feeds)[0] * 1.01])
        real(tuner, model)

    monkeypatch.setattr(layers.LayerTuner, "_check", spoiled)
    report = tvm_ext.tune(PROTO, log=tmp_path / "log", **OPTIONS)
    assert {each.error for each in report.history[1:]} == {"wrong results"}
    assert not any(Contents(tmp_path / "log").kept.values())


def test_bad_options_are_refused_before_any_trial(tmp_path, capfd):
    assert main(["tune", "--log", str(tmp_path / "log"), "--plot", str(tmp_path / "a.doc")]) == 1
    assert "a plot cannot be saved in that format" in capfd.readouterr().err
    with pytest.raises(ValueError, match=r"tune.* names \['z'\]"):
        tvm_ext.tune(PROTO, log=tmp_path / "log", budget_seconds=1, inputs={"z": 0})
    assert not list(tmp_path.iterdir())


def test_an_interrupt_leaves_the_winners_in_force(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(subject.Subject, "race", interrupt)
    with pytest.raises(KeyboardInterrupt):
        tvm_ext.tune(PROTO, log=tmp_path / "log", **OPTIONS)
    assert methods_of(tvm_ext.compile(PROTO, log=tmp_path / "log")) == ["depthwise+direct"]


def test_a_decoder_is_tuned_on_a_made_up_prompt(tmp_path, monkeypatch):
    monkeypatch.setattr(session, "_share_of_tasks", lambda *_: 0)
    options = OPTIONS | {"inputs": None, "trials": 1}
    report = tvm_ext.tune(decoders.genai(0), log=tmp_path / "log", **options)
    assert not report.note and any("matmul" in row.task for row in report.rows)
