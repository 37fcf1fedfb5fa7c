"""The ops that cut, join, reshape or make tensors."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import relay_ops
from relay_ops import Ragged
from relay_ops.graph import nodes, stock
from relay_ops.graph.nodes import Node
from relay_ops.nested import rows_of

from ... import tensors
from ...recipes import ordering
from ...tensors import reshape, shape, static, tensor_of, vector
from ..converters import PaddleOp, Value, converter


@converter("is_empty", lod_from=None)
def _is_empty(node: PaddleOp) -> Node:
    return relay_ops.is_empty(node.tensor())


@converter("split", lod_from=None)
def _split(node: PaddleOp) -> Sequence[Value]:
    x, axis = node.value(), node.constant("axis", "AxisTensor", 0)
    parts = node.attribute("num", 0) or vector(node.extents("sections", "SectionsTensorList"))
    # A single part is the input itself, but Paddle drops the LoD on axis 0 all the same.
    x = rows_of(x) if tensors.axis(rows_of(x), axis) == 0 else x
    return relay_ops.split(x, parts, axis)


@converter("slice", "strided_slice", lod_from=None)
def _slice(node: PaddleOp) -> Value:
    x, axes = node.value("Input"), node.integers("axes")
    axes = [tensors.axis(rows_of(x), each) for each in axes]
    strided = node.operation.kind == "strided_slice"

    def bounds(name: str) -> Any:
        return vector(node.extents(name.lower(), f"{name}Tensor", f"{name}TensorList"))

    starts, ends, steps = bounds("Starts"), bounds("Ends"), bounds("Strides") if strided else None
    if node.operation.release < 3 and isinstance(ends, list) and isinstance(steps, list):
        pairs = itertools.zip_longest(ends, steps, fillvalue=1)
        ends = [None if end == -1 and step < 0 else end for end, step in pairs]  # an open end
    result = relay_ops.slice(rows_of(x) if 0 in axes else x, starts, ends, steps, axes)
    dropped = [tensors.axis(rows_of(x), each) for each in node.integers("decrease_axis", [])]
    return (
        result.map(tensors.squeeze, dropped)
        if isinstance(result, Ragged)
        else tensors.squeeze(result, dropped)
    )


@converter("concat")
def _concat(node: PaddleOp) -> Value:
    values = node.values("X")
    parts = list(map(rows_of, values))
    axis = tensors.axis(parts[0], node.constant("axis", "AxisTensor", 0))
    result = tensors.concatenate(parts, axis)
    depths = {len(each.offsets) if isinstance(each, Ragged) else 0 for each in values}
    if axis or len(depths) > 1 or depths == {0}:
        return result
    levels: list[Node] = []
    for _ in range(*depths):  # the sequences of one part follow those of the part before
        values = list(map(relay_ops.sequence_lengths, values))
        levels.insert(0, tensors.concatenate(list(map(rows_of, values)), 0))
    return Ragged.from_lengths(result, *levels)


@converter("stack", outputs=["Y"])
def _stack(node: PaddleOp) -> Node:
    return tensors.stack(list(map(rows_of, node.values("X"))), node.attribute("axis", 0))


def _with_axis(x: Node, axis: int) -> Node:
    return stock.expand_dims(x, tensors.axis(x, axis, 1))


@converter("reshape", "reshape2")
def _reshape(node: PaddleOp) -> Value:
    x, wanted = node.tensor(), node.extents("shape", "ShapeTensor", "Shape")
    old = shape(x)
    extents = [
        old[tensors.axis(x, at)] if static(size) and size == 0 else size
        for at, size in enumerate(wanted)
    ]
    copies_rows = bool(wanted) and static(wanted[0]) and wanted[0] == 0
    if copies_rows and static(*old[1:], *extents[1:]) and -1 in extents[1:]:
        rest = -math.prod(extents[1:])  # so that -1 is resolved although the rows are dynamic
        extents[wanted.index(-1)] = math.prod(old[1:]) // rest if rest > 0 else -1
    result, source = reshape(x, extents), node.value()
    if not isinstance(source, Ragged) or static(*wanted[:1]):
        return result
    # Whether the rows stay shows at run time only, so the offsets go through a check.
    lengths = relay_ops.sequence_lengths(result, source.offsets[-1])
    return Ragged(result, [*source.offsets[:-1], *Ragged.from_lengths(result, lengths).offsets])


@converter("flatten_contiguous_range")
def _flatten(node: PaddleOp) -> Node:
    x, old = node.tensor(), shape(node.tensor())
    first, last = (tensors.axis(x, node.attribute(f"{end}_axis", 1)) for end in ("start", "stop"))
    if first > last:
        raise ValueError(f"start_axis {first} lies after stop_axis {last}")
    return reshape(x, [*old[:first], tensors.product(old[first : last + 1]), *old[last + 1 :]])


@converter("squeeze", "squeeze2")
def _squeeze(node: PaddleOp) -> Node:
    x, old = node.tensor(), shape(node.tensor())
    named = [tensors.axis(x, each) for each in node.integers("axes", [])]
    # Only an axis that is named is taken to have extent 1 if it is dynamic.
    ones = [at for at, size in enumerate(old) if (size == 1 if static(size) else at in named)]
    return tensors.squeeze(x, [at for at in ones if at in named or not named])


@converter("unsqueeze", "unsqueeze2")
def _unsqueeze(node: PaddleOp) -> Node:
    x = node.tensor()
    for axis in node.integers("axes"):
        x = _with_axis(x, axis)
        tensors.expect_shape(shape(x))
    return x


@converter("transpose", "transpose2", lod_from=None)
def _transpose(node: PaddleOp) -> Node:
    x = node.tensor()
    order = [tensors.axis(x, each) for each in node.integers("axis")]
    if sorted(order) != list(range(tensors.rank(x))):
        raise ValueError(f"axis {order} is no order of {tensors.rank(x)} axes")
    return stock.transpose(x, order)


@converter("expand_v2")
def _expand(node: PaddleOp) -> Node:
    x, wanted = node.tensor(), node.extents("shape", "Shape", "expand_shapes_tensor")
    old = [-1] * (len(wanted) - tensors.rank(x)) + shape(x)
    kept = zip(old, wanted, strict=False)
    return tensors.broadcast_to(x, [a if static(b) and b == -1 else b for a, b in kept])


@converter("expand_as_v2")
def _expand_as(node: PaddleOp) -> Node:
    wanted = shape(node.tensor("Y")) if node.has("Y") else node.integers("target_shape")
    return tensors.broadcast_to(node.tensor(), wanted)


@converter("shape", "shape64", lod_from=None)
def _shape(node: PaddleOp) -> Node:
    extents = tensor_of(shape(node.tensor("Input")))
    return tensors.cast(extents, "int32" if node.operation.kind == "shape" else "int64")


@converter("range", lod_from=None)
def _range(node: PaddleOp) -> Node:
    given = list(map(node.tensor, ("Start", "End", "Step")))
    dtype = node.dtype("dtype", tensors.dtype(given[0]))
    return ordering.arange(*(tensors.cast(each, dtype) for each in given), in_own_dtype=True)


@converter("fill_any_like", lod_from=None)
def _fill_like(node: PaddleOp) -> Node:
    x = node.tensor()
    like = stock.const(0, node.dtype("dtype", tensors.dtype(x)))
    return tensors.broadcast_to(tensors.scalar(node.attribute("value", 0.0), like), shape(x))


@converter("fill_constant_batch_size_like", lod_from=None)
def _fill_batch(node: PaddleOp) -> Node:
    x, extents = node.tensor("Input"), list(node.integers("shape"))
    if not 0 <= (at := node.attribute("output_dim_idx", 0)) < len(extents):
        raise ValueError(f"output_dim_idx {at} is outside shape {extents}")
    extents[at] = shape(x)[tensors.axis(x, node.attribute("input_dim_idx", 0))]
    return tensors.broadcast_to(_filler(node), extents)


@converter("fill_constant", lod_from=None)
def _fill_constant(node: PaddleOp) -> Node:
    filler, extents = _filler(node), node.extents("shape", "ShapeTensor", "ShapeTensorList")
    if filler.value is not None and static(*extents) and extents in ([], [1]):
        return nodes.const(filler.value.reshape(extents))
    return tensors.broadcast_to(filler, extents)


def _filler(node: PaddleOp) -> Node:
    if node.has("ValueTensor"):
        return tensors.cast(reshape(node.tensor("ValueTensor"), []), node.dtype("dtype"))
    text = node.attribute("str_value", "")  # holds the digits that a float32 loses
    value: Any = (
        int(text)
        if text.removeprefix("-").isdecimal()
        else float(text or node.attribute("value", 0.0))
    )
    return tensors.scalar(value, stock.const(0, node.dtype("dtype")))


@converter("assign_value", lod_from=None)
def _assign_value(node: PaddleOp) -> Node:
    dtype = node.dtype("dtype")
    values = node.attribute("values", []) or node.attribute(
        f"{dtype.replace('float', 'fp')}_values", []
    )
    return nodes.const(
        np.array(values).astype(dtype).reshape(node.integers("shape", [len(values)]))
    )
