"""Seeded random uses of the ops. For a long run: TVM_EXT_SEEDS=0:2000 pytest tests/properties"""

import os

import numpy as np
import pytest
import tvm
from tvm import autotvm, relay
from tvm.autotvm.task.space import ConfigEntity, OtherOptionEntity
from tvm.contrib import graph_executor
from tvm.target.codegen import llvm_get_system_cpu

from tests.properties import generate

SEEDS = range(*map(int, os.environ.get("TVM_EXT_SEEDS", "0:60").split(":")))
#: Seeds that found a fault: bfloat16 in scratch memory, a constant mask, a huge step.
REGRESSIONS = (174, 203, 306)
#: This CPU, twice as often as the x86-64 baseline with its narrower vectors.
TARGETS = [f"llvm -mcpu={llvm_get_system_cpu()}"] * 2 + ["llvm"]
#: The pooling kernels, as a tuning log may choose them.
METHODS = ["auto", "planes", "auto", "direct", "auto", "planes", "staged"]
TOLERANCES = {"float16": 2e-3, "bfloat16": 1e-2, "float32": 1e-5, "float64": 1e-12}


def to_tvm(array):
    if array.dtype != generate.BFLOAT16:
        return tvm.nd.array(array)
    return tvm.nd.empty(array.shape, "bfloat16").copyfrom(array.view("uint16"))


def run(case, target, rng):
    dynamic = rng.random() < 0.25
    shape = [relay.Any() if dynamic and rng.random() < 0.6 else n for n in case.x.shape]
    data = relay.var("x", shape=shape, dtype=str(case.x.dtype))
    mod = tvm.IRModule.from_expr(relay.Function([data], relay.Tuple(case.make(data))))
    print(target, shape)
    if dynamic:
        machine = tvm.runtime.vm.VirtualMachine(relay.vm.compile(mod, target), tvm.cpu())
        return list(machine.run(to_tvm(case.x)))
    executor = graph_executor.GraphModule(relay.build(mod, target)["default"](tvm.cpu()))
    outputs = [executor.get_output(i) for i in range(len(case.want))]
    for output, want in zip(outputs, case.want, strict=True):  # so that a skipped element shows
        output.copyfrom(to_tvm(np.full(output.shape, 77).astype(want.dtype)))
    executor.run(x=to_tvm(case.x))
    return outputs


@pytest.mark.parametrize("seed", sorted({*SEEDS, *REGRESSIONS}))
def test_against_references(seed):
    case = generate.case(seed)
    method = "auto" if seed in REGRESSIONS else METHODS[seed % len(METHODS)]
    print(case.description, method)
    with autotvm.task.ApplyConfig(ConfigEntity(0, "", {"method": OtherOptionEntity(method)}, [])):
        outputs = run(case, TARGETS[seed % len(TARGETS)], np.random.default_rng([seed, 1]))
    for output, want in zip(outputs, case.want, strict=True):
        assert (output.dtype, output.shape) == (str(want.dtype), want.shape)
        got = output.numpy().view(want.dtype)
        if tolerance := TOLERANCES.get(str(want.dtype)):
            got, want = got.astype("float64"), want.astype("float64")
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=10 * tolerance)
        else:
            np.testing.assert_array_equal(got, want)
