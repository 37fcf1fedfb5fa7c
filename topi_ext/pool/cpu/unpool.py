"""The CPU schedule of max_unpool."""

from typing import Any

from ...builder.lowering import loop_nest
from ...builder.nest import Nest
from ...builder.views import Output, View
from ...copy.cpu import UNROLL, vectors
from ...scalar import product, unravel, wide
from ...targets.cpu import Cpu
from ...vectors import bits_of, constant
from ...window import Window
from ..unpool import unpool_target


@loop_nest(unroll=UNROLL)
def schedule_max_unpool(
    nest: Nest,
    cpu: Cpu,
    data: View,
    indices: View,
    *others: Any,
    window: Window,
    numbering: str,
    unroll: int,
    **_: object,
) -> None:
    """Clear a plane, then scatter into it while it is in cache."""
    output: Output = others[-1]
    first = min(window.positions(len(data.shape)))
    planes, size = product(data.shape[:first]), product(data.shape[first:])
    area = product(output.shape[first:])
    # An index that counts over the whole tensor may point into any plane: clear all first.
    for cleared, scattered in [(area, 0), (0, size)] if numbering == "tensor" else [(area, size)]:
        for begin, end in cpu.share(nest, planes, area * (bits_of(data.dtype) // 8)):
            for plane in nest.range(begin, end):
                for i, lanes in vectors(nest, cleared, cpu.lanes(data.dtype), unroll):
                    output.store(plane * area + i, constant(0, data.dtype, lanes))
                for i in nest.range(scattered):
                    at = [*unravel(plane, data.shape[:first]), *unravel(i, data.shape[first:])]
                    index = nest.keep(wide(indices.load(plane * size + i)))
                    target = unpool_target(at, index, output.shape, window, numbering)
                    output.store(target, data.load(plane * size + i))
