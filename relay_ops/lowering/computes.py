"""The TE computes of the stock ops that kernels may hold.

Each takes the shape of its result, which the graph knows, and a tensor per input. An operand of an
elementwise op has the result's extent or 1 along each axis; see `preparing`.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from tvm import te

from topi_ext.builder.stages import STEP
from topi_ext.compat import Expr, Tensor, dtype_of, tir
from topi_ext.scalar import Int, all_of, as_expr, clamp, dims, known, ravel, select, unravel, wide
from topi_ext.vectors import bitcast, convert, is_float, like

from ..graph import vocabulary

Shape = Sequence[Int]


def _tensor(shape: Shape, element: Callable[..., Expr], tag: str = "") -> Tensor:
    return te.compute(list(map(as_expr, shape)), element, name="stock", tag=tag)


def _is_one(extent: Int) -> bool:
    return known(extent) and extent == 1


def _not(flag: Expr) -> Expr:
    """TVM would turn the negation of a comparison into another, which NaN fails too."""
    return flag ^ tir.const(True, "bool")


def _cast(x: Expr, dtype: str) -> Expr:
    if dtype_of(x) == dtype:
        return x
    return _not(tir.EQ(x, like(x, 0))) if dtype == "bool" else convert(x, dtype)


def _by_kind(of_floats: Callable[..., Expr], of_integers: Callable[..., Expr]) -> Any:
    return lambda *xs: (of_floats if is_float(dtype_of(xs[0])) else of_integers)(*xs)


def _hyperbolic(name: str) -> Callable[[Expr], Expr]:
    """From libm. TVM 0.27 has none on a CPU, and 0.19's sinh cancels near 0."""

    def function(x: Expr) -> Expr:
        if dtype_of(x) == "float64":
            return tir.call_pure_extern("float64", name, x)
        return convert(
            tir.call_pure_extern("float32", f"{name}f", convert(x, "float32")), dtype_of(x)
        )

    return function


def _sign(x: Expr) -> Expr:
    return tir.Select(
        x > like(x, 0), like(x, 1), tir.Select(x < like(x, 0), -like(x, 1), like(x, 0))
    )


_FORMULAS: dict[str, Callable[..., Expr]] = {
    **{name: getattr(tir, name) for name in (*vocabulary.FUNCTIONS, "abs", "isnan", "power")},
    **{"add": tir.Add, "subtract": tir.Sub, "multiply": tir.Mul, "divide": tir.Div},
    **{"maximum": tir.Max, "minimum": tir.Min},
    **{"equal": tir.EQ, "less": tir.LT, "less_equal": tir.LE},
    **{"greater": tir.GT, "greater_equal": tir.GE, "logical_and": tir.And, "logical_or": tir.Or},
    **{"bitwise_and": operator.and_, "bitwise_or": operator.or_, "bitwise_xor": operator.xor},
    **{"left_shift": operator.lshift, "right_shift": operator.rshift, "logical_xor": operator.xor},
    "bitwise_not": operator.invert,
    "cast": _cast,
    "clip": lambda x, a_min, a_max: tir.Max(like(x, a_min), tir.Min(like(x, a_max), x)),
    "copy": lambda x: x,
    "cosh": _hyperbolic("cosh"),
    "sinh": _hyperbolic("sinh"),
    "floor_divide": _by_kind(lambda a, b: tir.floor(tir.Div(a, b)), tir.FloorDiv),
    "floor_mod": _by_kind(lambda a, b: a - tir.floor(tir.Div(a, b)) * b, tir.FloorMod),
    "isinf": lambda x: tir.EQ(tir.abs(x), like(x, math.inf)),
    "logical_not": _not,
    "mod": tir.Mod,
    "negative": _by_kind(lambda x: x * like(x, -1), lambda x: tir.Sub(like(x, 0), x)),
    "nn.leaky_relu": lambda x, alpha: tir.Select(x > like(x, 0), x, x * like(x, alpha)),
    "nn.relu": lambda x: tir.Max(like(x, 0), x),
    "not_equal": lambda a, b: _not(tir.EQ(a, b)),
    "reinterpret": lambda x, dtype: bitcast(x, dtype),
    "sign": _sign,
    "where": lambda c, a, b: tir.Select(_cast(c, "bool"), a, b),
}


def _aligned(data: Tensor, index: Sequence[Expr]) -> list[Int]:
    """The last indices, with 0 along each axis of extent 1."""
    pairs = zip(index[len(index) - data.ndim :], dims(data), strict=True)
    return [0 if _is_one(extent) else at for at, extent in pairs]


def _elementwise(op: str, shape: Shape, *inputs: Tensor, **attributes: Any) -> Tensor:
    def element(*index: Expr) -> Expr:
        return _FORMULAS[op](*(x(*_aligned(x, index)) for x in inputs), **attributes)

    return _tensor(shape, element, STEP)


