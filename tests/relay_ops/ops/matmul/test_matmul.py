"""Products against NumPy in float64."""

import numpy as np
import pytest
from tvm import relay

import relay_ops
import tvm_ext
from tests.executors import HOST, as_module, on_vm
from tvm_ext.testing.sample import seeded

#: The shapes of both operands, whose -1 is dynamic, and which of them are transposed.
CASES = [
    ((-1, 37), (37, 50), ""),
    ((2, 1, -1, 9), (3, 21, 9), "b"),
    ((3, 700, -1), (700, 17), "a"),
    ((19,), (2, 19, 3), ""),
    ((-1, 19), (19,), ""),
    ((-1, 1, 35), (1, 35, 700), ""),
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
