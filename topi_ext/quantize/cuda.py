"""The CUDA schedules of quantized products."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

from ..builder.lowering import loop_nest
from ..builder.nest import Nest
from ..builder.views import Output, View
from ..compat import Expr, tir
from ..conv.cuda import reader
from ..conv.layers import Layer
from ..matmul.cuda.operands import Operand, Product, matrices
from ..matmul.cuda.tiles import SIDES, multiply
from ..matmul.formats import field_less
from ..reduce.reductions import working_type
from ..scalar import Int, as_expr, ceil_div, equal, estimate, inline, known, minimum, product
from ..targets import ptx
from ..targets.gpu import BUSY_THREADS, Gpu
from ..targets.grid import WARP, Grid, alignment
from ..targets.warps import Team, team_size
from ..vectors import constant, convert
from ..window import Window
from . import blocks

#: The outputs of a team, which share the loads of a lone row.
_OUTPUTS = 4


def _centred(grid: Grid, operand: Operand, zeros: View) -> Operand:
    """`operand`, less the zero point of each line or the one of all."""

    def zero(batch: Int, line: Int) -> Expr:
        at = batch * operand.extent + line if zeros.shape else 0
        return grid.keep(convert(zeros.load(at), "int32"))

    return dataclasses.replace(operand, zero=zero)


@loop_nest(rows=SIDES, columns=SIDES)
def integer_matmul(nest: Nest, gpu: Gpu, *views: Any, rows: int, columns: int) -> None:
    """With one matrix `b`, the batch of `a` is just more rows."""
    a, b, a_zero, b_zero, output = views
    (depth, width), batches = b.shape[-2:], product(b.shape[:-2])
    height = product(a.shape[len(b.shape) - 2 : -1])
    for grid in gpu.grid(nest, views):

        def store(batch: Int, row: Int, column: Int, sums: Sequence[Expr]) -> None:
            grid.write(output, (batch * height + row) * width + column, sums)

        left = matrices(grid, a, [batches, height, depth], [height * depth, depth, 1], [batches])
        right = matrices(grid, b, [batches, width, depth], [depth * width, 1, width], [batches])
        left, right = _centred(grid, left, a_zero), _centred(grid, right, b_zero)
        multiply(grid, Product(batches, left, right, depth, store), rows, columns)


@loop_nest(lambda _, weight, *__, **___: known(*weight.shape), rows=SIDES, columns=SIDES)
def integer_conv(
    nest: Nest, gpu: Gpu, *views: Any, window: Window, groups: int, rows: int, columns: int
) -> None:
    """Channels first, so the rows are filters and the columns pixels."""
    data, weight, data_zero, weight_zero, output = views
    (filters, inputs, *_), (_, channels, *extents) = weight.shape, data.shape
    geometry = window.kernel, window.strides, window.padding, window.dilation
    layer, area = Layer("direct", channels, filters, *geometry, groups), product(output.shape[2:])
    height, depth = filters // groups, inputs * layer.taps
    for grid in gpu.grid(nest, views):

        def open_pixel(group: Int, pixel: Int, _: int) -> Callable[[Int], list[Expr]]:
            locate = reader(grid, layer, extents, pixel)
            zero = grid.keep(convert(data_zero.load(0), "int32"))

            def load(at: Int) -> list[Expr]:
                channel, tap = grid.coordinates(at, [inputs, layer.taps])
                image, cell, inside = locate(tap)
                plane = image * channels + group * inputs + channel
                (value,) = grid.read(data, plane * product(extents) + cell)
                return [tir.Select(as_expr(inside, "bool"), convert(value, "int32"), zero)]

            return load

        def store(group: Int, row: Int, pixel: Int, sums: Sequence[Expr]) -> None:
            for lane, total in enumerate(sums):
                image, cell = grid.coordinates(pixel + lane, [1, area])
                grid.write(output, (image * filters + group * height + row) * area + cell, [total])

        left = matrices(grid, weight, [groups, height, depth], [height * depth, depth, 1], [groups])
        right = Operand(data.shape[0] * area, data.dtype, False, 1, open_pixel)
        left, right = _centred(grid, left, weight_zero), _centred(grid, right, data_zero)
        multiply(grid, Product(groups, left, right, depth, store), rows, columns)


@dataclasses.dataclass(frozen=True)
class _Blocks:
    """Narrow weights, which are read a word at a time if their rows and blocks allow."""

    grid: Grid
    weight: View
    scales: View
    zeros: View | None
    bits: int
    block_size: int
    depth: Int

    @property
    def lanes(self) -> int:
        """How many weights one load gives."""
        each = 32 // self.bits
        whole = alignment(each, self.depth, self.block_size, self.weight.shape[1] * 8 // self.bits)
        return each if whole == each else 1

    def steps(self, line: Int, at: Int, count: int) -> tuple[list[Expr], Expr]:
        """`count` weights from depth `at` on: their steps from zero, and the size of a step."""
        grid, dtype, bits = self.grid, working_type(self.scales.dtype), self.bits
        if self.lanes == 1:
            given = self.weight, self.scales, self.zeros
            return [blocks.real(*given, line, at, bits, self.block_size)], constant(1, dtype)
        line, at = as_expr(line, "int32"), as_expr(at, "int32")
        block = grid.int32(line * self.scales.shape[1] + at // self.block_size)
        word = ptx.word(
            grid, self.weight.array, line * (self.weight.shape[1] // 4) + at // self.lanes
        )
        word >>= convert(as_expr(at % self.lanes * bits), "uint32")
        zero = constant(2 ** (bits - 1), "float32")
        if self.zeros is not None:
            zero = grid.keep(convert(self.zeros.load(block), "float32"))
        fields = (field_less(inline, word, each * bits, bits, zero) for each in range(count))
        values = [convert(each, dtype) for each in fields]
        return values, grid.keep(convert(self.scales.load(block), dtype))

    def operand(self) -> Operand:
        """For a tile."""

        def load(line: Int, at: Int, count: int) -> list[Expr]:
            steps, scale = self.steps(line, at, count)
            return [each * scale for each in steps]

        def open_line(_: Int, line: Int, count: int) -> Callable[[Int], list[Expr]]:
            return lambda at: load(line, at, count)

        return Operand(self.weight.shape[0], self.scales.dtype, True, self.lanes, open_line)

    def times_row(self, data: View, store: Callable[[Int, Expr], None]) -> None:
        """A team streams a few rows of weights, and neighbouring threads neighbouring words."""
        grid, lanes, width = self.grid, self.lanes, self.weight.shape[0]
        grid.method("teams")
        teams, dtype = ceil_div(width, _OUTPUTS), working_type(data.dtype)
        most = min(2 * BUSY_THREADS // estimate(teams, 1024), grid.threads)
        size = max(team_size(estimate(self.depth, 1024) // lanes, 4, max(most, 1)), WARP)
        for number, team in Team.launch(grid, teams, size):
            lines = [grid.index(minimum(number * _OUTPUTS + i, width - 1)) for i in range(_OUTPUTS)]
            totals = [grid.variable(constant(0, dtype)) for _ in lines]
            for at in team.share(self.depth // lanes):
                row = [convert(x, dtype) for x in grid.read(data, at * lanes, lanes)]
                for total, line in zip(totals, lines, strict=True):
                    steps, scale = self.steps(line, at * lanes, lanes)
                    total.set(
                        total.value + functools.reduce(tir.Add, map(tir.Mul, row, steps)) * scale
                    )
            sums = team.fold([x.value for x in totals], lambda a, b: list(map(tir.Add, a, b)))
            for _ in grid.when(equal(team.member, 0)):
                for line, value in zip(lines, sums, strict=True):
                    store(line, value)


@loop_nest(rows=SIDES, columns=SIDES)
def quantized_matmul(
    nest: Nest,
    gpu: Gpu,
    data: View,
    weight: View,
    scales: View,
    zeros: View | None,
    output: Output,
    *,
    bits: int,
    block_size: int,
    rows: int,
    columns: int,
    **_: Any,
) -> None:
    """Weights widen on their way into shared memory, or for a lone row, in registers."""
    count, depth, width = product(data.shape[:-1]), data.shape[-1], output.shape[-1]
    for alone in nest.branch(equal(count, 1)):
        for grid in gpu.grid(nest, [data, weight, output]):

            def store(_: Int, row: Int, column: Int, sums: Sequence[Expr]) -> None:
                grid.write(output, row * width + column, [convert(x, output.dtype) for x in sums])

            weights = _Blocks(grid, weight, scales, zeros, bits, block_size, depth)
            if alone:
                weights.times_row(data, lambda column, total: store(0, 0, column, [total]))
            else:
                left = matrices(grid, data, [count, depth], [depth, 1], [])
                multiply(grid, Product(1, left, weights.operand(), depth, store), rows, columns)
