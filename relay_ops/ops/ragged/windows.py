"""Sliding a window along each sequence."""

import dataclasses
from typing import Any

import numpy as np

from topi_ext.builder.checks import requirements_of
from topi_ext.ragged import rows
from topi_ext.ragged.cpu import rows as cpu
from topi_ext.ragged.cuda import rows as cuda
from topi_ext.ragged.offsets import check_sequences
from topi_ext.scalar import known

from ... import host, infer_shape
from ...arguments import integer, number
from ...host import Expr
from ...infer_shape import NUMBERS, Type, product, require
from ...nested import type_of
from ...op import define_op
from ...ragged import Ragged
from .kernels import declare_samples
from .operands import (
    as_given,
    as_ragged,
    expect_pad_value,
    narrows_unless_it_grows,
)


@define_op("ext.sequence_context", keeps_rows=True)
def sequence_context_op(
    data: Type, offsets: Type, *, start: int, size: int, pad_value: float = 0
) -> Type:
    """For each row, the `size` rows from `start` rows away, side by side: [rows, size * width].

    Parameters
    ----------
    data : (Tensor) The rows of all sequences, shape [rows, ...].
    offsets : (Tensor) Where each sequence starts, shape [sequences + 1].
    """
    infer_shape.expect_offsets(offsets, into=data)
    infer_shape.expect_dtype(data, NUMBERS)
    expect_pad_value(data, pad_value)
    require(
        size > 0 and abs(start) < 2**29, "a window of {} rows from {} is not valid", size, start
    )
    return data.with_shape([data.shape[0], size * product(data.shape[1:])])


sequence_context_op.implement(
    rows.context, cpu=cpu.schedule_context, cuda=cuda.schedule_context, checks=check_sequences
)


sequence_context_op.mixed_precision(narrows_unless_it_grows)
declare_samples(sequence_context_op)


def sequence_enumerate(
    data: Any, offsets: Expr | None = None, *, size: int, pad_value: float = 0
) -> Any:
    """For each id, itself and the `size` - 1 that follow in its sequence; shape [rows, size].

    Parameters
    ----------
    data : (Tensor) Ids, shape [rows] or [rows, 1]; or a Ragged.
    offsets : (Tensor) Where each sequence starts, shape [sequences + 1].
    pad_value : Stands for ids past the end of a sequence.
    """
    op = "sequence_enumerate"
    size, pad_value = _window_size(op, size), number(op, "pad_value", pad_value)
    source = as_ragged(op, data, offsets)
    return as_given(data, sequence_context_op(source, start=0, size=size, pad_value=pad_value))


def sequence_conv(
    data: Any, offsets: Expr | None = None, *, weight: Expr, size: int, start: int | None = None
) -> Any:
    """A convolution along each sequence, with zeros around it.

    Parameters
    ----------
    data : (Tensor) The rows of all sequences, shape [rows, width]; or a Ragged.
    offsets : (Tensor) Where each sequence starts, shape [sequences + 1].
    weight : (Tensor) The filter, shape [size * width, filters].
    size, start : The window of a row is `size` rows from `start` rows away; by default, centred.
    """
    op = "sequence_conv"
    source, size = as_ragged(op, data, offsets), _window_size(op, size)
    start = -(size // 2) if start is None else integer(op, "start", start)
    context = sequence_context_op(source, start=start, size=size)
    rows, filters = type_of(op, context), type_of(op, weight)
    if rows and filters:
        with requirements_of(op):
            filters = dataclasses.replace(filters, name="weight")
            infer_shape.expect_rank(filters, 2)
            infer_shape.expect_shape(filters, [rows.shape[1], filters.shape[1]])
            infer_shape.expect_same_dtype(filters, dataclasses.replace(rows, name="data"))
        if known(rows.shape[0], filters.shape[1]) and rows.shape[0] == 0:  # stock cannot tile none
            nothing = host.current().const(np.empty((0, filters.shape[1])), rows.dtype)
            return as_given(data, Ragged(nothing, source.offsets))
    return as_given(
        data, Ragged(host.current().stock("matmul", context.data, weight), source.offsets)
    )


def _window_size(op: str, size: Any) -> int:
    if integer(op, "size", size) <= 0:
        raise ValueError(f"{op}: size {size} must be positive")
    return int(size)
