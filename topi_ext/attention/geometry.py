"""Where the heads of an attention lie, so that they can be read in place."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..scalar import Bool, Int, all_of, maximum, minimum, ravel, wide

#: Query i sees the keys up to i, counted from the start of both or from the end of both. "cache" is
#: the end, unless there are more queries than keys: the last are then padding.
CAUSAL = ("", "start", "end", "cache")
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
    fill : If not None, this takes that place instead.
    window : If not 0, a causal query sees only so many keys, of which its own is the last.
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
    fill: float | None = None
    window: int = 0

    def lead(self, queries: Int, keys: Int) -> Int:
        """How far past its own number a causal query sees."""
        if self.causal == "cache":
            return maximum(keys - queries, 0)
        return keys - queries if self.causal == "end" else 0

    def span(self, query: Int, queries: Int, keys: Int) -> tuple[Int, Int]:
        """The first key that a query sees and the end of those, whatever the mask."""
        if not self.causal:
            return 0, keys
        end = query + 1 + self.lead(queries, keys)
        return maximum(end - self.window, 0) if self.window else 0, minimum(keys, end)

    def sees(self, query: Int, key: Int, queries: Int, keys: Int) -> Bool:
        """Whether `key`, which is not negative, is in that span."""
        first, end = self.span(query, queries, keys)
        return all_of(key < end, not self.window or key >= first)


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
