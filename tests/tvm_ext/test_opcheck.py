"""Each check of `opcheck` catches an op that is broken in its way."""

import fractions
import itertools

import numpy as np
import pytest
from tvm import te

from relay_ops import Type, define_op
from topi_ext import DataCheck, loop_nest
from topi_ext.scalar import estimate, maximum
from tvm_ext.testing import CHECKS, OpCheckError, Sample, opcheck
from tvm_ext.testing.qemu import AARCH64, ARMV7

CUDA = "cuda -arch=sm_90"
X = np.arange(1, 13, dtype="float32")
DOUBLED = Sample(lambda x, **_: 2 * x, X)
_serial = itertools.count()


def compute(data, **_):
    return te.compute(data.shape, lambda i: data[i] * 2)


def double(emit=None, compute=compute, checks=None, **knobs):
    """An op that should double a vector, with `emit` as its schedule on every target."""

    @define_op(f"test.double{next(_serial)}")
    def op(data: Type, *, factor: float = 2) -> Type:
        return data

    def schedule(nest, machine, data, output, factor, **settings):
        on_gpu = not hasattr(machine, "arch")
        for _ in nest.launch(blockIdx_x=1) if on_gpu else [None]:
            emit(nest, data, output, **settings)

    chosen = emit and loop_nest(**knobs)(schedule)
    op.implement(compute, cpu=chosen, cuda=chosen, checks=checks)
    return op


