"""The transforms of Winograd's F(2, 3) and F(4, 3).

The points of F(4, 3) are 0, ±2/3, ±3/2 and infinity. They cost one more instruction than the usual
±1 and ±2, and leave less than half the rounding error.
"""

from collections.abc import Callable, Sequence

import numpy as np

from ..builder.polynomials import fma
from ..compat import Expr, tir
from ..scalar import Int, Keep
from ..vectors import constant, like

#: Along one axis: from vectors to vectors.
Transform = Callable[[Keep, Sequence[Expr]], list[Expr]]

_A, _B = 2 / 3, 3 / 2
_PIECE = 1024


def _pair(point: float, other: float) -> np.ndarray:
    return np.vander([point, -point], 3, increasing=True) / (2 * point * (point**2 - other**2))


#: By the side of an output tile: from three taps to the weights of each point.
TAPS = {
    2: np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2,
    4: np.array([[1, 0, 0], *_pair(_A, _B), *_pair(_B, _A), [0, 0, 1]]),
}


def weights(side: int, weight: np.ndarray) -> np.ndarray:
    """[3, 3, ...] as [side + 2, side + 2, ...]."""
    both, taps = np.kron(TAPS[side], TAPS[side]), weight.reshape(9, -1)
    points = np.empty((len(both), taps.shape[1]), "float32")
    for at in range(0, taps.shape[1], _PIECE):  # in float64, which is twice as large
        points[:, at : at + _PIECE] = both @ taps[:, at : at + _PIECE]
    return points.reshape(side + 2, side + 2, *weight.shape[2:])


def tap_factors(side: int, point: Int) -> list[Expr]:
    """A row of `TAPS`, chosen at run time."""
    factors = [constant(float(each), "float32") for each in TAPS[side][0]]
    for at, row in enumerate(TAPS[side][1:], 1):
        pairs = zip(row, factors, strict=True)
        factors = [
            tir.Select(point >= at, constant(float(new), "float32"), old) for new, old in pairs
        ]
    return factors


def points_of(side: int, keep: Keep, taps: Sequence[Expr]) -> list[Expr]:
    """`TAPS`, applied to three vectors. The inner points come in pairs of opposite sign."""
    points = [taps[0]]
    for a, b, c in TAPS[side][1:-1:2].tolist():
        even = keep(_plus(taps[0] * like(taps[0], a), c, taps[2]))
        points += [_plus(even, b, taps[1]), _plus(even, -b, taps[1])]
    return [*points, taps[2]]


def _plus(a: Expr, factor: float, b: Expr) -> Expr:
    return fma(b, like(b, factor), a)


def _input4(keep: Keep, d: Sequence[Expr]) -> list[Expr]:
    first, last = (_plus(d[i] + d[i + 4], -(_A**2) - _B**2, d[i + 2]) for i in (0, 1))
    middle = []
    for point, other in ((_A, _B), (_B, _A)):
        odd, even = (keep(_plus(d[i + 2], -(other**2), d[i])) for i in (1, 2))
        middle += [_plus(even, point, odd), _plus(even, -point, odd)]
    return [first, *middle, last]


def _output4(keep: Keep, m: Sequence[Expr]) -> list[Expr]:
    a, b, c, e = map(keep, (m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]))
    first, last = _plus(_plus(m[0], _B, a), _A, c), _plus(_plus(m[5], _A**2, b), _B**2, e)
    return [first, b + e, _plus(a * like(a, _A), _B, c), last]


INPUT: dict[int, Transform] = {
    2: lambda _, d: [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[3] - d[1]],
    4: _input4,
}
OUTPUT: dict[int, Transform] = {
    2: lambda _, m: [m[0] + m[1] + m[2], m[1] - m[2] + m[3]],
    4: _output4,
}
#: The inverse of `TAPS`.
WEIGHT: dict[int, Transform] = {
    2: lambda _, u: [u[0], u[1] - u[2], u[3]],
    4: lambda _, u: [u[0], (u[1] - u[2]) * like(u[0], _A**2 - _B**2), u[5]],
}
