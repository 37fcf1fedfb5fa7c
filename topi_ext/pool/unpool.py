"""The compute of max_unpool, and what its indices must satisfy."""

from collections.abc import Sequence

from tvm import te

from ..builder.checks import DataCheck
from ..builder.views import View
from ..compat import Expr, Tensor, tir
from ..scalar import (
    Int,
    all_of,
    as_expr,
    dims,
    equal,
    maximum,
    product,
    ravel,
    select,
    te_shape,
    unravel,
    wide,
)
from ..vectors import constant
from ..window import Window
from .compute import index_order

Shape = Sequence[Int]


def unpool_target(
    source: Sequence[Int], index: Expr, shape: Shape, window: Window, numbering: str
) -> Int:
    """The position in an output of `shape` that the element at `source` goes to, by its `index`."""
    order = index_order(len(shape), window, numbering, column_major=False)
    if order == list(range(len(shape)))[-len(order) :]:  # the index is a position already
        inner = product(shape[axis] for axis in order)
        return ravel(source[: -len(order)], shape[: -len(order)]) * inner + index
    target = list(source)
    for axis, at in zip(order, unravel(index, [shape[axis] for axis in order]), strict=True):
        target[axis] = at
    return ravel(target, shape)


def max_unpool(
    data: Tensor,
    indices: Tensor,
    *_: Tensor,
    window: Window,
    numbering: str,
    shapes: Sequence[Shape],
    **__: object,
) -> Tensor:
    """Zeros, but for each element of `data` at its index. Of equal indices the last wins."""
    shape, source = shapes[0], dims(data)

    def writer(*index: Expr) -> Expr:
        candidate = te.reduce_axis((0, *te_shape([product(source)])), "candidate")
        at = unravel(candidate.var, source)
        target = unpool_target(at, wide(indices(*at)), shape, window, numbering)
        hit = equal(target, ravel(index, shape))
        return te.max(as_expr(select(hit, candidate.var, -1)), axis=candidate)

    last = te.compute(te_shape(shape), writer, name="writer")

    def element(*index: Expr) -> Expr:
        value = data(*unravel(maximum(last(*index), 0), source))
        return tir.if_then_else(last(*index) >= 0, value, constant(0, str(data.dtype)))

    return te.compute(last.shape, element, name="max_unpool")


def check_unpool_indices(
    data: View,
    indices: View,
    *_: View,
    window: Window,
    numbering: str,
    shapes: Sequence[Shape],
    **__: object,
) -> list[DataCheck]:
    """Every index must lie in the output."""
    shape = shapes[0]
    limit = product(shape[axis] for axis in index_order(len(shape), window, numbering, False))

    def inside(at: Int) -> Expr:
        return all_of(wide(indices.element(at)) >= 0, wide(indices.element(at)) < limit)

    return [DataCheck(product(indices.shape), inside, "an index lies outside the output")]
