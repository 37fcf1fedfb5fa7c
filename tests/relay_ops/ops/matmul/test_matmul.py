"""Products against NumPy in float64."""

import numpy as np
import pytest
from tvm import relay

import relay_ops
import tvm_ext
from relay_ops.op import registered_ops
from tests.executors import HOST, as_module, on_vm
from topi_ext import methods
from topi_ext.targets.cpu import Cpu
from tvm_ext.testing import Sample, layer_references, opcheck
from tvm_ext.testing.sample import seeded

#: The shapes of both operands, whose -1 is dynamic, and which of them are transposed.
CASES = [
    ((-1, 37), (37, 50), ""),
    ((2, 1, -1, 9), (3, 21, 9), "b"),
    ((3, 700, -1), (700, 17), "a"),
    ((19,), (2, 19, 3), ""),
    ((-1, 19), (19,), ""),
    ((-1, 1, 35), (1, 35, 700), ""),
    ((2, -1, 3), (2, 3, 3), "b"),
    ((2, 40, -1), (40,), "a"),
]


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize(("left", "right", "turned"), CASES)
def test_any_number_of_rows(left, right, turned, constant):
    b = seeded(*right)
    a = relay.var("a", shape=[relay.Any() if each < 0 else each for each in left])
    operand = relay.const(b) if constant else relay.var("b", shape=right)
    product = relay_ops.matmul(a, operand, transpose_a="a" in turned, transpose_b="b" in turned)
    with tvm_ext.enabled():
        run = on_vm(as_module([product]), target=HOST)
    for rows in (0, 1, 7, 250):
        given = {"a": seeded(*(rows if each < 0 else each for each in left)), "b": b}
        exact = [x.swapaxes(-1, -2) if name in turned else x for name, x in given.items()]
        expected = exact[0].astype("float64") @ exact[1]
        np.testing.assert_allclose(run(given)[0], expected, 1e-5, 1e-3)


def test_any_number_of_tiny_matrices():
    a = relay.var("a", shape=[relay.Any(), 2, 3])
    with tvm_ext.enabled(), methods() as chosen:
        run = on_vm(as_module([relay_ops.matmul(a, a, transpose_b=True)]), target=HOST)
    assert set(chosen) == {"matrices"}
    for count in (0, 1, 7, 601):
        given = seeded(count, 2, 3)
        expected = given.astype("float64") @ given.swapaxes(1, 2)
        np.testing.assert_allclose(run({"a": given})[0], expected, 1e-5, 1e-3)


@pytest.mark.parametrize("columns", [2, 5])
def test_any_number_of_long_rows_by_a_few_columns(monkeypatch, columns):
    monkeypatch.setattr(Cpu, "of", lambda _: Cpu("x86", 32, 32, 16))
    a, b = relay.var("a", shape=[relay.Any(), 1031]), relay.var("b", shape=[1031, columns])
    with tvm_ext.enabled(), methods() as chosen:
        run = on_vm(as_module([relay_ops.matmul(a, b)]), target=HOST)
    assert set(chosen) == {"dots"}
    for count in (0, 1, 7, 601):
        given = {"a": seeded(count, 1031), "b": seeded(1031, columns)}
        expected = given["a"].astype("float64") @ given["b"]
        np.testing.assert_allclose(
            run(given)[0], expected, 1e-4, 1e-6 * abs(expected).max(initial=0)
        )


@pytest.mark.parametrize("width", [16, 64])
@pytest.mark.parametrize(
    ("left", "right", "axes", "method"),
    [
        ((3, 37, 3), (3, 3, 3), {}, "records"),
        ((2, 1, 21, 11), (3, 2, 11), {"b_axes": (0, 2, 1)}, "records"),
        ((2, 601, 4), (4, 3), {}, "records"),
        ((2, 41, 4), (4, 4), {}, "records"),
        ((3, 5, 1), (3, 1, 1), {}, "records"),
        ((601, 2, 2), (601, 2, 2), {}, "matrices"),
        ((5, 7, 3, 2), (5, 7, 3, 3), {"a_axes": (0, 1, 3, 2), "b_axes": (0, 1, 3, 2)}, "matrices"),
        ((5, 1, 3), (5, 3, 1), {}, "matrices"),
        ((5, 7, 2, 2), (5, 1, 2, 2), {}, "tiles"),
        ((5, 7, 2, 2), (7, 5, 2, 2), {"b_axes": (1, 0, 2, 3)}, "tiles"),
        ((2, 9, 2), (9, 2, 2), {"a_axes": (1, 0, 2)}, "tiles"),
        ((2, 40, 21), (2, 40, 1), {"a_axes": (0, 2, 1)}, "rows"),
        ((2, 9, 21), (9, 1), {"a_axes": (0, 2, 1)}, "tiles"),
        ((2, 37, 3), (3, 17), {}, "tiles"),
        ((2, 37, 4), (2, 4, 18), {}, "tiles"),
        ((2, 7, 261), (2, 261, 2), {}, "dots"),
        ((2, 1, 13, 272), (3, 272, 3), {}, "dots"),
        ((2, 5, 259), (2, 3, 259), {"b_axes": (0, 2, 1)}, "dots"),
        ((2, 5, 259), (259, 2, 3), {"b_axes": (1, 0, 2)}, "tiles"),
        ((259, 5), (259, 3), {"a_axes": (1, 0)}, "tiles"),
    ],
)
def test_thin_matrices(monkeypatch, width, left, right, axes, method):
    monkeypatch.setattr(Cpu, "of", lambda _: Cpu("x86", width, width, 16))
    sample = Sample(layer_references.matmul, seeded(*left), seeded(*right), **axes)
    checks = ["bounds", "values", "epilogue"]
    with methods() as chosen:
        passed = opcheck(registered_ops()["ext.matmul"], sample, HOST, checks=checks)
    assert set(chosen) == {method}
    assert passed == dict.fromkeys(checks, 1)
