"""What was written against release 0.1.0, or saved by it, still works."""

import importlib
import json

import numpy as np
import pytest
import torch
import tvm
from torch.nn import functional
from tvm import relay

import tvm_ext
from tests.data.save_release import parameters
from tests.documents import ROOT
from tests.executors import on_graph

SAVED = json.loads((ROOT / "tests/data/release-0.1.0.json").read_text())


@pytest.mark.parametrize("module", SAVED["names"])
def test_each_name_takes_its_old_arguments(module):
    for name, text in SAVED["names"][module].items():
        old, new = text.split(), parameters(getattr(importlib.import_module(module), name))
        positional = [each.strip("=") for each in old if each[0] != "*"]
        assert [each.strip("=") for each in new[: len(positional)]] == positional, name
        assert {each.strip("*=") for each in old} <= {each.strip("*=") for each in new}, name
        assert {each for each in new if each[-1] != "="} <= set(old), name


@pytest.mark.parametrize(("form", "load"), [("module", tvm.ir.load_json), ("text", relay.parse)])
def test_a_saved_module_builds_with_its_log(form, load, tmp_path):
    (log := tmp_path / "log").write_text(SAVED["log"])
    x = np.random.default_rng(0).standard_normal((1, 8, 12, 12), "float32")
    with tvm_ext.tuning.apply_log(log):
        found = on_graph(load(SAVED[form]))({"x": x, "offsets": np.int64([0, 2, 2, 8])})
    rows = x.reshape(8, -1)
    right = [
        functional.max_pool2d(torch.from_numpy(x), 3, 2, 1, ceil_mode=True),
        functional.adaptive_avg_pool2d(torch.from_numpy(x), 4),
        x[:, 7:1:-2],
        x[:, 3:],
        [rows[:2].max(0), np.full(144, -1.5), rows[2:].max(0)],
    ]
    for ours, theirs in zip(found, right, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_a_saved_log_still_serves_its_tasks(tmp_path):
    (log := tmp_path / "log").write_text(SAVED["log"])
    mod = tvm.ir.load_json(SAVED["module"])
    report = tvm_ext.tune(mod, "llvm", log=log, trials=2, budget_seconds=600, progress=False)
    assert len(report.rows) == 5 and not report.history
