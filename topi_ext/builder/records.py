"""Records too short to fill a vector: each lane takes one, and each field becomes a vector.

Where that takes few shuffles, whole vectors are unzipped, by one prime factor of the record's size
at a time. Otherwise narrow pieces of the records are transposed in squares.
"""

import functools
from collections.abc import Callable, Iterator, Sequence

from ..compat import Expr
from ..scalar import Int
from ..vectors import bits_of, element_of, fitting_lanes, holding_lanes, lanes_of, shuffle
from .nest import Nest
from .shuffles import Load, joined, transpose

#: Gives one of several vectors, and emits its code when it is first asked for.
Vectors = Callable[[int], Expr]
#: A square takes about so many shuffles for each vector.
_SQUARE = 4


def dealt(nest: Nest, load: Load, start: Int, size: int, lanes: int, dtype: str) -> Vectors:
    """The fields of the `lanes` records that lie end to end from `start` on."""
    if _zips(size, lanes, dtype):
        return unzipped(nest, lambda i: nest.keep(load(start + i * lanes, lanes)), size)
    return fields(nest, load, [start + lane * size for lane in range(lanes)], size)


def fields(nest: Nest, load: Load, starts: Sequence[Int], size: int) -> Vectors:
    """The fields of records that lie anywhere."""

    @functools.cache
    def square(first: int, side: int) -> list[Expr]:
        rows = ([load(start + first, side) for start in starts[i::side]] for i in range(side))
        return list(map(nest.keep, transpose(nest, [nest.keep(joined(row)) for row in rows])))

    def field(at: int) -> Expr:
        first, side = next(each for each in _squares(size, len(starts)) if at < sum(each))
        return square(first, side)[at - first]

    return field


def unzipped(nest: Nest, vectors: Vectors, ways: int) -> Vectors:
    """Of `ways` vectors laid end to end: every `ways`-th element, from any of the first on."""

    @functools.cache
    def vector(step: int, phase: int, index: int) -> Expr:
        """The `index`-th vector of the elements phase, phase + step, ..."""
        if step == 1:
            return vectors(index)
        prime = _primes(step)[-1]
        first, earlier = divmod(phase, step // prime)
        parts = [vector(step // prime, earlier, index * prime + i) for i in range(prime)]
        return nest.keep(shuffle(parts, range(first, prime * lanes_of(parts[0]), prime)))

    return lambda phase: vector(ways, phase, 0)


def woven(nest: Nest, vectors: Sequence[Expr]) -> Iterator[tuple[int, Expr]]:
    """Yields (position, vector) to cover the records whose fields are `vectors`."""
    size, lanes = len(vectors), lanes_of(vectors[0])
    if _zips(size, lanes, element_of(vectors[0])):
        yield from zip(range(0, size * lanes, lanes), _zipped(nest, vectors), strict=True)
    else:
        yield from ((lane * size + at, value) for lane, at, value in pieces(nest, vectors))


def pieces(nest: Nest, vectors: Sequence[Expr]) -> Iterator[tuple[int, int, Expr]]:
    """Yields (record, field, vector) to cover each record apart."""
    lanes = lanes_of(vectors[0])
    for first, side in _squares(len(vectors), lanes):
        rows = list(map(nest.keep, transpose(nest, vectors[first : first + side])))
        for lane in range(lanes):
            start = lane - lane % side
            yield lane, first, shuffle([rows[lane % side]], range(start, start + side))


def _zipped(nest: Nest, vectors: Sequence[Expr]) -> list[Expr]:
    if len(vectors) == 1:
        return list(vectors)
    prime, lanes = _primes(len(vectors))[0], lanes_of(vectors[0])
    picks = [i % prime * lanes + i // prime for i in range(prime * lanes)]
    return [
        nest.keep(shuffle(parts, picks[first : first + lanes]))
        for parts in zip(*(_zipped(nest, vectors[i::prime]) for i in range(prime)), strict=True)
        for first in range(0, prime * lanes, lanes)
    ]


def _zips(size: int, lanes: int, dtype: str) -> bool:
    """Only AVX-512, which has the widest vectors, picks any lanes out of two at once."""
    shuffles = sum(prime - 1 for prime in _primes(size))
    return size < _SQUARE or (shuffles <= _SQUARE and lanes * bits_of(dtype) == 512)


def _squares(size: int, lanes: int) -> Iterator[tuple[int, int]]:
    """Yields (first field, side). The last overlaps the one before it."""
    side = fitting_lanes(lanes, size)
    yield from ((first, side) for first in range(0, size - side + 1, side))
    if rest := size % side:
        side = min(max(holding_lanes(rest), _SQUARE), side)
        yield size - side, side


def _primes(number: int) -> list[int]:
    prime = next((each for each in range(2, number + 1) if number % each == 0), None)
    return [prime, *_primes(number // prime)] if prime else []
