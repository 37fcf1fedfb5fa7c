"""One row for each sequence, repeated for each of its rows."""

from typing import Any

from topi_ext.ragged import rows

from ... import infer_shape
from ...infer_shape import MAX_RANK, Type, Values
from ...nested import rows_of
from ...op import define_op
from ...ragged import Ragged
from .kernels import implement_rows
from .operands import as_ragged, expect_row_per_sequence, total_rows


@define_op("ext.sequence_repeat")
def sequence_repeat_op(data: Type, offsets: Values) -> Type:
    """Row i of `data`, once for each row of sequence i.

    Parameters
    ----------
    data : (Tensor) One row per sequence, shape [sequences, ...].
    offsets : (Tensor) Where each sequence of the result starts, shape [sequences + 1].
    """
    expect_row_per_sequence(data, offsets)
    return data.with_extent(0, total_rows(offsets))


implement_rows(sequence_repeat_op, rows.repeat)


@define_op("ext.sequence_expand_as", keeps_rows=True, rows_from="like")
def sequence_expand_as_op(data: Type, offsets: Type, like: Type) -> Type:
    """`sequence_repeat`, with the number of rows taken from `like`, and so static if that is.

    Parameters
    ----------
    data : (Tensor) One row per sequence, shape [sequences, ...].
    offsets : (Tensor) Where each sequence of `like` starts, shape [sequences + 1].
    like : (Tensor) The rows of all sequences; only its shape is used.
    """
    expect_row_per_sequence(data, offsets)
    infer_shape.expect_rank(like, 1, MAX_RANK)
    return data.with_extent(0, like.shape[0])


implement_rows(sequence_expand_as_op, rows.repeat)


def sequence_expand_as(data: Any, reference: Ragged) -> Ragged:
    """Repeat row i of `data` for each row of sequence i; the result has the reference's offsets.

    Parameters
    ----------
    data : (Tensor) One row per sequence, shape [sequences, ...].
    reference : A Ragged.
    """
    return sequence_expand_as_op(
        rows_of(data), None, as_ragged("sequence_expand_as", reference, None)
    )
