"""New rows after those of a cache, which may have room for them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tvm import te

from ..builder.checks import DataCheck
from ..builder.lowering import loop_nest
from ..builder.nest import Nest
from ..builder.views import Output, View, storage_type
from ..compat import Expr, Tensor, tir
from ..scalar import (
    Bool,
    Int,
    all_of,
    as_expr,
    ceil_div,
    dims,
    equal,
    maximum,
    negate,
    part_of,
    product,
    quotient,
    ravel,
    te_shape,
    unravel,
    wide,
)
from ..targets.cpu import Cpu
from ..targets.gpu import Gpu
from ..targets.grid import alignment, widest
from ..vectors import bits_of, constant


@dataclass(frozen=True)
class Geometry:
    """The shapes of a cache and of its new rows. It had `kept` rows along `axis`."""

    past: Sequence[Int]
    new: Sequence[Int]
    axis: int
    column: int
    kept: Int
    #: How many rows of the result are defined.
    length: Int

    @classmethod
    def of(
        cls,
        past: Sequence[Int],
        new: Sequence[Int],
        places: Any,
        axis: int,
        column: int,
        kept: Int,
    ) -> "Geometry":
        """From a call: two shapes, a tensor, view or type of the places if any, and attributes."""
        kept = past[axis] if kept is None else wide(kept)
        count = new[axis if len(new) == len(past) else 1]
        return cls(
            past, new, axis, column, kept, kept + count if places is None else dims(places)[0]
        )

    @property
    def count(self) -> Int:
        """The new rows."""
        return self.new[self.axis if len(self.new) == len(self.past) else 1]

    def source(self, index: Sequence[Int]) -> list[Int]:
        """Where the new rows have the element that is at `index` among them."""
        if len(self.new) == len(self.past):
            return list(index)
        item, head, row, column = index
        return [item, row, self.column + head * self.past[3] + column]


def append(
    past: Tensor,
    new: Tensor,
    starts: Tensor | None,
    places: Tensor | None,
    *,
    axis: int,
    column: int,
    kept: Int,
    shapes: Sequence[Sequence[Int]],
    **_: Any,
) -> Tensor:
    """The past up to each item's start, the new rows, and then zeros."""
    found = Geometry.of(dims(past), dims(new), places, axis, column, kept)

    def element(*at: Expr) -> Expr:
        index = list(map(wide, at))
        row = index[axis] - (found.kept if starts is None else wide(starts(index[0])))
        fresh = new(*found.source([*index[:axis], row, *index[axis + 1 :]]))
        later = tir.if_then_else(
            as_expr(row < found.count, "bool"), fresh, constant(0, str(past.dtype))
        )
        return tir.if_then_else(as_expr(row < 0, "bool"), past(*at), later)

    return te.compute(te_shape(shapes[0]), element, name="append")


def check_starts(
    past: View,
    new: View,
    starts: View | None,
    places: View | None,
    *,
    axis: int,
    column: int,
    kept: Int,
    **_: Any,
) -> list[DataCheck]:
    """No gap lies before the new rows, and they fit."""
    if starts is None:
        return []
    found = Geometry.of(past.shape, new.shape, places, axis, column, kept)

    def fits(item: Int) -> Bool:
        start = wide(starts[item])
        return all_of(start >= 0, start <= found.kept, start + found.count <= found.length)

    return [
        DataCheck(starts.shape[0], fits, "a sequence's length does not fit the past and the total")
    ]


@loop_nest()
def schedule(
    nest: Nest,
    cpu: Cpu,
    past: View,
    new: View,
    starts: View | None,
    places: View | None,
    output: Output,
    *,
    axis: int,
    column: int,
    kept: Int,
    in_place: bool,
    **_: Any,
) -> None:
    """Threads share the planes. In place, the past is neither read nor written."""
    nest.method("in place" if in_place else "rows")
    found = Geometry.of(past.shape, new.shape, places, axis, column, kept)
    planes, width, lanes = past.shape[:axis], product(past.shape[axis + 1 :]), cpu.lanes(past.dtype)
    moves = not in_place or negate(equal(past.shape[axis], output.shape[axis]))
    traffic = (found.count + as_expr(moves) * found.kept) * width * (bits_of(past.dtype) // 4)
    end = found.length if in_place else output.shape[axis]
    for task, tasks in cpu.spread(nest, quotient(product(planes) * traffic, 16)):
        for plane in nest.range(*map(nest.keep, part_of(product(planes), task, tasks))):
            index = list(map(nest.keep, unravel(plane, planes)))
            start = found.kept if starts is None else nest.keep(wide(starts[index[0]]))
            source, into = (nest.keep(plane * x.shape[axis] * width) for x in (past, output))
            for __ in nest.when(moves):
                for at, size in nest.sweep(nest.keep(start * width), lanes):
                    output.store(into + at, past.load(source + at, size))
            for row in nest.range(found.count):
                first = found.source([*index, row, *[0] * (len(past.shape) - axis - 1)])
                first = nest.keep(ravel(first, new.shape))
                for at, size in nest.sweep(width, lanes):
                    output.store(into + (start + row) * width + at, new.load(first + at, size))
            rest = nest.keep((start + found.count) * width)
            for at, size in nest.sweep(nest.keep(end * width - rest), lanes):
                output.store(into + rest + at, constant(0, storage_type(past.dtype), size))


@loop_nest()
def schedule_cuda(
    nest: Nest, gpu: Gpu, *views: Any, axis: int, column: int, kept: Int, in_place: bool, **_: Any
) -> None:
    """A thread for each vector. In place there are threads for the new rows alone."""
    nest.method("in place" if in_place else "rows")
    past, new, starts, places, output = views
    found = Geometry.of(past.shape, new.shape, places, axis, column, kept)
    planes, width = past.shape[:axis], product(past.shape[axis + 1 :])
    lanes = alignment(
        widest(past.dtype), width, *([new.shape[2], column] * (len(new.shape) < len(past.shape)))
    )
    end = found.length if in_place else output.shape[axis]
    stays = in_place and equal(past.shape[axis], output.shape[axis])
    for is_kept in nest.branch(stays):
        for grid in gpu.grid(nest, [past, new, output]):
            rows = maximum(found.count, 1) if is_kept else end
            shape = [*planes, rows, quotient(width, lanes)]
            for (item,) in grid.items(product(shape)):
                *index, first, vector = grid.coordinates(item, shape)
                start = grid.index(found.kept if starts is None else wide(starts[index[0]]))
                plane, first = ravel(index, planes), first + start * is_kept
                # An item that is shorter than the longest has zeros after its new rows.
                for turn in grid.range(ceil_div(end - first, rows) if is_kept else 1):
                    row = grid.index(first + turn * rows)
                    at, old = ((plane * x.shape[axis] + row) * width for x in (output, past))
                    fresh = found.source([*index, row - start, *[0] * (len(past.shape) - axis - 1)])
                    for holds, view, source in (
                        (not is_kept and row < start, past, old),
                        (
                            all_of(row >= start, row < start + found.count),
                            new,
                            ravel(fresh, new.shape),
                        ),
                        (row >= start + found.count, None, 0),
                    ):
                        for __ in grid.when(holds):
                            values = [constant(0, storage_type(past.dtype))] * lanes
                            if view is not None:
                                values = grid.read(view, source + vector * lanes, lanes)
                            grid.write(output, at + vector * lanes, values)
