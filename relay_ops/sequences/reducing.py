"""The functions that combine the rows of each sequence, and the lookups that feed them."""

from typing import Any

from topi_ext.reductions import working_type

from .. import host
from ..arguments import integer, number
from ..host import Expr
from ..infer_shape import FLOATS
from ..ops import offsets as offset_ops
from ..ops import sequence as ops
from ..ragged import Ragged
from .operands import as_given, as_ragged, known_type


def _mode_last(data: Any, offsets: Any, mode: str) -> tuple[Any, str]:
    """Lets ``f(ragged, "max")`` stand for ``f(ragged, mode="max")``."""
    return (
        (None, offsets)
        if isinstance(data, Ragged) and isinstance(offsets, str)
        else (offsets, mode)
    )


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
    return ops.sequence_pool(
        as_ragged("sequence_pool", data, offsets), mode=mode, pad_value=pad_value
    )


def embedding(weight: Expr, ids: Any) -> Any:
    """The rows of a table that `ids` name. An id outside the table is an error.

    Parameters
    ----------
    weight : (Tensor) The table, shape [table rows, ...].
    ids : (Tensor) int32 or int64, shape [rows]; or a Ragged.
    """
    return ops.embedding(weight, ids)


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
    bags = as_ragged("embedding_bag", ids, offsets)
    if padding_idx is not None:
        padding_idx = integer("embedding_bag", "padding_idx", padding_idx)
    if per_sample_weights is None:
        return ops.embedding_bag(weight, bags, mode=mode, padding_idx=padding_idx)
    return ops.weighted_embedding_bag(
        weight, bags, None, per_sample_weights, mode=mode, padding_idx=padding_idx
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
        return ops.sequence_expand_as(ops.sequence_pool(rows, last, mode=mode), last, rows)

    rows = source.data if working_type(dtype) == dtype else stock("cast", source.data, "float32")
    powers = stock("exp", stock("subtract", rows, spread(rows, "max")))
    shares = stock("divide", powers, spread(powers, "sum"))
    shares = shares if working_type(dtype) == dtype else stock("cast", shares, dtype)
    return as_given(data, Ragged(shares, source.offsets))


def sequence_lengths(data: Any, offsets: Expr | None = None) -> Any:
    """The number of rows in each sequence, as int64.

    Parameters
    ----------
    data : (Tensor) The rows of all sequences; or a Ragged.
    offsets : (Tensor) Where each sequence starts, shape [sequences + 1].
    """
    return offset_ops.sequence_lengths(as_ragged("sequence_lengths", data, offsets))
