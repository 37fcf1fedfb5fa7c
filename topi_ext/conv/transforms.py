"""Winograd's method along one axis: how a window is cut into pieces, and their transforms.

A few outputs of a few taps are a product of polynomials, which is taken at so many points: 0, some
pairs ±p, and infinity. The pairs ±2/3 and ±3/2 cost one more instruction than the usual ±1 and ±2,
and leave less than half the rounding error.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import polynomial

from ..builder.polynomials import fma
from ..compat import Expr, tir
from ..scalar import Int, Keep, ceil_div, minimum, quotient, remainder
from ..vectors import constant, like

#: By the number of points. Packed weights depend on these.
PAIRS = {4: (1.0,), 6: (2 / 3, 3 / 2), 8: (1.0, 1 / 2, 2.0)}
_COLUMNS = 1024


@dataclass(frozen=True)
class Transform:
    """From a piece of so many `taps` to a tile of so many `outputs`."""

    outputs: int
    taps: int

    @property
    def points(self) -> int:
        """How many products it takes. It reads as many inputs."""
        return self.outputs + self.taps - 1

    @property
    def _pairs(self) -> list[tuple[float, np.ndarray]]:
        """Each p, with the polynomial in x² that is 0 at the other pairs."""
        pairs = PAIRS[self.points]
        return [(p, polynomial.polyfromroots([q * q for q in pairs if q != p])) for p in pairs]

    @functools.cache  # noqa: B019  there are a dozen of them
    def matrices(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """From the inputs to the points, from the taps to the points, and from those to outputs."""
        inputs, taps, outputs = (
            np.zeros((self.points, each)) for each in (self.points, self.taps, self.outputs)
        )
        ends = polynomial.polyfromroots([p * p for p, _ in self._pairs])
        inputs[0, :-1:2], inputs[-1, 1::2] = ends / ends[0], ends
        taps[0, 0] = taps[-1, -1] = outputs[0, 0] = outputs[-1, -1] = 1
        for at, (p, others) in enumerate(self._pairs):
            for row, x in enumerate((p, -p), 2 * at + 1):
                inputs[row, 1:-1:2], inputs[row, 2::2] = x * others, others
                taps[row] = x ** np.arange(self.taps) / (2 * p * polynomial.polyval(p * p, others))
                outputs[row] = x ** np.arange(self.outputs) / p
        return inputs, taps, outputs.T

    @functools.cached_property
    def recovery(self) -> np.ndarray:
        """From the points back to the taps. The outer ones are points themselves."""
        taps, back = self.matrices()[1], np.zeros((self.taps, self.points))
        back[0, 0] = back[-1, -1] = 1
        back[1:-1, 1:-1] = np.linalg.pinv(taps[1:-1, 1:-1])
        back[1:-1, [0, -1]] = -back[1:-1, 1:-1] @ taps[1:-1, [0, -1]]
        return back

    @functools.cached_property
    def noise(self) -> float:
        """By what factor it grows the variance of a sum's rounding error, at the worst output."""
        inputs, taps, outputs = (each**2 for each in self.matrices())
        return float((outputs @ (inputs.sum(1) * taps.sum(1))).max()) / self.taps

    def of_inputs(self, keep: Keep, cells: Sequence[Expr]) -> list[Expr]:
        """The points of some vectors of inputs."""
        first, *_, last = self.matrices()[0]
        middle = []
        for p, others in self._pairs:
            odd, even = (keep(_sum(others, cells[at:-1:2])) for at in (1, 2))
            middle += [_sum([1, p], [even, odd]), _sum([1, -p], [even, odd])]
        return [_sum(first, cells), *middle, _sum(last, cells)]

    def of_taps(self, keep: Keep, taps: Sequence[Expr]) -> list[Expr]:
        """The points of three vectors of weights."""
        points = [taps[0]]
        for a, b, c in self.matrices()[1][1:-1:2]:
            even = keep(_sum([a, c], taps[::2]))
            points += [_sum([1, b], [even, taps[1]]), _sum([1, -b], [even, taps[1]])]
        return [*points, taps[2]]

    def to_outputs(self, keep: Keep, points: Sequence[Expr]) -> list[Expr]:
        """From the sums at each point."""
        return _from_pairs(keep, self.matrices()[2], points)

    def to_taps(self, keep: Keep, points: Sequence[Expr]) -> list[Expr]:
        """From the weights at each point."""
        return _from_pairs(keep, self.recovery, points)


def _sum(factors: Sequence[float] | np.ndarray, values: Sequence[Expr]) -> Expr:
    """A sum of products, in as few instructions as it takes."""
    terms = [(round(float(f), 12), x) for f, x in zip(factors, values, strict=True)]
    (factor, total), *others = sorted((x for x in terms if x[0]), key=lambda x: x[0] != 1)
    total = total if factor == 1 else total * like(total, factor)
    for factor, value in others:
        if abs(factor) == 1:
            total = (tir.Add if factor > 0 else tir.Sub)(total, value)
        else:
            total = fma(value, like(value, factor), total)
    return total


