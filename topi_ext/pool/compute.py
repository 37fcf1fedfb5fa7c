"""The pooling computes, for any rank and layout."""

from collections.abc import Callable, Mapping, Sequence

from tvm import te

from ..compat import Expr, Tensor, tir
from ..reduce.reductions import Max, Mean, Norm, Reduction, lowest, reducer
from ..scalar import (
    Int,
    all_of,
    any_of,
    as_expr,
    clamp,
    dims,
    equal,
    estimate,
    inline,
    product,
    ravel,
    select,
    te_shape,
    unravel,
)
from ..vectors import constant, convert, is_float
from ..window import Axis, Window

#: Given the input index of a tap, its contribution.
Term = Callable[[list[Int]], Expr]


def window_size(axes: Mapping[int, Axis]) -> int:
    """An upper bound on the taps of a window."""
    return estimate(product(axis.kernel for axis in axes.values()), 2**31)


def _taps(
    axes: Mapping[int, Axis], index: Sequence[Expr], name: str
) -> tuple[list[Expr], list[Int], Expr]:
    """The reduce axes over a window, the input index of a tap, and whether it is on the input."""
    taps, source, inside = [], list(index), []
    for at, axis in axes.items():
        # auto_scheduler finds no task if two reduce axes share a name.
        tap = te.reduce_axis((0, *te_shape([axis.kernel])), f"{name}{at}")
        first, stop = axis.taps(index[at])
        source[at] = clamp(axis.start(index[at]) + tap.var * axis.dilation, 0, axis.extent - 1)
        taps.append(tap)
        inside += [tap.var >= first, tap.var < stop]
    return taps, source, all_of(*inside)


def _reduce(
    shape: Sequence[Int], window: Window, reduction: Reduction, term: Term, name: str = "window"
) -> Tensor:
    """The partial result of each window."""

    def total(*index: Expr) -> Expr:
        taps, source, inside = _taps(window.axes(shape), index, name)
        return reducer(reduction)(tir.Select(inside, term(source), reduction.identity()), axis=taps)

    return te.compute(te_shape(window.output_shape(shape)), total, name=name)


def _count(axes: Mapping[int, Axis], index: Sequence[Int], include_pad: bool = False) -> Int:
    return product(axis.count(index[at], include_pad) for at, axis in axes.items())


def _pooled(data: Tensor, window: Window, reduction: Reduction) -> Tensor:
    return _reduce(dims(data), window, reduction, lambda at: reduction.enter(inline, data(*at)))


def max_pool(data: Tensor, *, window: Window) -> Tensor:
    """The maximum of each window: NaN if it holds one, the lowest finite value if it is empty."""
    dtype, axes = str(data.dtype), window.axes(dims(data))
    largest = _pooled(data, window, Max(dtype))

    def finish(*index: Expr) -> Expr:
        value = convert(largest(*index), dtype)
        if not any(axis.may_be_empty for axis in axes.values()):
            return value
        empty = as_expr(equal(_count(axes, index), 0), "bool")
        return tir.Select(empty, constant(lowest(dtype), dtype), value)

    return te.compute(largest.shape, finish, name="max_pool")


def avg_pool(
    data: Tensor, *, window: Window, count_include_pad: bool = False, divisor: int = 0
) -> Tensor:
    """The sum of each window, divided by `divisor` or else by its number of cells."""
    dtype, axes = str(data.dtype), window.axes(dims(data))

    def count(index: Sequence[Expr]) -> Int:
        cells = divisor or _count(axes, index, count_include_pad)
        return cells if isinstance(cells, int) else as_expr(cells, "int32")

    if dtype in ("int64", "uint64"):
        return _avg_pool_64(data, window, count)
    mean = Mean(dtype, window_size(axes))
    total = _pooled(data, window, mean)
    return te.compute(
        total.shape, lambda *i: mean.leave(inline, total(*i), mean.scale(count(i), 1)), "avg_pool"
    )


def _avg_pool_64(data: Tensor, window: Window, count: Callable[[Sequence[Expr]], Int]) -> Tensor:
    """No type is wider than these, so the two halves are summed apart and divided by hand."""
    dtype = str(data.dtype)
    zero, one, half, low_bits = (constant(v, dtype) for v in (0, 1, 32, 2**32 - 1))
    high = _reduce(dims(data), window, Reduction(dtype), lambda at: data(*at) >> half, "high")
    low = _reduce(dims(data), window, Reduction(dtype), lambda at: data(*at) & low_bits, "low")

    def mean(*index: Expr) -> Expr:
        cells = tir.Max(as_expr(count(index), dtype), one)
        carried = high(*index) + (low(*index) >> half)
        rest = (tir.floormod(carried, cells) << half) + (low(*index) & low_bits)
        floor = (tir.floordiv(carried, cells) << half) + tir.truncdiv(rest, cells)
        inexact = tir.NE(tir.truncmod(rest, cells), zero)
        return floor + tir.Select(tir.And(carried < zero, inexact), one, zero)

    return te.compute(high.shape, mean, name="avg_pool")


