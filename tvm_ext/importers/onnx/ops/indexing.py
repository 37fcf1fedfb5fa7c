"""Converters of the ops that gather or scatter."""

import itertools
from typing import Any

import numpy as np

import relay_ops
from relay_ops.graph import nodes, stock
from relay_ops.graph.nodes import Node
from topi_ext.index.compute import REDUCTIONS
from topi_ext.window import Window

from ... import tensors
from ...recipes import indexing, ordering, recurrent, reductions
from ...tensors import reshape, shape, static, tensor_of
from ..converters import OnnxNode, microsoft, standard

#: The number of terms of a determinant is the factorial of this.
_LARGEST_DETERMINANT = 6


@standard("Gather", "axis")
def _gather(node: OnnxNode) -> Node:
    return indexing.take(node.inputs[0], node.known(1), node.attributes.get("axis", 0))


@standard("GatherElements", "axis")
def _gather_elements(node: OnnxNode) -> Node:
    x, indices = node.inputs
    return indexing.gather(x, indices, "elements", node.attributes.get("axis", 0))


@standard("GatherND", "batch_dims")
@microsoft("GatherND", inputs=2)
def _gather_nd(node: OnnxNode) -> Node:
    x, indices = node.inputs
    return indexing.gather(x, indices, "tuples", node.attributes.get("batch_dims", 0))


@standard("Scatter", "axis")
@standard("ScatterElements", "axis reduction")
@standard("ScatterND", "reduction")
def _scatter(node: OnnxNode) -> Node:
    (x, indices, updates), axis = node.inputs, node.attributes.get("axis", 0)
    form = "tuples" if node.op_type == "ScatterND" else "elements"
    return indexing.scatter(x, indices, updates, form, axis, node.choice("reduction", REDUCTIONS))


@standard("TensorScatter", "axis mode")
def _tensor_scatter(node: OnnxNode) -> Node:
    (cache, update), starts = node.inputs[:2], node.input(2)
    axis = tensors.axis(cache, node.attributes.get("axis", -2))
    if axis == 0:
        raise ValueError("axis must not be that of the batch")
    places = tensors.count_to(shape(update)[axis])
    if starts is not None:
        places = places + tensors.along(starts, 0, axis + 1)
    if node.choice("mode", ("linear", "circular")) == "circular":
        places = stock.floor_mod(
            places, stock.maximum(tensor_of([shape(cache)[axis]]), tensor_of([1]))
        )
    indices = stock.expand_dims(tensors.broadcast_to(places, shape(update)[: axis + 1]), -1)
    return indexing.scatter(cache, indices, update, "tuples", axis, from_end=False)


@standard("NonZero")
def _non_zero(node: OnnxNode) -> Node:
    return stock.transpose(indexing.nonzero(node.inputs[0]))


@standard("Compress", "axis")
def _compress(node: OnnxNode) -> Node:
    x, axis, flags = node.inputs[0], node.attributes.get("axis"), node.known(1)
    if flags.value is not None:
        kept = nodes.const(np.flatnonzero(flags.value))
    else:
        kept = reshape(indexing.nonzero(reshape(flags, [-1])), [-1])
    return indexing.take(reshape(x, [-1]) if axis is None else x, kept, axis or 0)


@standard("Unique", "axis sorted")
def _unique(node: OnnxNode) -> list[Node]:
    x, axis = node.inputs[0], node.attributes.get("axis")
    x = reshape(x, [tensors.product(shape(x))]) if axis is None else x
    return ordering.unique(x, tensors.axis(x, axis or 0), bool(node.attributes.get("sorted", 1)))


@standard("ReverseSequence", "batch_axis time_axis")
def _reverse_sequence(node: OnnxNode) -> Node:
    time, (x, lengths) = node.choice("time_axis", (0, 1)), node.inputs
    if node.choice("batch_axis", (1, 0)) == time:
        raise ValueError("batch_axis and time_axis must differ")
    reversed_ = recurrent.reverse_sequences(tensors.move_axis(x, time, 0), lengths)
    return tensors.move_axis(reversed_, 0, time)


@standard("Col2Im", "dilations pads strides")
def _col2im(node: OnnxNode) -> Node:
    """Add each column's elements to the pixels that its window covers."""
    x, image, kernel = (
        node.inputs[0],
        node.constant(1, "image_shape"),
        node.constant(2, "block_shape"),
    )
    get, taps = node.attributes.get, int(np.prod(kernel))
    window = Window(tuple(kernel), get("strides", ()), get("pads", ()), get("dilations", ()))
    slides: list[Any] = list(window.axes([1, 1, *image]).values())
    padded = [each.before + each.extent + each.after for each in slides]
    grid = np.indices([*kernel, *(each.outputs for each in slides)], sparse=True)
    places = [grid[i] * s.dilation + grid[i + len(slides)] * s.stride for i, s in enumerate(slides)]
    indices = np.ravel_multi_index(np.broadcast_arrays(*places), padded).ravel()
    if tensors.rank(x) != 3 or not static(channels := shape(x)[1]):
        raise ValueError("its input must have rank 3, and static channels")
    lead = [shape(x)[0], channels // taps]
    zeros = tensors.broadcast_to(tensors.scalar(0, x), [*lead, int(np.prod(padded))])
    columns = reshape(x, [*lead, indices.size])
    total = indexing.scatter(zeros, nodes.const(indices), columns, "slices", 2, "add")
    starts = [each.before for each in slides]
    ends, axes = np.add(starts, image).tolist(), range(2, 2 + len(slides))
    return relay_ops.slice(reshape(total, [*lead, *padded]), starts, ends, None, list(axes))


@standard("Det")
def _det(node: OnnxNode) -> Node:
    """By Leibniz's formula, in float64."""
    x = node.inputs[0]
    *batch, rows, size = [0, 0, *shape(x)][min(tensors.rank(x), 2) :]
    if not (static(rows, size) and 0 < rows == size <= _LARGEST_DETERMINANT):
        raise ValueError(f"it takes square matrices of 1 to {_LARGEST_DETERMINANT} static rows")
    orders = np.array(list(itertools.permutations(range(size))))
    signs = nodes.const(np.linalg.det(np.eye(size)[orders]).round())
    flat = reshape(tensors.cast(x, "float64"), [*batch, size * size])
    factors = stock.take(flat, nodes.const(orders + size * np.arange(size)), len(batch))
    terms = reductions.product(factors, [len(batch) + 1]) * signs
    return tensors.cast(reductions.total(terms, [len(batch)]), tensors.dtype(x))
