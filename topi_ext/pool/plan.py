"""A pool as its schedules see it: `outer` planes, pooled axes, and `inner` elements per cell.

NCHW is (N * C, H, W, 1), NHWC is (N, H, W, C) and NCHW8c is (N * C, H, W, 8), so that one family
of kernels serves every rank and layout.
"""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..builder.nest import Nest
from ..builder.views import View
from ..compat import Expr, tir
from ..reduce.reductions import ArgMax, Max, Mean, Norm, Reduction, lowest
from ..scalar import Int, known, product
from ..vectors import constant, convert, lanes_of, like, ramp, splat
from ..window import Axis, Slide, Window
from .compute import index_order, window_size


@dataclass(frozen=True)
class Plan:
    """The geometry of a pool over `data`, and what it computes."""

    data: View
    outer: Int
    axes: tuple[Axis, ...]
    inner: Int
    #: The first axis of the tensor that belongs to `axes`, to the last of them, and to `inner`.
    plane_axis: int
    row_axis: int
    inner_axis: int
    reduction: Reduction
    count_include_pad: bool = False
    divisor: int = 0
    #: For indices: the axes of the tensor that they count over.
    order: tuple[int, ...] = ()

    @classmethod
    def of(cls, data: View, window: Window, reduction: Reduction, **options: Any) -> "Plan":
        """Axes that are not really pooled join `outer` or `inner`, and whole axes merge."""
        shape = data.shape
        given = window.axes(shape)
        pooled = [at for at, axis in given.items() if not axis.is_identity] or [len(shape) - 1]
        first, last = min(pooled), max(pooled)
        axes: list[Axis] = []
        row_axis = first
        for at in range(first, last + 1):
            axis = given.get(at) or Slide(shape[at], shape[at], 1)
            if axes and axes[-1].is_whole and axis.is_whole:
                extent = product([axes[-1].extent, axis.extent])
                axes[-1] = Slide(extent, 1, extent)
            else:
                axes.append(axis)
                row_axis = at
        outer, inner = product(shape[:first]), product(shape[last + 1 :])
        return cls(data, outer, tuple(axes), inner, first, row_axis, last + 1, reduction, **options)

    def using(self, reduction: Reduction) -> "Plan":
        """The same pool, with another way to compute its reduction."""
        return dataclasses.replace(self, reduction=reduction)

    def as_line(self) -> "Plan | None":
        """The same pool along one axis, if its window slides down rows that it covers whole."""
        down, *others = self.axes
        if not (isinstance(down, Slide) and len(others) == 1 and others[0].is_whole):
            return None
        width = others[0].extent
        if down.dilation > 1 or not known(width):
            return None
        sizes = down.extent, down.kernel, down.stride, down.before, down.after
        extent, kernel, stride, before, after = (each * width for each in sizes)
        line = Slide(extent, down.outputs, kernel, stride, 1, before, after)
        return dataclasses.replace(self, axes=(line,), row_axis=self.plane_axis)

    def end_to_end(self) -> "Plan | None":
        """The same pool on all its rows as one, if each is a whole number of strides."""
        axis, *others = self.axes
        if others or self.order or not isinstance(axis, Slide) or axis.is_padded:
            return None
        if not known(self.outer, axis.extent, axis.outputs, axis.kernel) or axis.dilation > 1:
            return None
        if axis.kernel > axis.stride or axis.extent != axis.outputs * axis.stride:
            return None
        line = Slide(self.outer * axis.extent, self.outer * axis.outputs, axis.kernel, axis.stride)
        return dataclasses.replace(self, outer=1, axes=(line,), plane_axis=0, row_axis=0)

    @property
    def may_be_empty(self) -> bool:
        """Whether a window may miss the input altogether."""
        return any(axis.may_be_empty for axis in self.axes)

    def load(self, nest: Nest, position: Int, lanes: int) -> Expr:
        """The partial results of `lanes` input elements from `position` on."""
        where = ramp(nest.int32(position), lanes) if self.reduction.positional else None
        return self.reduction.enter(nest.keep, self.data.load(position, lanes), where)

    def count(self, axes: Sequence[Axis], outputs: Sequence[Int]) -> Int:
        """The factor of a window's divisor that `axes` give; 1 where nothing depends on it."""
        if self.divisor or not (self.reduction.counts or self._fills_empty):
            return 1
        pairs = zip(axes, outputs, strict=True)
        return product(axis.count(output, self.count_include_pad) for axis, output in pairs)

    def finisher(self, nest: Nest, count: Int, lanes: int) -> Callable[[Expr], Expr]:
        """Turns totals into results. `count` is one integer, or a kept int32 in each lane."""
        reduction = self.reduction
        if not known(count) and lanes_of(count) == 1:
            count = splat(nest.int32(count), lanes)
        scale = reduction.scale(self.divisor or count, lanes) if reduction.counts else None
        if scale is not None and not known(self.divisor or count):
            scale = nest.keep(scale)

        def finish(total: Expr) -> Expr:
            value = reduction.leave(nest.keep, total, scale)
            if self.order:
                return self._renumbered(nest, value)
            if self._fills_empty and (not known(count) or count == 0):
                floor = constant(lowest(reduction.source), reduction.source, lanes)
                return floor if known(count) else tir.Select(count > like(count, 0), value, floor)
            return value

        return finish

    @property
    def _fills_empty(self) -> bool:
        return self.may_be_empty and self.reduction.idempotent and not self.order

    def _renumbered(self, nest: Nest, offset: Expr) -> Expr:
        """The index that a position in the input stands for."""
        shape = self.data.shape
        if self.order == tuple(range(len(shape))):
            return offset
        offset = nest.keep(convert(offset, "int32"))

        def lanewise(value: Int) -> Expr:
            return splat(nest.int32(value), lanes_of(offset))

        index = like(offset, 0)
        for run in _consecutive(self.order):
            extent = lanewise(product(shape[at] for at in run))
            place = tir.Mod(tir.Div(offset, lanewise(product(shape[run[-1] + 1 :]))), extent)
            index = index * extent + place
        if self.may_be_empty:
            index = tir.Select(offset < like(offset, 0), offset, index)
        return convert(index, "int64")


def _consecutive(axes: Sequence[int]) -> list[list[int]]:
    runs: list[list[int]] = []
    for axis in axes:
        if runs and runs[-1][-1] == axis - 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs


def max_plan(data: View, *, window: Window) -> Plan:
    """The plan of `compute.max_pool`."""
    return Plan.of(data, window, Max(data.dtype))


def avg_plan(data: View, *, window: Window, count_include_pad: bool, divisor: int) -> Plan:
    """The plan of `compute.avg_pool`."""
    mean = Mean(data.dtype, window_size(window.axes(data.shape)))
    return Plan.of(data, window, mean, count_include_pad=count_include_pad, divisor=divisor)


def lp_plan(data: View, *, window: Window, p: float) -> Plan:
    """The plan of `compute.lp_pool`."""
    return Plan.of(data, window, Norm(data.dtype, p=p))


def indices_plan(data: View, *, window: Window, numbering: str, column_major: bool) -> Plan:
    """The plan of `compute.max_pool_indices`."""
    order = tuple(index_order(len(data.shape), window, numbering, column_major))
    return Plan.of(data, window, ArgMax(data.dtype), order=order)


def sum_fits(data: View, **_: object) -> bool:
    """Whether a plan can sum `data`. No type is wider than the 64-bit integers."""
    return data.dtype not in ("int64", "uint64")


def rank_fits(data: View, **_: object) -> bool:
    """Whether a plan can find indices in `data`: a value and its position share 64 bits."""
    return not data.dtype.endswith("64")
