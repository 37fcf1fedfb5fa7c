"""Rewrite rules. Each takes a typed call, stock or ours, and gives its replacement or None."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from tvm import relay

from topi_ext import bounds
from topi_ext.bounds import FAR, Run
from topi_ext.checks import requirements_of
from topi_ext.scalar import known, product
from topi_ext.window import Axis, Slide, Window

from ..equivalents import global_window
from ..host import Expr
from ..infer_shape import FLOATS, MAX_ELEMENTS, NUMBERS, Type
from ..ops import pool, slicing
from .graph import op_name
from .stock import use_of
from .types import from_relay

#: A mean or max of fewer elements is better left to fuse with its producer.
_LEAST_REDUCED = 8
#: A pool of a pool pays only while the second window is small.
_MOST_SHARED_KERNEL = 7


def _data(call: relay.Call) -> Type:
    return from_relay(call.args[0].checked_type)


def _runs(expr: Expr) -> list[Run] | None:
    use = use_of(expr)
    if use is None or use[0] is not slicing.strided_slice:
        return None
    with requirements_of("slice"):
        return bounds.slice_runs(_data(expr).shape, **use[1])


def _axes(window: Window, data: Type) -> dict[int, Axis]:
    with requirements_of("pool"):
        return window.axes(data.shape)


def drop_identity(call: relay.Call) -> Expr | None:
    """A slice of everything, a pool of single cells, a split into one part."""
    use = use_of(call)
    if use is None:
        return None
    (op, attributes), source, data = use, call.args[0], _data(call)
    if op is slicing.strided_slice:
        return source if all(map(bounds.is_whole, _runs(call) or [], data.shape)) else None
    if op is slicing.split:
        return relay.Tuple([source]) if slicing.splits_nothing(data, **attributes) else None
    if op in (pool.max_pool, pool.avg_pool) and attributes.get("divisor", 0) <= 1:
        single = all(axis.is_identity for axis in _axes(attributes["window"], data).values())
        return source if single else None
    return None


def merge_slices(call: relay.Call) -> Expr | None:
    """A slice of a slice."""
    outer = _runs(call)
    inner = _runs(call.args[0]) if outer else None
    if not outer or not inner:
        return None
    merged = []
    shapes = zip(_data(call.args[0]).shape, _data(call).shape, strict=True)
    for axis, (first, second, (extent, middle)) in enumerate(
        zip(inner, outer, shapes, strict=True)
    ):
        if bounds.is_whole(first, extent) and bounds.is_whole(second, middle):
            continue
        start, step = first.start + second.start * first.step, first.step * second.step
        if not known(start, step, second.count):
            return None
        end = start + second.count * step
        merged.append(
            (start, -FAR if end < 0 else end, step, axis) if second.count else (0, 0, 1, axis)
        )
    starts, ends, steps, axes = (tuple(each[i] for each in merged) for i in range(4))
    return slicing.strided_slice(
        call.args[0].args[0], starts=starts, ends=ends, steps=steps, axes=axes
    )


def drop_split_concat(call: relay.Call) -> Expr | None:
    """The parts of a split, joined again as they were."""
    if op_name(call) != "concatenate":
        return None
    whole = call.args[0]
    if isinstance(whole, relay.Tuple):
        parts = list(whole.fields)
        if not parts or not all(isinstance(part, relay.TupleGetItem) for part in parts):
            return None
        whole = parts[0].tuple_value
        order = [part.index if part.tuple_value.same_as(whole) else -1 for part in parts]
        if order != list(range(len(whole.checked_type.fields))):
            return None
    use = use_of(whole)
    if use is None or use[0] is not slicing.split:
        return None
    data, axis = _data(whole), use[1]["axis"]
    same_axis = (int(call.attrs.axis) - axis) % data.rank == 0
    return whole.args[0] if same_axis and known(data.shape[axis]) else None


def use_global_pool(call: relay.Call) -> Expr | None:
    """A mean or max over all the spatial axes, with the channels first or last."""
    if op_name(call) not in ("mean", "max") or call.attrs.axis is None:
        return None
    data, is_mean = _data(call), call.op.name == "mean"
    if data.rank == 0 or data.dtype not in (FLOATS if is_mean else NUMBERS):
        return None
    axes = {int(axis) % data.rank for axis in call.attrs.axis}
    axes = set(range(data.rank)) - axes if call.attrs.exclude else axes
    window, cells = global_window(data.rank, axes), product(data.shape[axis] for axis in axes)
    too_large = product(size for size in data.shape if known(size)) > MAX_ELEMENTS
    if window is None or not known(cells) or cells < _LEAST_REDUCED or too_large:
        return None
    pooled = (pool.avg_pool if is_mean else pool.max_pool)(call.args[0], window=window)
    return pooled if call.attrs.keepdims else relay.squeeze(pooled, sorted(axes))


def fold_padding(call: relay.Call) -> Expr | None:
    """A constant pad in front of a pool, where the pool's own padding gives the same result."""
    use = use_of(call)
    if use is None or use[0] not in (pool.max_pool, pool.avg_pool):
        return None
    (op, attributes), pad, data = use, call.args[0], _data(call)
    window = attributes["window"]
    if op_name(pad) != "nn.pad" or pad.attrs.pad_mode != "constant":
        return None
    plain = window.kernel and not isinstance(window.padding, str)
    if not plain or not isinstance(pad.args[1], relay.Constant):
        return None
    widths = [[int(width) for width in pair] for pair in pad.attrs.pad_width]
    pooled = window.positions(data.rank)
    if np.min(widths) < 0 or any(any(pair) for at, pair in enumerate(widths) if at not in pooled):
        return None
    added = [widths[at][side] for side in (0, 1) for at in pooled]
    padding = tuple(int(each) for each in np.add(added, window.padding or 0))
    wider = dataclasses.replace(window, padding=padding)
    source, value = _data(pad), pad.args[1].data.numpy().item()
    if not all(known(source.shape[at]) and source.shape[at] > 0 for at in pooled):
        return None
    axes = _axes(wider, source)
    if any(axes[at].outputs != axis.outputs for at, axis in _axes(window, data).items()):
        return None
    if op is pool.avg_pool:
        counted = (
            attributes["count_include_pad"] or attributes["divisor"] or not any(window.padding)
        )
        exact = value == 0 and counted
        attributes = attributes | {"count_include_pad": True}
    else:
        least = -np.inf if data.dtype in FLOATS else np.iinfo(data.dtype).min
        least = 0 if op_name(pad.args[0]) == "nn.relu" else least
        exact = value <= least and not any(axis.may_be_empty for axis in axes.values())
    return op(pad.args[0], **attributes | {"window": wider}) if exact else None


