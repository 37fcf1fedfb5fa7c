"""The CPU schedule of an activation that has no kernel in front of it to join."""

from ..builder.lowering import loop_nest
from ..builder.nest import Nest
from ..builder.views import Output, View
from ..scalar import Pieces, product, unravel
from ..targets.cpu import Cpu
from .compute import Activation, activate, is_cheap

#: The elements of one item of work.
_PIECE = 2048


@loop_nest(lambda data, **_: data.dtype == "float32")
def schedule(nest: Nest, cpu: Cpu, data: View, output: Output, *, activation: Activation) -> None:
    """Vectors run over as many of the last axes as the fused operands allow."""
    nest.method("vectors")
    first = output.first_dense_axis()
    rows, width = product(data.shape[:first]), product(data.shape[first:])
    pieces, output = Pieces.of(width, _PIECE), output.within(first)
    work = pieces.size * (8 if is_cheap(activation) else 32)
    for begin, end in cpu.share(nest, rows * pieces.count, work):
        for item in nest.range(begin, end):
            row, part = unravel(item, [rows, pieces.count])
            start = nest.keep(row * width + pieces.start(part))
            for at, lanes in nest.sweep(pieces.size, cpu.lanes(data.dtype)):
                output.store(
                    start + at, activate(nest.keep, data.load(start + at, lanes), activation)
                )
