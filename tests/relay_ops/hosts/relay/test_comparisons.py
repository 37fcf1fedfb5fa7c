"""Comparisons of loop counters keep their meaning through TVM's simplifier."""

import operator

import numpy as np
import pytest
import tvm
from tvm import tir

from topi_ext.workarounds.comparisons import protect

SIDES = [
    lambda a, t: (8 * a, t),
    lambda a, t: (4 * a + 1, 8 + t),
    lambda a, t: (4 * a + t, 8),
    lambda a, t: (12 - t, a * 4),
    lambda a, t: (4 * a + t, 7),
    lambda a, t: (32 * a, 4 * t),
    lambda a, t: (12 * a + 3, 3 * t + 15),
]


@pytest.mark.parametrize("compare", [operator.lt, operator.le, operator.gt, operator.ge])
@pytest.mark.parametrize("negated", [False, True])
def test_each_gives_what_numpy_gives(compare, negated):
    def bits(a, t):
        found = (compare(*sides(a, t)) for sides in SIDES)
        found = (tir.Not(each) if negated else each for each in found)
        return sum(tir.Select(each, 1 << at, 0) for at, each in enumerate(found))

    buffer, a, t = tir.decl_buffer((5, 4), "int32"), tir.Var("a", "int32"), tir.Var("t", "int32")
    loops = tir.For(a, 0, 5, 0, tir.For(t, 0, 4, 0, tir.BufferStore(buffer, bits(a, t), [a, t])))
    result = tvm.nd.empty((5, 4), "int32")
    tvm.build(tir.PrimFunc([buffer], protect(loops)))(result)
    cases = (compare(*sides(*np.ogrid[:5, :4])) != negated for sides in SIDES)
    np.testing.assert_array_equal(result.numpy(), sum(x << at for at, x in enumerate(cases)))
