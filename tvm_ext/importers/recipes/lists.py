"""Sequences of tensors whose number is known only at run time.

A list is a tuple of two vectors: all elements in a row, and for each item its shape and then its
size. Its attribute ``item`` is the type that all share, with None for an extent that varies; or
None while it is known to be empty.
"""

from collections.abc import Sequence

import numpy as np

import relay_ops
from relay_ops.graph import control, extents, nodes, stock
from relay_ops.graph.nodes import Node
from relay_ops.infer_shape import Type
from topi_ext.scalar import Int

from .. import tensors
from ..tensors import reshape, shape, tensor_of
from . import indexing, reductions


def is_list(node: Node) -> bool:
    """Whether `node` is one, and no tensor or tuple of a static length."""
    return node.op == "tuple" and "item" in node.attributes


def packed(elements: Node, shapes: Node, item: Type | None) -> Node:
    """The list of these parts."""
    whole = nodes.pack([elements, shapes])
    whole.attributes["item"] = item
    return whole


def of(sequence: Node) -> Node:
    """A sequence as a list. An empty tuple has its ``dtype`` as an attribute."""
    if is_list(sequence):
        return sequence
    dtype = (
        sequence.inputs[0].dtype if sequence.inputs else sequence.attributes.get("dtype", "float32")
    )
    found = packed(nodes.const(np.zeros(0, dtype)), nodes.const(np.zeros(0, "int64")), None)
    for each in sequence.inputs:
        found = appended(found, each)
    return found


def common(a: Type | None, b: Type | None) -> Type | None:
    """The type that items of both share."""
    if a is None or b is None:
        return a or b
    if (a.rank, a.dtype) != (b.rank, b.dtype):
        raise ValueError("the items of a sequence of dynamic length need one rank and dtype")
    pairs = zip(a.shape, b.shape, strict=True)
    return a.with_shape([m if extents.same(m, n) else None for m, n in pairs])


def appended(whole: Node, item: Node) -> Node:
    """`whole`, and then `item`."""
    size = tensors.product(shape(item))
    parts = zip(whole.inputs, (reshape(item, [size]), tensor_of([*shape(item), size])), strict=True)
    elements, shapes = (tensors.concatenate(pair, 0) for pair in parts)
    return packed(elements, shapes, common(whole.attributes["item"], item.type))


def length(whole: Node) -> Int:
    """The number of items."""
    item = whole.attributes["item"]
    return shape(whole.inputs[1])[0] // (item.rank + 1) if item else 0


def _table(whole: Node) -> Node:
    """A row for each item: its shape, and its size."""
    if (item := whole.attributes["item"]) is None:
        raise ValueError("its sequence is empty")
    return reshape(whole.inputs[1], [length(whole), item.rank + 1])


def _shape_in(whole: Node, row: Node) -> list[Int]:
    pairs = zip(whole.attributes["item"].shape, tensors.elements(row), strict=False)
    return [extents.maximum(told, 0) if known is None else known for known, told in pairs]


def at(whole: Node, position: Node) -> Node:
    """An item. A negative position counts from the end."""
    table, count = _table(whole), length(whole)
    position = reshape(tensors.cast(position, "int64"), [])
    sizes = _shape_in(whole, indexing.take(table, position, 0))
    earlier = tensors.count_to(count) < stock.where(
        position < 0, position + tensor_of([count]), position
    )
    each = stock.take(table, stock.const(len(sizes)), 1)
    start = reductions.total(stock.where(earlier, each, tensors.scalar(0, each)), [0])
    return reshape(
        stock.take(whole.inputs[0], start + tensors.count_to(tensors.product(sizes)), 0), sizes
    )


def joined(whole: Node, axis: int, stacks: bool) -> Node:
    """The items along a new axis, or end to end. They may differ along the first axis only."""
    table, count = _table(whole), length(whole)
    first = indexing.take(table, stock.const(0), 0)
    sizes = _shape_in(whole, first)
    axis = tensors.axis(Node("input", type=Type(tuple(sizes), "bool")), axis, int(stacks))
    by_rows = axis == 0 and not stacks
    alike = relay_ops.slice(stock.equal(table, first), int(by_rows), -1, None, 1)
    elements = tensors.guarded(whole.inputs[0], alike, "concat: the items differ in shape")
    if by_rows:
        (rows,) = tensors.elements(reductions.total(stock.take(table, stock.const(0), 1), [0]))
        return reshape(elements, [extents.maximum(rows, 0), *sizes[1:]])
    stack = tensors.move_axis(reshape(elements, [count, *sizes]), 0, axis)
    return (
        stack
        if stacks
        else reshape(stack, [*sizes[:axis], count * sizes[axis], *sizes[axis + 1 :]])
    )


class Carrier:
    """Turns the values that a loop or an if carries into tensors, and back."""

    def __init__(self) -> None:
        self._start = nodes.next_serial()
        #: By the place of each list.
        self._items: dict[int, Type | None] = {}
        self._kinds: list[bool] = []

    def apart(self, values: Sequence[Node]) -> list[Node]:
        """The tensors. It learns what the items of each list share."""
        parts, kinds = [], [each.op == "tuple" for each in values]
        if self._kinds not in ([], kinds):
            raise ValueError("a value that it carries is both a tensor and a sequence")
        self._kinds = kinds
        for place, value in enumerate(values):
            if value.op == "tuple":
                value = of(value)
                item = common(self._items.get(place), value.attributes["item"])
                outer = [control.if_older(n, self._start) for n in item.shape] if item else []
                self._items[place] = item and item.with_shape(outer)
            parts += value.inputs if value.op == "tuple" else [value]
        return parts

    def together(self, parts: Sequence[Node]) -> list[Node]:
        """The inverse of `apart`."""
        given, count = iter(parts), len(parts) - len(self._items)
        return [
            packed(next(given), next(given), self._items[at]) if at in self._items else next(given)
            for at in range(count)
        ]
