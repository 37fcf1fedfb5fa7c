"""The CPU schedules of gather and scatter: rows move in vectors."""

from ..builder.lowering import loop_nest
from ..builder.nest import Nest
from ..builder.views import Output, View
from ..copy.cpu import UNROLL, stream
from ..reduce.reductions import working_type
from ..scalar import estimate, product, unravel
from ..targets.cpu import Cpu
from ..vectors import bits_of, convert
from .compute import combined
from .picks import Picks


def _has_rows(data: View, _: View, *, picks: Picks) -> bool:
    return estimate(product(picks.tail(data.shape)), 2) > 1


@loop_nest(_has_rows, unroll=UNROLL)
def schedule_gather(
    nest: Nest, cpu: Cpu, data: View, indices: View, output: Output, *, picks: Picks, unroll: int
) -> None:
    """Threads share the rows."""
    nest.method("rows")
    rows, width = picks.rows(data.shape, indices.shape), product(picks.tail(data.shape))
    for begin, end in cpu.share(nest, product(rows), width * (bits_of(data.dtype) // 4)):
        for row in nest.range(begin, end):
            source = nest.keep(picks.position(data.shape, indices, unravel(row, rows)))
            for at, lanes in stream(nest, cpu, output, row * width, width, unroll):
                output.within(len(rows)).store(row * width + at, data.load(source + at, lanes))


@loop_nest()
def schedule_scatter(
    nest: Nest,
    cpu: Cpu,
    data: View,
    indices: View,
    updates: View,
    output: Output,
    *,
    picks: Picks,
    reduction: str,
) -> None:
    """Copy the data, then take the updates in their order, on one thread: indices may repeat."""
    for begin, end in cpu.share(nest, product(data.shape), bits_of(data.dtype) // 4):
        for at, lanes in nest.sweep(nest.keep(end - begin), cpu.lanes(data.dtype)):
            output.store(begin + at, data.load(begin + at, lanes))
    rows, width = picks.rows(data.shape, indices.shape), product(picks.tail(data.shape))
    dtype = working_type(data.dtype)
    for row in nest.range(product(rows)):
        target = nest.keep(picks.position(data.shape, indices, unravel(row, rows)))
        for at, lanes in nest.cover(width, cpu.lanes(data.dtype)):
            value = updates.load(row * width + at, lanes)
            if reduction != "none":
                pair = output.view.load(target + at, lanes), value
                value = combined(reduction, *(nest.keep(convert(each, dtype)) for each in pair))
            output.store(target + at, value)