def _from_pairs(keep: Keep, matrix: np.ndarray, points: Sequence[Expr]) -> list[Expr]:
    """Each row of `matrix` needs either the sum or the difference of a pair."""
    values, factors = list(points), matrix.copy()
    for at in range(1, len(points) - 1, 2):
        (a, b), (f, g) = points[at : at + 2], matrix[:, at : at + 2].T
        values[at : at + 2] = keep(a + b), keep(a - b)
        factors[:, at], factors[:, at + 1] = (f + g) / 2, (f - g) / 2
    return [_sum(row, values) for row in factors]


def chosen(matrix: np.ndarray, row: Int) -> list[Expr]:
    """A row of `matrix` that is known only at run time."""
    factors = [constant(float(each), "float32") for each in matrix[0]]
    for at, later in enumerate(matrix[1:], 1):
        pairs = zip(later, factors, strict=True)
        factors = [tir.Select(row >= at, constant(float(x), "float32"), old) for x, old in pairs]
    return factors


#: Leaves an axis as it is: its taps are multiplied one by one.
PLAIN = Transform(1, 1)


@dataclass(frozen=True)
class Cut:
    """A window along one axis, in pieces that each suit `transform`.

    The taps of a piece lie a stride apart, so that it slides over every so many inputs in steps of
    one. Zeros fill up the last pieces. All add to the same points. The outputs of a tile lie a
    dilation apart. Only a plain axis may have both a stride and a dilation.
    """

    transform: Transform
    kernel: int
    stride: int
    dilation: int

    @property
    def is_plain(self) -> bool:
        """Whether each tap is a piece, and each output a tile."""
        return self.transform == PLAIN

    @property
    def pieces(self) -> int:
        """How many it has."""
        rounds, rest = divmod(self.kernel, self.stride * self.transform.taps)
        return rounds * self.stride + min(rest, self.stride)

    @property
    def full(self) -> int:
        """The pieces that have a last tap. The others have no weight at infinity."""
        last = self.transform.taps - 1
        return sum(self.tap(piece, last) < self.kernel for piece in range(self.pieces))

    @property
    def filled(self) -> int:
        """The size of the window, with those zeros."""
        return self.tap(self.pieces - 1, self.transform.taps - 1) + 1

    @property
    def products(self) -> int:
        """For one tile."""
        return self.pieces * (self.transform.points - 1) + self.full

    @property
    def grain(self) -> int:
        """The fewest outputs in a row that are whole tiles."""
        return 1 if self.is_plain else self.transform.outputs * self.dilation

    def tap(self, piece: Int, number: Int) -> Int:
        """Which of the window's taps one of a piece is."""
        turn, phase = quotient(piece, self.stride), remainder(piece, self.stride)
        return (turn * self.transform.taps + number) * self.stride + phase

    def locate(self, tap: Int) -> tuple[Int, Int]:
        """The inverse of `tap`."""
        step, taps = quotient(tap, self.stride), self.transform.taps
        piece = quotient(step, taps) * self.stride + remainder(tap, self.stride)
        return piece, remainder(step, taps)

    def tiles(self, outputs: Int) -> Int:
        """How many cover `outputs`."""
        if self.is_plain or self.dilation == 1:
            return ceil_div(outputs, self.grain)
        rest = minimum(remainder(outputs, self.grain), self.dilation)
        return quotient(outputs, self.grain) * self.dilation + rest

    def first(self, tile: Int) -> Int:
        """The first output of a tile."""
        if self.is_plain or self.dilation == 1:
            return tile * self.grain
        return quotient(tile, self.dilation) * self.grain + remainder(tile, self.dilation)


def weights(cuts: Sequence[Cut], weight: np.ndarray) -> np.ndarray:
    """[*kernel, ...] as [*points, *pieces, ...]."""
    matrix: np.ndarray = np.ones((1, 1, 1))
    for cut in cuts:
        own = np.zeros((cut.transform.points, cut.pieces, cut.kernel))
        for tap in range(cut.kernel):
            piece, number = cut.locate(tap)
            own[:, piece, tap] = 1 if cut.is_plain else cut.transform.matrices()[1][:, number]
        matrix = np.kron(matrix, own)
    rows, taps = matrix.reshape(-1, matrix.shape[-1]), weight.reshape(matrix.shape[-1], -1)
    points = np.empty((len(rows), taps.shape[1]), "float32")
    for at in range(0, taps.shape[1], _COLUMNS):  # in float64, which is twice as large
        points[:, at : at + _COLUMNS] = rows @ taps[:, at : at + _COLUMNS]
    return points


def weight_of(cuts: Sequence[Cut], taps: Sequence[Int], point: Callable[[Int], Expr]) -> Expr:
    """One weight, given that at each `point` of each piece, numbered as in `weights`."""
    terms, pieces = [(constant(1, "float32"), 0)], 0
    for cut, tap in zip(cuts, taps, strict=True):
        piece, number = cut.locate(tap)
        pieces = pieces * cut.pieces + piece
        if not cut.is_plain:
            factors = list(enumerate(chosen(cut.transform.recovery, number)))
            terms = [(a * b, i * len(factors) + j) for a, i in terms for j, b in factors]
    count = math.prod(cut.pieces for cut in cuts)
    return sum(factor * point(at * count + pieces) for factor, at in terms)
