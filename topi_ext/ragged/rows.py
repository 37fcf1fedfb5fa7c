"""Ragged ops that only move rows. Each is a `RowMap`, which every back end knows how to run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tvm import te

from ..builder.checks import DataCheck
from ..compat import Expr, Tensor, tir
from ..scalar import (
    Bool,
    Int,
    all_of,
    as_expr,
    dims,
    product,
    ravel,
    select,
    te_shape,
    unravel,
    wide,
)
from .bags import Source, check_ids, check_offsets, filler

Shapes = Sequence[Sequence[Int]]


@dataclass(frozen=True)
class Piece:
    """`count` rows of `source`: row `first`, then one `step` (1, 0 or -1) further each time."""

    source: Source
    first: Int
    step: int
    count: Int
    #: The source is one element, which fills every row.
    scalar: bool = False


@dataclass(frozen=True)
class RowMap:
    """An output of `shape`, in rows of `width` elements that form `count` sequences.

    Sequence i starts at row `edge(i)` and consists of `pieces(i)`, one after the other.
    """

    shape: Sequence[Int]
    width: Int
    count: Int
    edge: Callable[[Int], Int]
    pieces: Callable[[Int], Sequence[Piece]]
    #: What the inputs must satisfy. Called on views only.
    checks: Callable[[], Sequence[DataCheck]] = field(default=list)
    #: How many leading axes of `shape` count rows.
    row_axes: int = 1

    @property
    def rows(self) -> Int:
        """The number of output rows."""
        return product(self.shape[: self.row_axes])

    def element(
        self, sequence: Int, row: Int, column: Int, read: Callable[[Source, Int], Expr]
    ) -> Expr:
        """An element of output `row`, which is in `sequence`; `read` takes a flat position."""
        place, cases = row - self.edge(sequence), []
        for piece in self.pieces(sequence):
            at = 0 if piece.scalar else (piece.first + place * piece.step) * self.width + column
            cases.append((place < piece.count, read(piece.source, at)))
            place = place - piece.count
        value = cases[-1][1]
        for applies, earlier in reversed(cases[:-1]):
            value = tir.if_then_else(applies, earlier, value)
        return value

    def compute(self) -> Tensor:
        """The output, as a TE tensor."""
        owner = sequence_of_rows(self.rows, self.count, self.edge)
        lead = self.row_axes

        def element(*index: Expr) -> Expr:
            row, column = (
                ravel(index[:lead], self.shape[:lead]),
                ravel(index[lead:], self.shape[lead:]),
            )
            return self.element(owner(row), row, column, flat_read)

        return te.compute(te_shape(self.shape), element, name="rows")


def flat_read(tensor: Tensor, position: Int) -> Expr:
    """The element of a TE tensor at a row-major position."""
    return tensor(*unravel(position, dims(tensor)))


def sequence_of_rows(rows: Int, count: Int, edge: Callable[[Int], Int]) -> Tensor:
    """For each row, the sequence that holds it: the number of sequences that end by then."""

    def ended(row: Expr) -> Expr:
        sequence = te.reduce_axis((0, *te_shape([count])), "sequence")
        return te.sum(as_expr(select(edge(sequence.var + 1) <= row, 1, 0)), axis=sequence)

    return te.compute(te_shape([rows]), ended, name="owner")


def edges(offsets: Source) -> Callable[[Int], Int]:
    """Reads `offsets` as wide integers."""
    return lambda sequence: wide(offsets[sequence])


def length(offsets: Source, sequence: Int) -> Int:
    """The number of rows in a sequence."""
    return wide(offsets[sequence + 1]) - wide(offsets[sequence])


def _by_offsets(
    shape: Sequence[Int],
    offsets: Source,
    piece: Callable[[Int], tuple[Source, Int, int]],
    extra: Callable[[Int], Bool] | None = None,
    message: str = "",
) -> RowMap:
    """An output that `offsets` describe, with one piece per sequence."""
    count = dims(offsets)[0] - 1
    checks = [DataCheck(count, extra, message)] if extra else []
    return RowMap(
        shape,
        product(shape[1:]),
        count,
        edges(offsets),
        lambda i: [Piece(*piece(i), length(offsets, i))],
        lambda: check_offsets(offsets, shape[0]) + checks,
    )


def reverse(data: Source, offsets: Source) -> RowMap:
    """The rows of each sequence, last first."""
    return _by_offsets(dims(data), offsets, lambda i: (data, wide(offsets[i + 1]) - 1, -1))


def repeat(data: Source, offsets: Source, *_: Source, shapes: Shapes) -> RowMap:
    """Row i of `data`, once for each row of sequence i."""
    return _by_offsets(shapes[0], offsets, lambda i: (data, i, 0))


def take_runs(data: Source, starts: Source, offsets: Source, *, shapes: Shapes) -> RowMap:
    """Sequence i is the rows of `data` from `starts[i]` on."""
    return _by_offsets(
        shapes[0],
        offsets,
        lambda i: (data, wide(starts[i]), 1),
        lambda i: all_of(starts[i] >= 0, wide(starts[i]) <= dims(data)[0] - length(offsets, i)),
        "a run of rows lies outside the data",
    )


def unpad(data: Source, offsets: Source, *, shapes: Shapes) -> RowMap:
    """Sequence i is the first rows of `data[i]`."""
    padded = dims(data)[1]
    return _by_offsets(
        shapes[0],
        offsets,
        lambda i: (data, i * padded, 1),
        lambda i: length(offsets, i) <= padded,
        "a length exceeds the padded length",
    )


def pad(data: Source, offsets: Source, pad_value: Source, *, shapes: Shapes, **_: object) -> RowMap:
    """Each sequence, followed by `pad_value` up to a common length."""
    count, padded, *tail = shapes[0]
    scalar = all(isinstance(extent, int) and extent == 1 for extent in dims(pad_value))
    fits = DataCheck(
        count, lambda i: length(offsets, i) <= padded, "a sequence is longer than length"
    )
    return RowMap(
        shapes[0],
        product(tail),
        count,
        lambda i: i * padded,
        lambda i: [
            Piece(data, wide(offsets[i]), 1, length(offsets, i)),
            Piece(pad_value, 0, 0, padded - length(offsets, i), scalar),
        ],
        lambda: [*check_offsets(offsets, dims(data)[0]), fits],
        row_axes=2,
    )


def concat(data: Source, offsets: Source, other: Source, other_offsets: Source) -> RowMap:
    """Sequence i of `data`, then sequence i of `other`."""
    parts = (data, offsets), (other, other_offsets)
    rows, *tail = dims(data)
    return RowMap(
        (rows + dims(other)[0], *tail),
        product(tail),
        dims(offsets)[0] - 1,
        lambda i: wide(offsets[i]) + wide(other_offsets[i]),
        lambda i: [Piece(part, wide(at[i]), 1, length(at, i)) for part, at in parts],
        lambda: [check for part, at in parts for check in check_offsets(at, dims(part)[0])],
    )


def embedding(weight: Source, ids: Source) -> RowMap:
    """Row `ids[i]` of `weight` for each i: sequences of one row."""
    rows, *tail = dims(weight)
    return RowMap(
        (*dims(ids), *tail),
        product(tail),
        dims(ids)[0],
        lambda i: i,
        lambda i: [Piece(weight, wide(ids[i]), 1, 1)],
        lambda: check_ids(ids, rows),
    )


def context(data: Tensor, offsets: Tensor, *, start: int, size: int, pad_value: float) -> Tensor:
    """For each row, the `size` rows from `start` rows away, side by side; padded per sequence."""
    rows, width = dims(data)[0], product(dims(data)[1:])
    edge = edges(offsets)
    owner = sequence_of_rows(rows, dims(offsets)[0] - 1, edge)

    def element(row: Expr, column: Expr) -> Expr:
        at = (wide(row) + start) * width + column
        inside = all_of(at >= edge(owner(row)) * width, at < edge(owner(row) + 1) * width)
        return tir.if_then_else(inside, flat_read(data, at), filler(pad_value, str(data.dtype)))

    return te.compute(te_shape([rows, size * width]), element, name="context")
