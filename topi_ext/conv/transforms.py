"""The transforms of Winograd's F(2, 3) and F(4, 3), at the points 0, ±1, ±2 and infinity."""

from collections.abc import Callable, Sequence

import numpy as np

from ..builder.functions import fma
from ..builder.scalar import Keep
from ..builder.vectors import like
from ..compat import Expr

#: Along one axis: from vectors to vectors.
Transform = Callable[[Keep, Sequence[Expr]], list[Expr]]

#: By the side of an output tile: from three taps to the weights of each point.
TAPS = {
    2: np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2,
    4: np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24,
}


def weights(side: int, weight: np.ndarray) -> np.ndarray:
    """[3, 3, ...] as [side + 2, side + 2, ...]."""
    both = np.kron(TAPS[side], TAPS[side])
    return (both @ weight.reshape(9, -1)).reshape(side + 2, side + 2, *weight.shape[2:])


def _plus(a: Expr, factor: float, b: Expr) -> Expr:
    return fma(b, like(b, factor), a)


def _input4(keep: Keep, d: Sequence[Expr]) -> list[Expr]:
    a, b = keep(_plus(d[4], -4, d[2])), keep(_plus(d[3], -4, d[1]))
    c, e = keep(d[4] - d[2]), keep(d[3] - d[1])
    first, last = _plus(c, 4, d[0] - d[2]), _plus(d[5] - d[3], -4, e)
    return [first, a + b, a - b, _plus(c, 2, e), _plus(c, -2, e), last]


def _output4(keep: Keep, m: Sequence[Expr]) -> list[Expr]:
    a, b, c, e = map(keep, (m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]))
    return [m[0] + a + c, _plus(b, 2, e), _plus(a, 4, c), _plus(b, 8, e) + m[5]]


INPUT: dict[int, Transform] = {
    2: lambda _, d: [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[3] - d[1]],
    4: _input4,
}
OUTPUT: dict[int, Transform] = {
    2: lambda _, m: [m[0] + m[1] + m[2], m[1] - m[2] + m[3]],
    4: _output4,
}
