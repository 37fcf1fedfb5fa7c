"""The slice, split and is_empty functions."""

from collections.abc import Sequence
from typing import Any

from topi_ext import bounds
from topi_ext.checks import requirements_of
from topi_ext.scalar import known

from . import host
from .arguments import constant_or_expr, flag, integer, integers, is_sequence
from .host import Expr
from .infer_shape import Type
from .ops import slicing as ops
from .ragged import Ragged, type_of

#: An int or None, a list of them, or a vector known at run time.
Bounds = int | Sequence[int | None] | Expr | None


def slice(
    data: Expr,
    starts: Bounds,
    ends: Bounds,
    steps: Bounds = None,
    axes: Bounds = None,
    *,
    onnx: bool = False,
) -> Expr:
    """``data[start:end:step]`` along each of `axes`. A slice of everything returns `data` itself.

    Parameters
    ----------
    data : (Tensor) Any dtype. A ragged one keeps its offsets unless axis 0 is cut.
    starts, ends, steps : One per sliced axis, with Python's meaning; None is an open bound. Each
        may instead be an int32 or int64 vector that is known at run time.
    axes : The sliced axes, by default the first ones. May be such a vector too.
    onnx : Clamp as ONNX does: going backward from before the axis takes its first element.
    """
    make, onnx = host.current(), flag("slice", "onnx", onnx)
    given = dict(
        zip(
            ("starts", "ends", "steps", "axes"),
            map(constant_or_expr, (starts, ends, steps, axes)),
            strict=True,
        )
    )
    count = _count("slice", given)
    fixed = {name: value for name, value in given.items() if not make.is_expr(value)}
    if "axes" in fixed:
        given["axes"] = integers("slice", "axes", range(count) if axes is None else fixed["axes"])
    if "steps" in fixed:
        given["steps"] = integers("slice", "steps", fixed["steps"], count, none=1)
    for name, far in (("starts", -bounds.FAR), ("ends", bounds.FAR)):
        if name in fixed:
            given[name] = _closed(name, fixed[name], count, given["steps"], far)
    if len(fixed) < len(given):
        tensors = [
            value if make.is_expr(value) else make.const(_clamped(value), "int64")
            for value in given.values()
        ]
        return ops.dynamic_slice(
            data, *tensors, axes=given["axes"] if "axes" in fixed else None, onnx=onnx
        )
    attributes = {name: _clamped(value) for name, value in given.items()} | {"onnx": onnx}
    found = type_of("slice", data)
    if found is not None and takes_everything(found, **attributes):
        return data
    return ops.strided_slice(data, **attributes)


def takes_everything(data: Type, **attributes: Any) -> bool:
    """Whether a slice of `data` with these attributes provably is `data`."""
    with requirements_of("slice"):
        runs = bounds.slice_runs(data.shape, **attributes)
    return all(map(bounds.is_whole, runs, data.shape))


def _clamped(values: Sequence[int]) -> tuple[int, ...]:
    return tuple(max(min(value, bounds.FAR), -bounds.FAR) for value in values)


def _count(op: str, given: dict[str, Any]) -> int:
    """The length of the first of the `given` arguments that is a vector; 1 if none is."""
    for name, value in given.items():
        if host.current().is_expr(value):
            found = host.current().type_of(value)
            if found is not None and found.rank == 1 and known(found.shape[0]):
                return found.shape[0]
            raise ValueError(f"{op}: {name} must be a vector of static length")
        if is_sequence(value):
            return len(value)
    return 1


def _closed(name: str, values: Any, count: int, steps: Any, far: int) -> tuple[int, ...]:
    """Bounds with each None replaced by the far end in the direction of its step."""
    values = list(values) if is_sequence(values) else [values] * count
    if any(value is None for value in values):
        if host.current().is_expr(steps) or len(steps) != len(values):
            raise ValueError(f"slice: None in {name} needs one step per axis, known in advance")
        pairs = zip(values, steps, strict=True)
        values = [(far if step > 0 else -far) if value is None else value for value, step in pairs]
    return integers("slice", name, values)


def split(
    data: Expr, sections: int | Sequence[int] | Expr, axis: int = 0, *, uneven: bool = False
) -> Sequence[Expr]:
    """Cut `data` along `axis`. Parts may be empty.

    Parameters
    ----------
    data : (Tensor) Any dtype. If it is ragged, each part keeps its offsets unless `axis` is 0.
    sections : A number of equal parts, or the size of each, of which one may be -1. The sizes may
        be an int32 or int64 vector that is known at run time.
    uneven : Let a number of parts not divide the axis: the last ones are then short or empty.
    """
    make, axis = host.current(), integer("split", "axis", axis)
    sections, found = constant_or_expr(sections), type_of("split", data)
    uneven = flag("split", "uneven", uneven)
    if make.is_expr(sections):
        parts = ops.dynamic_split(data, sections, axis=axis)
        return (
            make.unpack(parts, _count("split", {"sizes": sections}))
            if make.is_expr(parts)
            else parts
        )
    if is_sequence(sections):
        attributes: dict[str, Any] = {"sizes": integers("split", "sizes", sections)}
    else:
        attributes = {"sections": integer("split", "sections", sections), "uneven": uneven}
    count = len(attributes["sizes"]) if "sizes" in attributes else attributes["sections"]
    with requirements_of("split"):
        ops.expect_parts(count)
    parts = ops.split(data, axis=axis, **attributes)
    if make.is_expr(parts):  # the type of the data is not known yet
        return make.unpack(parts, count)
    if found is not None and ops.splits_nothing(found, axis=axis, **attributes):
        return [data] if isinstance(data, Ragged) else make.pack([data])
    return parts


def is_empty(data: Expr, keepdims: bool = False) -> Expr:
    """Whether any extent of `data` is 0, as a bool that `relay.If` accepts. Constant if it can be.

    Parameters
    ----------
    data : (Tensor) Any dtype; of a ragged value, its rows.
    keepdims : Give shape (1,) instead of a scalar.
    """
    found, keepdims = type_of("is_empty", data), flag("is_empty", "keepdims", keepdims)
    if found is not None:
        empty = any(known(extent) and extent == 0 for extent in found.shape)
        if empty or known(*found.shape):
            return host.current().const([empty] if keepdims else empty, "bool")
    return ops.is_empty(data, keepdims=keepdims)
