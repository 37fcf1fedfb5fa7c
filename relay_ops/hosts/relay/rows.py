"""Which Relay expressions keep the rows of a ragged value, and so may keep its offsets."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import tvm
from tvm import relay
from tvm.relay.op import OpPattern

from topi_ext.scalar import known

from ...host import Expr
from ...infer_shape import MAX_ELEMENTS, Type
from ...op import registered_ops
from . import attrs
from .calls import inputs_of
from .expressions import op_name
from .types import type_of

#: Tells from the attributes of a call and the type of its data whether it keeps the rows.
Rule = Callable[[Any, Type], bool]


def _off_rows(axes: Any, data: Type) -> bool:
    """Whether the axis or axes in an attribute leave axis 0 alone. None means all axes."""
    listed = axes if isinstance(axes, tvm.ir.Array) else [axes]
    return axes is not None and all(int(axis) % data.rank for axis in listed)


def _along(attribute: str) -> Rule:
    return lambda found, data: _off_rows(found[attribute], data)


def _reduces_off_rows(found: Any, data: Type) -> bool:
    return bool(found.axis) and _off_rows(found.axis, data) != bool(found.exclude)


def _reshapes_within_rows(found: Any, data: Type) -> bool:
    if not found.newshape:
        return False
    first, *rest = map(int, found.newshape)
    row = data.shape[1:]
    if first == -1:  # the other special sizes are 0 or negative too
        return known(*row) and all(size > 0 for size in rest) and math.prod(rest) == math.prod(row)
    return first == 0 or (known(data.shape[0]) and first == data.shape[0])


def _slices_within_rows(found: Any, data: Type) -> bool:
    axes = range(len(found.begin)) if found.axes is None else found.axes
    steps = [*map(int, found.strides or ()), *[1] * data.rank]
    rows = data.shape[0] if known(data.shape[0]) else MAX_ELEMENTS
    return all(
        int(axis) % data.rank or (int(begin) == 0 and int(end) >= rows and step == 1)
        for axis, begin, end, step in zip(axes, found.begin, found.end, steps, strict=False)
    )


def _batch_first(attribute: str) -> Rule:
    return lambda found, _: found[attribute][0] == "N" and (found.out_layout or "N")[0] == "N"


def _adds_inner_axis(found: Any, data: Type) -> bool:
    return int(found.axis) % (data.rank + 1) != 0


def _each(names: str, rule: Rule) -> dict[str, Rule]:
    return dict.fromkeys(names.split(), rule)


#: The stock ops, elementwise ones aside, that may keep the rows of their first argument.
_STOCK: dict[str, Rule] = {
    **_each("nn.bias_add nn.batch_flatten nn.batch_norm nn.dropout nn.prelu", lambda *_: True),
    **_each("concatenate split squeeze take reverse repeat cumsum cumprod", _along("axis")),
    **_each("nn.softmax nn.log_softmax nn.layer_norm nn.l2_normalize", _along("axis")),
    **_each("sum mean variance max min prod all any argmax argmin", _reduces_off_rows),
    **_each("expand_dims stack one_hot", _adds_inner_axis),
    **_each("nn.conv1d nn.conv2d nn.conv3d", _batch_first("data_layout")),
    **{
        f"nn.{extent}{kind}_pool{rank}d": _batch_first("layout")
        for extent in ("", "adaptive_", "global_")
        for kind in ("max", "avg")
        for rank in (1, 2, 3)
    },
    "nn.dense": lambda _, data: data.rank > 1,
    "nn.matmul": lambda found, data: data.rank > 1 and not found.transpose_a,
    "nn.pad": lambda found, _: not any(map(int, found.pad_width[0])),
    "reshape": _reshapes_within_rows,
    "strided_slice": _slices_within_rows,
    "tile": lambda found, data: (
        len(found.reps) < data.rank or (len(found.reps) == data.rank and int(found.reps[0]) == 1)
    ),
    "transpose": lambda found, data: bool(found.axes) and int(found.axes[0]) % data.rank == 0,
}


def keeps_rows(result: Expr, source: Expr) -> bool:
    """Whether row i of `result` stands for row i of `source`."""
    pending, seen = [result], set()
    while pending:
        expr = pending.pop()
        if expr.same_as(source):
            return True
        if expr not in seen:
            seen.add(expr)
            pending += _row_givers(expr)
    return False


def _row_givers(expr: Expr) -> Sequence[Expr]:
    """The operands whose rows `expr` keeps."""
    if not isinstance(expr, relay.TupleGetItem):
        return _arguments_kept(expr) if op_name(expr) else []
    parent = expr.tuple_value
    if isinstance(parent, relay.Tuple):
        return [parent.fields[expr.index]]
    is_statistic = op_name(parent) == "nn.batch_norm" and expr.index > 0
    return [] if is_statistic else [parent]


def _arguments_kept(call: relay.Call) -> Sequence[Expr]:
    name, args = call.op.name, list(call.args)
    firsts = list(args[0].fields) if args and isinstance(args[0], relay.Tuple) else args[:1]
    data = type_of(firsts[0]) if firsts else None
    if data is None:
        return []
    if op := registered_ops().get(name):
        attributes = attrs.decode(op, call.attrs)
        giver = op.arrange(inputs_of(op, args), attributes)[0][op.inputs.index(op.rows_from)]
        keeps = giver is not None and op.keeps_rows_of(type_of(giver), attributes)
        return [giver] if keeps else []
    if name == "take" and (call.attrs.axis is None or not _off_rows(call.attrs.axis, data)):
        return args[1:]  # a lookup has one row per id
    if name in _STOCK:
        return firsts if data.rank and _STOCK[name](call.attrs, data) else []
    pattern, out = call.op.get_attr("TOpPattern"), type_of(call)
    if out is None or pattern is None or pattern > OpPattern.BROADCAST:
        return []
    return [arg for arg in args if (found := type_of(arg)) and _is_not_broadcast(found, out)]


def _is_not_broadcast(operand: Type, result: Type) -> bool:
    if operand.rank != result.rank or operand.rank == 0:
        return False
    one_row = [known(each.shape[0]) and each.shape[0] == 1 for each in (operand, result)]
    return one_row != [True, False]
