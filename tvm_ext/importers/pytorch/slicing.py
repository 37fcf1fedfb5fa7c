"""Slices and the kinds of split."""

import itertools
from collections.abc import Callable
from typing import Any

import relay_ops
from relay_ops.graph import extents
from relay_ops.graph.nodes import Node
from topi_ext.scalar import known

from ..tensors import vector
from .values import constants, integers


def _slice(x: Node, axis: int, start: Any, end: Any, step: Any = 1) -> Node:
    start, end = (None if each is None else vector(integers(each)) for each in (start, end))
    return relay_ops.slice(x, start, end, constants("slice", "step", step), [axis])


def _narrow(x: Node, axis: int, start: Any, length: Any) -> Node:
    (first, count), size = integers([start, length]), x.shape[axis]
    first = extents.select(extents.at_most(0, first), first, first + size)
    if known(first, count, size):
        return relay_ops.slice(x, first, first + count, axes=axis)
    # Unlike a slice, a split refuses a part that does not fit.
    return relay_ops.split(x, vector([first, count, -1]), axis)[1]


def _static_extent(op: str, x: Node, axis: int) -> int:
    if not known(size := x.shape[axis]):
        raise ValueError(f"from_pytorch: {op} needs a static extent along axis {axis}")
    return size


def _split_with_sizes(x: Node, sizes: Any, axis: int) -> list[Node]:
    return list(relay_ops.split(x, vector(integers(sizes)), axis))


def _split(x: Node, size: Any, axis: int) -> list[Node]:
    if isinstance(size, list):
        return _split_with_sizes(x, size, axis)
    total, (step,) = _static_extent("split", x, axis), constants("split", "the size", size)
    sizes = [min(step, total - start) for start in range(0, total, max(step, 1))]
    return _split_with_sizes(x, sizes or [0], axis)


def _chunk(x: Node, chunks: Any, axis: int) -> list[Node]:
    """Parts of the rounded-up size, so there may be fewer than asked for."""
    total, (count,) = _static_extent("chunk", x, axis), constants("chunk", "the count", chunks)
    return _split(x, -(-total // count), axis) if total else [x] * count


def _tensor_split(x: Node, sections: Any, axis: int) -> list[Node]:
    if isinstance(sections, list) or (isinstance(sections, Node) and sections.rank):
        cuts = [None, *integers(sections), None]  # as slices, they may be negative or descend
        return [_slice(x, axis, start, end) for start, end in itertools.pairwise(cuts)]
    (count,) = constants("tensor_split", "the count", sections)
    size, longer = divmod(_static_extent("tensor_split", x, axis), count)
    return _split_with_sizes(x, [size + (index < longer) for index in range(count)], axis)


OPS: dict[str, Callable[..., Any]] = {
    "slice": _slice,
    "narrow": _narrow,
    "narrow_copy": _narrow,
    "split": _split,
    "unsafe_split": _split,
    "split_with_sizes": _split_with_sizes,
    "unsafe_split_with_sizes": _split_with_sizes,
    "chunk": _chunk,
    "unsafe_chunk": _chunk,
    "tensor_split": _tensor_split,
    "vsplit": lambda x, sections: _tensor_split(x, sections, 0),
    "hsplit": lambda x, sections: _tensor_split(x, sections, min(x.rank - 1, 1)),
    "dsplit": lambda x, sections: _tensor_split(x, sections, 2),
}
