"""The ops of the graph that are not the plugin's: their kinds and their shape rules.

They have Relay's names and attributes. Two are the graph's own: ``extents`` is a small tensor
whose elements are extents, and ``iota`` counts up to one. ``reshape`` and ``broadcast_to`` may
name them. A rule gives None where it cannot tell, and the host is then asked.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from topi_ext.builder.checks import require
from topi_ext.scalar import Int, known
from topi_ext.window import Window

from ..infer_shape import Type
from . import extents

ARITHMETIC = """abs add bitwise_and bitwise_not bitwise_or bitwise_xor divide floor_divide floor_mod
left_shift logical_and logical_not logical_or logical_xor maximum minimum mod multiply negative
power right_shift sign subtract where""".split()  # noqa: SIM905
FUNCTIONS = """acos acosh asin asinh atan atanh ceil cos cosh erf exp floor log round rsqrt sigmoid
sin sinh sqrt tan tanh""".split()  # noqa: SIM905
#: These give booleans.
TESTS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "isinf", "isnan")
_OTHERS = ("cast", "clip", "copy", "nn.leaky_relu", "nn.relu", "reinterpret")

#: Each element of the result follows from one element of each input, after broadcasting.
ELEMENTWISE = frozenset([*ARITHMETIC, *FUNCTIONS, *TESTS, *_OTHERS])
#: The elements stay as they lie.
RESHAPES = frozenset(("reshape", "squeeze", "expand_dims", "nn.batch_flatten"))
REDUCTIONS = frozenset(("sum", "mean", "max", "min", "prod", "all", "any"))

Shape = Sequence[Int]


def per_axis(values: Any, rank: int) -> tuple[int, ...]:
    """An attribute that may give one value for all axes."""
    listed = values if isinstance(values, tuple) else (values,)
    return listed * rank if len(listed) == 1 else listed


def both_ends(padding: Any, rank: int) -> tuple[int, ...]:
    """Padding as all the starts, then all the ends."""
    pads = per_axis(padding, rank)
    return pads * 2 if len(pads) == rank else pads


def _reshape(data: Type, *, newshape: Shape, allowzero: bool = False) -> Shape | None:
    if any(known(n) and n < -1 for n in newshape):  # codes of Relay's
        return None
    copies = [extents.same(n, 0) and not allowzero for n in newshape]
    shape = [data.shape[at] if copies[at] else n for at, n in enumerate(newshape)]
    size = math.prod(data.shape)
    for at in (at for at, n in enumerate(shape) if extents.same(n, -1)):
        shape[at] = extents.floor_divide(size, math.prod(shape[:at] + shape[at + 1 :]))
    require(extents.equal(size, math.prod(shape)), "shape {} cannot become {}", data.shape, shape)
    return shape


def _squeeze(data: Type, *, axis: Sequence[int] | None) -> Shape | None:
    dropped = {each % max(data.rank, 1) for each in axis or ()}
    for at in dropped:
        require(extents.equal(data.shape[at], 1), "axis {} of {} is not 1 long", at, data.shape)
    return [n for at, n in enumerate(data.shape) if at not in dropped] if axis else None


def _expand_dims(data: Type, *, axis: int, num_newaxis: int = 1) -> Shape:
    at = axis % (data.rank + 1)
    return [*data.shape[:at], *[1] * num_newaxis, *data.shape[at:]]


def _fits(shape: Shape, whole: Shape) -> Int:
    """The condition that `shape` broadcasts to `whole`."""
    fits = int(len(shape) <= len(whole))
    for old, new in zip(shape[::-1], whole[::-1], strict=False):
        if not extents.same(old, new):
            either = extents.select(extents.equal(old, 1), 1, extents.equal(old, new))
            fits = extents.select(fits, either, 0)
    return fits


def _expect_broadcast(shape: Shape, whole: Shape, operands: Sequence[Shape]) -> None:
    listed = " and ".join(["{}"] * len(operands))
    require(_fits(shape, whole), f"shapes {listed} do not broadcast", *operands)


def _broadcast_to(data: Type, *, shape: Shape, operands: Sequence[Shape] = (), **_: Any) -> Shape:
    """If it serves an elementwise op, an error speaks of the `operands` of that."""
    if operands:
        _expect_broadcast(data.shape, shape, operands)
    require(_fits(data.shape, shape), "shape {} does not broadcast to {}", data.shape, shape)
    return shape


def _elementwise(*inputs: Type, **_: Any) -> Shape:
    shapes = [each.shape for each in inputs]
    result = extents.broadcast(*shapes)
    for shape in shapes:
        _expect_broadcast(shape, result, shapes)
    return result


def _concatenate(*parts: Type, axis: int) -> Shape:
    message = "apart from axis {}, shapes {} and {} differ"
    for part in parts:
        require(part.rank == parts[0].rank, message, axis, parts[0].shape, part.shape)
    columns = list(zip(*(part.shape for part in parts), strict=True))
    shape = [next(filter(known, column), column[0]) for column in columns]
    for part in parts:
        for at in (at for at in range(part.rank) if at != axis):
            same = extents.equal(part.shape[at], shape[at])
            require(same, message, axis, parts[0].shape, part.shape)
    shape[axis] = sum(columns[axis])
    return shape


def _reduced(data: Type, *, axis: Sequence[int], keepdims: bool = False, **_: Any) -> Shape:
    return [1 if at in axis else n for at, n in enumerate(data.shape) if keepdims or at not in axis]


def _take(
    data: Type, ids: Type, *, axis: int | None, batch_dims: int = 0, **_: Any
) -> Shape | None:
    if axis is None or batch_dims:
        return None
    if not known(data.shape[axis]):
        some = extents.at_most(extents.minimum(math.prod(ids.shape), 1), data.shape[axis])
        require(some, "the empty axis {} has nothing to take", axis)
    return [*data.shape[:axis], *ids.shape, *data.shape[axis + 1 :]]


def _pad(data: Type, _: Type, *, pad_width: Sequence[Sequence[Int]], **__: Any) -> Shape:
    return [n + sum(widths) for n, widths in zip(data.shape, pad_width, strict=True)]


def _convolution(data: Type, weight: Type, **found: Any) -> Shape | None:
    rank, letters = data.rank - 2, "DHW"[2 - data.rank :]
    layouts = found["data_layout"], found["kernel_layout"], found["out_layout"] or f"NC{letters}"
    plain = layouts == (f"NC{letters}", f"OI{letters}", f"NC{letters}")
    if not (plain and known(*weight.shape)) or found.get("channels") != weight.shape[0]:
        return None
    strides, dilation = (per_axis(found[key], rank) for key in ("strides", "dilation"))
    window = Window(tuple(weight.shape[2:]), strides, both_ends(found["padding"], rank), dilation)
    return [data.shape[0], weight.shape[0], *(x.outputs for x in window.axes(data.shape).values())]


_SHAPES: dict[str, Callable[..., Shape | None]] = {
    **dict.fromkeys(ELEMENTWISE, _elementwise),
    **dict.fromkeys(REDUCTIONS, _reduced),
    **dict.fromkeys(("nn.softmax", "nn.log_softmax", "nn.bias_add"), lambda x, *_, **__: x.shape),
    **dict.fromkeys(("nn.conv1d", "nn.conv2d", "nn.conv3d"), _convolution),
    "annotation.stop_fusion": lambda data: data.shape,
    "broadcast_to": _broadcast_to,
    "concatenate": _concatenate,
    "expand_dims": _expand_dims,
    "extents": lambda shape, **_: shape,
    "iota": lambda count: [count],
    "nn.batch_flatten": lambda data: [data.shape[0], math.prod(data.shape[1:])],
    "nn.dense": lambda data, weight, **_: [*data.shape[:-1], weight.shape[0]],
    "nn.pad": _pad,
    "reshape": _reshape,
    "squeeze": _squeeze,
    "take": _take,
    "transpose": lambda data, axes: [data.shape[axis] for axis in axes],
}


def normalized(op: str, data: Any, attributes: Mapping[str, Any]) -> dict[str, Any]:
    """`attributes` in the one form that rules expect: tuples, and axes from the front."""
    found = {key: tuple(x) if isinstance(x, list | range) else x for key, x in attributes.items()}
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


def has_rule(op: str) -> bool:
    """Whether `infer` knows a stock op."""
    return op in _SHAPES


def infer(op: str, inputs: Sequence[Type], attributes: Mapping[str, Any]) -> Type | None:
    """The type of a call; None if it cannot be told."""
    shape = _SHAPES[op](*inputs, **attributes)
    if shape is None:
        return None
    usual = inputs[-1 if op == "where" else 0].dtype if inputs else "int64"
    given = attributes.get("dtype") or attributes.get("out_dtype")
    return Type(tuple(shape), "bool" if op in TESTS else given or usual)
