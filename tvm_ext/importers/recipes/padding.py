"""Padding in every mode, by widths that may be negative or known only at run time."""

from collections.abc import Sequence

import relay_ops
from relay_ops.graph import extents, stock
from relay_ops.graph.nodes import Node
from topi_ext.scalar import Int

from .. import tensors
from ..tensors import shape, static, tensor_of, vector

MODES = ("constant", "reflect", "edge", "wrap")

Widths = Sequence[tuple[Int, Int]]


def pad(x: Node, widths: Widths, mode: str = "constant", value: Node | None = None) -> Node:
    """`x` with (before, after) more elements along each axis. Negative widths cut.

    They cut before anything is repeated, but may reach into a constant border.
    """
    added = [(extents.maximum(a, 0), extents.maximum(b, 0)) for a, b in widths]
    moved = [at for at, pair in enumerate(added) if not static(*pair) or any(pair)]
    if mode == "constant":
        return _cropped(_bordered(x, added, value) if moved else x, widths)
    x = _cropped(x, widths)
    for at in moved:
        x = _repeated(x, at, *added[at], mode)
    return x


def _bordered(x: Node, widths: Widths, value: Node | None) -> Node:
    value = tensors.scalar(0, x) if value is None else tensors.reshape(value, [])
    tensors.expect_same_dtype(x, value)
    return stock.pad(x, widths, value)


def _cropped(x: Node, widths: Widths) -> Node:
    cut = [at for at, pair in enumerate(widths) if not static(*pair) or min(pair) < 0]
    if not cut:
        return x
    old = shape(x)
    starts = [extents.maximum(-widths[at][0], 0) for at in cut]
    ends = [old[at] + extents.minimum(widths[at][1], 0) for at in cut]
    fits = tensor_of(starts) <= tensor_of(ends)
    x = tensors.guarded(x, fits, "pad: more is cut off an axis than it holds")
    return relay_ops.slice(x, vector(starts), vector(ends), None, cut)


def _repeated(x: Node, axis: int, before: Int, after: Int, mode: str) -> Node:
    extent, zero, one = shape(x)[axis], tensor_of([0]), tensor_of([1])
    size = tensor_of([extent])
    x = tensors.guarded(x, size > zero, f"pad: the empty axis {axis} has nothing to repeat")
    places = tensors.count_to(extent + before + after) - tensor_of([before])
    if mode == "wrap":
        places = stock.floor_mod(places, stock.maximum(size, one))
    elif mode == "reflect":
        period = stock.maximum(size + size - one - one, one)
        places = stock.floor_mod(places, period)
        places = stock.minimum(places, period - places)
    return stock.take(x, places, axis)
