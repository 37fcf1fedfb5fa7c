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
from tvm_ext.testing.op_checks import CHECKS
from tvm_ext.testing.qemu import AARCH64, ARMV7
from tvm_ext.testing.samples import builtin_samples

HOST = f"llvm -mcpu={llvm_get_system_cpu()}"
OPS = {name: op for name, op in registered_ops().items() if name.startswith("ext.")}
del OPS["ext.draw"]  # no two of its calls agree
SAMPLES, IMPORTED = builtin_samples(), imported_samples()
TARGETS = {"host": HOST, "aarch64": AARCH64, "armv7": ARMV7, "cuda": "cuda -arch=sm_90"}


def test_every_op_has_samples():
    assert SAMPLES.keys() == OPS.keys()


def is_usual(target, name):
    """Ops that only importers emit take other back ends on request, or for a schedule there."""
    if name.removeprefix("ext.") not in IMPORTED:
        return True
    return target == "host" or (target == "cuda" and OPS[name].implementation.schedules[target])


@pytest.mark.parametrize(
    ("target", "name"),
    [
        pytest.param(*case, marks=[] if is_usual(*case) else [pytest.mark.slow])
        for case in itertools.product(TARGETS, OPS)
    ],
)
def test_opcheck(name, target):
    def check(samples, checks=CHECKS):
        passed = opcheck(OPS[name], samples, TARGETS[target], checks=checks)
        assert passed["values"] == sum(each.reference is not None for each in samples)
        return passed

    typical, *others = SAMPLES[name]
    refused = [each for each in others if each.reference is None]
    rest = [each for each in others if each not in refused]
    if os.environ.get("TVM_EXT_FULL_OPCHECK"):
        passed = check(SAMPLES[name])
        assert passed["dynamic"] and passed["empty"]
    elif target == "host":
        passed = check([typical, *refused])
        # Their inputs cannot be emptied one at a time.
        assert passed["dynamic"] and (
            passed["empty"] or name in ("ext.suppress", "ext.packed_attention")
        )
        if rest:
            check(rest, ["values"])
    else:
        check([typical, *refused, *rest * (target != "armv7")], ["values", "refusal"])
