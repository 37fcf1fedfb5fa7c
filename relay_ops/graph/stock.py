"""Stock ops on nodes, called as Relay's functions are. An elementwise one goes by its name."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from topi_ext.scalar import Int

from . import nodes, vocabulary
from .nodes import Node, stock


def __getattr__(name: str) -> Callable[..., Node]:
    if name in vocabulary.REDUCTIONS:
        return lambda x, axis=None, keepdims=False: stock(name, x, axis=axis, keepdims=keepdims)
    if name not in vocabulary.ELEMENTWISE:
        raise AttributeError(f"the graph has no stock op {name}")
    return functools.partial(stock, name)


def const(value: Any, dtype: str | None = None) -> Node:
    """A constant. As in Relay, Python's numbers have 32 bits."""
    narrow = {"float64": "float32", "int64": "int32"}.get(np.asarray(value).dtype.name)
    return nodes.const(value, dtype or (None if hasattr(value, "dtype") else narrow))


def cast(x: Node, dtype: str) -> Node:
    """`x`, converted."""
    return x if x.dtype == dtype else stock("cast", x, dtype=dtype)


def reinterpret(x: Node, dtype: str) -> Node:
    """The bits of `x`, as another dtype of the same width."""
    return stock("reinterpret", x, dtype=dtype)


def reshape(x: Node, newshape: Sequence[Int]) -> Node:
    """`x` in another shape, in which 0 copies an extent and -1 takes the rest."""
    return stock("reshape", x, newshape=tuple(newshape), allowzero=False)


def expand_dims(x: Node, axis: int, count: int = 1) -> Node:
    """`x` with `count` more axes of extent 1."""
    return stock("expand_dims", x, axis=axis, num_newaxis=count) if count else x


def squeeze(x: Node, axes: Sequence[int]) -> Node:
    """`x` without some axes of extent 1."""
    return stock("squeeze", x, axis=tuple(axes)) if axes else x


def transpose(x: Node, axes: Sequence[int] | None = None) -> Node:
    """`x` with its axes in another order; by default the reverse."""
    return stock("transpose", x, axes=axes)


def broadcast_to(x: Node, shape: Sequence[Int]) -> Node:
    """`x`, repeated."""
    return stock("broadcast_to", x, shape=tuple(shape))


def concatenate(parts: Sequence[Node], axis: int) -> Node:
    """`parts`, end to end."""
    return stock("concatenate", *parts, axis=axis)


def take(x: Node, ids: Node, axis: int) -> Node:
    """The slices of `x` along `axis`. An index outside it takes the nearest."""
    return stock("take", x, ids, axis=axis, batch_dims=0, mode="clip")


def pad(x: Node, widths: Sequence[tuple[Int, Int]], value: Node) -> Node:
    """`x` with (before, after) more elements along each axis."""
    return stock("nn.pad", x, value, pad_width=tuple(map(tuple, widths)), pad_mode="constant")


def dense(x: Node, weight: Node) -> Node:
    """``x @ weight.T``"""
    return stock("nn.dense", x, weight)


def iota(count: Int) -> Node:
    """The int64 vector 0, 1, ... below `count`."""
    return stock("iota", count=count)
