"""Ranges, running totals, the largest values, and the distinct ones."""

from collections.abc import Sequence

import relay_ops
from relay_ops.graph import stock
from relay_ops.graph.nodes import Node
from relay_ops.ops.order.ordering import accumulate_op, argsort_op
from topi_ext.scalar import Int

from .. import tensors
from ..tensors import cast, dtype, scalar, shape, static, tensor_of
from . import control, indexing

#: `unique` sorts once for each element of a slice; in a loop, if they are more than this.
_MOST_UNROLLED = 4


def arange(*given: Node, in_own_dtype: bool = False) -> Node:
    """The numbers from a start up to a limit, by a delta. Each of the three has one element.

    ONNX Runtime divides in float64 to count floats, and Paddle `in_own_dtype`.
    """
    tensors.expect_same_dtype(*given)
    given = tuple(tensors.reshape(each, []) for each in given)
    exact = "float64" if "float" in dtype(given[0]) else "int64"
    start, limit, delta = (cast(each, exact) for each in given)
    zero, from_zero, by_one = scalar(0, delta), start.number == 0, delta.number == 1
    delta = tensors.guarded(delta, stock.abs(delta) > zero, "range: its delta is 0 or NaN")
    if exact == "float64":
        length = tensors.widened(given[1]) - tensors.widened(given[0])
        length = length if in_own_dtype else cast(length, exact)
        count = cast(stock.ceil(length / cast(delta, length.dtype)), exact)
    elif by_one:
        count = limit if from_zero else limit - start
    else:
        count = -stock.floor_divide(start - limit, delta)
    steps = tensors.count_to(tensors.elements(cast(stock.maximum(count, zero), "int64"))[0])
    steps = cast(steps, exact)
    return cast(steps if from_zero and by_one else start + steps * delta, dtype(given[0]))


@tensors.in_float32
def accumulate(x: Node, kind: str, axis: int, exclusive: bool, backward: bool) -> Node:
    """The running ``"sum"`` or ``"product"``, from either end."""
    axis = tensors.axis(x, axis)
    return accumulate_op(x, axis=axis, kind=kind, exclusive=exclusive, backward=backward)


def order(x: Node, axis: int, largest: bool = False, count: int = -1) -> Node:
    """The int64 indices that sort `x`. Equal elements keep their order, and NaN is the largest."""
    keys = _sort_keys(x)
    return argsort_op(stock.bitwise_not(keys) if largest else keys, axis=axis, count=count)


def top_k(x: Node, count: Sequence[Int], axis: int, largest: bool) -> list[Node]:
    """The first values in `order`, and their indices."""
    if len(count) != 1:
        raise ValueError("k must be one integer")
    axis, k = tensors.axis(x, axis), tensor_of(count)
    fits = stock.logical_and(k >= 0, k <= tensor_of([shape(x)[axis]]))
    x = tensors.guarded(x, fits, "top_k: k is negative, or past its axis")
    if static(*count):
        indices = order(x, axis, largest, count[0])
    else:
        indices = relay_ops.slice(order(x, axis, largest), [0], k, None, [axis])
    return [indexing.gather(x, indices, "elements", axis), indices]


def unique(x: Node, axis: int, sort: bool) -> list[Node]:
    """The distinct slices, where each first occurs, which one each slice is, and their counts."""
    length, width = shape(x)[axis], tensors.product(shape(x)[:axis] + shape(x)[axis + 1 :])
    rows = tensors.reshape(tensors.move_axis(_sort_keys(x), axis, 0), [length, width])
    steps = tensors.count_to(length)

    def by_column(columns: Sequence[Node], states: Sequence[Node]) -> tuple[list[Node], list[Node]]:
        return [stock.take(states[0], order(stock.take(columns[0], states[0], 0), 0), 0)], []

    columns = control.reversed_along(stock.transpose(rows), 0)
    (sources,), _ = control.scan(by_column, [steps], [columns], _MOST_UNROLLED)
    rows = stock.take(rows, sources, 0)
    differs = stock.any(stock.not_equal(rows, stock.take(rows, steps - 1, 0)), 1)
    is_new = stock.logical_or(differs, steps < 1)
    starts = tensors.reshape(indexing.nonzero(is_new), [-1])
    ends = tensors.concatenate([starts, tensor_of([length])], 0)
    counts = stock.take(ends, tensors.count_to(shape(starts)[0]) + 1, 0) - starts
    groups = accumulate(stock.cast(is_new, "int64"), "sum", 0, False, False) - 1
    firsts, which = (
        stock.take(sources, starts, 0),
        indexing.scatter(steps, sources, groups, "elements"),
    )
    if not sort:
        found = order(firsts, 0)
        firsts, counts = stock.take(firsts, found, 0), stock.take(counts, found, 0)
        which = stock.take(order(found, 0), which, 0)
    return [stock.take(x, firsts, axis), firsts, which, counts]


def _sort_keys(x: Node) -> Node:
    """Signed integers in the order of `x`. Both zeros are equal."""
    x = tensors.widened(x)
    if "float" not in dtype(x):
        keys = cast(x, "int64")
        return stock.bitwise_xor(keys, scalar(-(2**63), keys)) if dtype(x) == "uint64" else keys
    size = stock.reinterpret(stock.abs(x), dtype(x).replace("float", "int"))
    return stock.where(x < scalar(0, x), -size, size)
