"""The CPU schedule of a resize: input rows are stretched once, and blended into output rows."""

from typing import Any

from ..builder.lowering import loop_nest
from ..builder.nest import Array, Nest
from ..builder.views import Output, View, storage_type
from ..reduce.reductions import working_type
from ..scalar import Int, as_expr, maximum, product, remainder, unequal, unravel
from ..targets.cpu import Cpu
from ..vectors import constant, convert, splat
from .compute import blend, stretches
from .geometry import Stretch


@loop_nest()
def schedule(
    nest: Nest,
    cpu: Cpu,
    data: View,
    output: Output,
    *,
    method: str,
    rounding: str,
    shapes: Any,
    **geometry: Any,
) -> None:
    """Two stretched rows are kept, one for the even rows of the input and one for the odd."""
    nest.method(method)
    *above, across = stretches(data.shape, output.shape, **geometry)
    last, linear = geometry["axis"] + len(above), method == "linear"
    height, outputs = (above[0].extent, above[0].outputs) if above else (1, 1)
    planes, inner = product(data.shape[: geometry["axis"]]), product(data.shape[last + 1 :])
    dtype = working_type(data.dtype) if linear else storage_type(data.dtype)
    width, lanes, output = across.outputs * inner, cpu.lanes(dtype), output.within(last)
    for begin, end in cpu.share(nest, planes * outputs, 8 * width, setup=8):
        columns, weights = _tabulate(nest, across, rounding, linear, dtype)
        rows, held = nest.scratch(2 * width, dtype, "rows"), nest.scratch(2, "int64", "held")
        nest.store(held, 0, constant(-1, "int64", 2))

        def stretch(row: Int) -> None:
            slot = nest.keep(remainder(row, 2))
            for _ in nest.when(unequal(held.load(slot), row)):
                nest.store(held, slot, as_expr(row))
                for pixel in nest.range(across.outputs):
                    starts = [
                        nest.keep(
                            (row * across.extent + as_expr(columns.load(2 * pixel + i))) * inner
                        )
                        for i in range(1 + linear)
                    ]
                    for at, size in nest.sweep(inner, lanes):
                        values = [convert(data.load(start + at, size), dtype) for start in starts]
                        value = values[0]
                        if linear:
                            value = blend(value, values[1], splat(weights.load(pixel), size))
                        nest.store(rows, slot * width + pixel * inner + at, value)

        for item in nest.range(begin, end):
            plane, line = unravel(item, [planes, outputs])
            if above and linear:
                *around, weight = map(nest.keep, above[0].between(line))
            else:
                around = [above[0].nearest(line, rounding) if above else 0]
            sources = [nest.keep(as_expr(plane * height + each)) for each in around]
            for which in nest.range(len(sources)):
                stretch(nest.keep(sources[0] + which * (sources[-1] - sources[0])))
            starts = [nest.keep(remainder(row, 2) * width) for row in sources]
            for at, size in nest.sweep(width, lanes):
                values = [rows.load(start + at, size) for start in starts]
                value = values[0]
                if values[1:]:
                    value = blend(value, values[1], splat(convert(weight, dtype), size))
                cpu.lead(nest, output.view, item * width + at)
                output.store(item * width + at, convert(value, storage_type(output.dtype)))


def _tabulate(
    nest: Nest, across: Stretch, rounding: str, linear: bool, dtype: str
) -> tuple[Array, Array]:
    """For each output pixel, its one or two input pixels and the weight of the second."""
    columns = nest.scratch(2 * across.outputs, "int32", "columns")
    weights = nest.scratch(maximum(across.outputs, 2), dtype, "weights")
    for pixel in nest.range(across.outputs):
        if linear:
            *around, weight = across.between(pixel)
            nest.store(weights, pixel, convert(weight, dtype))
        for i, column in enumerate(around if linear else [across.nearest(pixel, rounding)]):
            nest.store(columns, 2 * pixel + i, as_expr(column, "int32"))
    return columns, weights
