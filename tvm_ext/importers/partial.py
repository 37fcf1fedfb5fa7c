"""What can be told of a value at import: all of a constant, and often a part of a shape.

Exported models compute shapes in the graph. With a dynamic batch such a vector is no constant, yet
most of its entries are, and the ops that take it need them.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tvm
from tvm import relay

from relay_ops.hosts.relay import attrs
from relay_ops.hosts.relay.folding import fold_constants
from relay_ops.op import registered_ops
from topi_ext.copy.bounds import slice_runs
from topi_ext.scalar import known

from . import lookups
from .lookups import op_name, operands_of, type_of

#: Only a tensor of up to this many elements is followed back, and through this many ops.
_MOST_ELEMENTS, _MOST_STEPS = 64, 48


class ExtentOf:
    """An entry that is the dynamic extent of a tensor along an axis."""

    def __init__(self, tensor: relay.Expr, axis: int) -> None:
        self.tensor, self.axis = tensor, axis


class ElementOf:
    """An entry that was computed as an element of a tensor, and has only been moved since."""

    def __init__(self, tensor: relay.Expr, position: int) -> None:
        self.tensor, self.position = tensor, position


class Partial(NamedTuple):
    """Each of `doubts` is False for a value that is known, and else says where it comes from."""

    values: np.ndarray
    doubts: np.ndarray

    @property
    def unknown(self) -> np.ndarray:
        """Which entries are known only at run time."""
        return self.doubts.astype(bool)


def constant(array: Any) -> relay.Expr:
    """A NumPy array as a Relay constant."""
    array = np.asarray(array, order="C")
    if array.dtype.name != "bfloat16":
        return relay.Constant(tvm.nd.array(array))
    return relay.Constant(tvm.nd.empty(array.shape, "bfloat16").copyfrom(array.view("uint16")))


def folded(call: relay.Call) -> relay.Expr:
    """The result of a call on constants. TVM would compile a kernel where NumPy can do it."""
    operands = operands_of(call)
    if not _has_rule(call) or any(each.data.dtype == "bfloat16" for each in operands):
        return fold_constants(call)
    return constant(_apply(call, [each.data.numpy() for each in operands]))


def evaluate(expr: relay.Expr) -> Partial | None:
    """What is known of a short tensor; None for any other."""
    return _evaluate(expr, lookups.table(evaluate), _MOST_STEPS) if _short_type(expr) else None


def _has_rule(expr: relay.Expr) -> bool:
    name = op_name(expr)
    if name == "reshape":  # Relay has more special sizes than NumPy
        return min(map(int, expr.attrs.newshape), default=0) >= -1
    if name == "take":
        return not int(expr.attrs.batch_dims)
    return name in _RULES and not (name == "cast" and expr.attrs.dtype == "bfloat16")


def _short_type(expr: relay.Expr) -> Any:
    found = type_of(expr)
    static = found is not None and known(*found.shape) and found.dtype != "bfloat16"
    return found if static and np.prod(found.shape) <= _MOST_ELEMENTS else None  # type: ignore


def _evaluate(expr: relay.Expr, memo: dict[int, Any], steps: int) -> Partial | None:
    if (key := lookups.address(expr)) not in memo:
        found, kind = None, _short_type(expr)
        if kind or isinstance(expr, relay.Constant):
            found = _through(expr, memo, steps)
            found = found or Partial(np.zeros(kind.shape, kind.dtype), np.ones(kind.shape, bool))
            doubts = found.doubts.ravel().tolist() if kind else ()
            if True in doubts:
                own = [ElementOf(expr, at) if x is True else x for at, x in enumerate(doubts)]
                found = Partial(found.values, np.array(own, object).reshape(kind.shape))
        memo[key] = expr, found
    return memo[key][1]


def _through(expr: relay.Expr, memo: dict[int, Any], steps: int) -> Partial | None:
    if isinstance(expr, relay.Constant):
        return Partial(expr.data.numpy(), np.zeros(expr.data.shape, bool))
    name = op_name(expr)
    if name == "shape_of" and (source := type_of(expr.args[0])):
        doubts = [not known(n) and ExtentOf(expr.args[0], at) for at, n in enumerate(source.shape)]
        extents = [n if known(n) else 0 for n in source.shape]
        return Partial(np.array(extents, str(expr.attrs.dtype)), np.array(doubts, object))
    if not steps or not _has_rule(expr):
        return None
    parts: list[Any] = [_evaluate(each, memo, steps - 1) for each in operands_of(expr)]
    if any(each is None for each in parts) or (name == "take" and parts[1].unknown.any()):
        return None
    values = _apply(expr, [each.values for each in parts])
    return Partial(values, np.broadcast_to(_doubts(expr, parts), values.shape))


def _doubts(call: relay.Call, parts: Sequence[Partial]) -> Any:
    name, first, last = op_name(call), parts[0], parts[-1]
    if name == "take":
        return _apply(call, [first.doubts, last.values])
    if name in _MOVES:
        return _apply(call, [each.doubts for each in parts])
    if name == "cast" and call.attrs.dtype in ("int32", "int64") and first.values.dtype.kind == "i":
        narrows = call.attrs.dtype == "int32"  # which only an extent is taken to survive
        return np.where(narrows & ~_are_extents(first), first.unknown, first.doubts)
    if name == "where":
        chosen = np.where(first.values, parts[1].doubts, last.doubts)
        return np.where(first.unknown, True, chosen)
    if name in _REDUCTIONS:
        return _reduced(np.any, call, first.unknown)
    unknown = np.any(np.broadcast_arrays(*(each.unknown for each in parts)), 0)
    if name == "equal":  # exporters ask whether an extent is -1
        return unknown & ~(_are_extents(first) & ~last.unknown & (last.values < 0))
    return unknown


def _are_extents(part: Partial) -> np.ndarray:
    return np.vectorize(lambda each: isinstance(each, ExtentOf), [bool])(part.doubts)


def _apply(call: relay.Call, arrays: Sequence[np.ndarray]) -> np.ndarray:
    with np.errstate(all="ignore"):
        result = _RULES[op_name(call)](call, *arrays)
    return np.asarray(result, object if arrays[0].dtype == object else None)


def _ints(values: Any) -> Any:
    return None if values is None else tuple(map(int, values))


def _reshaped(call: relay.Call, data: np.ndarray) -> np.ndarray:
    wanted = enumerate(map(int, call.attrs.newshape))
    return data.reshape([n if n or call.attrs.allowzero else data.shape[at] for at, n in wanted])


def _expanded(call: relay.Call, data: np.ndarray) -> np.ndarray:
    first = int(call.attrs.axis) % (data.ndim + 1)
    return np.expand_dims(data, tuple(range(first, first + int(call.attrs.num_newaxis))))


def _taken(call: relay.Call, data: np.ndarray, indices: np.ndarray) -> Any:
    axis = None if call.attrs.axis is None else int(call.attrs.axis)
    return data.take(indices, axis, mode="wrap" if call.attrs.mode == "wrap" else "clip")


def _sliced(call: relay.Call, data: np.ndarray) -> np.ndarray:
    runs = slice_runs(data.shape, **attrs.decode(registered_ops()["ext.slice"], call.attrs))
    return data[np.ix_(*(run.start + run.step * np.arange(run.count) for run in runs))]


def _divided(_: relay.Call, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _reduced(function: Callable[..., Any], call: relay.Call, data: np.ndarray) -> np.ndarray:
    axes = _ints(call.attrs.axis)
    if call.attrs.exclude and axes is not None:
        axes = tuple(set(range(data.ndim)) - {axis % data.ndim for axis in axes})
    return np.asarray(function(data, axes, keepdims=bool(call.attrs.keepdims)), data.dtype)


def _spread(call: relay.Call, data: np.ndarray) -> np.ndarray:
    return np.broadcast_to(data, _ints(call.attrs.shape) or ())


_MOVES: dict[str, Any] = {
    "broadcast_to": _spread,
    "concatenate": lambda call, *parts: np.concatenate(parts, int(call.attrs.axis)),
    "expand_dims": _expanded,
    "ext.slice": _sliced,
    "reshape": _reshaped,
    "squeeze": lambda call, data: data.squeeze(_ints(call.attrs.axis)),
    "take": _taken,
    "transpose": lambda call, data: data.transpose(_ints(call.attrs.axes)),
}
_REDUCTIONS = ("all", "any", "prod", "sum")
_UFUNCS = {"floor_mod": np.mod, "mod": np.fmod} | {
    name: getattr(np, name)
    for name in """abs add ceil cos equal exp floor floor_divide greater greater_equal isinf isnan
    less less_equal log logical_and logical_not logical_or logical_xor maximum minimum multiply
    negative not_equal power sin sqrt subtract where""".split()  # noqa: SIM905
}
_RULES: dict[str, Callable[..., Any]] = {
    **_MOVES,
    **{name: lambda call, x: _reduced(getattr(np, op_name(call)), call, x) for name in _REDUCTIONS},
    **{name: lambda call, *xs: _UFUNCS[op_name(call)](*xs) for name in _UFUNCS},
    "cast": lambda call, data: data.astype(str(call.attrs.dtype)),
    "divide": _divided,
}
