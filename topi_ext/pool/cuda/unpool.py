"""The CUDA schedule of max_unpool."""

from typing import Any

from ...builder.lowering import loop_nest
from ...builder.nest import Nest
from ...builder.views import Output, View
from ...compat import tir
from ...scalar import as_expr, product, quotient, unravel, wide
from ...targets.gpu import THREADS, Gpu
from ...targets.grid import alignment, widest
from ...vectors import constant
from ...window import Window
from ..unpool import unpool_target


@loop_nest(threads=THREADS)
def schedule_max_unpool(
    nest: Nest,
    gpu: Gpu,
    data: View,
    indices: View,
    *others: Any,
    window: Window,
    numbering: str,
    threads: int,
    **_: object,
) -> None:
    """Elect the last writer of each output, then gather: a scatter would let equal indices race."""
    output: Output = others[-1]
    size, lanes = product(output.shape), alignment(widest(data.dtype), product(output.shape))
    for grid in gpu.grid(nest, [data, output], threads):
        kind = grid.index_type
        for writers in grid.workspace(size, kind):
            for (item,) in grid.items(quotient(size, lanes)):
                grid.write(writers, item * lanes, [constant(-1, kind)] * lanes)
            for (item,) in grid.items(product(data.shape)):
                at, index = unravel(item, data.shape), grid.index(wide(indices.load(item)))
                target = unpool_target(at, index, output.shape, window, numbering)
                address = tir.address_of(writers.load(grid.index(target)))
                vote = tir.call_extern(kind, "atomicMax", address, as_expr(item, kind))
                grid.emit(tir.Evaluate(vote))
            for (item,) in grid.items(quotient(size, lanes)):
                zero = constant(0, data.dtype)
                values = [
                    tir.if_then_else(writer >= 0, data.load(writer), zero)
                    for writer in grid.read(writers, item * lanes, lanes)
                ]
                grid.write(output, item * lanes, values)
