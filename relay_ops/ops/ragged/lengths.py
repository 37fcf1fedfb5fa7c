"""The lengths of sequences, and masks made of them."""

from typing import Any

from topi_ext.ragged import offsets as computes

from ... import infer_shape
from ...arguments import integer
from ...host import Expr
from ...infer_shape import NUMBERS, Type, Values, require
from ...op import define_op
from .operands import as_ragged


@define_op("ext.sequence_lengths", per_sequence=True)
def sequence_lengths_op(data: Type, offsets: Type) -> Type:
    """The number of rows in each sequence, as int64.

    Parameters
    ----------
    data : (Tensor) The rows of all sequences; only its shape is used.
    offsets : (Tensor) Where each sequence starts, shape [sequences + 1].
    """
    return Type([infer_shape.expect_offsets(offsets, into=data)], "int64")


sequence_lengths_op.implement(computes.sequence_lengths, checks=computes.check_sequences)


def sequence_lengths(data: Any, offsets: Expr | None = None) -> Any:
    """The number of rows in each sequence, as int64.

    Parameters
    ----------
    data : (Tensor) The rows of all sequences; or a Ragged.
    offsets : (Tensor) Where each sequence starts, shape [sequences + 1].
    """
    return sequence_lengths_op(as_ragged("sequence_lengths", data, offsets))


@define_op("ext.sequence_mask")
def sequence_mask_op(lengths: Values, *, length: int | None = None, dtype: str = "int64") -> Type:
    """1 in the first `lengths[i]` of `length` columns, then 0. By default, the longest fits.

    Parameters
    ----------
    lengths : (Tensor) The rows in each sequence, shape [sequences].
    """
    infer_shape.expect_indices(lengths)
    infer_shape.expect_choice("dtype", dtype, ("bool", *NUMBERS))
    if length is None:
        length = lengths.largest(lengths.shape[0], lambda i: lengths[i])
    require(length >= 0, "length {} must not be negative", length)
    return Type([lengths.shape[0], length], dtype)


sequence_mask_op.implement(computes.sequence_mask, checks=computes.check_lengths)


def sequence_mask(lengths: Expr, length: int | None = None, dtype: str = "int64") -> Expr:
    """1 in the first `lengths[i]` columns of row i, then 0.

    Parameters
    ----------
    lengths : (Tensor) int32 or int64, shape [sequences].
    length : The number of columns; by default the largest of `lengths`.
    """
    length = None if length is None else integer("sequence_mask", "length", length)
    return sequence_mask_op(lengths, length=length, dtype=dtype)
