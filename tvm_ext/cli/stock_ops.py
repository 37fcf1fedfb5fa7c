"""The stock Relay op that computes what one of the plugin's does: the baseline of ``run``."""

from collections.abc import Sequence
from typing import Any

import tvm
from tvm import relay

from relay_ops.host import Expr
from relay_ops.hosts.relay import attrs
from relay_ops.hosts.relay.types import fields_of, from_relay
from relay_ops.infer_shape import Type
from relay_ops.op import registered_ops
from relay_ops.ops.copy import views
from topi_ext.copy import bounds
from topi_ext.scalar import known
from topi_ext.window import Slide, Window

_ATTRIBUTE = "tvm_ext.stock_equivalent"


def with_stock_ops(mod: tvm.IRModule) -> tvm.IRModule:
    """`mod` with each of the plugin's ops replaced, wherever stock has one of the same type."""
    with tvm.transform.PassContext(opt_level=1):
        return relay.transform.Legalize(_ATTRIBUTE)(relay.transform.InferType()(mod))


def _pool(kind: str, data: Expr, shape: Sequence[int], window: Window, **more: Any) -> Expr | None:
    rank, layout = window.rank, window.layout_for(len(shape))
    if more.pop("divisor", 0) or len(shape) < rank + 2:
        return None
    if window.output_size == (1, 1):
        return getattr(relay.nn, f"global_{kind}_pool2d")(data, layout=layout)
    axes = list(window.axes(shape).values())
    if window.output_size:
        sizes = [axis.outputs for axis in axes]
        return getattr(relay.nn, f"adaptive_{kind}_pool{rank}d")(data, sizes, layout=layout)
    slides = [axis for axis in axes if isinstance(axis, Slide)]
    return getattr(relay.nn, f"{kind}_pool{rank}d")(
        data,
        window.kernel,
        strides=[each.stride for each in slides],
        dilation=[each.dilation for each in slides],
        padding=[each.before for each in slides] + [each.after for each in slides],
        layout=layout,
        ceil_mode=window.ceil_mode,
        **more,
    )


def _slice(data: Expr, shape: Sequence[int], **attributes: Any) -> Expr:
    runs = bounds.slice_runs(shape, **attributes)
    stops = [run.start + run.step * run.count for run in runs]
    ends = [stop if stop >= 0 else -size - 1 for stop, size in zip(stops, shape, strict=True)]
    return relay.strided_slice(data, [run.start for run in runs], ends, [run.step for run in runs])


def _split(data: Expr, parts: Sequence[Type], axis: int) -> Expr:
    cuts = [sum(part.shape[axis] for part in parts[:count]) for count in range(1, len(parts))]
    return relay.split(data, cuts or 1, axis).astuple()


def _equivalent(name: str, found: Any, data: Expr, types: Sequence[Any]) -> Expr | None:
    source, result = types
    shape, attributes = from_relay(source).shape, attrs.decode(registered_ops()[name], found)
    parts = [from_relay(each) for each in fields_of(result)]
    extents = [*shape, *(extent for part in parts for extent in part.shape)]
    if not (known(*extents) and all(extents)):  # stock mishandles dynamic and empty tensors
        return None
    if name == "ext.split":
        call = _split(data, parts, attributes["axis"])
    elif name == "ext.slice":
        call = _slice(data, shape, **attributes)
    else:
        call = _pool(name.removeprefix("ext.").removesuffix("_pool"), data, shape, **attributes)
    if call is None:
        return None
    alone = relay.Call(call.op, [relay.Var("data", source)], call.attrs)
    return call if tvm.ir.structural_equal(relay.transform.InferTypeLocal(alone), result) else None


def _register(name: str) -> None:
    relay.op.get(name).set_attr(
        _ATTRIBUTE, lambda found, args, types: _equivalent(name, found, args[0], types)
    )


for _name in ("ext.max_pool", "ext.avg_pool", "ext.slice", "ext.split"):
    _register(_name)
# These give their input, and stock goes without them: it drops a cast that changes nothing.
for _op in (views.output_op, views.same_extent_op):
    relay.op.get(_op.name).set_attr(
        _ATTRIBUTE, lambda found, args, types: relay.cast(args[0], types[0].dtype)
    )
