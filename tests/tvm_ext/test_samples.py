"""`opcheck` of every built-in op on every back end."""

import itertools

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
#: Their inputs cannot be emptied one at a time.
NEVER_EMPTY = ("ext.suppress", "ext.packed_attention")


def test_every_op_has_samples():
    assert SAMPLES.keys() == OPS.keys()


def is_usual(target, name):
    """Ops that only importers emit take other back ends in their turn, or for a schedule there."""
    if name.removeprefix("ext.") not in IMPORTED:
        return True
    return target == "host" or (target == "cuda" and OPS[name].implementation.schedules[target])


@pytest.mark.parametrize(
    ("target", "name"), [x for x in itertools.product(TARGETS, OPS) if is_usual(*x)]
)
def test_opcheck(name, target):
    def check(samples, checks=CHECKS):
        passed = opcheck(OPS[name], samples, TARGETS[target], checks=checks)
        assert passed["values"] == sum(each.reference is not None for each in samples)
        return passed

    typical, *others = SAMPLES[name]
    refused = [each for each in others if each.reference is None]
    rest = [each for each in others if each not in refused]
    if target == "host":
        passed = check([typical, *refused])
        assert passed["dynamic"] and (passed["empty"] or name in NEVER_EMPTY)
        if rest:
            check(rest, ["values"])
    else:
        check([typical, *refused, *rest * (target != "armv7")], ["values", "refusal"])


@pytest.mark.slow
@pytest.mark.parametrize(("target", "name"), list(itertools.product(TARGETS, OPS)))
def test_every_check_on_every_sample(name, target):
    passed = opcheck(OPS[name], SAMPLES[name], TARGETS[target])
    assert passed["values"] == sum(each.reference is not None for each in SAMPLES[name])
    assert passed["dynamic"] and (passed["empty"] or name in NEVER_EMPTY)
