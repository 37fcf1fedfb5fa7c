"""Rearranging the rows within each sequence."""

import functools
from collections.abc import Sequence
from typing import Any

from topi_ext.ragged import offsets as computes
from topi_ext.ragged import rows
from topi_ext.scalar import equal, remainder

from ... import host, infer_shape
from ...arguments import integer
from ...host import Expr
from ...infer_shape import Type, Values, require
from ...op import define_op
from ...ragged import Ragged
from .kernels import implement_rows
from .offsets import lengths_to_offsets
from .operands import as_given, as_ragged, total_rows, with_last_level


@define_op("ext.sequence_reverse", keeps_rows=True)
def sequence_reverse_op(data: Type, offsets: Type) -> Type:
    """Reverse the rows of each sequence.

    Parameters
    ----------
    data : (Tensor) The rows of all sequences, shape [rows, ...].
    offsets : (Tensor) Where each sequence starts, shape [sequences + 1].
    """
    infer_shape.expect_offsets(offsets, into=data)
    return data


implement_rows(sequence_reverse_op, rows.reverse)


def sequence_reverse(data: Any, offsets: Expr | None = None) -> Any:
    """Reverse the rows of each sequence.

    Parameters
    ----------
    data : (Tensor) The rows of all sequences, shape [rows, ...]; or a Ragged.
    offsets : (Tensor) Where each sequence starts, shape [sequences + 1].
    """
    return as_given(data, sequence_reverse_op(as_ragged("sequence_reverse", data, offsets)))


@define_op("ext.sequence_concat")
def sequence_concat_op(data: Type, offsets: Type, other: Type, other_offsets: Type) -> Type:
    """Sequence i of `data`, followed by sequence i of `other`.

    Parameters
    ----------
    data, other : (Tensor) The rows of all sequences, shape [rows, ...].
    offsets, other_offsets : (Tensor) Where each sequence starts, shape [sequences + 1].
    """
    infer_shape.expect_offsets(offsets, into=data)
    infer_shape.expect_offsets(other_offsets, into=other)
    infer_shape.expect_same_shape(other_offsets, offsets)
    infer_shape.expect_same_dtype(other, data)
    infer_shape.expect_shape(other, [other.shape[0], *data.shape[1:]])
    return data.with_extent(0, data.shape[0] + other.shape[0])


implement_rows(sequence_concat_op, rows.concat)


def sequence_concat(parts: Sequence[Ragged]) -> Ragged:
    """Join sequence i of each part into sequence i of the result.

    Parameters
    ----------
    parts : Ragged values with equally many sequences, and rows of one shape.
    """
    stock = host.current().stock

    def join(a: Ragged, b: Ragged) -> Ragged:
        rows = sequence_concat_op(a.data, a.offsets[-1], b.data, b.offsets[-1])
        return with_last_level(
            a, rows, stock("add", *(stock("cast", x.offsets[-1], "int64") for x in (a, b)))
        )

    if not parts:
        raise ValueError("sequence_concat: needs at least one part")
    return functools.reduce(join, [as_ragged("sequence_concat", part, None) for part in parts])


@define_op("ext.sequence_take")
def sequence_take_op(data: Type, starts: Type, offsets: Values) -> Type:
    """Sequence i of the result is the rows of `data` from `starts[i]` on.

    Parameters
    ----------
    data : (Tensor) Rows, shape [rows, ...].
    starts : (Tensor) The first row of each run, shape [sequences].
    offsets : (Tensor) Where each sequence of the result starts, shape [sequences + 1].
    """
    infer_shape.expect_indices(starts, infer_shape.expect_offsets(offsets, into=data))
    return data.with_extent(0, total_rows(offsets))


implement_rows(sequence_take_op, rows.take_runs)


@define_op("ext.sequence_slice_starts")
def sequence_slice_starts_op(data: Type, offsets: Type, starts: Type, lengths: Type) -> Type:
    """The row where a slice of each sequence starts, as int64.

    Parameters
    ----------
    data : (Tensor) The rows of all sequences; only its shape is used.
    offsets : (Tensor) Where each sequence starts, shape [sequences + 1].
    starts, lengths : (Tensor) The slice within each sequence, shape [sequences].
    """
    count = infer_shape.expect_offsets(offsets, into=data)
    infer_shape.expect_indices(starts, count)
    infer_shape.expect_indices(lengths, count)
    return starts.with_dtype("int64")


sequence_slice_starts_op.implement(computes.slice_starts, checks=computes.check_slices)


def sequence_slice(data: Ragged, starts: Expr, lengths: Expr) -> Ragged:
    """`lengths[i]` rows of sequence i, from its row `starts[i]` on.

    Parameters
    ----------
    data : A Ragged.
    starts, lengths : (Tensor) int32 or int64, shape [sequences].
    """
    source = as_ragged("sequence_slice", data, None)
    first = sequence_slice_starts_op(source, None, starts, lengths)
    offsets = lengths_to_offsets(lengths)
    return with_last_level(source, sequence_take_op(source.data, first, offsets), offsets)


@define_op("ext.sequence_reshape_offsets")
def sequence_reshape_offsets_op(data: Type, offsets: Type, *, width: int) -> Type:
    """The int64 offsets of the same elements in rows of `width`.

    Parameters
    ----------
    data : (Tensor) The rows of all sequences; only its shape is used.
    offsets : (Tensor) Where each sequence starts, shape [sequences + 1].
    """
    infer_shape.expect_offsets(offsets, into=data)
    require(width > 0, "width {} must be positive", width)
    whole = equal(remainder(infer_shape.product(data.shape), width), 0)
    require(whole, "data of shape {} does not fill whole rows of {}", data.shape, width)
    return offsets.with_dtype("int64")


sequence_reshape_offsets_op.implement(computes.reshape_offsets, checks=computes.check_reshape)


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
    offsets = sequence_reshape_offsets_op(source, width=width)
    return with_last_level(
        source, host.current().stock("reshape", source.data, (-1, width)), offsets
    )
