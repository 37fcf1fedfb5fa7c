"""The stock ops that the pipeline can reason about, under Relay's names.

A shape rule takes types and gives a shape with None for what it cannot tell. A value rule takes
NumPy arrays, and gives None to leave the work to TVM.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from topi_ext.copy.bounds import slice_runs
from topi_ext.scalar import Int, known

from ..infer_shape import Type
from . import extents

_EXACT = (
    "add subtract multiply maximum minimum negative abs where logical_and logical_or logical_not"
)
_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
#: NumPy gives exactly what a kernel would, on floats.
_OF_FLOATS = ("divide", "sqrt")
_OTHERS = "cast clip copy cos erf exp floor isnan log power round rsqrt sigmoid sign sin tanh"

#: Each element of the result follows from one element of each input, after broadcasting.
ELEMENTWISE = frozenset(
    [*_EXACT.split(), *_COMPARISONS, *_OF_FLOATS, *_OTHERS.split(), "nn.relu", "nn.leaky_relu"]
)
#: The elements stay as they lie.
RESHAPES = frozenset(("reshape", "squeeze", "expand_dims", "nn.batch_flatten"))
#: Also to a computed shape, which stays where Relay has no other way to spell it.
ALL_RESHAPES = RESHAPES | {"dyn.reshape"}
REDUCTIONS = frozenset(("sum", "mean", "max", "min", "prod", "all", "any"))

Shape = Sequence[Int | None]


def _reshape(data: Type, *, newshape: Sequence[Int], allowzero: bool = False) -> Shape | None:
    if not known(*newshape):  # Relax names every extent
        return newshape
    if min(newshape, default=0) < -1:
        return None
    shape = [data.shape[at] if n == 0 and not allowzero else n for at, n in enumerate(newshape)]
    if -1 in newshape:
        at = newshape.index(-1)
        shape[at] = extents.divided(data.shape, shape[:at] + shape[at + 1 :])
    return shape


def _squeeze(data: Type, *, axis: Sequence[int] | None) -> Shape | None:
    dropped = {each % max(data.rank, 1) for each in axis or ()}
    return [n for at, n in enumerate(data.shape) if at not in dropped] if axis else None


def _expand_dims(data: Type, *, axis: int, num_newaxis: int = 1) -> Shape:
    at = axis % (data.rank + 1)
    return [*data.shape[:at], *[1] * num_newaxis, *data.shape[at:]]


def _concatenate(*parts: Type, axis: int) -> Shape:
    columns = list(zip(*(part.shape for part in parts), strict=True))
    shape = [next(filter(known, column), column[0]) for column in columns]
    shape[axis] = sum(columns[axis])
    return shape


def _reduced(data: Type, *, axis: Sequence[int], keepdims: bool = False, **_: Any) -> Shape:
    return [1 if at in axis else n for at, n in enumerate(data.shape) if keepdims or at not in axis]


def _take(
    data: Type, ids: Type, *, axis: int | None, batch_dims: int = 0, **_: Any
) -> Shape | None:
    if axis is None or batch_dims:
        return None
    return [*data.shape[:axis], *ids.shape, *data.shape[axis + 1 :]]


def _pad(data: Type, _: Type, *, pad_width: Sequence[Sequence[int]], **__: Any) -> Shape:
    return [n + sum(widths) for n, widths in zip(data.shape, pad_width, strict=True)]


_SHAPES: dict[str, Callable[..., Shape | None]] = {
    **dict.fromkeys(ELEMENTWISE, lambda *xs, **_: extents.broadcast(*(x.shape for x in xs))),
    **dict.fromkeys(REDUCTIONS, _reduced),
    **dict.fromkeys(("nn.softmax", "nn.log_softmax", "nn.bias_add"), lambda x, *_, **__: x.shape),
    "concatenate": _concatenate,
    "expand_dims": _expand_dims,
    "nn.batch_flatten": lambda data: [data.shape[0], extents.divided(data.shape[1:], [])],
    "nn.pad": _pad,
    "reshape": _reshape,
    "squeeze": _squeeze,
    "take": _take,
    "transpose": lambda data, axes: [data.shape[axis] for axis in axes],
}


def normalized(op: str, data: Any, attributes: Mapping[str, Any]) -> dict[str, Any]:
    """`attributes` in the one form that rules expect: tuples, and axes from the front."""
    found = {key: tuple(x) if isinstance(x, list) else x for key, x in attributes.items()}
    if not isinstance(data, Type):
        return found
    rank, axis = max(data.rank, 1), found.get("axis")
    if op in REDUCTIONS or op == "variance":
        listed = range(data.rank) if axis is None else np.atleast_1d(axis)
        axes = {int(each) % rank for each in listed}
        axes = set(range(data.rank)) - axes if found.get("exclude") and axis is not None else axes
        return found | {"axis": tuple(sorted(axes)), "exclude": False}
    if op == "transpose":
        order = found.get("axes") or range(data.rank)[::-1]
        return {"axes": tuple(each % rank for each in order)}
    if isinstance(axis, int) and op not in ("expand_dims", "stack", "one_hot"):
        found["axis"] = axis % rank
    return found


def infer(op: str, inputs: Sequence[Type], attributes: dict[str, Any]) -> Type | None:
    """The type of a call, with None for extents that cannot be told; None if nothing can."""
    shape = _SHAPES[op](*inputs, **attributes) if op in _SHAPES else None
    if shape is None:
        return None
    dtype = inputs[-1 if op == "where" else 0].dtype
    return Type(
        tuple(shape), "bool" if op in (*_COMPARISONS, "isnan") else attributes.get("dtype", dtype)
    )


def _lanewise(function: Callable[..., Any], *values: np.ndarray) -> Any:
    """NumPy and TVM differ on NaN, so that is left to TVM."""
    return None if any(np.isnan(each).any() for each in values) else function(*values)


def _of_floats(function: Callable[..., Any], *values: np.ndarray) -> Any:
    return function(*values) if values[0].dtype.kind == "f" else None


def _taken(data: np.ndarray, ids: np.ndarray, *, axis: Any, batch_dims: int, mode: str) -> Any:
    if batch_dims or not data.size:
        return None
    return data.take(ids.astype("int64"), axis, mode="wrap" if mode == "wrap" else "clip")


def _sliced(data: np.ndarray, **bounds: Any) -> Any:
    runs = slice_runs(data.shape, **bounds)
    return data[np.ix_(*(run.start + run.step * np.arange(run.count) for run in runs))]


#: The result may lack its final dtype and shape.
VALUES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys((*RESHAPES, "cast", "copy", "broadcast_to"), lambda data, **_: data),
    **{k: functools.partial(_lanewise, getattr(np, k)) for k in (*_COMPARISONS, *_EXACT.split())},
    **{k: functools.partial(_of_floats, getattr(np, k)) for k in _OF_FLOATS},
    "concatenate": lambda *parts, axis: np.concatenate(parts, axis),
    "ext.slice": _sliced,
    "isnan": np.isnan,
    "shape_of": lambda data, **_: np.array(data.shape),
    "take": _taken,
    "transpose": lambda data, axes: data.transpose(axes),
}
