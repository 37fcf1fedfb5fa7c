"""The CUDA schedule of a batched product, whose operands are read in place."""

from collections.abc import Sequence
from typing import Any

from ...builder.lowering import loop_nest
from ...builder.nest import Nest
from ...builder.views import Output, View
from ...compat import Expr
from ...scalar import Int, product, strides_of
from ...targets.gpu import Gpu
from ...vectors import convert
from ..compute import ordered
from .operands import Product, matrices
from .tiles import SIDES, multiply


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
        work = Product(product(batch), first, second, depth, store)
        multiply(grid, work, rows, columns)
