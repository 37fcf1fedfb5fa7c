"""Slice, split and is_empty."""

from collections.abc import Sequence

from topi_ext import bounds, cpu, cuda, slicing
from topi_ext.scalar import Int, known

from .. import infer_shape
from ..infer_shape import Type, Values, require
from ..op import define_op

MAX_PARTS = 512


def _spares_rows(data: Type, *, axes: Sequence[int] | None, **_: object) -> bool:
    return axes is not None and all(axis % max(data.rank, 1) for axis in axes)


@define_op("ext.slice", fusion="inline", keeps_rows=_spares_rows)
def strided_slice(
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


strided_slice.implement(slicing.strided_slice, cpu=cpu.schedule_slice, cuda=cuda.schedule_slice)


@define_op("ext.dynamic_slice", fusion="none", keeps_rows=_spares_rows, known_as="slice")
def dynamic_slice(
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


dynamic_slice.implement(
    slicing.dynamic_slice, cpu=cpu.schedule_dynamic_slice, cuda=cuda.schedule_dynamic_slice
)


def _off_rows(data: Type, *, axis: int, **_: object) -> bool:
    return _spares_rows(data, axes=[axis])


def expect_parts(count: int) -> None:
    """A split may have `count` parts."""
    require(1 <= count <= MAX_PARTS, "gives 1 to {} parts, not {}", MAX_PARTS, count)


def splits_nothing(
    data: Type,
    *,
    axis: int,
    sections: int = 0,
    sizes: Sequence[int] = (),
    cuts: Sequence[int] = (),
    **_: object,
) -> bool:
    """Whether a valid split has one part, and no size that is left to check at run time."""
    if cuts or (len(sizes) or sections) != 1:
        return False
    return tuple(sizes) in ((), (-1,)) or known(data.shape[axis])


def _parts(data: Type, axis: int, sizes: Sequence[Int]) -> list[Type]:
    return [data.with_extent(axis, size) for size in sizes]


@define_op("ext.split", fusion="inline", keeps_rows=_off_rows)
def split(
    data: Type,
    *,
    axis: int = 0,
    sections: int = 0,
    uneven: bool = False,
    sizes: tuple[int, ...] = (),
    cuts: tuple[int, ...] = (),
) -> list[Type]:
    """Cut `data` along `axis`: into equal `sections`, into `sizes`, or in front of `cuts`.

    Parameters
    ----------
    data : (Tensor) Any dtype.
    """
    extent = data.shape[infer_shape.expect_axis(data, axis)]
    expect_parts(len(cuts) + 1 if cuts else len(sizes) or sections)
    if cuts:
        require(cuts[0] >= 0 and list(cuts) == sorted(cuts), "cuts {} must ascend from 0", cuts)
        return _parts(data, axis, bounds.sizes_between(extent, cuts))
    if sizes:
        return _parts(data, axis, bounds.listed_sizes(extent, sizes))
    return _parts(data, axis, bounds.equal_sizes(extent, sections, uneven))


@define_op("ext.dynamic_split", fusion="none", keeps_rows=_off_rows, known_as="split")
def dynamic_split(data: Type, sizes: Values, *, axis: int = 0, infer: bool = True) -> list[Type]:
    """A split whose sizes are known at run time.

    Parameters
    ----------
    data : (Tensor) Any dtype.
    sizes : (Tensor) One int32 or int64 per part. With `infer`, one may be -1.
    """
    extent = data.shape[infer_shape.expect_axis(data, axis)]
    listed = infer_shape.expect_list(sizes)
    expect_parts(len(listed))
    return _parts(data, axis, bounds.listed_sizes(extent, listed, infer))


for _op in (split, dynamic_split):
    _op.implement(slicing.split, cpu=cpu.schedule_split, cuda=cuda.schedule_split)


@define_op("ext.is_empty", fusion="none")
def is_empty(data: Type, *, keepdims: bool = False) -> Type:
    """Whether any extent of `data` is 0: a bool scalar, or of shape (1,) with `keepdims`.

    Parameters
    ----------
    data : (Tensor) Any dtype; only its shape is used.
    """
    return Type((1,) * keepdims, "bool")


is_empty.implement(slicing.is_empty)