def lp_pool(data: Tensor, *, window: Window, p: float = 2.0) -> Tensor:
    """The Lp norm of each window."""
    norm = Norm(str(data.dtype), p=p)
    total = _pooled(data, window, norm)
    return te.compute(total.shape, lambda *i: norm.leave(inline, total(*i)), name="lp_pool")


def index_order(rank: int, window: Window, numbering: str, column_major: bool) -> list[int]:
    """The axes that an index counts over, slowest first. No layout changes what an index means."""
    pooled = list(window.positions(rank))
    planes = [at for at in range(rank) if at not in pooled and numbering == "tensor"]
    return planes + (pooled[::-1] if column_major else pooled)


def max_pool_indices(
    data: Tensor, *, window: Window, numbering: str = "plane", column_major: bool = False
) -> Tensor:
    """Where the first maximum of each window is; -1 for an empty window."""
    shape, dtype = dims(data), str(data.dtype)
    axes = window.axes(shape)
    largest = _pooled(data, window, Max(dtype))
    size = product(shape)

    def first(*index: Expr) -> Expr:
        taps, source, inside = _taps(axes, index, "probe")
        value = convert(data(*source), str(largest.dtype))
        wins = any_of(tir.EQ(value, largest(*index)), is_float(dtype) and tir.isnan(value))
        return te.min(as_expr(select(all_of(wins, inside), ravel(source, shape), size)), axis=taps)

    offset = te.compute(largest.shape, first, name="offset")
    order = index_order(len(shape), window, numbering, column_major)

    def number(*index: Expr) -> Expr:
        at = unravel(offset(*index), shape)
        value = as_expr(ravel([at[a] for a in order], [shape[a] for a in order]))
        return tir.Select(offset(*index) < size, value, as_expr(-1))

    return te.compute(offset.shape, number, name="max_pool_indices")


def pool_spread(gradient: Tensor, like: Tensor, *indices: Tensor, window: Window) -> Tensor:
    """The transpose of a windowed sum: each cell of `like` gets the sum of the windows it is in.

    With per-plane `indices`, a window counts only for the cell that it names.
    """
    shape = dims(like)
    axes = window.axes(shape)
    total = Mean(str(gradient.dtype))

    def gather(*index: Expr) -> Expr:
        source, loops, covers = list(index), [], []
        for at, axis in axes.items():
            first = axis.first_covering(index[at])
            step = te.reduce_axis((0, *te_shape([axis.most_covering])), f"cover{at}")
            source[at] = clamp(first + step.var, 0, axis.outputs - 1)
            distance = index[at] - axis.start(source[at])
            begin, end = axis.taps(source[at])
            covers += [first + step.var < axis.outputs, equal(distance % axis.dilation, 0)]
            covers += [distance >= begin * axis.dilation, distance < end * axis.dilation]
            loops.append(step)
        cell = ravel([index[at] for at in axes], [shape[at] for at in axes])
        covers += [equal(chosen(*source), cell) for chosen in indices]
        value = tir.Select(
            all_of(*covers), total.enter(inline, gradient(*source)), total.identity()
        )
        return reducer(total)(value, axis=loops)

    spread = te.compute(like.shape, gather, name="spread")
    return te.compute(
        like.shape, lambda *i: convert(spread(*i), str(gradient.dtype)), "pool_spread"
    )


def pool_scale(
    gradient: Tensor,
    like: Tensor,
    *,
    window: Window,
    count_include_pad: bool = False,
    divisor: int = 0,
) -> Tensor:
    """Each element divided by what `avg_pool` of `like` divides its window by."""
    axes = window.axes(dims(like))
    mean = Mean(str(gradient.dtype))

    def divide(*index: Expr) -> Expr:
        cells = as_expr(divisor or _count(axes, index, count_include_pad), "int32")
        return mean.leave(inline, mean.enter(inline, gradient(*index)), mean.scale(cells, 1))

    return te.compute(gradient.shape, divide, name="pool_scale")
