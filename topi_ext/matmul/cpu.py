"""The CPU schedule of a product whose right operand is no constant: it is packed panel by panel."""

from collections.abc import Sequence
from operator import mul
from typing import Any

from ..builder.lowering import loop_nest
from ..builder.nest import Array, Nest
from ..builder.scalar import (
    Int,
    ceil_div,
    estimate,
    evened,
    maximum,
    minimum,
    part_of,
    product,
    provably_equal,
    quotient,
    strides_of,
    unravel,
)
from ..builder.shuffles import transposed
from ..builder.vectors import shuffle
from ..builder.views import Output, View
from ..targets.cpu import Cpu
from . import vector
from .compute import broadcast, ordered
from .panels import Panels, choose_panels, is_paired, most_rows, tile_rows
from .tile import Finish, Operand, Panel, Store, multiply

#: With fewer rows in a block, packing a panel for it would show.
_LEAST_ROWS = 96
#: A matrix of fewer elements stays in registers, and packing it costs nothing.
_FEW = 256
#: Threads share the columns of a single row in pieces of at most so many.
_MOST_COLUMNS = 512


@loop_nest(lambda a, *_, **__: a.dtype == "float32", rows=(0, 4, 5, 6, 8))
def schedule(
    nest: Nest,
    cpu: Cpu,
    a: View,
    b: View,
    output: Output,
    *,
    a_axes: Sequence[int],
    b_axes: Sequence[int],
    rows: int,
    **_: Any,
) -> None:
    """An item of work is one panel of one block of rows of one matrix."""
    *batch, count, columns = output.shape
    left, right = ordered(a.shape, a_axes), ordered(b.shape, b_axes)
    a_steps, b_steps = ordered(strides_of(a.shape), a_axes), ordered(strides_of(b.shape), b_axes)
    if len(right) == 2 and not a_axes:  # all matrices of `a` are one
        batch, count, left = [], product([*batch, count]), left[-2:]
    depth, output = left[-1], output.within(len(output.shape) - 1)

    def starts(at: Sequence[Int]) -> list[Int]:
        """Of the two matrices at a place in the batch."""
        sides = (left, a_steps), (right, b_steps)
        return [nest.keep(sum(map(mul, broadcast(at, x[:-2]), steps))) for x, steps in sides]

    large = estimate(depth, _FEW) * estimate(columns, _FEW) >= _FEW
    if estimate(count, 0) == 1 and estimate(b_steps[-1], 0) == 1 < estimate(columns, 2) and large:
        nest.method("rows")
        piece = evened(columns, _MOST_COLUMNS)
        shape = [*batch, ceil_div(columns, piece)]
        for begin, end in cpu.share(nest, product(shape), 4 * depth * piece):
            for item in nest.range(begin, end):
                *at, part = map(nest.keep, unravel(item, shape))
                first = nest.keep(minimum(part * piece, columns - piece))
                a_start, b_start = starts(at)
                for column, value in vector.times(
                    nest,
                    cpu.lanes("float32"),
                    (depth, piece),
                    lambda k: a.load(a_start + k * a_steps[-1]),
                    lambda k, j, n: b.load(b_start + k * b_steps[-2] + first + j, n),
                ):
                    output.store(quotient(item, shape[-1]) * columns + first + column, value)
        return
    nest.method("tiles")
    block = evened(count, maximum(quotient(cpu.cache_bytes // 16, maximum(depth, 1)), _LEAST_ROWS))
    usual = choose_panels(cpu, columns, block)
    for fits in nest.branch(columns >= usual.lanes):
        panels = usual if fits else Panels(columns, 1, 1)
        wanted = min(rows, most_rows(cpu, panels.vectors))
        height = wanted or tile_rows(cpu, panels.vectors, block, depth)
        lies_packed = all(provably_equal(x, panels.width) for x in (columns, b_steps[-2])) and (
            panels.width == 1 or provably_equal(b_steps[-1], 1)
        )
        shape = [*batch, ceil_div(count, block), panels.count]
        cycles = quotient(product(output.shape) * depth, 2 * panels.lanes)
        for task, tasks in cpu.spread(nest, cycles):
            packed = nest.scratch(maximum(depth, 1) * panels.width, "float32", "panel")
            for item in nest.range(*map(nest.keep, part_of(product(shape), task, tasks))):
                *at, part, panel = map(nest.keep, unravel(item, shape))
                top = nest.keep(minimum(part * block, count - block))
                a_start, b_start = starts(at)
                target = nest.keep((quotient(item, product(shape[-2:])) * count + top) * columns)
                weights = Panel(b.array, b_start, depth, panels)
                if not lies_packed:
                    _pack(nest, cpu, b, b_start, b_steps[-2:], depth, panels, panel, packed)
                    weights = Panel(packed, 0, depth, panels)

                def store(row: Int) -> Store:
                    start = nest.keep(target + row * columns)
                    return lambda v, value: output.store(start + panels.column(panel, v), value)

                operand = Operand(
                    a.array,
                    lambda row: a_start + (top + row) * a_steps[-2],
                    depth,
                    step=a_steps[-1],
                )
                finish = Finish(store, short=output.epilogue is None)
                multiply(nest, cpu, [operand], block, height, weights, finish)


def _pack(
    nest: Nest,
    cpu: Cpu,
    b: View,
    start: Int,
    steps: Sequence[Int],
    depth: Int,
    panels: Panels,
    panel: Int,
    into: Array,
) -> None:
    down, across = (estimate(step, 0) == 1 for step in steps)
    lanes = panels.lanes
    if across:
        for k in nest.range(depth):
            row = start + k * steps[0]
            values = [b.load(row + panels.column(panel, v), lanes) for v in range(panels.vectors)]
            if is_paired(cpu, panels):  # a load that straddles two stores would wait for them
                values = [shuffle(values, range(panels.width))]
            for v, value in enumerate(values):
                nest.store(into, k * panels.width + v * lanes, value)
        return
    for v in nest.range(panels.vectors):
        first = nest.keep(start + panels.column(panel, v) * steps[1])
        for column, k, value in transposed(
            nest,
            lanes if down else 1,
            lanes,
            depth,
            lambda i, j, n: b.load(first + i * steps[1] + j * steps[0], n),
        ):
            nest.store(into, k * panels.width + v * lanes + column, value)
