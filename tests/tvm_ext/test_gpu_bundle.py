"""The GPU bundle, rehearsed on the emulator by a Python that cannot import TVM."""

import dataclasses
import os
import pathlib
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from benchmarks.gpu import layers
from benchmarks.gpu.cases import CASES
from benchmarks.gpu.models import Model
from benchmarks.gpu.pack import pack
from tests.onnx_models import floats, on_runtime, parse
from tvm_ext.testing import Sample

CHECKS = {name: CASES[name] for name in ("direct_bfloat16", "slice_reversed", "bags_bad_order")}
WORKLOADS = [
    {"name": "stem", "op": "max_pool", "shape": [1, 2, 8, 8], "layout": "NCHW"}
    | {"kernel": [3, 3], "strides": [2, 2], "pads": [1, 1]},
    {"name": "text", "op": "sequence_pool", "mode": "sum"}
    | {"sequences": 4, "mean_length": 3, "width": 8},
]


def run(bundle, *options):
    """Run `bundle` with the packages that a GPU machine lacks hidden, and no program on PATH."""
    hidden = pathlib.Path(bundle).with_name("hidden")
    hidden.mkdir(exist_ok=True)
    for name in "tvm", "tvm_ext", "relay_ops", "topi_ext", "ml_dtypes":
        (hidden / f"{name}.py").write_text("raise ImportError")
    return subprocess.run(
        [sys.executable, bundle, *options],
        env=os.environ | {"PYTHONPATH": str(hidden), "PATH": "", "CUDA_VISIBLE_DEVICES": ""},
        cwd=hidden,
        capture_output=True,
        text=True,
    )


def test_a_rehearsal_checks_and_times_every_engine(tmp_path):
    text = "g (float[3, 8] x) => (float[3, 4] y) { sums = MatMul (x, w) y = Softmax (sums) }"
    proto, feeds = parse(text, w=floats(8, 4)), {"x": floats(3, 8)}
    models = {"head": Model(proto, feeds, *on_runtime(proto, feeds))}
    small = [
        layers.product(20, 32, 24, "float16"),
        layers.step(64, 8),
        layers.conv(1, 4, 8, 3, 1, "float32"),
        layers.attention(1, 2, 9, 16, "start", "float16"),
    ]
    bundle, output = tmp_path / "bundle.zip", tmp_path / "results.md"
    pack(bundle, CHECKS, WORKLOADS, batches=(1, 2), emulate=True, models=models, layers=small)
    done = run(bundle, "--no-sanitizer", "--output", output)
    assert output.read_text() == done.stdout
    assert done.returncode == 0, done.stdout + done.stderr
    assert "checks: 3 of 3 passed" in done.stdout
    assert "REHEARSAL" in done.stdout
    rows = [line.strip("| ").split(" | ") for line in done.stdout.splitlines() if line[:2] == "| "]
    assert [[cell if cell[-2:-1] != "." else "time" for cell in row] for row in rows] == [
        ["microseconds", "of", "plugin", "stock", "pytorch", "copy"],
        ["model", "head", "time", "-", "-", "-"],
        *(["layer", each["name"], "time", "-", "time", "-"] for each in small),
        ["batch 1", "stem", "time", "time", "time", "time"],
        ["batch 1", "text", "time", "-", "time", "time"],
        ["batch 2", "stem", "time", "time", "time", "time"],
        ["batch 2", "text", "time", "-", "time", "time"],
    ]


def test_a_wrong_result_and_a_missing_error_fail_the_run(tmp_path):
    case = CASES["slice_far_step"]
    zeros = Sample(lambda *_, **__: np.zeros((3, 8)), *case.sample.inputs, **case.sample.attributes)
    wrong = {"wrong": case.but(sample=zeros), "silent": dataclasses.replace(case, error="refused")}
    pack(tmp_path / "bundle.zip", wrong, [], emulate=True)
    done = run(tmp_path / "bundle.zip", "--no-sanitizer")
    assert done.returncode == 1
    assert done.stdout.splitlines()[1:] == [
        "FAILED wrong: 24 of 24 elements are wrong",
        "FAILED silent: bad input went unreported",
        "checks: 0 of 2 passed",
    ]


@pytest.mark.parametrize(("faulty", "status"), [("none", 0), ("racecheck", 1)])
def test_the_checks_run_again_under_each_tool_of_a_packed_sanitizer(faulty, status, tmp_path):
    (tools := tmp_path / "tools").mkdir()
    script = f'#!/bin/sh\ntool=$2; shift 6; "$@" && [ $tool != {faulty} ]\n'
    (tools / "compute-sanitizer").write_text(script)
    pack(tmp_path / "bundle.zip", CHECKS, [], emulate=True, sanitizer=tools)
    done = run(tmp_path / "bundle.zip")
    assert done.returncode == status
    for tool in "memcheck", "racecheck", "synccheck", "initcheck":
        assert f"compute-sanitizer {tool}: {'FAILED' if tool == faulty else 'clean'}" in done.stdout


def test_a_sanitizer_that_cannot_start_fails_nothing(tmp_path):
    (tools := tmp_path / "tools").mkdir()
    (tools / "compute-sanitizer").write_text("#!/bin/sh\necho not permitted; exit 1\n")
    pack(tmp_path / "bundle.zip", CHECKS, [], emulate=True, sanitizer=tools)
    done = run(tmp_path / "bundle.zip")
    assert done.returncode == 0 and done.stdout.count("NOT RUN: not permitted") == 4
    late = run(tmp_path / "bundle.zip", "--minutes", "0")
    assert late.returncode == 1 and "no time was left for 3 tasks" in late.stdout


def test_a_real_bundle_loads_its_kernels_and_then_asks_for_a_gpu(tmp_path):
    pack(bundle := tmp_path / "bundle.zip", CHECKS, WORKLOADS)
    assert bundle.stat().st_size < 50e6
    assert "cuda_runtime.so" in zipfile.ZipFile(bundle).namelist()
    done = run(bundle)
    assert done.returncode == 2
    assert "cannot use an NVIDIA GPU on this machine" in done.stderr
    assert "CUDA" in done.stderr  # from the driver or its absence, not from loading a library
