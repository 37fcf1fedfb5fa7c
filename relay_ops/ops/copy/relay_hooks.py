"""How Relay's gradient and quantization passes go through slices and splits."""

from typing import Any

import numpy as np
from tvm import relay
from tvm.ir import TupleAffineType

from topi_ext.copy.bounds import slice_runs
from topi_ext.scalar import known, product

from ...host import Expr
from ...hosts.relay.affine import channel_axis, per_channel, picked
from ...hosts.relay.expressions import count_to
from ...hosts.relay.types import from_relay
from ...infer_shape import Type
from .empty import is_empty_op
from .slice import dynamic_slice_op, slice_op
from .split import dynamic_split_op, part_sizes, split_op

is_empty_op.gradient(lambda *_, **__: None)


@slice_op.gradient
def _slice_gradient(seed: Expr, result: Expr, data: Expr, **bounds: Any) -> Expr:
    """Zeros between the elements of `seed` and around them."""
    found = from_relay(data.checked_type)
    if not known(*found.shape):
        return _scattered(seed, result, data)
    runs, padding = slice_runs(found.shape, **bounds), []
    if any(run.count == 0 for run in runs):
        return relay.zeros_like(data)
    for axis, (run, extent) in enumerate(zip(runs, found.shape, strict=True)):
        first, last = sorted([run.start, run.start + (run.count - 1) * run.step])
        padding.append((first, extent - 1 - last))
        seed = relay.reverse(seed, axis) if run.step < 0 else seed
    return relay.nn.pad(relay.nn.dilate(seed, [abs(run.step) for run in runs]), padding)


@dynamic_slice_op.gradient
def _scattered(seed: Expr, result: Expr, data: Expr, *bounds: Expr, **_: Any) -> Expr:
    """The same slice of each element's position says where `seed` goes."""
    found = from_relay(data.checked_type)
    shape = found.shape if known(*found.shape) else relay.shape_of(data, "int64")
    positions = relay.reshape(count_to(relay.ndarray_size(data), product(found.shape)), shape)
    taken = relay.Call(result.op, [positions, *bounds], result.attrs)
    flat = [relay.reshape(each, [-1]) for each in (relay.zeros_like(data), taken, seed)]
    return relay.reshape(relay.scatter_elements(*flat), shape)


@split_op.gradient
@dynamic_split_op.gradient
def _split_gradient(seed: Expr, result: Expr, *__: Expr, axis: int, **_: Any) -> Expr:
    return relay.concatenate(relay.TupleWrapper(seed, len(result.checked_type.fields)), axis)


@slice_op.quantized
def _quantized_slice(call: Expr, data: Type, affine: Any, **bounds: Any) -> list[Any]:
    def cut(values: Expr) -> Expr:
        run = slice_runs(data.shape, **bounds)[affine.axis]
        return picked(values, run.start + run.step * np.arange(run.count))

    return [call, per_channel(affine, cut)]


@split_op.quantized
def _quantized_split(call: Expr, data: Type, affine: Any, **attributes: Any) -> list[Any]:
    axis = attributes["axis"] % data.rank
    sizes = part_sizes(data, **attributes)
    parts = [affine] * len(sizes)
    if axis == channel_axis(data, affine):
        channels = np.split(np.arange(data.shape[axis]), np.cumsum(sizes)[:-1])
        parts = [per_channel(affine, lambda values: picked(values, each)) for each in channels]
    return [call, TupleAffineType(parts)]
