"""Slices, with bounds known now or at run time."""

from collections.abc import Sequence
from typing import Any

from topi_ext import layout as layouts
from topi_ext.builder.checks import requirements_of
from topi_ext.copy import bounds, compute, cpu, cuda
from topi_ext.scalar import known

from ... import host, infer_shape
from ...arguments import constant_or_expr, flag, integers, is_sequence
from ...host import Expr
from ...infer_shape import Type, Values
from ...nested import type_of
from ...op import define_op

#: An int or None, a list of them, or a vector known at run time.
Bounds = int | Sequence[int | None] | Expr | None


def spares_rows(data: Type, *, axes: Sequence[int] | None, **_: object) -> bool:
    """Whether `axes` leave the rows of `data` alone."""
    return axes is not None and all(axis % max(data.rank, 1) for axis in axes)


@define_op("ext.slice", fusion="inline", keeps_rows=spares_rows)
def slice_op(
    data: Type,
    *,
    starts: tuple[int, ...],
    ends: tuple[int, ...],
    steps: tuple[int, ...],
    axes: tuple[int, ...],
    onnx: bool = False,
) -> Type:
    """``data[start:end:step]`` along each of `axes`.

    Parameters
    ----------
    data : (Tensor) Any dtype.
    """
    runs = bounds.slice_runs(data.shape, starts, ends, steps, axes, onnx)
    return data.with_shape([run.count for run in runs])


slice_op.implement(compute.strided_slice, cpu=cpu.schedule_slice, cuda=cuda.schedule_slice)


@define_op("ext.dynamic_slice", fusion="none", keeps_rows=spares_rows, known_as="slice")
def dynamic_slice_op(
    data: Type,
    starts: Values,
    ends: Values,
    steps: Values,
    given_axes: Values,
    *,
    axes: tuple[int, ...] | None = None,
    onnx: bool = False,
) -> Type:
    """A slice whose bounds are known at run time.

    Parameters
    ----------
    data : (Tensor) Any dtype.
    starts, ends, steps : (Tensor) One int32 or int64 per sliced axis.
    given_axes : (Tensor) The sliced axes; ignored if the attribute `axes` gives them.
    """
    first, last, by, found = map(infer_shape.expect_list, (starts, ends, steps, given_axes))
    chosen = found if axes is None else axes
    runs = bounds.slice_runs(data.shape, first, last, by, chosen, onnx, starts.keep)
    return data.with_shape([run.count for run in runs])


dynamic_slice_op.implement(
    compute.dynamic_slice, cpu=cpu.schedule_dynamic_slice, cuda=cuda.schedule_dynamic_slice
)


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
    count = vector_length("slice", given)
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
        return dynamic_slice_op(
            data, *tensors, axes=given["axes"] if "axes" in fixed else None, onnx=onnx
        )
    attributes = {name: _clamped(value) for name, value in given.items()} | {"onnx": onnx}
    found = type_of("slice", data)
    if found is not None and takes_everything(found, **attributes):
        return data
    return slice_op(data, **attributes)


def takes_everything(data: Type, **attributes: Any) -> bool:
    """Whether a slice of `data` with these attributes provably is `data`."""
    with requirements_of("slice"):
        runs = bounds.slice_runs(data.shape, **attributes)
    return all(map(bounds.is_whole, runs, data.shape))


def _clamped(values: Sequence[int]) -> tuple[int, ...]:
    return tuple(max(min(value, bounds.FAR), -bounds.FAR) for value in values)


def vector_length(op: str, given: dict[str, Any]) -> int:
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


@slice_op.layout
def _follow(data: Type, old: str, new: str, **attributes: Any) -> dict[str, Any] | None:
    names = ("starts", "ends", "steps", "axes")
    with requirements_of("slice"):
        runs = bounds.slice_runs(data.shape, **attributes)
    moved = []
    for start, end, step, axis in zip(*map(attributes.__getitem__, names), strict=True):
        run, block = runs[axis], layouts.block_size(new, old[axis])
        if block > 1 and not bounds.is_whole(run, data.shape[axis]):
            if (
                not known(run.start, run.count)
                or step != 1
                or run.start % block
                or run.count % block
            ):
                return None
            start, end = run.start // block, (run.start + run.count) // block
        moved.append((start, end, step, layouts.axis_names(new).index(old[axis])))
    return {name: tuple(each[i] for each in moved) for i, name in enumerate(names)}
