"""The inverse of a max pool."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from topi_ext.pool import unpool
from topi_ext.pool.compute import index_order
from topi_ext.pool.cpu import unpool as cpu
from topi_ext.pool.cuda import unpool as cuda
from topi_ext.scalar import Int, all_of, equal
from topi_ext.window import Window

from ... import host, infer_shape
from ...arguments import constant_or_expr, integers
from ...host import Expr
from ...infer_shape import INDICES, NUMBERS, Type, Values, product, require
from ...op import define_op
from .arguments import PerAxis, sliding_window
from .windows import NUMBERINGS, spares_batch


def _unpooled(
    data: Type, indices: Type, window: Window, numbering: str, shape: Sequence[Int]
) -> Type:
    infer_shape.expect_dtype(data, NUMBERS)
    infer_shape.expect_dtype(indices, INDICES)
    infer_shape.expect_same_shape(indices, data)
    infer_shape.expect_choice("numbering", numbering, NUMBERINGS)
    pooled = window.positions(data.rank)
    if not shape:
        return data.with_shape(window.unpooled_shape(data.shape))
    lengths = (len(pooled), data.rank)
    require(len(shape) in lengths, "output_shape {} must have {} or {} entries", shape, *lengths)
    given = dict(zip(pooled if len(shape) == len(pooled) else range(data.rank), shape, strict=True))
    others = [equal(size, data.shape[at]) for at, size in given.items() if at not in pooled]
    require(
        all_of(*others, *(given[at] > 0 for at in pooled)),
        "output_shape {} does not fit data of shape {}",
        *(shape, data.shape),
    )
    return data.with_shape(
        [given[at] if at in pooled else size for at, size in enumerate(data.shape)]
    )


@define_op("ext.max_unpool", fusion="none", keeps_rows=spares_batch)
def max_unpool_op(
    data: Type,
    indices: Type,
    *,
    window: Window,
    numbering: str = "plane",
    output_shape: tuple[int, ...] = (),
) -> Type:
    """Zeros, but for each element of `data` at its index.

    Parameters
    ----------
    data : (Tensor) Pooled values.
    indices : (Tensor) Where each goes; int32 or int64, with the shape of `data`.
    """
    return _unpooled(data, indices, window, numbering, output_shape)


@define_op("ext.dynamic_max_unpool", fusion="none", keeps_rows=spares_batch, known_as="max_unpool")
def dynamic_max_unpool_op(
    data: Type, indices: Type, output_shape: Values, *, window: Window, numbering: str = "plane"
) -> Type:
    """`max_unpool` into a shape given at run time.

    Parameters
    ----------
    data : (Tensor) Pooled values.
    indices : (Tensor) Where each goes; int32 or int64, with the shape of `data`.
    output_shape : (Tensor) The whole shape, or its pooled extents.
    """
    return _unpooled(data, indices, window, numbering, infer_shape.expect_list(output_shape))


for _op in (max_unpool_op, dynamic_max_unpool_op):
    _op.implement(
        unpool.max_unpool,
        cpu=cpu.schedule_max_unpool,
        cuda=cuda.schedule_max_unpool,
        checks=unpool.check_unpool_indices,
    )


def max_unpool(
    data: Expr,
    indices: Expr,
    kernel: PerAxis,
    strides: PerAxis = 1,
    padding: PerAxis = 0,
    *,
    output_shape: Sequence[int] | Expr | None = None,
    layout: str | None = None,
    numbering: str = "plane",
) -> Expr:
    """Zeros, but for each element of `data` at its index. An index out of range is an error.

    Parameters
    ----------
    data : (Tensor) Pooled values.
    indices : (Tensor) From `max_pool` with the same `numbering`, with the shape of `data`.
    output_shape : The whole shape or its pooled extents, as ints or a tensor. By default, the
        smallest that the window pools to the shape of `data`.
    """
    if isinstance(padding, str):
        raise ValueError(f"max_unpool: padding must be given as numbers, not {padding!r}")
    window = sliding_window("max_unpool", data, kernel, strides, padding, 1, False, layout)
    output_shape = constant_or_expr(output_shape)
    if host.current().is_expr(output_shape):
        return dynamic_max_unpool_op(
            data, indices, output_shape, window=window, numbering=numbering
        )
    shape = (
        ()
        if output_shape is None
        else integers("max_unpool", "output_shape", output_shape, window.rank)
    )
    return max_unpool_op(data, indices, window=window, numbering=numbering, output_shape=shape)


@max_unpool_op.sample_inputs
def _spread_indices(
    random: Any, data: Type, indices: Type, *, window: Window, numbering: str, **more: Any
) -> dict[str, Any]:
    result = max_unpool_op.rule(data, indices, window=window, numbering=numbering, **more)
    order = index_order(result.rank, window, numbering, False)
    cells, places = (product(each.shape[axis] for axis in order) for each in (data, result))
    return {
        "indices": (np.arange(product(data.shape)) % cells * places // cells).reshape(data.shape)
    }
