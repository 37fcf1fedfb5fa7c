"""Moving lanes between registers, so that memory is only ever touched in whole vectors."""

import bisect
from collections.abc import Callable, Iterator, Sequence

from ..compat import Expr
from ..scalar import Int, all_of, ceil_div, estimate, minimum
from ..vectors import bits_of, element_of, fitting_lanes, lanes_of, shuffle
from .nest import Nest

#: Takes a position and a number of lanes.
Load = Callable[[Int, int], Expr]


def gathered(load: Load, start: Int, offsets: Sequence[int], spare: int = 0) -> Expr:
    """The elements at `offsets` from `start`, read with vector loads that stay between them.

    The last `spare` lanes may hold any of the elements that are read. If `load` gives several
    vectors side by side, each is shuffled alike.
    """
    lanes, homes = len(offsets), covering(offsets, spare)
    loads = [load(start + home, lanes) for home in homes]
    width, wanted = lanes_of(loads[0]), offsets[: lanes - spare]
    parts = [bisect.bisect_right(homes, at) - 1 for at in wanted]
    picks = [part * width + at - homes[part] for at, part in zip(wanted, parts, strict=True)]
    picks += range(len(wanted), lanes)
    return shuffle(loads, [first + pick for first in range(0, width, lanes) for pick in picks])


def covering(offsets: Sequence[int], spare: int = 0) -> list[int]:
    """Where the loads of `gathered` start."""
    lanes, homes = len(offsets), list[int]()
    for at in sorted(offsets[: lanes - spare]):
        if not homes or at >= homes[-1] + lanes:
            homes.append(min(at, max(offsets) + 1 - lanes))
    return homes


def strided(load: Load, start: Int, step: int, lanes: int, slack: bool = False) -> Expr:
    """The elements start, start + step, ..., as `gathered` reads them.

    With `slack`, loads may run up to a step further, which makes the shuffle a regular one.
    """
    if slack and step > 1 < lanes:
        return shuffle([load(start, lanes * step)], range(0, lanes * step, step))
    return gathered(load, start, range(0, lanes * step, step))


def strided_halves(load: Load, start: Int, step: int, lanes: int) -> Expr:
    """`strided`, with each half of the vector loaded apart, so that no lane leaves its half."""
    half = lanes // 2

    def both(at: Int, width: int) -> Expr:
        return joined([load(at, width), load(at + half * step, width)])

    return strided(both, start, step, half)


def joined(parts: Sequence[Expr]) -> Expr:
    """Vectors of one width, a power of two of them, laid end to end."""
    if len(parts) == 1:
        return parts[0]
    halves = [joined(parts[: len(parts) // 2]), joined(parts[len(parts) // 2 :])]
    return shuffle(halves, range(2 * lanes_of(halves[0])))


def cut(nest: Nest, value: Expr, count: int) -> list[Expr]:
    """`value` in `count` equal pieces."""
    if count == 1:
        return [value]
    value, lanes = nest.keep(value), lanes_of(value) // count
    return [shuffle([value], range(at * lanes, (at + 1) * lanes)) for at in range(count)]


def transpose(nest: Nest, rows: Sequence[Expr]) -> list[Expr]:
    """Transpose a square of vectors, or several that lie side by side in them.

    Only the last steps cross 128-bit halves, which is dear.
    """
    side, lanes = len(rows), lanes_of(rows[0])
    half = min(128 // bits_of(element_of(rows[0])), side)
    rows = list(rows)
    for _ in range(half.bit_length() - 1):  # zip rows within each 128 bits
        zipped = []
        for group in range(0, side, half):
            for i in range(group, group + half // 2):
                for offset in (0, half // 2):
                    picks = [
                        which * lanes + base + offset + lane
                        for base in range(0, lanes, half)
                        for lane in range(half // 2)
                        for which in (0, 1)
                    ]
                    zipped.append(nest.keep(shuffle([rows[i], rows[i + half // 2]], picks)))
        rows = zipped
    starts = [
        block * lanes + square for square in range(0, lanes, side) for block in range(side // half)
    ]
    return [
        shuffle(rows[i::half], [at + first + lane for at in starts for lane in range(half)])
        for first in range(0, side, half)
        for i in range(half)
    ]


def fold_pairs(
    nest: Nest, vectors: Sequence[Expr], combine: Callable[[Sequence[Expr]], Expr], side: int = 0
) -> Expr:
    """Reduce each of n vectors to an n-th of its lanes, and give all the results in one vector.

    With a `side`, each group of so many lanes is folded by neighbours, and no lane leaves it.
    """
    lanes = lanes_of(vectors[0])
    size = lanes
    while len(vectors) > 1:
        size = 1 if side else size // 2
        low = [at for at in range(2 * lanes) if at // size % 2 == 0]
        low.sort(key=lambda at: at % lanes // (side or lanes))
        vectors = [
            nest.keep(
                combine([nest.keep(shuffle(pair, [at + d for at in low])) for d in (0, size)])
            )
            for pair in zip(vectors[::2], vectors[1::2], strict=True)
        ]
    return vectors[0]


def transposed(
    nest: Nest, lanes: int, rows: Int, columns: Int, load: Callable[[Int, Int, int], Expr]
) -> Iterator[tuple[Int, Int, Expr]]:
    """Yields (row, column, vector) to cover a matrix with vectors that run down its columns.

    `load(row, column, lanes)` reads along a row. The last squares overlap the ones before them.
    """
    size = fitting_lanes(lanes, min(estimate(rows, lanes), estimate(columns, lanes)))
    for fits in nest.branch(all_of(rows >= size, columns >= size)):
        side = size if fits else 1
        for across in nest.range(ceil_div(columns, side)):
            column = nest.keep(minimum(across * side, columns - side))
            for down in nest.range(ceil_div(rows, side)):
                row = nest.keep(minimum(down * side, rows - side))
                square = [nest.keep(load(row + i, column, side)) for i in range(side)]
                for i, vector in enumerate(transpose(nest, square)):
                    yield row, column + i, vector
