"""Which nodes keep the rows of a ragged value, and so may keep its offsets."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from topi_ext.scalar import known

from .. import host
from ..infer_shape import MAX_ELEMENTS, Type
from ..op import registered_ops
from . import extents, vocabulary
from .nodes import Node

#: Tells from the attributes of a stock op and from its first input whether it keeps the rows.
Test = Callable[[Mapping[str, Any], Node], bool]


def _off_rows(found: Mapping[str, Any], data: Node) -> bool:
    """Whether the axis or axes of an op leave axis 0 alone. None means all axes."""
    axes = found["axis"]
    return axes is not None and all(at % data.rank for at in vocabulary.per_axis(axes, 1))


def _reduces_off_rows(found: Mapping[str, Any], data: Node) -> bool:
    return bool(found["axis"]) and _off_rows(found, data) != bool(found["exclude"])


def _reshapes_within_rows(found: Mapping[str, Any], data: Node) -> bool:
    if not found["newshape"]:
        return False
    (first, *rest), row = found["newshape"], data.shape[1:]
    if extents.same(first, -1):  # the other special sizes are 0 or negative too
        return known(*row, *rest) and min(rest, default=1) > 0 and math.prod(rest) == math.prod(row)
    return extents.same(first, 0) or extents.same(first, data.shape[0])


def _slices_within_rows(found: Mapping[str, Any], data: Node) -> bool:
    axes = range(len(found["begin"])) if found["axes"] is None else found["axes"]
    steps = [*(found["strides"] or ()), *[1] * data.rank]
    rows = data.shape[0] if known(data.shape[0]) else MAX_ELEMENTS
    return all(
        axis % data.rank or (begin == 0 and end >= rows and step == 1)
        for axis, begin, end, step in zip(axes, found["begin"], found["end"], steps, strict=False)
    )


def _batch_first(attribute: str) -> Test:
    return lambda found, _: found[attribute][0] == "N" and (found["out_layout"] or "N")[0] == "N"


def _each(names: str, test: Test) -> dict[str, Test]:
    return dict.fromkeys(names.split(), test)


_LANEWISE = vocabulary.ELEMENTWISE | {"broadcast_to"}
#: The stock ops, elementwise ones aside, that may keep the rows of their first input.
_STOCK: dict[str, Test] = {
    **_each("nn.bias_add nn.batch_flatten nn.batch_norm nn.dropout nn.prelu", lambda *_: True),
    **_each("concatenate split squeeze take reverse repeat cumsum cumprod", _off_rows),
    **_each("nn.softmax nn.log_softmax nn.layer_norm nn.l2_normalize", _off_rows),
    **_each("sum mean variance max min prod all any argmax argmin", _reduces_off_rows),
    **_each("expand_dims stack one_hot", lambda found, data: found["axis"] % (data.rank + 1) != 0),
    **_each("nn.conv1d nn.conv2d nn.conv3d", _batch_first("data_layout")),
    **{
        f"nn.{extent}{kind}_pool{rank}d": _batch_first("layout")
        for extent in ("", "adaptive_", "global_")
        for kind in ("max", "avg")
        for rank in (1, 2, 3)
    },
    "nn.dense": lambda _, data: data.rank > 1,
    "nn.matmul": lambda found, data: data.rank > 1 and not found["transpose_a"],
    "nn.pad": lambda found, _: extents.same_shape(found["pad_width"][0], (0, 0)),
    "reshape": _reshapes_within_rows,
    "strided_slice": _slices_within_rows,
    "tile": lambda found, data: len(found["reps"]) < data.rank + (found["reps"][0] == 1),
    "transpose": lambda found, _: found["axes"][0] == 0,
}


def keeps_rows(result: Node, source: Node) -> bool:
    """Whether row i of `result` stands for row i of `source`."""
    pending, seen = [result], set()
    while pending:
        if (node := pending.pop()) is source:
            return True
        if node not in seen:
            seen.add(node)
            pending += _row_givers(node)
    return False


def _row_givers(node: Node) -> Sequence[Node]:
    """The inputs whose rows `node` keeps."""
    name, found, inputs = node.op, node.attributes, node.inputs
    if name == "item":
        if inputs[0].op == "tuple":
            return [inputs[0].inputs[found["index"]]]
        is_statistic = inputs[0].op == "nn.batch_norm" and found["index"] > 0
        return [] if is_statistic else inputs
    if (
        name in ("tuple", "if", "loop")
        or not inputs
        or not isinstance((data := inputs[0]).type, Type)
    ):
        return []
    if op := registered_ops().get(name):
        giver = op.arrange(inputs, found)[0][op.inputs.index(op.rows_from)]
        return [giver] if giver is not None and op.keeps_rows_of(giver.type, found) else []
    if name == "take" and not _off_rows(found, data):
        return inputs[1:]  # a lookup has one row per id
    if name in _STOCK:
        firsts = inputs if name in ("concatenate", "stack") else [data]
        return firsts if data.rank and _STOCK[name](found, data) else []
    if not all(isinstance(each.type, Type) for each in (node, *inputs)):
        return []
    lanewise = name in _LANEWISE or host.native().is_elementwise(name)
    return [each for each in inputs if _is_not_broadcast(each, node)] if lanewise else []


def _is_not_broadcast(operand: Node, result: Node) -> bool:
    if operand.rank != result.rank or operand.rank == 0:
        return False
    return extents.is_one(result.shape[0]) or not extents.is_one(operand.shape[0])
