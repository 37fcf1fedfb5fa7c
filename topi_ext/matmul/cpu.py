"""The CPU schedule of a product whose right operand is no constant, and so is not packed yet."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import mul
from typing import Any

import numpy as np

from ..builder.lowering import loop_nest
from ..builder.nest import Array, Nest
from ..builder.polynomials import fma
from ..builder.records import dealt, woven
from ..builder.shuffles import transposed
from ..builder.views import Output, View
from ..scalar import (
    Int,
    ceil_div,
    estimate,
    evened,
    known,
    maximum,
    minimum,
    part_of,
    product,
    provably_equal,
    quotient,
    strides_of,
    unravel,
)
from ..targets.cpu import Cpu
from ..vectors import constant, lanes_of, shuffle, splat
from . import vector
from .compute import broadcast, ordered
from .operands import Finish, Operand, Panel, Store
from .panels import Panels, beats_weaving, choose_panels, is_paired, most_rows, tile_rows
from .tile import multiply

#: With fewer rows in a block, packing a panel for it would show.
_LEAST_ROWS = 96
#: A matrix of fewer elements stays in registers, and packing it costs nothing.
_FEW = 256
#: Threads share the columns of a single row, or short rows, in pieces of at most so many.
_PIECE = 512
#: Rows are picked apart for a result of so few columns, each of which repays so many fields.
_FEW_COLUMNS, _FIELDS = 4, 8
#: Whole matrices are picked apart if no side fills a vector of so many lanes, and their stack does.
_NARROWEST = 4
#: So many vectors along the depth repay adding up the lanes of a dot product.
_DEEP = 16
#: From so many columns on, tiles beat dot products even where they fill only half a vector.
_WIDE = 8


@dataclass(frozen=True)
class _Side:
    """An operand, with its axes in the order of the product's."""

    view: View
    shape: Sequence[Int]
    steps: Sequence[Int]

    @classmethod
    def of(cls, view: View, axes: Sequence[int]) -> "_Side":
        return cls(view, ordered(view.shape, axes), ordered(strides_of(view.shape), axes))

    def start(self, at: Sequence[Int]) -> Int:
        """Of the matrix at a place in the batch."""
        return sum(map(mul, broadcast(at, self.shape[:-2]), self.steps))

    def is_stack(self, batch: Sequence[Int]) -> bool:
        """Whether each place in `batch` has a matrix of its own, and they lie end to end."""
        packed = strides_of([*batch, product(self.shape[-2:])])[:-1]
        given, wanted = [*self.shape[:-2], *self.steps[:-2]], [*batch, *packed]
        return len(given) == len(wanted) and all(map(provably_equal, given, wanted))

    def turned(self) -> "_Side":
        return _Side(self.view, *([*x[:-2], x[-1], x[-2]] for x in (self.shape, self.steps)))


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
    """Tiles, unless the matrices are too thin to fill them."""
    left, right, batch = _Side.of(a, a_axes), _Side.of(b, b_axes), output.shape[:-2]
    if len(right.shape) == 2 and not a_axes:  # all matrices of `a` are one
        batch, left = (), _Side(a, [product(a.shape[:-1]), a.shape[-1]], left.steps[-2:])
    if _are_tiny(left, right, batch):
        _by_matrices(nest, cpu, left, right, product(batch), output.within(0))
        return
    if _are_records(cpu, left, right):
        _by_records(nest, cpu, left, right, batch, output.within(len(batch)))
        return
    output = output.within(len(output.shape) - 1)
    if estimate(right.shape[-1], 0) == 1 == estimate(left.steps[-2], 0):  # as a row, it is wide
        left, right, output = right.turned(), left.turned(), output.within(len(batch))
    (count, depth), columns = left.shape[-2:], right.shape[-1]
    large = estimate(depth, _FEW) * estimate(columns, _FEW) >= _FEW
    if estimate(count, 0) == 1 == estimate(right.steps[-1], 0) < estimate(columns, 2) and large:
        _by_rows(nest, cpu, left, right, batch, output)
    else:
        _by_tiles(nest, cpu, left, right, batch, output, rows)


