"""Combining the rows of each sequence, and the lookups that feed that."""

from typing import Any

from topi_ext.ragged import bags, rows
from topi_ext.ragged.bags import Bags
from topi_ext.reduce.reductions import working_type
from topi_ext.scalar import all_of, any_of, equal

from ... import host, infer_shape
from ...arguments import integer, number
from ...host import Expr
from ...infer_shape import FLOATS, MAX_RANK, NUMBERS, Type, require
from ...nested import known_type
from ...op import define_op
from ...ragged import Ragged
from .kernels import implement_bags, implement_rows
from .operands import as_given, as_ragged, expect_pad_value
from .repeating import sequence_expand_as_op


def _expect_reducible(data: Type, mode: str, pad_value: float) -> None:
    infer_shape.expect_rank(data, 1, MAX_RANK)
    infer_shape.expect_choice("mode", mode, bags.MODES)
    infer_shape.expect_dtype(data, FLOATS if mode == "sqrt" else NUMBERS)
    expect_pad_value(data, pad_value)


def _mode_last(data: Any, offsets: Any, mode: str) -> tuple[Any, str]:
    """Lets ``f(ragged, "max")`` stand for ``f(ragged, mode="max")``."""
    return (
        (None, offsets)
        if isinstance(data, Ragged) and isinstance(offsets, str)
        else (offsets, mode)
    )


@define_op("ext.sequence_pool", per_sequence=True)
def sequence_pool_op(data: Type, offsets: Type, *, mode: str, pad_value: float = 0) -> Type:
    """Reduce each sequence to one row; an empty one gives `pad_value`.

    Parameters
    ----------
    data : (Tensor) The rows of all sequences, shape [rows, ...].
    offsets : (Tensor) Where each sequence starts, shape [sequences + 1].
    """
    _expect_reducible(data, mode, pad_value)
    return data.with_extent(0, infer_shape.expect_offsets(offsets, into=data))


implement_bags(sequence_pool_op, Bags)


def sequence_pool(
    data: Any, offsets: Expr | None = None, mode: str = "sum", pad_value: float = 0
) -> Any:
    """Reduce each sequence to one row. Outer levels of a ragged input stay.

    Parameters
    ----------
    data : (Tensor) The rows of all sequences, shape [rows, ...]; or a Ragged.
    offsets : (Tensor) Where each sequence starts: int32 or int64, shape [sequences + 1].
    mode : "sum", "mean", "sqrt" (the sum over the root of the length), "max", "min", "first" or
        "last".
    pad_value : What an empty sequence gives.
    """
    offsets, mode = _mode_last(data, offsets, mode)
    pad_value = number("sequence_pool", "pad_value", pad_value)
    return sequence_pool_op(
        as_ragged("sequence_pool", data, offsets), mode=mode, pad_value=pad_value
    )


@define_op("ext.embedding", keeps_rows=True, rows_from="ids")
def embedding_op(weight: Type, ids: Type) -> Type:
    """The rows of a table that `ids` name. An id outside the table is an error.

    Parameters
    ----------
    weight : (Tensor) The table, shape [table rows, ...].
    ids : (Tensor) The ids, shape [rows].
    """
    infer_shape.expect_rank(weight, 1, MAX_RANK)
    infer_shape.expect_indices(ids)
    return weight.with_extent(0, ids.shape[0])


implement_rows(embedding_op, rows.embedding)


def embedding(weight: Expr, ids: Any) -> Any:
    """The rows of a table that `ids` name. An id outside the table is an error.

    Parameters
    ----------
    weight : (Tensor) The table, shape [table rows, ...].
    ids : (Tensor) int32 or int64, shape [rows]; or a Ragged.
    """
    return embedding_op(weight, ids)


