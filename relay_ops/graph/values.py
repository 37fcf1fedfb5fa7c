"""What ops give, in NumPy: on constants, and on small tensors whose elements are extents.

The second is how the arithmetic on shapes that exporters write is followed. A function gives None
to leave the op to a kernel, and its result may lack its final dtype and shape.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes  # noqa: F401  (gives NumPy a bfloat16)
import numpy as np

from topi_ext.copy import bounds
from topi_ext.index.picks import Picks
from topi_ext.scalar import known

from ..infer_shape import INDICES, Type
from . import extents, vocabulary

Array = np.ndarray


def _is_float(values: Array) -> bool:
    return "float" in values.dtype.name


def _taken(data: Array, ids: Array, *, axis: Any, batch_dims: int = 0, mode: str = "clip") -> Any:
    if batch_dims or not data.size or ids.dtype == object:
        return None
    return data.take(ids.astype("int64"), axis, mode="wrap" if mode == "wrap" else "clip")


def _gathered(data: Array, ids: Array, *, picks: Picks) -> Any:
    if picks.form != "slices" or ids.dtype == object:
        return None
    extent = data.shape[picks.axis]
    inside = (ids >= (-extent if picks.from_end else 0)) & (ids < extent)
    return data.take(ids, picks.axis) if inside.all() else None


def _sliced(data: Array, **given: Any) -> Any:
    runs = bounds.slice_runs(data.shape, **given)
    if not all(known(run.start, run.step) for run in runs):
        return None
    return data[tuple(slice(x.start, None, x.step) for x in runs)][
        tuple(slice(x.count) for x in runs)
    ]


def _padded(data: Array, value: Array, *, pad_width: Any, pad_mode: str) -> Any:
    flat = [each for pair in pad_width for each in pair]
    plain = pad_mode == "constant" and known(*flat) and min(flat, default=-1) >= 0
    return np.pad(data, pad_width, constant_values=value) if plain else None


#: These only move elements, whatever those are.
_MOVES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(
        (*vocabulary.RESHAPES, "annotation.stop_fusion", "broadcast_to", "copy"),
        lambda data, **_: data,
    ),
    "concatenate": lambda *parts, axis: np.concatenate(parts, axis),
    "ext.gather": _gathered,
    "ext.guard": lambda data, flags, **_: data if flags.dtype == bool and flags.all() else None,
    "ext.slice": _sliced,
    "nn.pad": _padded,
    "take": _taken,
    "transpose": lambda data, axes: data.transpose(axes),
}


def _divided(a: Array, b: Array) -> Any:
    return a / b if _is_float(a) else (a - np.fmod(a, b)) // b


def _function(function: Callable[[Array], Any]) -> Callable[[Array], Any]:
    return lambda x: function(x.astype("float64")) if _is_float(x) else None


def _reduced(function: Callable[..., Any], x: Array, axis: Any, **_: Any) -> Any:
    return function(x.astype("float64") if _is_float(x) else x, axis) if x.size else None


_NUMPY_NAMES = {"bitwise_not": "invert", "floor_mod": "mod", "mod": "fmod"} | {
    f"a{name}": f"arc{name}" for name in ("cos", "cosh", "sin", "sinh", "tan", "tanh")
}
_OWN_FUNCTIONS: dict[str, Callable[[Array], Any]] = {
    "erf": np.vectorize(math.erf, ["float64"]),
    "round": lambda x: np.trunc(x) + np.copysign(abs(x - np.trunc(x)) >= 0.5, x),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}
_OF_NUMBERS: dict[str, Callable[..., Any]] = {
    **{k: getattr(np, _NUMPY_NAMES.get(k, k)) for k in (*vocabulary.ARITHMETIC, *vocabulary.TESTS)},
    **{
        k: _function(_OWN_FUNCTIONS.get(k) or getattr(np, _NUMPY_NAMES.get(k, k)))
        for k in vocabulary.FUNCTIONS
    },
    **{
        k: functools.partial(_reduced, getattr(np, k))
        for k in ("sum", "mean", "prod", "all", "any")
    },
    "cast": lambda data, dtype: data,
    "divide": _divided,
    "ext.extremum": lambda x, axes, smallest, **_: _reduced(
        np.min if smallest else np.max, x, axes
    ),
    "floor_divide": lambda a, b: np.floor(a / b) if _is_float(a) else a // b,
    "iota": lambda count: np.arange(count),
    # As in a kernel, these keep NaN from their last operand only.
    "maximum": lambda a, b: np.where(a > b, a, b),
    "minimum": lambda a, b: np.where(a < b, a, b),
    "reinterpret": lambda data, dtype: data.view(dtype),
}

_OF_EXTENTS: dict[str, Callable[..., Any]] = {
    "abs": lambda a: extents.maximum(a, -a),
    "add": operator.add,
    "divide": extents.truncating_divide,
    "equal": extents.equal,
    "floor_divide": extents.floor_divide,
    "floor_mod": lambda a, b: a - extents.floor_divide(a, b) * b,
    "greater": lambda a, b: extents.at_most(b + 1, a),
    "greater_equal": lambda a, b: extents.at_most(b, a),
    "less": lambda a, b: extents.at_most(a + 1, b),
    "less_equal": extents.at_most,
    "logical_and": lambda a, b: extents.select(a, b, 0),
    "logical_not": lambda a: 1 - a,
    "logical_or": lambda a, b: extents.select(a, 1, b),
    "logical_xor": lambda a, b: extents.select(b, 1 - a, a),
    "maximum": extents.maximum,
    "minimum": extents.minimum,
    "mod": lambda a, b: a - extents.truncating_divide(a, b) * b,
    "multiply": operator.mul,
    "negative": operator.neg,
    "not_equal": lambda a, b: 1 - extents.equal(a, b),
    "subtract": operator.sub,
    "where": extents.select,
}
_COMBINERS = {"sum": "add", "prod": "multiply", "all": "logical_and", "any": "logical_or"}

#: The ops that may have a value here.
OPS = frozenset([*_MOVES, *_OF_NUMBERS, "ext.split"])


def objects(entries: Sequence[Any], shape: Sequence[int]) -> Array:
    """An array of ints and extents. NumPy must not look inside them."""
    result = np.empty(len(entries), object)
    for at, each in enumerate(entries):
        result[at] = each
    return result.reshape(shape)


def _of_extents(op: str, inputs: Sequence[Array], dtype: str, attributes: Any) -> Any:
    if dtype not in (*INDICES, "bool") or any(map(_is_float, inputs)):
        return None
    inputs = [x if x.dtype == object else x.astype("int64").astype(object) for x in inputs]
    if op in _COMBINERS and inputs[0].size:
        last = range(-len(attributes["axis"]), 0)
        rows = np.moveaxis(inputs[0], attributes["axis"], last)
        rows = rows.reshape(-1, math.prod(rows.shape[at] for at in last))
        return objects([functools.reduce(_OF_EXTENTS[_COMBINERS[op]], row) for row in rows], [-1])
    if op == "cast" and dtype != "bool":
        return inputs[0]
    function = (lambda a: 1 - extents.equal(a, 0)) if op == "cast" else _OF_EXTENTS.get(op)
    return function and objects([function(*each) for each in np.broadcast(*inputs)], [-1])


def compute(op: str, inputs: Sequence[Array], attributes: Any, result: Any) -> Any:
    """The value of a call whose type `result` is static: an array, or a list of them; or None."""
    if op == "ext.split":
        ends = np.cumsum([part.shape[attributes["axis"]] for part in result])
        return np.split(inputs[0], ends[:-1], attributes["axis"])
    assert isinstance(result, Type)
    with np.errstate(all="ignore"):
        if op in _MOVES:
            found = _MOVES[op](*inputs, **attributes)
        elif any(each.dtype == object for each in inputs):
            found = _of_extents(op, inputs, result.dtype, attributes)
        else:
            found = _OF_NUMBERS[op](*inputs, **attributes)
        if found is None:
            return None
        found = objects([found], []) if isinstance(found, extents.Extent) else np.asarray(found)
        found = found if found.dtype == object else found.astype(result.dtype, copy=False)
    return (np.broadcast_to if op == "broadcast_to" else np.reshape)(found, result.shape)
