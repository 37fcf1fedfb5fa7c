"""The CUDA schedule of a batched product, whose operands are read in place."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from ..builder.lowering import loop_nest
from ..builder.nest import Nest
from ..builder.views import Output, View
from ..compat import Expr
from ..reduce.reductions import working_type
from ..scalar import Int, estimate, product, strides_of
from ..targets.gpu import Gpu
from ..targets.grid import Grid, alignment, widest
from ..vectors import bits_of, convert
from .compute import broadcast, ordered
from .grid import SIDES, Operand, Product, multiply


def summed_as(dtype: str) -> str:
    """The type of a tile's registers. Narrow integers wrap alike in 32 bits."""
    return "int32" if "int" in dtype and bits_of(dtype) < 32 else working_type(dtype)


def matrices(
    grid: Grid, view: View, shape: Sequence[Int], strides: Sequence[Int], batch: Sequence[Int]
) -> Operand:
    """`view` as an operand [..., lines, depth], whose leading axes broadcast to `batch`."""
    (*leading, lines, depth), (*steps, pitch, step) = shape, strides
    along_depth = estimate(step, 0) == 1 and estimate(depth, 0) != 1
    run, apart, other = (depth, step, pitch) if along_depth else (lines, pitch, step)
    most = alignment(widest(view.dtype), run, other, *steps) if estimate(apart, 0) == 1 else 1

    def open_line(number: Int, line: Int, lanes: int) -> Callable[[Int], list[Expr]]:
        index = broadcast(grid.coordinates(number, batch), leading)
        start = grid.index(sum(map(operator.mul, index, steps)) + line * pitch)
        return lambda at: grid.read(view, start + at * step, lanes)

    return Operand(lines, along_depth, most, open_line)


@loop_nest(rows=SIDES, columns=SIDES)
def schedule(
    nest: Nest,
    gpu: Gpu,
    a: View,
    b: View,
    output: Output,
    *,
    a_axes: Sequence[int],
    b_axes: Sequence[int],
    rows: int,
    columns: int,
    **_: Any,
) -> None:
    """With one matrix `b`, the batch of a dense `a` is just more rows."""
    *batch, height, width = output.shape
    left = [ordered(each, a_axes) for each in (a.shape, strides_of(a.shape))]
    right = [ordered(each, b_axes) for each in (b.shape, strides_of(b.shape))]
    right, depth = [[*each[:-2], each[-1], each[-2]] for each in right], left[0][-1]
    if len(b.shape) == 2 and not a_axes:
        batch, height = [], product(output.shape[:-1])
        left = [[height, depth], [depth, 1]]
    for grid in gpu.grid(nest, [a, b, output]):

        def store(number: Int, row: Int, column: Int, sums: Sequence[Expr]) -> None:
            values = [convert(each, output.dtype) for each in sums]
            grid.write(output, (number * height + row) * width + column, values)

        first, second = (matrices(grid, v, x[0], x[1], batch) for v, x in ((a, left), (b, right)))
        work = Product(product(batch), first, second, depth, summed_as(a.dtype), store)
        multiply(grid, work, rows, columns)
