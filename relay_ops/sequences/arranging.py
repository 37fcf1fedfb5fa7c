"""The functions that rearrange the rows within each sequence."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from topi_ext.checks import requirements_of

from .. import host
from ..arguments import integer, number
from ..host import Expr
from ..ops import offsets as offset_ops
from ..ops import sequence as ops
from ..ragged import Ragged, rows_of
from .operands import as_given, as_ragged, known_type, with_last_level


def sequence_reverse(data: Any, offsets: Expr | None = None) -> Any:
    """Reverse the rows of each sequence.

    Parameters
    ----------
    data : (Tensor) The rows of all sequences, shape [rows, ...]; or a Ragged.
    offsets : (Tensor) Where each sequence starts, shape [sequences + 1].
    """
    return as_given(data, ops.sequence_reverse(as_ragged("sequence_reverse", data, offsets)))


def sequence_expand_as(data: Any, reference: Ragged) -> Ragged:
    """Repeat row i of `data` for each row of sequence i; the result has the reference's offsets.

    Parameters
    ----------
    data : (Tensor) One row per sequence, shape [sequences, ...].
    reference : A Ragged.
    """
    return ops.sequence_expand_as(
        rows_of(data), None, as_ragged("sequence_expand_as", reference, None)
    )


def sequence_concat(parts: Sequence[Ragged]) -> Ragged:
    """Join sequence i of each part into sequence i of the result.

    Parameters
    ----------
    parts : Ragged values with equally many sequences, and rows of one shape.
    """
    stock = host.current().stock

    def join(a: Ragged, b: Ragged) -> Ragged:
        rows = ops.sequence_concat(a.data, a.offsets[-1], b.data, b.offsets[-1])
        return with_last_level(
            a, rows, stock("add", *(stock("cast", x.offsets[-1], "int64") for x in (a, b)))
        )

    if not parts:
        raise ValueError("sequence_concat: needs at least one part")
    return functools.reduce(join, [as_ragged("sequence_concat", part, None) for part in parts])


def sequence_slice(data: Ragged, starts: Expr, lengths: Expr) -> Ragged:
    """`lengths[i]` rows of sequence i, from its row `starts[i]` on.

    Parameters
    ----------
    data : A Ragged.
    starts, lengths : (Tensor) int32 or int64, shape [sequences].
    """
    source = as_ragged("sequence_slice", data, None)
    first = offset_ops.sequence_slice_starts(source, None, starts, lengths)
    offsets = offset_ops.lengths_to_offsets(lengths)
    return with_last_level(source, ops.sequence_take(source.data, first, offsets), offsets)


def sequence_pad(
    data: Any, offsets: Expr | None = None, pad_value: Any = 0, length: int | None = None
) -> Any:
    """Pad each sequence to one length; gives shape [sequences, length, ...].

    Parameters
    ----------
    data : (Tensor) The rows of all sequences, shape [rows, ...]; or a Ragged.
    offsets : (Tensor) Where each sequence starts, shape [sequences + 1].
    pad_value : A number, or (Tensor) one element or one row.
    length : By default that of the longest sequence. A longer sequence is an error.
    """
    source, make = as_ragged("sequence_pad", data, offsets), host.current()
    if not make.is_expr(pad_value):
        found = known_type("sequence_pad", source)
        with requirements_of("sequence_pad"):
            for each in np.ravel(pad_value).tolist():
                ops.expect_pad_value(found, number("sequence_pad", "pad_value", each))
        pad_value = make.const(pad_value, found.dtype)
    length = None if length is None else integer("sequence_pad", "length", length)
    return ops.sequence_pad(source, None, pad_value, length=length)


def sequence_unpad(data: Expr, lengths: Expr) -> Ragged:
    """The inverse of `sequence_pad`.

    Parameters
    ----------
    data : (Tensor) Padded sequences, shape [sequences, length, ...].
    lengths : (Tensor) The rows to keep of each, shape [sequences].
    """
    offsets = offset_ops.lengths_to_offsets(rows_of(lengths))
    outer = data.offsets if isinstance(data, Ragged) else ()
    return Ragged(ops.sequence_unpad(rows_of(data), offsets), (*outer, offsets))


def sequence_mask(lengths: Expr, length: int | None = None, dtype: str = "int64") -> Expr:
    """1 in the first `lengths[i]` columns of row i, then 0.

    Parameters
    ----------
    lengths : (Tensor) int32 or int64, shape [sequences].
    length : The number of columns; by default the largest of `lengths`.
    """
    length = None if length is None else integer("sequence_mask", "length", length)
    return offset_ops.sequence_mask(lengths, length=length, dtype=dtype)


def sequence_reshape(data: Ragged, width: int) -> Ragged:
    """The elements of each sequence, in rows of `width`.

    Parameters
    ----------
    data : A Ragged, each of whose sequences fills whole rows of `width`.
    """
    source, width = (
        as_ragged("sequence_reshape", data, None),
        integer("sequence_reshape", "width", width),
    )
    offsets = offset_ops.sequence_reshape_offsets(source, width=width)
    return with_last_level(
        source, host.current().stock("reshape", source.data, (-1, width)), offsets
    )
