"""``tvm-ext run`` and ``build`` on the official apache-tvm."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

from tests.onnx_models import assert_same, floats, on_runtime, parse
from tvm_ext.cli import main

MODEL = """g (float[batch, 4, 9, 9] "in.1") => (float[batch, 2, 4, 4] y, float[batch, 2, 9, 9] b) {
    a, b = Split <axis = 1, num_outputs = 2> ("in.1")
    y = MaxPool <kernel_shape = [3, 3], strides = [2, 2]> (a) }"""
PLAIN_RUNTIME = """
import sys, numpy, tvm
from tvm import relax
machine = relax.VirtualMachine(tvm.runtime.load_module("./model.so"), tvm.cpu())
outputs = machine["main"](tvm.runtime.tensor(numpy.load("in.npz")["in.1"]))
numpy.savez("out.npz", *(each.numpy() for each in outputs))
assert "tvm_ext" not in sys.modules
"""
FEEDS = {"in.1": floats(3, 4, 9, 9)}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse(MODEL), "model.onnx")
    np.savez("in.npz", **FEEDS)


def test_run(capfd):
    assert (
        main(
            ["run", "model.onnx", "--inputs", "in.npz", "-o", "out.npz", "--repeat", "1", "--json"]
        )
        == 0
    )
    result = json.loads(capfd.readouterr().out)
    assert_same(list(np.load("out.npz").values()), on_runtime("model.onnx", FEEDS))
    assert [row["implementation"] for row in result["ops"]] == ["ext.split.cpu", "ext.max_pool.cpu"]
    assert [row["max_difference"] for row in [result, *result["ops"]]] == [0, 0, 0]


def test_library_with_a_dynamic_batch_loads_without_the_plugin():
    assert main(["build", "model.onnx", "--target", "llvm -num-cores=2"]) == 0
    subprocess.run([sys.executable, "-c", PLAIN_RUNTIME], check=True)
    assert_same(list(np.load("out.npz").values()), on_runtime("model.onnx", FEEDS))


def test_what_needs_relay_says_so(capfd):
    assert main(["tune", "--log", "log.json", "--all-tasks"]) == 1
    assert "needs TVM 0.19" in capfd.readouterr().err
