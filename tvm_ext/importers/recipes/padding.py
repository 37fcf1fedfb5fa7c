"""Padding in every mode, by widths that may be negative or known only at run time."""

from collections.abc import Sequence

from tvm import relay

import relay_ops

from .. import integers, tensors
from ..integers import Extent, tensor_of, vector
from ..tensors import shape, static

MODES = ("constant", "reflect", "edge", "wrap")

Widths = Sequence[tuple[Extent, Extent]]


def pad(
    x: relay.Expr, widths: Widths, mode: str = "constant", value: relay.Expr | None = None
) -> relay.Expr:
    """`x` with (before, after) more elements along each axis. Negative widths cut.

    They cut before anything is repeated, but may reach into a constant border.
    """
    added = [(integers.maximum(a, 0), integers.maximum(b, 0)) for a, b in widths]
    moved = [at for at, pair in enumerate(added) if not static(*pair) or any(pair)]
    if mode == "constant":
        return _cropped(_bordered(x, added, value) if moved else x, widths)
    x = _cropped(x, widths)
    for at in moved:
        x = _repeated(x, at, *added[at], mode)
    return x


def _bordered(x: relay.Expr, widths: Widths, value: relay.Expr | None) -> relay.Expr:
    value = tensors.scalar(0, x) if value is None else tensors.reshape(value, [])
    tensors.expect_same_dtype(x, value)
    flat = [each for pair in widths for each in pair]
    if static(*flat):
        return relay.nn.pad(x, widths, value)
    padded = relay.nn.pad(x, relay.reshape(tensor_of(flat), [-1, 2]), value)
    return tensors.assume(padded, list(map(_longer, shape(x), widths)))


def _longer(extent: Extent, pair: tuple[Extent, Extent]) -> Extent:
    return integers.add(extent, integers.add(*pair))


def _cropped(x: relay.Expr, widths: Widths) -> relay.Expr:
    cut = [at for at, pair in enumerate(widths) if not static(*pair) or min(pair) < 0]
    if not cut:
        return x
    old = shape(x)
    starts = [integers.maximum(integers.subtract(0, widths[at][0]), 0) for at in cut]
    ends = [integers.add(old[at], integers.minimum(widths[at][1], 0)) for at in cut]
    fits = tensor_of(starts) <= tensor_of(ends)
    ends = tensors.guarded(tensor_of(ends), fits, "pad: more is cut off an axis than it holds")
    return relay_ops.slice(x, vector(starts), vector(tensors.elements(ends)), None, cut)


def _repeated(x: relay.Expr, axis: int, before: Extent, after: Extent, mode: str) -> relay.Expr:
    extent, zero, one = shape(x)[axis], tensor_of([0]), tensor_of([1])
    size = tensor_of([extent])
    size = tensors.guarded(size, size > zero, f"pad: the empty axis {axis} has nothing to repeat")
    places = tensors.count_to(_longer(extent, (before, after))) - tensor_of([before])
    if mode == "wrap":
        places = relay.floor_mod(places, size)
    elif mode == "reflect":
        period = relay.maximum(size + size - one - one, one)
        places = relay.floor_mod(places, period)
        places = relay.minimum(places, period - places)
    return relay.take(x, relay.minimum(relay.maximum(places, zero), size - one), axis)
