"""The CPU schedules of elementwise ops that have no producer whose kernel they can join."""

from ..builder.lowering import loop_nest
from ..builder.nest import Nest
from ..builder.views import Output, View
from ..scalar import Pieces, product, unravel
from ..targets.cpu import Cpu
from .compute import Activation, activate, is_cheap

#: The elements of one item of work.
_PIECE = 2048


def _sweep(
    nest: Nest, cpu: Cpu, data: View, output: Output, activation: Activation, cheap: bool
) -> None:
    """Vectors run over as many of the last axes as the fused operands allow."""
    nest.method("vectors")
    first = output.first_dense_axis()
    rows, width = product(data.shape[:first]), product(data.shape[first:])
    pieces, output = Pieces.of(width, _PIECE), output.within(first)
    lanes = min(cpu.lanes(each.dtype) for each in (data, output.view))
    for begin, end in cpu.share(nest, rows * pieces.count, pieces.size * (8 if cheap else 32)):
        for item in nest.range(begin, end):
            row, part = unravel(item, [rows, pieces.count])
            start = nest.keep(row * width + pieces.start(part))
            for at, count in nest.sweep(pieces.size, lanes):
                value = activate(nest.keep, data.load(start + at, count), activation)
                output.store(start + at, value)


@loop_nest(lambda data, **_: data.dtype == "float32")
def schedule(nest: Nest, cpu: Cpu, data: View, output: Output, *, activation: Activation) -> None:
    """An activation."""
    _sweep(nest, cpu, data, output, activation, is_cheap(activation))


@loop_nest()
def schedule_epilogue(nest: Nest, cpu: Cpu, data: View, output: Output, *, cheap: bool) -> None:
    """Elementwise ops alone, as the epilogue of a copy."""
    _sweep(nest, cpu, data, output, (), cheap)