def right(nest, data, output, step=1):
    for i in nest.range(0, (data.shape[0] + step - 1) // step):
        output.store(i * step, data.load(i * step) * 2)


def reads_past_the_end(nest, data, output):
    for i in nest.range(data.shape[0]):
        output.store(i, data.load(i + 1))
    right(nest, data, output)


def reads_far_ahead_of_the_start(nest, data, output):
    for i in nest.range(data.shape[0]):
        output.store(i, data.load(i - 2**28) * 2)


def writes_a_vector_too_many(nest, data, output):
    for i in nest.range((data.shape[0] + 7) // 8):
        output.store(i * 8, data.load(0, 8))
    right(nest, data, output)


def overruns_its_scratch(nest, data, output):
    scratch = nest.scratch(8, "float32")
    for i in nest.range(data.shape[0]):
        nest.store(scratch, i, data.load(i))
    for i in nest.range(data.shape[0]):
        output.store(i, scratch.load(i) * 2)


def writes_its_input(nest, data, output):
    right(nest, data, output)
    nest.store(data.array, 0, data.load(1))


def skips_zeros(nest, data, output):
    for i in nest.range(data.shape[0]):
        for _ in nest.when(data.load(i) > 0):
            output.store(i, data.load(i) * 2)


def bypasses_the_epilogue(nest, data, output):
    for i in nest.range(data.shape[0]):
        nest.store(output.view.array, i, data.load(i) * 2)


def guesses_a_dynamic_extent(nest, data, output):
    for i in nest.range(estimate(data.shape[0], 1)):
        output.store(i, data.load(i) * 2)


def reads_the_first_of_none(data, **_):
    return [DataCheck(maximum(data.shape[0], 1), lambda i: data[i] > 0, "must be positive")]


def wrong_compute(element, shape=None):
    return lambda data, **_: te.compute(shape or data.shape, lambda i: element(data[i]))


WITH_A_ZERO = Sample(DOUBLED.reference, X - 1)
BROKEN = [
    ("types", double(compute=wrong_compute(lambda v: v * 2, [11])), DOUBLED, "compute has (11)"),
    ("types", double(compute=wrong_compute(lambda v: v > 0)), DOUBLED, "compute has bool"),
    ("types", double(), Sample(lambda x: x[1:], X), "reference has (11,)"),
    ("bounds", double(reads_past_the_end), DOUBLED, "out-of-bounds read of data"),
    ("bounds", double(reads_far_ahead_of_the_start), DOUBLED, "out-of-bounds read of data"),
    ("bounds", double(writes_a_vector_too_many), DOUBLED, "out-of-bounds write of the output"),
    ("bounds", double(overruns_its_scratch), DOUBLED, "out-of-bounds write of scratch"),
    ("bounds", double(writes_its_input), DOUBLED, "write to the input data"),
    ("sentinel", double(skips_zeros), WITH_A_ZERO, "1 of 12 elements depend on"),
    ("values", double(compute=wrong_compute(lambda v: v * 2.001)), DOUBLED, "first at [0]: 2.00"),
    ("epilogue", double(bypasses_the_epilogue), DOUBLED, "12 of 12 elements are wrong"),
    ("dynamic", double(guesses_a_dynamic_extent), DOUBLED, "11 of 12 elements are wrong"),
    (
        "empty",
        double(checks=reads_the_first_of_none),
        DOUBLED,
        "cut to [(0,)]: an out-of-bounds read",
    ),
    ("knobs", double(right, step=(1, 2)), DOUBLED, "with step=2: 6 of 12"),
    (
        "serialization",
        double(),
        Sample(DOUBLED.reference, X, factor=fractions.Fraction(1, 3)),
        "factor comes back as 0.333",
    ),
    ("refusal", double(), Sample.refused(-X), "gives a result"),
]
#: A wrong value or an unwritten element shows wherever values are compared.
ALSO_SEEN_BY = {"values": {"epilogue", "dynamic"}, "sentinel": {"values", "epilogue", "dynamic"}}


@pytest.mark.parametrize(("check", "op", "sample", "words"), BROKEN, ids=[b[0] for b in BROKEN])
def test_a_fault_is_blamed_on_its_check(check, op, sample, words):
    with pytest.raises(OpCheckError) as caught:
        opcheck(op, sample)
    assert set(caught.value.failures) == {check, *ALSO_SEEN_BY.get(check, ())}
    assert words in caught.value.failures[check][0]


def test_bounds_are_checked_without_a_compiler(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(OpCheckError, match="out-of-bounds read of data"):
        opcheck(double(reads_past_the_end), DOUBLED, checks=["bounds"])


def test_every_check_has_a_broken_op():
    assert {check for check, *_ in BROKEN} == set(CHECKS)


@pytest.mark.parametrize("target", [AARCH64, ARMV7, CUDA], ids=["aarch64", "armv7", "cuda"])
@pytest.mark.parametrize(
    ("check", "emit", "words"),
    [("bounds", reads_past_the_end, "out-of-bounds"), ("sentinel", skips_zeros, "depend on")],
)
def test_faults_are_caught_on_emulators(target, check, emit, words):
    with pytest.raises(OpCheckError, match=rf"\[{check}\] .*{words}"):
        opcheck(double(emit), WITH_A_ZERO, target, checks=[check])


def test_a_sound_op_passes_and_the_cases_are_counted():
    def positive(data, **_):
        return [DataCheck(data.shape[0], lambda i: data[i] > 0, "must be positive")]

    op = double(lambda *args, unused: right(*args), checks=positive, unused=(1, 2, 3))
    counts = opcheck(op, [DOUBLED, Sample.refused(-X)])
    assert counts == dict.fromkeys(CHECKS, 1) | {"empty": 2, "knobs": 2, "serialization": 2}


def test_a_load_that_a_condition_protects_is_in_bounds():
    def shifted(data, **_):
        return te.compute(data.shape, lambda i: te.if_then_else(i > 0, data[i - 1], 0.0))

    sample = Sample(lambda x: np.append(0, x[:-1]), X)
    assert opcheck(double(compute=shifted), sample, checks=["bounds"]) == {"bounds": 1}


def test_the_tolerance_can_be_widened():
    op = double(compute=wrong_compute(lambda v: v * 2.001))
    assert opcheck(op, DOUBLED, checks=["values"], tolerance=1e-3) == {"values": 1}


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda op: opcheck(np.sum, DOUBLED), TypeError, "must come from relay_ops.define_op"),
        (lambda op: opcheck(op, []), ValueError, "no samples"),
        (lambda op: opcheck(op, [X]), TypeError, "is no Sample"),
        (lambda op: opcheck(op, Sample(np.add, X, X)), TypeError, r"of the inputs \['data'\]"),
        (lambda op: opcheck(op, DOUBLED, checks=["speed"]), ValueError, "speed"),
        (lambda op: opcheck(op, DOUBLED, "opencl"), ValueError, "not opencl"),
    ],
)
def test_misuse(call, error, words):
    with pytest.raises(error, match=words):
        call(double())


def test_a_tolerance_of_zero_is_exact():
    op = double(compute=wrong_compute(lambda v: v * 2.000001))
    assert opcheck(op, DOUBLED, checks=["values"]) == {"values": 1}
    with pytest.raises(OpCheckError, match="values"):
        opcheck(op, DOUBLED, checks=["values"], tolerance=0)
