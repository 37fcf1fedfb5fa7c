"""Kernels that threads share are right on 1, 2 and 7 of them."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
import tvm
from torch.nn import functional
from tvm import relay

import relay_ops
import tvm_ext
from tests.executors import as_module

X = torch.randn(2, 24, 45, 45, generator=torch.Generator().manual_seed(0))
OFFSETS = [0, 1, 1, 1500, 2160]
RUN = """
import sys, numpy, tvm
from tvm.contrib.graph_executor import GraphModule
tvm.get_global_func("runtime.config_threadpool")(0, int(sys.argv[1]))  # also beyond the cores
assert tvm.runtime.num_threads() == int(sys.argv[1])
module = GraphModule(tvm.runtime.load_module("./model.so")["default"](tvm.cpu()))
module.run(x=numpy.load("x.npy"))
numpy.savez("y.npz", *(module.get_output(i).numpy() for i in range(module.get_num_outputs())))
"""


def cases(x):
    rows = relay.reshape(x, (-1, 45))
    yield relay_ops.max_pool(x, 3, 2, 1), functional.max_pool2d(X, 3, 2, 1)
    yield relay_ops.avg_pool(x, 11), functional.avg_pool2d(X, 11, 1)
    yield relay_ops.split(x, [7, 17], 1)[1], X[:, 7:]
    sums = [each.sum(0) for each in X.reshape(-1, 45).tensor_split(OFFSETS[1:-1])]
    yield relay_ops.sequence_pool(rows, relay.const(OFFSETS)), torch.stack(sums)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("threads")
    outputs, right = zip(*cases(relay.var("x", shape=X.shape)), strict=True)
    target = f"llvm -mcpu={tvm.target.codegen.llvm_get_system_cpu()}"
    with tvm_ext.enabled(), tvm.transform.PassContext(opt_level=3):
        relay.build(as_module(outputs), target).export_library(folder / "model.so")
    np.save(folder / "x.npy", X)
    return folder, right


def test_any_number_of_threads(built):
    folder, right = built
    for threads in "127":
        settings = os.environ | {"TVM_NUM_THREADS": threads}
        subprocess.run([sys.executable, "-c", RUN, threads], cwd=folder, env=settings, check=True)
        for ours, theirs in zip(np.load(folder / "y.npz").values(), right, strict=True):
            np.testing.assert_allclose(ours, theirs, 1e-4, 1e-3, err_msg=f"{threads} threads")