@define_op("ext.embedding_bag", per_sequence=True, rows_from="ids")
def embedding_bag_op(
    weight: Type,
    ids: Type,
    offsets: Type,
    *,
    mode: str,
    pad_value: float = 0,
    padding_idx: int | None = None,
    outside: str = "error",
) -> Type:
    """Reduce the rows of a table that each sequence of ids names, without copying them.

    Parameters
    ----------
    weight : (Tensor) The table, shape [table rows, ...].
    ids : (Tensor) The ids of all sequences, shape [rows].
    offsets : (Tensor) Where each sequence starts, shape [sequences + 1].
    """
    _expect_reducible(weight, mode, pad_value)
    infer_shape.expect_indices(ids)
    infer_shape.expect_choice("outside", outside, ("error", "clip", "wrap"))
    size = weight.shape[0]
    require(any_of(size > 0, equal(ids.shape[0], 0)), "ids need a table that has rows")
    if padding_idx is not None:
        require(mode not in ("first", "last"), "mode {} takes no padding_idx", repr(mode))
        inside = all_of(padding_idx >= -size, padding_idx < size)
        require(inside, "padding_idx {} is outside a table of {} rows", padding_idx, size)
    return weight.with_extent(0, infer_shape.expect_offsets(offsets))


implement_bags(embedding_bag_op, Bags.gathered)


@define_op("ext.weighted_embedding_bag", per_sequence=True, rows_from="ids")
def weighted_embedding_bag_op(
    weight: Type,
    ids: Type,
    offsets: Type,
    per_sample_weights: Type,
    *,
    mode: str,
    padding_idx: int | None = None,
) -> Type:
    """`embedding_bag` with each row scaled by its own factor.

    Parameters
    ----------
    weight : (Tensor) The table, shape [table rows, ...].
    ids : (Tensor) The ids of all sequences, shape [rows].
    offsets : (Tensor) Where each sequence starts, shape [sequences + 1].
    per_sample_weights : (Tensor) The factors, shape [rows].
    """
    require(mode == "sum", "per_sample_weights need mode 'sum', not {}", repr(mode))
    infer_shape.expect_dtype(weight, FLOATS)
    infer_shape.expect_same_dtype(per_sample_weights, weight)
    infer_shape.expect_same_shape(per_sample_weights, ids)
    return embedding_bag_op.rule(weight, ids, offsets, mode=mode, padding_idx=padding_idx)


implement_bags(weighted_embedding_bag_op, Bags.gathered)


def embedding_bag(
    weight: Expr,
    ids: Any,
    offsets: Expr | None = None,
    mode: str = "mean",
    *,
    per_sample_weights: Any = None,
    padding_idx: int | None = None,
) -> Any:
    """Reduce the rows of a table that each sequence of ids names. An empty bag gives zeros.

    Parameters
    ----------
    weight : (Tensor) The table, shape [table rows, ...].
    ids : (Tensor) The ids of all bags: int32 or int64, shape [rows]; or a Ragged.
    offsets : (Tensor) Where each bag starts, shape [bags + 1].
    mode : "sum", "mean" or "max", or any other of `sequence_pool`.
    per_sample_weights : (Tensor) A factor per id, shape [rows]. Only with "sum".
    padding_idx : An id that takes no part, and does not count in a mean.
    """
    offsets, mode = _mode_last(ids, offsets, mode)
    source = as_ragged("embedding_bag", ids, offsets)
    if padding_idx is not None:
        padding_idx = integer("embedding_bag", "padding_idx", padding_idx)
    if per_sample_weights is None:
        return embedding_bag_op(weight, source, mode=mode, padding_idx=padding_idx)
    return weighted_embedding_bag_op(
        weight, source, None, per_sample_weights, mode=mode, padding_idx=padding_idx
    )


def sequence_softmax(data: Any, offsets: Expr | None = None) -> Any:
    """The softmax over the rows of each sequence, column by column.

    Parameters
    ----------
    data : (Tensor) Floats, shape [rows, ...]; or a Ragged.
    offsets : (Tensor) Where each sequence starts, shape [sequences + 1].
    """
    source, stock = as_ragged("sequence_softmax", data, offsets), host.current().stock
    dtype, last = known_type("sequence_softmax", source).dtype, source.offsets[-1]
    if dtype not in FLOATS:
        raise TypeError(f"sequence_softmax: data must hold floats, not {dtype}")

    def spread(rows: Expr, mode: str) -> Expr:
        return sequence_expand_as_op(sequence_pool_op(rows, last, mode=mode), last, rows)

    rows = source.data if working_type(dtype) == dtype else stock("cast", source.data, "float32")
    powers = stock("exp", stock("subtract", rows, spread(rows, "max")))
    shares = stock("divide", powers, spread(powers, "sum"))
    shares = shares if working_type(dtype) == dtype else stock("cast", shares, dtype)
    return as_given(data, Ragged(shares, source.offsets))
