"""Splits, with sizes known now or at run time."""

from collections.abc import Sequence
from typing import Any

from topi_ext import layout as layouts
from topi_ext.builder.checks import requirements_of
from topi_ext.copy import bounds, compute, cpu, cuda
from topi_ext.scalar import Int, known

from ... import host, infer_shape
from ...arguments import constant_or_expr, flag, integer, integers, is_sequence
from ...host import Expr
from ...infer_shape import Type, Values, require
from ...nested import type_of
from ...op import as_list, define_op
from ...ragged import Ragged
from .slice import spares_rows, vector_length

MAX_PARTS = 512


def _off_rows(data: Type, *, axis: int, **_: object) -> bool:
    return spares_rows(data, axes=[axis])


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
def split_op(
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
def dynamic_split_op(data: Type, sizes: Values, *, axis: int = 0, infer: bool = True) -> list[Type]:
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


for _op in (split_op, dynamic_split_op):
    _op.implement(compute.split, cpu=cpu.schedule_split, cuda=cuda.schedule_split)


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
        parts = dynamic_split_op(data, sections, axis=axis)
        return (
            make.unpack(parts, vector_length("split", {"sizes": sections}))
            if make.is_expr(parts)
            else parts
        )
    if is_sequence(sections):
        attributes: dict[str, Any] = {"sizes": integers("split", "sizes", sections)}
    else:
        attributes = {"sections": integer("split", "sections", sections), "uneven": uneven}
    count = len(attributes["sizes"]) if "sizes" in attributes else attributes["sections"]
    with requirements_of("split"):
        expect_parts(count)
    parts = split_op(data, axis=axis, **attributes)
    if make.is_expr(parts):  # the type of the data is not known yet
        return make.unpack(parts, count)
    if found is not None and splits_nothing(found, axis=axis, **attributes):
        return [data] if isinstance(data, Ragged) else make.pack([data])
    return parts


def part_sizes(data: Type, **attributes: Any) -> list[Int]:
    """The extent of each part of a split."""
    parts = as_list(split_op.infer([data], attributes)[0])
    return [part.shape[attributes["axis"]] for part in parts]


@split_op.layout
def _follow(data: Type, old: str, new: str, **attributes: Any) -> dict[str, Any] | None:
    letter = old[attributes["axis"]]
    block, axis = layouts.block_size(new, letter), layouts.axis_names(new).index(letter)
    if block == 1:
        return {"axis": axis}
    sizes = part_sizes(data, **attributes)
    if not known(*sizes) or any(size % block for size in sizes):
        return None
    return split_op.attributes | {"axis": axis, "sizes": tuple(size // block for size in sizes)}
