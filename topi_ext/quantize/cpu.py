"""The CPU schedules of quantizing at run time, and of quantized products that are not packed."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from ..builder.lowering import loop_nest
from ..builder.nest import Array, Nest
from ..builder.shuffles import transposed
from ..builder.views import Output, View
from ..compat import Expr
from ..matmul.operands import Finish, Operand, Panel, Store
from ..matmul.panels import Panels, choose_panels, tile_rows
from ..matmul.tile import multiply
from ..scalar import (
    Int,
    any_of,
    ceil_div,
    equal,
    evened,
    known,
    maximum,
    minimum,
    part_of,
    product,
    quotient,
    unravel,
)
from ..targets.cpu import Cpu
from ..vectors import bitcast, constant, convert, fitting_lanes, like, ramp, shuffle, splat
from . import blocks, linear

#: A range is found in pieces of so many floats, which threads share.
_PIECE = 2**14
#: A product of integers takes so many rows at a time.
_ROWS = 96


@loop_nest()
def dynamic_quantize(nest: Nest, cpu: Cpu, data: View, outputs: Sequence[Output]) -> None:
    """One pass for the range, and one that goes back from where that has ended, in the cache."""
    nest.method("vectors")
    size, lanes = product(data.shape), cpu.lanes("float32")
    count = ceil_div(size, _PIECE)
    ranges = nest.allocate(2 * count + 2, "float32", "global", "ranges")

    def pieces(backward: bool) -> Iterator[tuple[Int, Int, Int]]:
        for task, tasks in cpu.spread(nest, quotient(size, lanes // 2)):
            first, stop = map(nest.keep, part_of(count, task, tasks))
            for at in nest.range(first, stop):
                piece = nest.keep(first + stop - 1 - at) if backward else at
                yield piece, piece * _PIECE, nest.keep(minimum(size - piece * _PIECE, _PIECE))

    for piece, start, length in pieces(False):
        bounds = linear.range_of(nest, lambda at, n: data.load(start + at, n), length, lanes)
        for at, bound in enumerate(bounds):
            nest.store(ranges, 2 * piece + at, bound)
    for output, value in zip(
        outputs[1:], linear.spread(*linear.range_of(nest, ranges.load, 2 * count, 1)), strict=True
    ):
        output.store(0, value)
    for _, start, length in pieces(True):
        scale, zero = (nest.keep(each.view.load(0)) for each in outputs[1:])
        for at, width in nest.sweep(length, lanes):
            value = linear.to_bytes(data.load(start + at, width), scale, convert(zero, "int32"))
            outputs[0].store(start + at, convert(value, "uint8"))


def _fitting(nest: Nest, usual: Panels) -> Iterator[Panels]:
    """Branches to `usual`, or to narrower vectors if its columns turn out to fill none."""
    for fits in nest.branch(usual.lanes == 1 or usual.columns >= usual.lanes):
        yield from (
            [usual] if fits else _fitting(nest, Panels(usual.columns, max(usual.lanes // 4, 1), 1))
        )


@loop_nest()
def integer_matmul(
    nest: Nest, cpu: Cpu, a: View, b: View, a_zero: View, b_zero: View, output: Output
) -> None:
    """Both operands are staged as int16, less their zero points, and meet in `words` of two."""
    nest.method("tiles")
    depth, width = b.shape[-2:]
    batches, rows = product(b.shape[:-2]), product(a.shape[len(b.shape) - 2 : -1])
    steps, block = ceil_div(depth, 2), evened(rows, _ROWS)
    shape, roomy = (
        [batches, ceil_div(rows, block)],
        dataclasses.replace(cpu, registers=cpu.registers - 1),
    )
    usual = choose_panels(roomy, width, block)
    usual = usual if known(width) else Panels(width, usual.lanes, 2)

    def centred(view: View, at: Int, zeros: View, zero_at: Int, lanes: int, apart: int) -> Expr:
        zero = (
            zeros.load(zero_at, lanes)
            if zeros.shape and apart
            else splat(zeros.load(zero_at if zeros.shape else 0), lanes)
        )
        return convert(view.load(at, lanes), "int16") - convert(zero, "int16")

    def pack(batch: Int, panels: Panels, into: Array) -> None:
        lanes = panels.lanes
        for panel in nest.range(panels.count):
            for step in nest.range(steps):
                for vector in range(panels.vectors):
                    column = nest.keep(panels.column(panel, vector))
                    depths = (2 * step, minimum(2 * step + 1, depth - 1))  # the rows end in a zero
                    pair = [
                        centred(
                            b,
                            (batch * depth + k) * width + column,
                            b_zero,
                            batch * width + column,
                            lanes,
                            1,
                        )
                        for k in depths
                    ]
                    low, high = (convert(bitcast(each, "uint16"), "int32") for each in pair)
                    at = (panel * steps + step) * panels.width + vector * lanes
                    nest.store(into, at, bitcast(low | high << like(high, 16), "float32"))

    for panels in _fitting(nest, usual):
        for task, tasks in cpu.spread(nest, quotient(batches * rows * steps * width, panels.lanes)):
            packed = nest.scratch(
                maximum(panels.count * steps, 2) * panels.width, "float32", "panels"
            )
            staged = nest.scratch(block * maximum(2 * steps, 2), "int16", "staged")
            first, stop = map(nest.keep, part_of(product(shape), task, tasks))
            for item in nest.range(first, stop):
                batch, part = map(nest.keep, unravel(item, shape))
                top = nest.keep(batch * rows + minimum(part * block, rows - block))
                for _ in nest.when(any_of(equal(item, first), equal(part, 0))):
                    pack(batch, panels, packed)
                for row in nest.range(block):
                    nest.store(staged, maximum((row + 1) * 2 * steps - 1, 0), constant(0, "int16"))
                    for at, lanes in nest.sweep(depth, cpu.lanes("int16") // 2):
                        value = centred(a, (top + row) * depth + at, a_zero, top + row, lanes, 0)
                        nest.store(staged, row * 2 * steps + at, value)
                for panel in nest.range(panels.count):

                    def store(row: Int) -> Store:
                        line, start = output.row(top + row), nest.keep((top + row) * width)
                        return lambda v, value: line.store(start + panels.column(panel, v), value)

                    operand = Operand(staged, lambda row: row * 2 * steps, steps, step=2)
                    weights = Panel(packed, panel * steps * panels.width, steps, panels)
                    finish = Finish(store, short=output.epilogue is None)
                    multiply(
                        nest,
                        cpu,
                        [operand],
                        block,
                        tile_rows(roomy, panels, block),
                        weights,
                        finish,
                    )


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
        steps = shuffle([fields], [i // each for i in range(size)])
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
