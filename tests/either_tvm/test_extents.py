"""The algebra of extents, against Python's integers."""

import itertools
import operator
import random

import pytest

from relay_ops.graph import extents
from relay_ops.graph.builder import building

#: Each function of extents, and what it is of numbers.
FUNCTIONS = [
    *((each, each) for each in (operator.add, operator.sub, operator.mul)),
    (extents.minimum, min),
    (extents.maximum, max),
    (extents.equal, lambda a, b: int(a == b)),
    (extents.at_most, lambda a, b: int(a <= b)),
    (lambda a, b: a // (b * b + 2), lambda a, b: a // (b * b + 2)),
    (lambda a, b: (a + b) // 2 // 3, lambda a, b: (a + b) // 2 // 3),
    (lambda a, b: extents.truncating_divide(a - b, 3), lambda a, b: int((a - b) / 3)),
]


@pytest.fixture(autouse=True)
def table():
    with building():
        yield


@pytest.mark.parametrize("seed", range(20))
def test_a_normal_form_has_the_value_and_the_bounds_of_its_formula(seed):
    rng, points = random.Random(seed), list(itertools.product([0, 1, 2, 7], repeat=2))
    symbols = [extents.fresh(name) for name in "mn"]
    made = [(each, [point[at] for point in points]) for at, each in enumerate(symbols)]
    made += [(n, [n] * len(points)) for n in (-3, 1, 4)]
    for _ in range(12):
        (ours, theirs), (a, xs), (b, ys) = rng.choice(FUNCTIONS), *rng.choices(made, k=2)
        made.append((extent := ours(a, b), values := list(map(theirs, xs, ys))))
        low, high = extents.bounds(extent)
        for point, value in zip(points, values, strict=True):
            given = dict(zip("mn", point, strict=True))
            assert (
                low <= extents.speller(lambda symbol: given[symbol.name])(extent) == value <= high
            )


def test_equal_extents_are_one_object():
    m, n = extents.fresh(), extents.fresh()
    assert (m + n) * (m - n) is m * m - n * n
    assert m * n * 12 // (n * 4) is 3 * m
    assert ((n + 1) // 2 + 1) // 2 is (n + 3) // 4
    assert extents.minimum(n + m, n) is n and extents.maximum(m, n) is extents.maximum(n, m)


def test_extents_of_two_names_broadcast_either_way():
    m, n = extents.fresh("m"), extents.fresh("n")
    joined, three = extents.broadcast([m, 1], [n, 3])
    for sizes in ((1, 5), (5, 1), (0, 1)):
        given = dict(zip("mn", sizes, strict=True))
        assert extents.speller(lambda x: given[x.name])(joined) == sizes[0] * sizes[1]
    assert three == 3