def _are_tiny(a: _Side, b: _Side, batch: Sequence[Int]) -> bool:
    """Whether both operands are stacks of matrices whose sides would fill no vector."""
    sides = [*a.shape[-2:], b.shape[-1]]
    if not (known(*sides) and a.is_stack(batch) and b.is_stack(batch)):
        return False
    return 0 < min(sides) <= max(sides) < _NARROWEST <= estimate(product(batch), _NARROWEST)


def _by_matrices(nest: Nest, cpu: Cpu, a: _Side, b: _Side, total: Int, output: Output) -> None:
    """`total` products of tiny matrices, as when transforms are chained: each lane takes one."""
    nest.method("matrices")
    (count, depth), columns = a.shape[-2:], b.shape[-1]
    sizes = count * depth, depth * columns
    for begin, end in cpu.share(nest, total, 4 * sum(sizes)):
        for at, lanes in nest.sweep(nest.keep(end - begin), cpu.lanes("float32")):
            left, right = (
                dealt(nest, each.view.load, (begin + at) * size, size, lanes, "float32")
                for each, size in zip((a, b), sizes, strict=True)
            )
            sums = []
            for i, j in np.ndindex(count, columns):
                value = constant(0, "float32", lanes)
                for k in range(depth):
                    x = left(i * a.steps[-2] + k * a.steps[-1])
                    value = fma(x, right(k * b.steps[-2] + j * b.steps[-1]), value)
                sums.append(nest.keep(value))
            for offset, value in woven(nest, sums):
                output.store((begin + at) * count * columns + offset, value)


def _are_records(cpu: Cpu, a: _Side, b: _Side) -> bool:
    """Whether the rows of `a` are short and lie end to end, and those of the result are shorter."""
    (count, depth), columns, steps = a.shape[-2:], b.shape[-1], a.steps[-2:]
    if not known(depth, columns, *steps) or list(steps) != [depth, 1]:
        return False
    if estimate(count, 0) > _PIECE and beats_weaving(cpu, depth, columns):
        return False
    many = estimate(count, _PIECE) >= max(columns**2, _FEW_COLUMNS)
    return many and columns <= _FEW_COLUMNS and 0 < depth < _FIELDS * columns


def _by_records(
    nest: Nest, cpu: Cpu, a: _Side, b: _Side, batch: Sequence[Int], output: Output
) -> None:
    """Short rows times a small matrix, as when points are moved: each lane takes a row."""
    nest.method("records")
    (count, depth), columns = a.shape[-2:], b.shape[-1]
    piece = evened(count, _PIECE)
    shape = [*batch, ceil_div(count, piece)]
    for begin, end in cpu.share(nest, product(shape), 4 * (depth + columns) * piece):
        for item in nest.range(begin, end):
            *at, part = map(nest.keep, unravel(item, shape))
            top = nest.keep(minimum(part * piece, count - piece))
            a_start, b_start = nest.keep(a.start(at) + top * depth), nest.keep(b.start(at))
            target = nest.keep((quotient(item, shape[-1]) * count + top) * columns)
            lines = (b_start + k * b.steps[-2] for k in range(depth))
            matrix = [
                [nest.keep(b.view.load(line + j * b.steps[-1])) for j in range(columns)]
                for line in lines
            ]
            for row, lanes in nest.sweep(piece, cpu.lanes("float32")):
                fields = dealt(nest, a.view.load, a_start + row * depth, depth, lanes, "float32")
                sums = [nest.variable(constant(0, "float32", lanes)) for _ in range(columns)]
                for k, factors in enumerate(matrix):
                    for total, factor in zip(sums, factors, strict=True):
                        total.set(fma(fields(k), splat(factor, lanes), total.value))
                for offset, value in woven(nest, [total.value for total in sums]):
                    output.store(target + row * columns + offset, value)


def _by_rows(
    nest: Nest, cpu: Cpu, a: _Side, b: _Side, batch: Sequence[Int], output: Output
) -> None:
    """One row, times a matrix that is read as it lies."""
    nest.method("rows")
    depth, columns = b.shape[-2:]
    piece = evened(columns, _PIECE)
    shape = [*batch, ceil_div(columns, piece)]
    for begin, end in cpu.share(nest, product(shape), 4 * depth * piece):
        for item in nest.range(begin, end):
            *at, part = map(nest.keep, unravel(item, shape))
            first = nest.keep(minimum(part * piece, columns - piece))
            a_start, b_start = nest.keep(a.start(at)), nest.keep(b.start(at))
            for column, value in vector.times(
                nest,
                cpu.lanes("float32"),
                (depth, piece),
                lambda k: a.view.load(a_start + k * a.steps[-1]),
                lambda k, j, n: b.view.load(b_start + k * b.steps[-2] + first + j, n),
            ):
                output.store(quotient(item, shape[-1]) * columns + first + column, value)


