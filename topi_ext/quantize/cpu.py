"""The CPU schedules of products with weights in blocks that are not packed, and of rounding."""

from typing import Any

from ..builder.lowering import loop_nest
from ..builder.nest import Nest
from ..builder.shuffles import transposed
from ..builder.views import Output, View
from ..compat import Expr
from ..matmul.panels import choose_panels, tile_rows
from ..matmul.tile import Finish, Operand, Panel, Store, multiply
from ..scalar import Int, known, part_of, product, quotient
from ..targets.cpu import Cpu
from ..vectors import constant, convert, fitting_lanes, like, ramp, shuffle, splat
from . import blocks


@loop_nest(lambda data, **_: known(data.shape[-1]))
def round_blocks(nest: Nest, cpu: Cpu, data: View, output: Output, *, block_size: int) -> None:
    """A block is read twice, from the first cache."""
    nest.method("blocks")
    depth, output = data.shape[-1], output.within(len(data.shape) - 1)
    for begin, end in cpu.share(nest, product(data.shape[:-1]), 8 * depth):
        for row in nest.range(begin, end):

            def one(start: Int, count: int) -> None:
                lanes = fitting_lanes(cpu.lanes("float32"), count)
                scale, steps = blocks.rounding(
                    nest, lambda at, n: data.load(start + at, n), count, lanes
                )
                for at, width in nest.sweep(count, lanes):
                    value = convert(steps(data.load(start + at, width)), "float32")
                    output.store(start + at, value * splat(scale, width))

            for block in nest.range(depth // block_size):
                one(nest.keep(row * depth + block * block_size), block_size)
            if rest := depth % block_size:
                one(nest.keep(row * depth + (depth - rest)), rest)


def _is_fixed(data: View, weight: View, *_: Any, **__: Any) -> bool:
    return data.dtype == "float32" and known(data.shape[-1], weight.shape[0]) and data.shape[-1] > 0


@loop_nest(_is_fixed)
def quantized_matmul(
    nest: Nest,
    cpu: Cpu,
    data: View,
    weight: View,
    scales: View,
    zeros: View | None,
    output: Output,
    *,
    bits: int,
    block_size: int,
    **_: Any,
) -> None:
    """Threads share the panels, each of which is widened once, and then meets all rows."""
    nest.method("tiles")
    count, depth, columns = product(data.shape[:-1]), data.shape[-1], output.shape[-1]
    shape, each = choose_panels(cpu, columns, count), 8 // bits
    output = output.within(len(output.shape) - 1)
    lanes = min(shape.lanes, block_size & -block_size)
    whole = depth // lanes * lanes if lanes >= each else 0

    def one(column: Int, at: Int) -> Expr:
        return blocks.real(weight, scales, zeros, column, at, bits, block_size)

    def load(column: Int, at: Int, size: int) -> Expr:
        if size == 1:
            return one(column, at)
        fields = convert(
            weight.load(column * weight.shape[1] + quotient(at, each), size // each), "int32"
        )
        steps = (
            splat(fields, size)
            if size == each
            else shuffle([fields], [i // each for i in range(size)])
        )
        shifts = ramp(constant(0, "int32"), size, bits) & like(steps, 7)
        steps, block = (steps >> shifts) & like(steps, 2**bits - 1), quotient(at, block_size)
        zero = (
            constant(2 ** (bits - 1), "int32")
            if zeros is None
            else convert(zeros[column, block], "int32")
        )
        return convert(steps - splat(zero, size), "float32") * splat(scales[column, block], size)

    for task, tasks in cpu.spread(nest, (count + 8) * quotient(depth * columns, 2 * shape.lanes)):
        panel = nest.scratch(max(depth * shape.width, 2), "float32", "panel")
        for index in nest.range(*map(nest.keep, part_of(shape.count, task, tasks))):
            for vector in nest.range(shape.vectors):
                first = nest.keep(shape.column(index, vector))
                squares = transposed(
                    nest, lanes, shape.lanes, whole, lambda i, *at: load(first + i, *at)
                )
                for lane, at, value in squares:
                    nest.store(panel, at * shape.width + vector * shape.lanes + lane, value)
                for at in nest.range(whole, depth):
                    for lane in nest.range(shape.lanes):
                        nest.store(
                            panel,
                            at * shape.width + vector * shape.lanes + lane,
                            one(first + lane, at),
                        )

            def store(row: Int) -> Store:
                return lambda vector, value: output.store(
                    row * columns + shape.column(index, vector), value
                )

            rows, height = (
                Operand(data.array, lambda row: row * depth, depth),
                tile_rows(cpu, shape, count),
            )
            finish = Finish(store, short=output.epilogue is None)
            multiply(nest, cpu, [rows], count, height, Panel(panel, 0, depth, shape), finish)
