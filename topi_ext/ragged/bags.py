"""Reducing each sequence of a ragged tensor to one row: sequence_pool and embedding_bag."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from tvm import te

from ..builder.checks import DataCheck
from ..builder.views import View
from ..compat import Expr, Tensor, tir
from ..reduce.reductions import Max, Mean, Reduction, Sum, reducer
from ..scalar import (
    Bool,
    Int,
    all_of,
    as_expr,
    clamp,
    dims,
    equal,
    inline,
    maximum,
    product,
    select,
    te_shape,
    unequal,
    wide,
)
from ..vectors import constant, convert, is_float

#: A TE tensor in a compute, a `View` in a schedule. Both are read with ``[]``.
Source: TypeAlias = Any

MODES = ("sum", "mean", "sqrt", "max", "min", "first", "last")


def check_offsets(offsets: View, rows: Int | None, name: str = "offsets") -> list[DataCheck]:
    """`offsets` must start at 0, never decrease and, if `rows` is given, end there."""
    last = offsets.shape[0] - 1
    checks = [
        DataCheck(1, lambda _: equal(offsets[0], 0), f"{name} must start at 0"),
        DataCheck(last, lambda i: offsets[i] <= offsets[i + 1], f"{name} must not decrease"),
    ]
    if rows is not None:
        message = f"{name} must end at the number of rows"
        checks.append(DataCheck(1, lambda _: equal(wide(offsets[last]), rows), message))
    return checks


def check_ids(ids: View, rows: Int) -> list[DataCheck]:
    """Each of `ids` must name one of `rows` rows."""

    def inside(at: Int) -> Bool:
        return all_of(ids.element(at) >= 0, wide(ids.element(at)) < rows)

    return [DataCheck(product(ids.shape), inside, "an id lies outside the table")]


@dataclass(frozen=True)
class Bags:
    """Sequences of rows to reduce: those of `table` itself, or those that `ids` pick from it."""

    table: Source
    offsets: Source
    mode: str
    pad_value: float = 0
    ids: Source | None = None
    weights: Source | None = None
    padding_idx: int | None = None
    #: What an id outside the table means: ``error``, or as in `relay.take`, ``clip`` or ``wrap``.
    outside: str = "error"

    @classmethod
    def gathered(
        cls,
        weight: Source,
        ids: Source,
        offsets: Source,
        weights: Source | None = None,
        **attributes: Any,
    ) -> "Bags":
        """The bags of an `embedding_bag`."""
        return cls(weight, offsets, ids=ids, weights=weights, **attributes)

    @property
    def count(self) -> Int:
        """The number of sequences."""
        return dims(self.offsets)[0] - 1

    @property
    def entries(self) -> Int:
        """The total length of the sequences."""
        return dims(self.table if self.ids is None else self.ids)[0]

    @property
    def width(self) -> Int:
        """The elements in a row."""
        return product(dims(self.table)[1:])

    @property
    def reduction(self) -> Reduction:
        """How rows are combined."""
        dtype = str(self.table.dtype)
        if self.mode in ("max", "min"):
            return Max(dtype, flip=self.mode == "min")
        return Sum(dtype) if self.mode == "sum" else Mean(dtype, root=self.mode == "sqrt")

    def edge(self, sequence: Int) -> Int:
        """The first entry of a sequence."""
        return wide(self.offsets[sequence])

    def row(self, entry: Int) -> Int:
        """The row of the table that an entry stands for."""
        if self.ids is None:
            return entry
        row, rows = wide(self.ids[entry]), dims(self.table)[0]
        if self.outside == "wrap":
            row = tir.truncmod(row, as_expr(maximum(rows, 1)))
            return select(row < 0, row + rows, row)
        return clamp(row, 0, rows - 1) if self.outside == "clip" else row

    def counts(self, entry: Int) -> Bool:
        """Whether an entry takes part: it is not the padding id."""
        if self.padding_idx is None:
            return True
        padding = self.padding_idx + (dims(self.table)[0] if self.padding_idx < 0 else 0)
        return unequal(self.row(entry), padding)

    def padding(self, lanes: int = 1) -> Expr:
        """The result of an empty sequence."""
        return filler(self.pad_value, str(self.table.dtype), lanes)

    def checks(self) -> list[DataCheck]:
        """What the offsets and ids must satisfy."""
        checks = check_offsets(self.offsets, self.entries)
        if self.ids is not None and self.outside == "error":
            checks += check_ids(self.ids, dims(self.table)[0])
        return checks

    def compute(self) -> Tensor:
        """One row per sequence."""
        shape = te_shape([self.count, *dims(self.table)[1:]])
        if self.mode in ("first", "last"):
            return te.compute(shape, self._end_row, name="sequence_pool")
        reduction = self.reduction

        def term(entry: Int, *column: Expr) -> Expr:
            value = reduction.enter(inline, self.table(self.row(entry), *column))
            if self.weights is not None:
                value = value * convert(self.weights[entry], reduction.dtype)
            return tir.Select(as_expr(self.counts(entry), "bool"), value, reduction.identity())

        total = self._over_entries(shape, reducer(reduction), term)
        size = self._over_entries(
            shape[:1], te.sum, lambda entry: as_expr(select(self.counts(entry), 1, 0), "int32")
        )

        def finish(sequence: Expr, *column: Expr) -> Expr:
            value = reduction.leave(
                inline, total(sequence, *column), reduction.scale(size(sequence), 1)
            )
            return tir.Select(size(sequence) > 0, value, self.padding())

        return te.compute(shape, lambda *index: finish(*index), name="sequence_pool")

    def _over_entries(
        self, shape: list[Int], reduce: Callable[..., Expr], term: Callable[..., Expr]
    ) -> Tensor:
        def total(*index: Expr) -> Expr:
            start = self.edge(index[0])
            step = te.reduce_axis((as_expr(0), self.edge(index[0] + 1) - start), "entry")
            return reduce(term(start + step.var, *index[1:]), axis=step)

        return te.compute(shape, total, name="total")

    def _end_row(self, *index: Expr) -> Expr:
        start, stop = self.edge(index[0]), self.edge(index[0] + 1)
        row = self.row(start if self.mode == "first" else stop - 1)
        return tir.if_then_else(start < stop, self.table(row, *index[1:]), self.padding())


def filler(value: float, dtype: str, lanes: int = 1) -> Expr:
    """A `pad_value` attribute as a constant of `dtype`."""
    return constant(float(value) if is_float(dtype) else int(value), dtype, lanes)


def reduces(*_: View, mode: str, **__: object) -> bool:
    """Whether `mode` reduces at all; first and last only pick a row."""
    return mode not in ("first", "last")
