"""Where the heads of an attention lie, so that they can be read in place."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..scalar import Int, ravel, wide

#: Query i sees the keys up to i, counted from the start of both or from the end of both.
CAUSAL = ("", "start", "end")
#: A number so far from 0 swallows any score that is added to it.
HUGE = 1e30


@dataclass(frozen=True)
class Heads:
    """The attributes of an attention.

    Attributes
    ----------
    heads, key_heads : Of the queries; of the keys and values, which groups of those share.
    size, value_size : The width of one head of the queries and keys; of the values.
    starts : For a query, key or value whose heads lie side by side, the first of its columns.
    merged : Whether the result has its heads side by side, and not as an axis.
    zero_if_masked : Whether a query that sees no key gives zeros, and not NaN.
    replaces : Whether a term of the mask from `HUGE` up is not added. Its negative then takes the
        place of the score, and so hides a NaN too.
    """

    heads: int = 1
    key_heads: int = 1
    size: int = 1
    value_size: int = 1
    scale: float = 1.0
    starts: tuple[int, ...] = (0, 0, 0)
    merged: bool = False
    causal: str = ""
    zero_if_masked: bool = False
    replaces: bool = False


@dataclass(frozen=True)
class Layout:
    """A tensor [batch, heads, rows, size], [batch, rows, columns] or, ragged, [rows, columns]."""

    shape: Sequence[Int]
    size: int
    start: int = 0

    @property
    def rows(self) -> Int:
        """The rows of one item of the batch, or of all sequences."""
        return self.shape[-2]

    @property
    def pitch(self) -> Int:
        """How far apart the rows lie."""
        return self.shape[-1]

    def index(self, item: Int, head: Int, row: Int, column: Int) -> list[Int]:
        """Where an element is."""
        if len(self.shape) == 4:
            return [item, head, row, column]
        return [item, row, self.start + head * self.size + column][3 - len(self.shape) :]

    def origin(self, item: Int, head: Int, row: Int) -> Int:
        """The position of the first element of a row."""
        return ravel(self.index(item, head, row, 0), self.shape)


def layouts(shapes: Sequence[Sequence[Int]], found: Heads) -> list[Layout]:
    """Of the query, key and value, and of the result if its shape follows."""
    sizes = found.size, found.size, found.value_size, found.value_size
    return list(map(Layout, shapes, sizes, (*found.starts, 0)))


def edges(offsets: Any, item: Int) -> tuple[Int, Int]:
    """The first row of a sequence, and how many it has."""
    return wide(offsets[item]), wide(offsets[item + 1]) - wide(offsets[item])
