"""Moving lanes between registers, so that memory is only ever touched in whole vectors."""

from collections.abc import Callable, Iterator, Sequence

from ..compat import Expr
from .nest import Nest
from .scalar import Int, all_of, ceil_div, estimate, minimum
from .vectors import bits_of, element_of, fitting_lanes, lanes_of, shuffle


def strided(
    load: Callable[[Int, int], Expr], start: Int, step: int, lanes: int, slack: bool = False
) -> Expr:
    """The elements start, start + step, ..., read with vector loads that stay between them.

    With `slack`, loads may run up to a step further, which makes the shuffle a regular one.
    """
    if step == 1 or lanes == 1:
        return load(start, lanes)
    if slack and step > 0:
        return shuffle([load(start, lanes * step)], range(0, lanes * step, step))
    span = (lanes - 1) * abs(step) + 1
    low = start if step > 0 else start - (span - 1)
    wanted = [i * abs(step) for i in range(lanes)][:: 1 if step > 0 else -1]
    homes = [min(at // lanes * lanes, span - lanes) for at in wanted]
    loaded = sorted(set(homes))
    picks = [loaded.index(home) * lanes + at - home for at, home in zip(wanted, homes, strict=True)]
    return shuffle([load(low + home, lanes) for home in loaded], picks)


def transpose(nest: Nest, rows: Sequence[Expr]) -> list[Expr]:
    """Transpose a square of vectors. Only the last steps cross 128-bit halves, which is dear."""
    lanes = len(rows)
    half = min(128 // bits_of(element_of(rows[0])), lanes)
    rows = list(rows)
    for _ in range(half.bit_length() - 1):  # zip rows within each 128 bits
        zipped = []
        for group in range(0, lanes, half):
            for i in range(group, group + half // 2):
                for offset in (0, half // 2):
                    picks = [
                        side * lanes + base + offset + lane
                        for base in range(0, lanes, half)
                        for lane in range(half // 2)
                        for side in (0, 1)
                    ]
                    zipped.append(nest.keep(shuffle([rows[i], rows[i + half // 2]], picks)))
        rows = zipped
    blocks = lanes // half
    return [
        shuffle(
            rows[i::half],
            [b * lanes + block * half + lane for b in range(blocks) for lane in range(half)],
        )
        for block in range(blocks)
        for i in range(half)
    ]


def fold_pairs(
    nest: Nest, vectors: Sequence[Expr], combine: Callable[[Sequence[Expr]], Expr]
) -> Expr:
    """Reduce each of n vectors to an n-th of its lanes, and give all the results in one vector."""
    lanes = lanes_of(vectors[0])
    size = lanes
    while len(vectors) > 1:
        size //= 2
        low = [at for at in range(2 * lanes) if at // size % 2 == 0]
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


def woven(vectors: Sequence[Expr]) -> Iterator[tuple[int, Expr]]:
    """Yields (position, vector) to cover the first lane of each of `vectors`, the second, ..."""
    count, lanes = len(vectors), lanes_of(vectors[0])
    for first in range(0, count * lanes, lanes):
        picks = [i % count * lanes + i // count for i in range(first, first + lanes)]
        yield first, shuffle(vectors, picks)
