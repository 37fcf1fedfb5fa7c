"""Folding constants with NumPy where it can be done.

Relay compiles a kernel for each op that it folds. An exported transformer has thousands of ops on
shapes and weights, and would take minutes to import.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import tvm
from tvm import relay

from relay_ops.host import Expr
from relay_ops.relay.graph import nodes_of, op_name
from relay_ops.relay.stock import use_of
from relay_ops.relay.types import from_relay
from topi_ext.bounds import slice_runs

#: From a typed call and the values of its arguments to its elements; None leaves it to Relay.
Rule = Callable[..., Any]
_ELEMENTWISE = "add subtract multiply maximum minimum equal greater less where"


def _elementwise(function: Callable[..., Any]) -> Rule:
    """NumPy and Relay differ on NaN, so that is left to Relay."""
    return lambda _, *values: None if any(np.isnan(v).any() for v in values) else function(*values)


def _take(call: Expr, data: np.ndarray, indices: np.ndarray) -> Any:
    axis = None if call.attrs.axis is None else int(call.attrs.axis)
    if int(call.attrs.batch_dims) or not data.size:
        return None
    return data.take(
        indices.astype("int64"), axis, mode="wrap" if call.attrs.mode == "wrap" else "clip"
    )


def _slice(call: Expr, data: np.ndarray) -> Any:
    if (use := use_of(call)) is None:
        return None
    runs = slice_runs(data.shape, **use[1])
    return data[np.ix_(*(run.start + run.step * np.arange(run.count) for run in runs))]


_RULES: dict[str, Rule] = {
    **dict.fromkeys(("cast", "copy", "expand_dims", "reshape", "squeeze"), lambda _, data: data),
    **dict.fromkeys(("ext.slice", "strided_slice"), _slice),
    **{name: _elementwise(getattr(np, name)) for name in _ELEMENTWISE.split()},
    "broadcast_to": lambda call, data: np.broadcast_to(data, from_relay(call.checked_type).shape),
    "concatenate": lambda call, parts: np.concatenate(parts, int(call.attrs.axis)),
    "shape_of": lambda _, data: np.array(data.shape),
    "take": _take,
    "transpose": lambda call, data: data.transpose(list(map(int, call.attrs.axes or ())) or None),
}


def fold_constants(expr: Expr, mod: tvm.IRModule | None = None) -> Expr:
    """`expr`, with each op whose inputs are all constants replaced by its result."""
    nodes = nodes_of(expr)
    if not any(isinstance(node, relay.Function | relay.Let | relay.If) for node in nodes):
        folder = _Folder()
        for node in nodes:  # producers first, so that a deep graph needs no deep recursion
            folder.visit(node)
        expr = folder.visit(expr)
    return relay.transform.FoldConstantExpr(expr, mod or tvm.IRModule())


class _Folder(relay.ExprMutator):
    def visit_call(self, call: relay.Call) -> Expr:
        call = super().visit_call(call)
        rule = _RULES.get(op_name(call))
        if rule is None or not all(map(_is_numpy, call.args)):
            return call
        typed = relay.transform.InferType()(tvm.IRModule.from_expr(call))["main"].body
        result = from_relay(typed.checked_type)
        if result.dtype == "bfloat16":
            return call
        with np.errstate(all="ignore"):
            values = rule(typed, *map(_value, call.args))
            if values is None:
                return call
            values = np.asarray(values).astype(result.dtype).reshape(result.shape)
        return relay.Constant(tvm.nd.array(values))


def _is_numpy(expr: Expr) -> bool:
    if isinstance(expr, relay.Tuple):
        return all(map(_is_numpy, expr.fields))
    return isinstance(expr, relay.Constant) and expr.data.dtype != "bfloat16"


def _value(expr: Expr) -> Any:
    return list(map(_value, expr.fields)) if isinstance(expr, relay.Tuple) else expr.data.numpy()
