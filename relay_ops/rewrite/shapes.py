"""Following the arithmetic on shapes that exporters write for dynamic axes.

A `Shape`-`Gather`-`Concat`-`Reshape` chain makes Relay forget every extent. Here each element of
such a vector is a number or a named extent, so the chain becomes a plain reshape and then is dead.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from topi_ext.scalar import Int, fold, known, quotient

from ..graph import extents, nodes, vocabulary
from ..graph.nodes import Node, const, reshape
from ..graph.rewriting import rule
from ..infer_shape import Type

#: Longer vectors are data, not shapes.
_MOST_ELEMENTS = 16


class _Unknown(Exception):
    """A value depends on data, or on more than the names of extents tell."""


def _equal(a: Int, b: Int) -> bool:
    if extents.same(a, b) or known(a, b):
        return extents.same(a, b)
    if any(known(each) and each < 0 for each in (a, b)):
        return False
    raise _Unknown


def _larger(a: Int, b: Int) -> Int:
    """An extent of 0 wins over 1, as it must where this stands for broadcasting."""
    if known(a, b) or extents.same(a, b):
        return max(a, b) if known(a, b) else a
    if any(known(each) and each <= 1 for each in (a, b)):
        return b if known(a) else a
    raise _Unknown


def _is_less(a: Int, b: Int) -> bool:
    if known(a, b) or (known(b) and b <= 0):
        return known(a) and a < b
    raise _Unknown


def _times(a: Int, b: Int) -> Int:
    if not known(a, b) and any(known(each) and each < 0 for each in (a, b)):
        raise _Unknown
    return fold(a * b)


def _divide(a: Int, b: Int) -> Int:
    if not (known(b) and b > 0) or (known(a) and a < 0):
        raise _Unknown
    return quotient(a, b) if (exact := extents.divided([a], [b])) is None else exact


def _plus(a: Int, b: Int) -> Int:
    if not known(a, b) and any(known(each) and each < 0 for each in (a, b)):
        raise _Unknown
    return fold(a + b)


#: No rule here gives a dynamic value that could be negative.
_LANEWISE: dict[str, Callable[..., Any]] = {
    "add": _plus,
    "multiply": _times,
    "divide": _divide,
    "equal": _equal,
    "less": _is_less,
    "maximum": _larger,
    "where": lambda holds, yes, no: yes if holds else no,
}
_MOVES = (*vocabulary.RESHAPES, "copy", "concatenate", "ext.slice")


def _elements(node: Node) -> np.ndarray:
    """The elements of a small tensor of integers, as ints or expressions."""
    if not isinstance(node.type, Type) or node.dtype not in ("int32", "int64", "bool"):
        raise _Unknown
    if not known(*node.shape) or math.prod(node.shape) > _MOST_ELEMENTS:
        raise _Unknown
    if node.op == "constant":
        return np.array(node.value, object)
    result = np.empty(node.shape, object)
    if node.op == "shape_of":
        for axis, extent in enumerate(node.inputs[0].shape):
            result[axis] = extent
    elif node.op in _LANEWISE:
        inputs = [np.broadcast_to(_elements(each), node.shape) for each in node.inputs]
        for index in np.ndindex(node.shape):
            result[index] = _LANEWISE[node.op](*(each[index] for each in inputs))
    elif node.op in _MOVES:
        return np.reshape(
            vocabulary.VALUES[node.op](*map(_elements, node.inputs), **node.attributes), node.shape
        )
    elif node.op == "cast" and "bool" not in (node.dtype, node.inputs[0].dtype):
        return _elements(node.inputs[0])
    elif node.op == "take" and node.inputs[0].rank == 1 and node.inputs[1].value is not None:
        data, ids = _elements(node.inputs[0]), node.inputs[1].value
        if not ((ids >= 0) & (ids < len(data))).all():
            raise _Unknown
        return data[ids.ravel()].reshape(node.shape)
    else:
        raise _Unknown
    return result


def elements(node: Node) -> list[Int] | None:
    """The elements of `node` in a row; None unless each is a number or follows from extents."""
    try:
        return list(_elements(node).ravel())
    except _Unknown:
        return None


@rule("shape_of", "take", "cast", *_LANEWISE, *_MOVES)
def fold_known(node: Node) -> Node | None:
    """Static extents that are read from a shape with dynamic ones."""
    found = elements(node)
    return const(np.reshape(found, node.shape), node.dtype) if found and known(*found) else None


def _learn(node: Node, shape: Sequence[Int | None]) -> None:
    if not all(
        new is None or extents.same(old, new) for old, new in zip(node.shape, shape, strict=True)
    ):
        node.type = nodes.merged(node.type, node.type.with_shape(shape), node.pinned)


@rule("dyn.reshape")
def resolve_reshape(node: Node) -> Node | None:
    """A reshape to a computed shape."""
    data, shape = node.inputs[0], elements(node.inputs[1])
    if shape is None or any(known(n) and n < -1 for n in shape):
        return None
    if not node.attributes.get("allowzero"):
        shape = [data.shape[at] if known(n) and n == 0 else n for at, n in enumerate(shape)]
    for at in (at for at, n in enumerate(shape) if known(n) and n == -1):
        shape[at] = extents.divided(data.shape, shape[:at] + shape[at + 1 :])
    _learn(node, shape)
    return reshape(data, node.shape)


@rule("dyn.broadcast_to", "dyn.full", "dyn.ones", "dyn.zeros")
def resolve_fill(node: Node) -> Node | None:
    """These stay unless they change nothing, but their extents get their names."""
    if (shape := elements(node.inputs[-1])) is not None:
        _learn(node, shape)
    unchanged = node.op == "dyn.broadcast_to" and extents.same_shape(
        node.shape, node.inputs[0].shape
    )
    return node.inputs[0] if unchanged else None


@rule(*vocabulary.RESHAPES)
def merge_reshapes(node: Node) -> Node | None:
    """A reshape of a reshape, or into the same shape; and a -1 that Relay could not work out."""
    new = reshape(node.inputs[0], node.shape)
    if new is None or new.readers or new.inputs[0] is not node.inputs[0]:
        return new
    given = node.attributes.get("newshape", ())
    hidden = any(known(n, extent) and n == -1 for n, extent in zip(given, node.shape, strict=False))
    return new if hidden and len(given) == node.rank and not known(*node.inputs[0].shape) else None


@rule("ext.same_extent")
def drop_proven_check(node: Node) -> Node | None:
    """The extents have turned out to be equal."""
    (data, other), found = node.inputs, node.attributes
    return (
        data if extents.same(data.shape[found["axis"]], other.shape[found["other_axis"]]) else None
    )


RULES = (fold_known, resolve_reshape, resolve_fill, merge_reshapes, drop_proven_check)
