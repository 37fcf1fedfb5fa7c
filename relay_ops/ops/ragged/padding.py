"""Between ragged and padded sequences."""

from typing import Any

import numpy as np

from topi_ext.builder.checks import requirements_of
from topi_ext.ragged import rows
from topi_ext.scalar import known

from ... import host, infer_shape
from ...arguments import integer, number
from ...host import Expr
from ...infer_shape import MAX_RANK, Type, Values, require
from ...nested import known_type, rows_of
from ...op import define_op
from ...ragged import Ragged
from .kernels import implement_rows
from .offsets import lengths_to_offsets
from .operands import as_ragged, expect_pad_value, expect_row_per_sequence, total_rows


@define_op("ext.sequence_pad", per_sequence=True)
def sequence_pad_op(
    data: Type, offsets: Values, pad_value: Type, *, length: int | None = None
) -> Type:
    """Each sequence padded to `length` rows, by default the longest: [sequences, length, ...].

    Parameters
    ----------
    data : (Tensor) The rows of all sequences, shape [rows, ...].
    offsets : (Tensor) Where each sequence starts, shape [sequences + 1].
    pad_value : (Tensor) One element, or one row.
    """
    count = infer_shape.expect_offsets(offsets, into=data)
    infer_shape.expect_same_dtype(pad_value, data)
    if pad_value.dtype and not all(known(size) and size == 1 for size in pad_value.shape):
        infer_shape.expect_shape(pad_value, data.shape[1:])
    if length is None:
        length = offsets.largest(count, lambda i: offsets[i + 1] - offsets[i])
        require(length <= data.shape[0], "offsets must ascend from 0 to the number of rows")
    require(length >= 0, "length {} must not be negative", length)
    return data.with_shape([count, length, *data.shape[1:]])


implement_rows(sequence_pad_op, rows.pad)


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
                expect_pad_value(found, number("sequence_pad", "pad_value", each))
        pad_value = make.const(pad_value, found.dtype)
    length = None if length is None else integer("sequence_pad", "length", length)
    return sequence_pad_op(source, None, pad_value, length=length)


@define_op("ext.sequence_unpad")
def sequence_unpad_op(data: Type, offsets: Values) -> Type:
    """The first rows of each padded sequence.

    Parameters
    ----------
    data : (Tensor) Padded sequences, shape [sequences, length, ...].
    offsets : (Tensor) Where each sequence of the result starts, shape [sequences + 1].
    """
    infer_shape.expect_rank(data, 2, MAX_RANK)
    expect_row_per_sequence(data, offsets)
    return data.with_shape([total_rows(offsets), *data.shape[2:]])


implement_rows(sequence_unpad_op, rows.unpad)


def sequence_unpad(data: Expr, lengths: Expr) -> Ragged:
    """The inverse of `sequence_pad`.

    Parameters
    ----------
    data : (Tensor) Padded sequences, shape [sequences, length, ...].
    lengths : (Tensor) The rows to keep of each, shape [sequences].
    """
    offsets = lengths_to_offsets(rows_of(lengths))
    outer = data.offsets if isinstance(data, Ragged) else ()
    return Ragged(sequence_unpad_op(rows_of(data), offsets), (*outer, offsets))
