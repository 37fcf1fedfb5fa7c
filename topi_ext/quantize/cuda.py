"""The CUDA schedules of quantized products: the tile, on operands less their zero points."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from ..builder.lowering import loop_nest
from ..builder.nest import Nest
from ..builder.views import Output, View
from ..compat import Expr, tir
from ..conv.cuda import reader
from ..conv.layers import Layer
from ..matmul.cuda import matrices
from ..matmul.grid import SIDES, Operand, Product, multiply, zero_unless
from ..reduce.reductions import working_type
from ..scalar import Int, equal, known, product
from ..targets.gpu import Gpu
from ..targets.grid import WARP, Grid
from ..targets.warps import Team
from ..vectors import constant, convert
from ..window import Window
from . import blocks


def _zero_point(grid: Grid, zeros: View, position: Int) -> Expr:
    return grid.keep(convert(zeros.load(position if zeros.shape else 0), "int32"))


def _centred(grid: Grid, operand: Operand, zeros: View) -> Operand:
    """`operand`, less the zero point of each line or the one of all."""

    def open_line(batch: Int, line: Int, lanes: int) -> Callable[[Int], list[Expr]]:
        load, first = operand.open(batch, line, lanes), batch * operand.extent + line
        points = [
            _zero_point(grid, zeros, first + i * (not operand.along_depth)) for i in range(lanes)
        ]
        return lambda at: [convert(x, "int32") - z for x, z in zip(load(at), points, strict=True)]

    return dataclasses.replace(operand, open=open_line)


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
        multiply(grid, Product(batches, left, right, depth, "int32", store), rows, columns)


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
            locate, zero = reader(grid, layer, extents, pixel), _zero_point(grid, data_zero, 0)

            def load(at: Int) -> list[Expr]:
                channel, tap = grid.coordinates(at, [inputs, layer.taps])
                image, cell, inside = locate(tap)
                plane = image * channels + group * inputs + channel
                (value,) = grid.read(data, plane * product(extents) + cell)
                return zero_unless(inside, [convert(value, "int32") - zero])

            return load

        def store(group: Int, row: Int, pixel: Int, sums: Sequence[Expr]) -> None:
            for lane, total in enumerate(sums):
                image, cell = grid.coordinates(pixel + lane, [1, area])
                grid.write(output, (image * filters + group * height + row) * area + cell, [total])

        left = matrices(grid, weight, [groups, height, depth], [height * depth, depth, 1], [groups])
        right = Operand(data.shape[0] * area, False, 1, open_pixel)
        work = Product(groups, _centred(grid, left, weight_zero), right, depth, "int32", store)
        multiply(grid, work, rows, columns)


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
    """Weights widen on their way into shared memory. A lone row has a warp for each output."""
    count, depth, width = product(data.shape[:-1]), data.shape[-1], output.shape[-1]
    dtype = working_type(data.dtype)

    def real(line: Int, at: Int) -> Expr:
        return blocks.real(weight, scales, zeros, line, at, bits, block_size)

    for alone in nest.branch(equal(count, 1)):
        for grid in gpu.grid(nest, [data, weight, output]):

            def store(_: Int, row: Int, column: Int, sums: Sequence[Expr]) -> None:
                grid.write(output, row * width + column, [convert(x, output.dtype) for x in sums])

            if not alone:
                left = matrices(grid, data, [count, depth], [depth, 1], [])
                right = Operand(width, True, 1, lambda _, line, __: lambda at: [real(line, at)])
                multiply(grid, Product(1, left, right, depth, dtype, store), rows, columns)
                continue
            grid.method("warps")
            for column, team in Team.launch(grid, width, WARP):
                total = grid.variable(constant(0, dtype))
                for at in team.share(depth):
                    total.set(total.value + convert(data.load(at), dtype) * real(column, at))
                value = team.fold_one(total.value, tir.Add)
                for __ in grid.when(equal(team.member, 0)):
                    store(0, 0, column, [value])