def _broadcast_to(result: Shape, data: Tensor, **_: Any) -> Tensor:
    def element(*index: Expr) -> Expr:
        axes = zip(
            _aligned(data, index), dims(data), result[len(result) - data.ndim :], strict=True
        )
        same = ((at, n, known(n) or (not known(m) and n.same_as(m))) for at, n, m in axes)
        return data(*(at if whole else tir.Min(at, n - 1) for at, n, whole in same))

    return _tensor(result, element)


def _reshape(shape: Shape, data: Tensor, **_: Any) -> Tensor:
    old, new = ([at for at, n in enumerate(x) if not _is_one(n)] for x in (dims(data), shape))
    pairs = zip(old, new, strict=False)
    alike = len(old) == len(new) and all(str(dims(data)[a]) == str(shape[b]) for a, b in pairs)

    def element(*index: Expr) -> Expr:
        if not alike:
            return data(*unravel(ravel(index, shape), dims(data)))
        return data(*(index[new[old.index(at)]] if at in old else 0 for at in range(data.ndim)))

    return _tensor(shape, element)


def _transpose(shape: Shape, data: Tensor, *, axes: Sequence[int]) -> Tensor:
    return _tensor(shape, lambda *index: data(*(index[axes.index(at)] for at in range(len(axes)))))


def _take(shape: Shape, data: Tensor, ids: Tensor, *, axis: int, mode: str, **_: Any) -> Tensor:
    extent = dims(data)[axis]

    def element(*index: Expr) -> Expr:
        at = wide(ids(*index[axis : axis + ids.ndim]))
        at = tir.floormod(at, as_expr(extent)) if mode == "wrap" else clamp(at, 0, extent - 1)
        return data(*index[:axis], at, *index[axis + ids.ndim :])

    return _tensor(shape, element)


def _concatenate(shape: Shape, *parts: Tensor, axis: int) -> Tensor:
    def element(*index: Expr) -> Expr:
        start, value = shape[axis], None
        for part in reversed(parts):
            end, start = start, start - dims(part)[axis]
            own = part(*index[:axis], index[axis] - start, *index[axis + 1 :])
            value = own if value is None else tir.if_then_else(index[axis] < end, own, value)
        return value

    return _tensor(shape, element)


def _pad(shape: Shape, data: Tensor, value: Tensor, *, pad_width: Any, **_: Any) -> Tensor:
    def element(*index: Expr) -> Expr:
        inner = [at - before for at, (before, _) in zip(index, pad_width, strict=True)]
        moved = [not (known(*pair) and not any(pair)) for pair in pad_width]
        axes = zip(inner, dims(data), moved, strict=True)
        inside = all_of(*(all_of(at >= 0, at < n) for at, n, padded in axes if padded))
        fill = convert(value(*[0] * value.ndim), str(data.dtype))
        return tir.if_then_else(as_expr(inside, "bool"), data(*inner), fill)

    return _tensor(shape, element)


def _reduce(
    combine: Any, identity: int, shape: Shape, data: Tensor, *, axis: Any, keepdims: bool, **_: Any
) -> Tensor:
    reducer = te.comm_reducer(
        lambda a, b: combine(a, b), lambda dtype: tir.const(identity, str(data.dtype))
    )

    def element(*index: Expr) -> Expr:
        over = {at: te.reduce_axis((as_expr(0), as_expr(dims(data)[at])), "over") for at in axis}
        kept = iter(each for at, each in enumerate(index) if not (keepdims and at in axis))
        source = [over[at].var if at in over else next(kept) for at in range(data.ndim)]
        return reducer(data(*source), axis=list(over.values()))

    return _tensor(shape, element)


def _extents(result: Shape, *, entries: Sequence[Int], dtype: str, **_: Any) -> Tensor:
    def element(*index: Expr) -> Expr:
        position, value = ravel(index, result), entries[-1]
        for at in reversed(range(len(entries) - 1)):
            value = select(position <= at, entries[at], value)
        return _cast(as_expr(value), dtype)

    return _tensor(result, element)


def number(value: Any, shape: Shape, dtype: str) -> Tensor:
    """A constant of one element, which the kernel holds as a number."""
    return _tensor(shape, lambda *_: tir.const(value, dtype))


def identity(shape: Shape, data: Tensor) -> Tensor:
    """`data`, with its extents in the words of `shape`."""
    return _tensor(shape, lambda *index: data(*index))


COMPUTES: dict[str, Callable[..., Tensor]] = {
    **{name: functools.partial(_elementwise, name) for name in vocabulary.ELEMENTWISE},
    **dict.fromkeys((*vocabulary.RESHAPES, "annotation.stop_fusion"), _reshape),
    "broadcast_to": _broadcast_to,
    "concatenate": _concatenate,
    "extents": _extents,
    "iota": lambda result, count: _tensor(result, lambda at: at),
    "nn.pad": _pad,
    "prod": functools.partial(_reduce, operator.mul, 1),
    "sum": functools.partial(_reduce, operator.add, 0),
    "take": _take,
    "transpose": _transpose,
}
