"""The computes that move elements and change none: slice, split, concat and transpose."""

import itertools
from collections.abc import Sequence

from tvm import te

from ..builder.checks import requirements_of
from ..compat import Expr, Tensor, tir
from ..scalar import Int, Keep, any_of, as_expr, dims, equal, inline, te_shape, wide
from .bounds import Run, slice_runs

Shape = Sequence[Int]


def _take(data: Tensor, runs: Sequence[Run], name: str) -> Tensor:
    def element(*index: Expr) -> Expr:
        return data(*(run.start + i * run.step for run, i in zip(runs, index, strict=True)))

    return te.compute(te_shape(run.count for run in runs), element, name=name, tag="injective")


def strided_slice(
    data: Tensor,
    *,
    starts: Sequence[int],
    ends: Sequence[int],
    steps: Sequence[int],
    axes: Sequence[int],
    onnx: bool = False,
) -> Tensor:
    """``data[start:end:step]`` along each of `axes`."""
    return _take(data, slice_runs(dims(data), starts, ends, steps, axes, onnx), "slice")


def sized_runs(
    shape: Shape,
    bounds: Sequence[Tensor],
    axes: Sequence[int] | None,
    onnx: bool,
    result: Shape,
    keep: Keep = inline,
) -> list[Run]:
    """The runs of a slice whose `bounds` are tensors: starts, ends, steps and, last, the axes.

    The shape function has checked them, and has counted the `result`.
    """
    count = int(bounds[0].shape[0])
    starts, ends, steps, found = ([wide(values[i]) for i in range(count)] for values in bounds)
    with requirements_of("slice"):
        runs = slice_runs(shape, starts, ends, steps, found if axes is None else axes, onnx, keep)
    return [Run(run.start, run.step, size) for run, size in zip(runs, result, strict=True)]


def dynamic_slice(
    data: Tensor, *bounds: Tensor, axes: Sequence[int] | None, onnx: bool, shapes: Sequence[Shape]
) -> Tensor:
    """A slice with bounds given at run time."""
    return _take(data, sized_runs(dims(data), bounds, axes, onnx, shapes[0]), "slice")


def split(
    data: Tensor, *_: Tensor, axis: int, shapes: Sequence[Shape], **__: object
) -> list[Tensor]:
    """`data` cut along `axis` into parts of the given `shapes`."""
    parts: list[Tensor] = []
    start = 0
    for shape in shapes:
        runs = [Run(0, 1, size) for size in shape]
        runs[axis] = Run(start, 1, shape[axis])
        parts.append(_take(data, runs, f"part{len(parts)}"))
        start = start + shape[axis]
    return parts


def is_empty(data: Tensor, *, keepdims: bool = False) -> Tensor:
    """Whether any extent of `data` is 0."""
    empty = as_expr(any_of(*(equal(extent, 0) for extent in dims(data))), "bool")
    return te.compute((1,) * keepdims, lambda *_: empty, name="is_empty")


def identity(data: Tensor, *_: Tensor, **__: object) -> Tensor:
    """The elements of `data`."""
    return te.compute(data.shape, lambda *index: data(*index), name="copy", tag="elemwise")


def transpose(data: Tensor, *, axes: Sequence[int]) -> Tensor:
    """`data` with its axes in the order `axes`."""

    def element(*index: Expr) -> Expr:
        return data(*(index[axes.index(axis)] for axis in range(len(axes))))

    return te.compute([data.shape[axis] for axis in axes], element, "transpose", "injective")


def concat(*parts: Tensor, axis: int, shapes: Sequence[Shape]) -> Tensor:
    """`parts`, one after the other along `axis`."""
    starts = [0, *itertools.accumulate(dims(part)[axis] for part in parts)]

    def element(*index: Expr) -> Expr:
        at, value = wide(index[axis]), None
        for part, start, end in reversed(list(zip(parts, starts, starts[1:], strict=False))):
            load = part(*index[:axis], at - start, *index[axis + 1 :])
            value = load if value is None else tir.if_then_else(at < end, load, value)
        return value

    return te.compute(te_shape(shapes[0]), element, name="concat")