def _are_dots(cpu: Cpu, a: _Side, b: _Side) -> bool:
    """Whether the rows of `a` are long, and those of the result would fill no vector.

    The registers must hold the sums of two rows, or each weight is loaded for one use.
    """
    (depth, columns), lanes = b.shape[-2:], cpu.lanes("float32")
    if not known(depth, columns, a.steps[-1], *b.steps[-2:]) or a.steps[-1] != 1:
        return False
    dense = list(b.steps[-2:]) in ([columns, 1], [1, depth])
    few = 1 < columns < min(lanes, _WIDE) and most_rows(cpu, columns) > 1
    return dense and few and depth >= _DEEP * lanes


def _by_tiles(
    nest: Nest, cpu: Cpu, a: _Side, b: _Side, batch: Sequence[Int], output: Output, rows: int
) -> None:
    """An item of work is one panel of one block of rows of one matrix."""
    (count, depth), columns, dots = a.shape[-2:], b.shape[-1], _are_dots(cpu, a, b)
    nest.method("dots" if dots else "tiles")
    block = evened(count, maximum(quotient(cpu.cache_bytes // 16, maximum(depth, 1)), _LEAST_ROWS))
    usual = Panels(columns, 1, columns) if dots else choose_panels(cpu, columns, block)
    for fits in nest.branch(columns >= usual.lanes):
        panels = usual if fits else Panels(columns, 1, 1)
        wanted = min(rows, most_rows(cpu, panels.vectors))
        height = wanted or tile_rows(cpu, panels, block, depth)
        steps = [1, depth] if dots else [panels.width, 1][: panels.width]
        lies_packed = all(map(provably_equal, [columns, *b.steps[-2:]], [panels.width, *steps]))
        shape = [*batch, ceil_div(count, block), panels.count]
        lanes = cpu.lanes("float32") if dots else panels.lanes
        cycles = quotient(product(output.shape) * depth, 2 * lanes)
        for task, tasks in cpu.spread(nest, cycles):
            packed = nest.scratch(maximum(depth, 1) * panels.width, "float32", "panel")
            for item in nest.range(*map(nest.keep, part_of(product(shape), task, tasks))):
                *at, part, panel = map(nest.keep, unravel(item, shape))
                top = nest.keep(minimum(part * block, count - block))
                a_start, b_start = nest.keep(a.start(at)), nest.keep(b.start(at))
                target = nest.keep((quotient(item, product(shape[-2:])) * count + top) * columns)
                array, first = (b.view.array, b_start) if lies_packed else (packed, 0)
                weights = Panel(array, first, depth, panels, turned=dots)
                if dots and not lies_packed:
                    _turn(nest, cpu, b, b_start, packed)
                elif not lies_packed:
                    _pack(nest, cpu, b.view, b_start, b.steps[-2:], depth, panels, panel, packed)

                def store(row: Int) -> Store:
                    start = nest.keep(target + row * columns + panels.lanes)
                    return lambda v, value: output.store(
                        start + panels.column(panel, v) - lanes_of(value), value
                    )

                operand = Operand(
                    a.view.array,
                    lambda row: a_start + (top + row) * a.steps[-2],
                    depth,
                    step=a.steps[-1],
                )
                finish = Finish(store, short=output.epilogue is None, trims=True)
                multiply(nest, cpu, [operand], block, height, weights, finish)


def _turn(nest: Nest, cpu: Cpu, b: _Side, start: Int, into: Array) -> None:
    """Pack a matrix of a few columns, whose rows lie end to end, column by column."""
    depth, columns = b.shape[-2:]
    for k, lanes in nest.sweep(depth, cpu.lanes("float32")):
        column = dealt(nest, b.view.load, start + k * columns, columns, lanes, "float32")
        for j in range(columns):
            nest.store(into, j * depth + k, column(j))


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
