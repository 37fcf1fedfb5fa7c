"""What attention computes, with every score in memory."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from tvm import te

from ..builder.checks import DataCheck
from ..builder.views import View
from ..compat import Expr, Tensor, tir
from ..matmul.compute import broadcast
from ..ragged.bags import check_offsets
from ..reduce.reductions import Max, reducer, working_type
from ..scalar import (
    Bool,
    Int,
    all_of,
    as_expr,
    dims,
    minimum,
    quotient,
    remainder,
    select,
    te_shape,
    wide,
)
from ..vectors import constant, convert, like
from .geometry import HUGE, Heads, edges, layouts

Shapes = Sequence[Sequence[Int]]


def with_term(found: Heads, score: Expr, term: Expr) -> Expr:
    """`score` under a term of a mask of floats."""
    if not found.replaces:
        return score + term
    fill = like(term, 0) - term if found.fill is None else like(term, found.fill)
    return tir.Select(term >= like(term, HUGE), fill, score + term)


def _attend(
    tensors: Sequence[Tensor],
    shape: Sequence[Int],
    found: Heads,
    seen: Callable[..., Bool],
    mask: Tensor | None,
) -> Tensor:
    """`seen(item, query, key)` says which scores count."""
    dtype = working_type(str(tensors[0].dtype))
    places = layouts([*map(dims, tensors), shape], found)
    batch, queries, keys = shape[0] if len(shape) > 2 else 1, places[0].rows, places[1].rows
    nothing, zero = constant(-math.inf, dtype), constant(0, dtype)

    def read(which: int, item: Int, head: Int, row: Int, column: Int) -> Expr:
        head = quotient(wide(head), found.heads // found.key_heads) if which else wide(head)
        return convert(tensors[which](*places[which].index(item, head, row, wide(column))), dtype)

    def over(extent: Int, reduce: Callable[..., Expr], term: Callable[[Expr], Expr]) -> Expr:
        axis = te.reduce_axis((0, *te_shape([extent])), "along")
        return reduce(term(axis.var), axis=axis)

    rows = te_shape([batch, found.heads, queries])
    products = te.compute(
        [*rows, *te_shape([keys])],
        lambda b, h, i, j: over(
            found.size, te.sum, lambda k: read(0, b, h, i, k) * read(1, b, h, j, k)
        ),
        name="products",
    )

    def score(*index: Expr) -> Expr:
        item, _, query, key = map(wide, index)
        value, counts = products(*index) * constant(found.scale, dtype), seen(item, query, key)
        if mask is not None:
            at = broadcast(list(map(wide, index)), dims(mask))
            given = mask(*at[:-1], minimum(key, dims(mask)[-1] - 1))
            if str(mask.dtype) == "bool":
                counts = all_of(counts, given)
            else:
                value = with_term(found, value, convert(given, dtype))
        return tir.Select(as_expr(counts, "bool"), value, nothing)

    largest = te.compute(
        rows, lambda *i: over(keys, reducer(Max(dtype)), lambda j: score(*i, j)), "largest"
    )

    def power(*index: Expr) -> Expr:
        return tir.exp(score(*index) - largest(*index[:3]))

    totals = te.compute(rows, lambda *i: over(keys, te.sum, lambda j: power(*i, j)), "totals")

    def weighted(b: Expr, h: Expr, i: Expr, k: Expr) -> Expr:
        def term(j: Expr) -> Expr:
            counts = as_expr(seen(wide(b), wide(i), wide(j)), "bool")
            return tir.Select(counts, power(b, h, i, j) * read(2, b, h, j, k), zero)

        return over(keys, te.sum, term)

    sums = te.compute([*rows, found.value_size], weighted, name="sums")

    def element(*index: Expr) -> Expr:
        if len(index) < 4:
            *item, row, column = map(wide, index)
            head, column = quotient(column, found.value_size), remainder(column, found.value_size)
            index = (*(item or [0]), head, row, column)
        value = sums(*index) / totals(*index[:3])
        value = (
            tir.Select(totals(*index[:3]) > zero, value, zero) if found.zero_if_masked else value
        )
        return convert(value, str(tensors[0].dtype))

    return te.compute(te_shape(shape), element, name="attention")


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    lengths: Tensor | None,
    *,
    heads: Heads,
    shapes: Shapes,
) -> Tensor:
    """On a batch. `lengths` says how many keys each item has."""

    def seen(item: Int, row: Int, column: Int) -> Bool:
        keys = dims(key)[-2] if lengths is None else wide(lengths(item))
        return heads.sees(row, column, dims(query)[-2], keys)

    return _attend([query, key, value], shapes[0], heads, seen, mask)


def check_lengths(
    query: View, key: View, value: View, mask: Any, lengths: View | None, **_: Any
) -> list[DataCheck]:
    """No item has more keys than there are rows of them, or than the mask has columns."""
    if lengths is None:
        return []
    message = "a length is negative, or more than the rows of key or the columns of mask"
    most = key.shape[-2] if mask is None else mask.shape[-1]
    return [
        DataCheck(
            lengths.shape[0], lambda i: all_of(lengths[i] >= 0, wide(lengths[i]) <= most), message
        )
    ]


def sequence_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    offsets: Tensor,
    key_offsets: Tensor,
    mask: Tensor | None = None,
    *,
    heads: Heads,
    shapes: Shapes,
) -> Tensor:
    """Within each sequence."""

    def count(row: Expr) -> Expr:
        each = te.reduce_axis((0, *te_shape([dims(offsets)[0] - 1])), "each")
        return te.sum(as_expr(select(wide(offsets(each.var + 1)) <= wide(row), 1, 0)), axis=each)

    sequence = te.compute([query.shape[query.ndim - 2]], count, name="sequence")

    def seen(_: Int, row: Int, column: Int) -> Bool:
        (first, queries), (start, keys) = (
            edges(each, sequence(row)) for each in (offsets, key_offsets)
        )
        return all_of(column >= start, heads.sees(row - first, column - start, queries, keys))

    return _attend([query, key, value], shapes[0], heads, seen, mask)


def check_sequences(
    query: View, key: View, value: View, offsets: View, key_offsets: View, **_: Any
) -> list[DataCheck]:
    """The offsets must describe the rows."""
    return [*check_offsets(offsets, query.shape[-2]), *check_offsets(key_offsets, key.shape[-2])]


def packed_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    offsets: Tensor,
    mask: Tensor,
    *,
    heads: Heads,
    shapes: Shapes,
) -> Tensor:
    """Within each sequence, under a mask that has a term for each row."""
    return sequence_attention(query, key, value, offsets, offsets, mask, heads=heads, shapes=shapes)
