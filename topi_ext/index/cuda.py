"""The CUDA schedule of scatter."""

from ..builder.lowering import loop_nest
from ..builder.nest import Nest
from ..builder.views import Output, View
from ..reduce.reductions import working_type
from ..scalar import ceil_div, product, ravel
from ..targets.gpu import Gpu
from ..vectors import convert
from .compute import combined
from .picks import Picks


@loop_nest()
def schedule_scatter(
    nest: Nest,
    gpu: Gpu,
    data: View,
    indices: View,
    updates: View,
    output: Output,
    *,
    picks: Picks,
    reduction: str,
) -> None:
    """Copy the data. Then the updates that may meet in an element go to one thread, in order."""
    rows, tail = picks.rows(data.shape, indices.shape), picks.tail(data.shape)
    first, last = picks.axis, picks.axis + 1 if picks.form == "elements" else len(rows)
    serial, parallel = rows[first:last], [*rows[:first], *rows[last:], *tail]
    dtype = working_type(data.dtype)
    for grid in gpu.grid(nest, [data, indices, updates]):
        for (item,) in grid.items(product(data.shape)):
            grid.write(output, item, grid.read(data, item))
        count = product(parallel)
        for block, thread in grid.blocks(ceil_div(count, grid.threads), grid.threads):
            item = grid.index(block * grid.threads + thread)
            for _ in grid.when(item < count):
                own = grid.coordinates(item, parallel)
                for step in grid.range(grid.index(product(serial))):
                    at = [*own[:first], *grid.coordinates(step, serial), *own[first:]]
                    start = picks.position(data.shape, indices, at[: len(rows)])
                    target = grid.index(start + ravel(at[len(rows) :], tail))
                    (value,) = grid.read(updates, ravel(at, updates.shape))
                    if reduction != "none":
                        (old,) = grid.read(output.view, target)
                        value = combined(reduction, convert(old, dtype), convert(value, dtype))
                    grid.write(output, target, [value])