def _radii(call: relay.Call) -> dict[int, int] | None:
    """By axis, how far a centred stride-1 max pool reaches; None for any other call."""
    use = use_of(call)
    if use is None or use[0] is not pool.max_pool or not use[1]["window"].kernel:
        return None
    radii = {}
    for at, axis in _axes(use[1]["window"], _data(call)).items():
        if not isinstance(axis, Slide) or (axis.stride, axis.dilation) != (1, 1):
            return None
        if not (axis.before == axis.after and axis.kernel == 2 * axis.before + 1):
            return None
        radii[at] = axis.before
    return radii


def share_max_pools(call: relay.Call, siblings: Sequence[relay.Call]) -> Expr | None:
    """A max pool, from the largest smaller one among the `siblings` that read the same input."""
    radii, use = _radii(call), use_of(call)
    if not radii or use is None:
        return None
    alike = [
        (tuple(theirs.values()), sibling)
        for sibling in siblings
        if (theirs := _radii(sibling)) and list(theirs) == list(radii)
    ]
    options = []
    for reach, sibling in alike:
        rest = tuple(a - b for a, b in zip(radii.values(), reach, strict=True))
        if any(reach) and min(rest) >= 0 and 0 < max(rest) <= _MOST_SHARED_KERNEL // 2:
            options.append((rest, sibling))
    if not options:
        return None
    rest, smaller = min(options, key=lambda option: sum(option[0]))
    for reach, sibling in alike:
        if reach == rest:  # a call just like another shares its compiled kernel
            return relay.Call(sibling.op, [smaller], sibling.attrs)
    window = Window(
        tuple(2 * r + 1 for r in rest), padding=rest * 2, layout=use[1]["window"].layout
    )
    return pool.max_pool(smaller, window=window)
