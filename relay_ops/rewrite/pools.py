"""Finding pools, and sparing them work."""

import dataclasses

import numpy as np

from topi_ext.builder.checks import requirements_of
from topi_ext.conv.costs import USUAL_EXTENT
from topi_ext.layout import channels_first, channels_last
from topi_ext.scalar import estimate, known, product
from topi_ext.window import Axis, Slide, Window

from ..graph.nodes import Node, stock
from ..graph.rewriting import rule
from ..infer_shape import FLOATS, MAX_ELEMENTS, NUMBERS
from ..ops.pool.windows import avg_pool_op, max_pool_op
from .roundings import is_rounded

#: A mean or max of fewer elements is better left to fuse with its producer.
_LEAST_REDUCED = 8
#: A pool of a pool pays only while the second window is small.
_MOST_SHARED_KERNEL = 7


def _axes(window: Window, data: Node) -> dict[int, Axis]:
    with requirements_of("pool"):
        return window.axes(data.shape)


@rule("mean", "max")
def find_global_pool(node: Node) -> Node | None:
    """A mean or max over just the spatial axes, with the channels first or last.

    The last axis alone is the width of a sequence model far more often than a signal's length.
    """
    (data,), axes, is_mean = node.inputs, node.attributes["axis"], node.op == "mean"
    if not 3 <= data.rank <= 5 or data.dtype not in (FLOATS if is_mean else NUMBERS):
        return None
    first = channels_first(data.rank, data.rank - 2)
    layouts = {tuple(range(1, data.rank - 1)): channels_last(data.rank - 2)}
    if data.rank > 3:
        layouts[tuple(range(2, data.rank))] = first
    cells = product(data.shape[axis] for axis in axes)
    if axes not in layouts or (known(cells) and cells < _LEAST_REDUCED):
        return None
    if product(filter(known, data.shape)) > MAX_ELEMENTS or not (known(cells) or data.rank > 3):
        return None
    window = Window(output_size=(1,) * len(axes), layout=layouts[axes])
    pooled = (avg_pool_op if is_mean else max_pool_op)(data, window=window)
    return pooled if node.attributes["keepdims"] else stock("squeeze", pooled, axis=axes)


@rule("ext.max_pool", "ext.avg_pool")
def drop_unit_pool(node: Node) -> Node | None:
    """A pool of single cells."""
    axes = _axes(node.attributes["window"], node.inputs[0]).values()
    single = node.attributes.get("divisor", 0) <= 1 and all(axis.is_identity for axis in axes)
    return node.inputs[0] if single else None


def is_static_pad(pad: Node) -> bool:
    """Whether the widths of a pad are known, and none cuts."""
    return all(known(n) and n >= 0 for pair in pad.attributes["pad_width"] for n in pair)


def widened(window: Window, pad: Node) -> Window | None:
    """`window` with the widths of a constant `pad` added to its padding, if that can be done."""
    if (
        pad.op != "nn.pad"
        or pad.attributes["pad_mode"] != "constant"
        or pad.inputs[1].number is None
    ):
        return None
    widths, moved = pad.attributes["pad_width"], window.positions(pad.rank)
    if not window.kernel or isinstance(window.padding, str) or not is_static_pad(pad):
        return None
    if any(any(pair) for at, pair in enumerate(widths) if at not in moved):
        return None
    added = [widths[at][side] for side in (0, 1) for at in moved]
    return dataclasses.replace(window, padding=tuple(np.add(added, window.padding or 0).tolist()))


@rule("ext.max_pool", "ext.avg_pool")
def fold_padding(node: Node) -> Node | None:
    """A constant pad in front of a pool, where the pool's own padding gives the same result."""
    (pad,), found, window = node.inputs, node.attributes, node.attributes["window"]
    if (wider := widened(window, pad)) is None:
        return None
    data, value = pad.inputs[0], pad.inputs[1].number
    if not all(known(data.shape[at]) and data.shape[at] > 0 for at in window.positions(data.rank)):
        return None
    axes = _axes(wider, data)
    if any(axes[at].outputs != axis.outputs for at, axis in _axes(window, pad).items()):
        return None
    if node.op == "ext.avg_pool":
        counted = found["count_include_pad"] or found["divisor"] or not any(window.padding)
        return (
            node.on(data, window=wider, count_include_pad=True) if value == 0 and counted else None
        )
    least = -np.inf if data.dtype in FLOATS else np.iinfo(data.dtype).min
    least = 0 if data.op == "nn.relu" else least
    exact = value <= least and not any(axis.may_be_empty for axis in axes.values())
    return node.on(data, window=wider) if exact else None


def _radii(node: Node) -> dict[int, int] | None:
    """By axis, how far a centred stride-1 max pool reaches; None for any other node."""
    if node.op != "ext.max_pool" or not node.attributes["window"].kernel:
        return None
    radii = {}
    for at, axis in _axes(node.attributes["window"], node.inputs[0]).items():
        if not isinstance(axis, Slide) or (axis.stride, axis.dilation) != (1, 1):
            return None
        if not (axis.before == axis.after and axis.kernel == 2 * axis.before + 1):
            return None
        radii[at] = axis.before
    return radii


@rule("ext.max_pool")
def share_max_pools(node: Node) -> Node | None:
    """A max pool, from the largest smaller one of the same input, or of a pool of that."""
    if not (radii := _radii(node)):
        return None
    alike, pending = [], [(each, (0,) * len(radii)) for each in node.inputs[0].readers]
    while pending:
        other, before = pending.pop()
        if other is not node and (theirs := _radii(other)) and list(theirs) == list(radii):
            reach = tuple(a + b for a, b in zip(before, theirs.values(), strict=True))
            alike.append((reach, other))
            pending += [(each, reach) for each in other.readers]
    options = []
    for reach, other in alike:
        rest = tuple(a - b for a, b in zip(radii.values(), reach, strict=True))
        if any(reach) and min(rest) >= 0 and 0 < max(rest) <= _MOST_SHARED_KERNEL // 2:
            options.append((rest, other))
    if not options:
        return None
    rest, smaller = min(options, key=lambda option: sum(option[0]))
    for reach, other in alike:
        if reach == rest and other.inputs == node.inputs:  # a like call shares its compiled kernel
            return other.on(smaller)
    layout = node.attributes["window"].layout
    kernel = tuple(2 * radius + 1 for radius in rest)
    return node.on(smaller, window=Window(kernel, padding=rest * 2, layout=layout))


@rule("ext.avg_pool")
def pool_before_mixing(node: Node) -> Node | None:
    """A mean that leaves fewer pixels comes before a convolution that only mixes their channels."""
    (mixed,), window = node.inputs, node.attributes["window"]
    if mixed.op != "ext.conv" or len(mixed.inputs) > 2 or len(mixed.readers) > 1:
        return None
    found, (data, weight) = mixed.attributes, mixed.inputs
    is_pointwise = {*found["kernel"], *found["strides"]} == {1} and set(found["padding"]) == {0}
    before, after = (
        product(estimate(n, USUAL_EXTENT) for n in x.shape[1:-1]) for x in (data, node)
    )
    shrinks = after < before or product(window.strides or (1,)) > 1
    is_last = window.layout == channels_last(data.rank - 2)
    suits = is_pointwise and shrinks and is_last and node.dtype == "float32"
    return mixed.on(node.on(data), weight) if suits and not is_rounded(node) else None
