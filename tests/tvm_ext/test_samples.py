"""`opcheck` of every built-in op on every back end.

Set TVM_EXT_FULL_OPCHECK=1 to run every check on every sample, which takes several times as long.
"""

import itertools
import os

import pytest
from tvm.target.codegen import llvm_get_system_cpu

from relay_ops.op import registered_ops
from tvm_ext.testing import opcheck
from tvm_ext.testing.imported_samples import imported_samples
from tvm_ext.testing.qemu import AARCH64, ARMV7
from tvm_ext.testing.samples import builtin_samples

HOST = f"llvm -mcpu={llvm_get_system_cpu()}"
OPS = {name: op for name, op in registered_ops().items() if name.startswith("ext.")}
SAMPLES = builtin_samples()
TARGETS = {"host": HOST, "aarch64": AARCH64, "armv7": ARMV7, "cuda": "cuda -arch=sm_90"}


def test_every_op_has_samples():
    assert SAMPLES.keys() == OPS.keys()


def cases():
    """Ops that only importers emit take other back ends on request, or for a schedule there."""
    imported = imported_samples()
    for target, name in itertools.product(TARGETS, OPS):
        usual = target == "host" or (
            target == "cuda" and OPS[name].implementation.schedules[target]
        )
        slow = name.removeprefix("ext.") in imported and not usual
        yield pytest.param(target, name, marks=[pytest.mark.slow] * slow)


@pytest.mark.parametrize(("target", "name"), list(cases()))
def test_opcheck(name, target):
    typical, *others = SAMPLES[name]
    thorough = [typical, *(each for each in others if each.reference is None)]
    if os.environ.get("TVM_EXT_FULL_OPCHECK"):
        thorough = SAMPLES[name]
    passed = opcheck(OPS[name], thorough, TARGETS[target])
    assert passed["values"] and passed["dynamic"] and passed["empty"]
    if rest := [each for each in others if each not in thorough]:
        passed = opcheck(OPS[name], rest, TARGETS[target], checks=["types", "sentinel", "values"])
        assert passed["values"] == len(rest)
