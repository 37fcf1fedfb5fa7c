"""Stock Relax's pools, split and strided_slice, read as the plugin's ops with the same result."""

import functools
from collections.abc import Callable
from typing import Any

import tvm
from tvm import relax

from relay_ops.equivalents import Equivalent, global_window, pool_of
from relay_ops.host import Expr
from relay_ops.infer_shape import FLOATS, Type
from relay_ops.op import as_list
from relay_ops.ops import slicing
from relay_ops.slicing import takes_everything
from topi_ext.bounds import FAR
from topi_ext.scalar import Int, clamp, fold, known, provably_equal
from topi_ext.window import Window

from .blocks import op_name
from .kernel import Use
from .types import fields_of, from_relax, to_relax

#: None where no op of the plugin has the same result.
Reading = Equivalent | None


def _ints(values: Any) -> tuple[Int, ...]:
    return tuple(map(fold, values))


def _windowed(kind: str, call: Expr, data: Type) -> Reading:
    found = call.attrs
    steps = map(_ints, (found.pool_size, found.strides, found.padding, found.dilation))
    kernel, strides, padding, dilation = steps
    window = Window(kernel, strides, padding, dilation, found.ceil_mode, layout=str(found.layout))
    same = found.out_layout == found.layout
    return pool_of(kind, window, found.count_include_pad) if same else None


def _adaptive(rank: int, call: Expr, data: Type) -> Reading:
    found = call.attrs
    sizes = (-1,) * rank if found.output_size is None else _ints(found.output_size)
    window = Window(output_size=sizes, layout=str(found.layout))
    return pool_of("avg", window) if found.out_layout == found.layout else None


def _global(kind: str, call: Expr, data: Type) -> Reading:
    """A reduction over exactly the spatial axes, with the channels first or last."""
    if call.attrs.axis is None or data.dtype not in FLOATS:
        return None
    window = global_window(data.rank, _ints(call.attrs.axis))
    return pool_of(kind, window) if window else None


def _split(call: Expr, data: Type) -> Reading:
    where = fold(call.attrs.indices_or_sections)
    chosen = {"sections": where, "uneven": True} if known(where) else {"cuts": _ints(where)}
    return slicing.split, slicing.split.attributes | chosen | {"axis": call.attrs.axis}


def _strided_slice(call: Expr, data: Type) -> Reading:
    if not all(isinstance(each, relax.Tuple) for each in call.args[1:]):
        return None
    axes, starts, ends, *given = (_ints(each.fields) for each in call.args[1:])
    steps = given[0] if given else (1,) * len(axes)
    ends = tuple(
        FAR if known(step) and step > 0 and provably_equal(end, data.shape[axis]) else end
        for axis, end, step in zip(axes, ends, steps, strict=True)
    )
    bounds = {"starts": starts, "ends": ends, "steps": steps}
    near = {name: tuple(clamp(v, -FAR, FAR) for v in each) for name, each in bounds.items()}
    return slicing.strided_slice, near | {"axes": axes, "onnx": False}


_READERS: dict[str, Callable[[Expr, Type], Reading]] = {
    "relax.split": _split,
    "relax.strided_slice": _strided_slice,
    "relax.mean": functools.partial(_global, "avg"),
    "relax.max": functools.partial(_global, "max"),
}
for _rank in (1, 2, 3):
    _READERS[f"relax.nn.adaptive_avg_pool{_rank}d"] = functools.partial(_adaptive, _rank)
    for _kind in ("max", "avg"):
        _READERS[f"relax.nn.{_kind}_pool{_rank}d"] = functools.partial(_windowed, _kind)


def is_readable(call: Expr) -> bool:
    """Whether `call` is of a stock op that `use_of` knows. Constants are left to FoldConstant."""
    return op_name(call) in _READERS and not isinstance(call.args[0], tvm.ir.GenericConst)


def use_of(call: Expr, data: Type) -> Use | None:
    """The plugin's form of a stock call on `data`; None unless it has Relax's own shapes.

    A reduction without ``keepdims`` keeps its unit axes all the same, for the caller to drop.
    """
    reading = _READERS[op_name(call)](call, data)
    if reading is None:
        return None
    op, attributes = reading
    try:
        ours = as_list(op.infer([data], attributes)[0])
    except (ValueError, TypeError):
        return None
    if not getattr(call.attrs, "keepdims", True):
        return Use(op, call.args[:1], attributes, to_relax(ours[0], call.ty.vdevice))
    for mine, theirs in zip(ours, map(from_relax, fields_of(call.ty)), strict=True):
        pairs = zip(mine.shape, theirs.shape, strict=True) if theirs else None
        if pairs is None or any(known(a, b) and a != b for a, b in pairs):
            return None
    return Use(op, call.args[:1], attributes, call.ty)


def is_identity(use: Use, data: Type) -> bool:
    """Whether `use` provably gives back its input."""
    if use.op is slicing.split:
        return isinstance(use.type, relax.TensorType)  # Relax makes no tuple of one part
    return use.op is slicing.strided_slice and takes_everything(data, **use.attributes)
