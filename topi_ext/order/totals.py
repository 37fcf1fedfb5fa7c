"""Running sums and products."""

import operator
from typing import Any

from tvm import te

from ..builder.lowering import loop_nest
from ..builder.nest import Nest
from ..builder.views import Output, View
from ..compat import Expr, Tensor, tir
from ..scalar import dims, te_shape
from ..vectors import constant
from .lines import along, each_line, line_count

#: How each kind combines, and what it starts from.
KINDS = {"sum": (operator.add, 0), "product": (operator.mul, 1)}


def accumulate(data: Tensor, *, axis: int, kind: str, exclusive: bool, backward: bool) -> Tensor:
    """Each element combines all up to its place."""
    combine, start = KINDS[kind]
    identity, length = constant(start, str(data.dtype)), te_shape(dims(data))[axis]
    reducer = te.comm_reducer(lambda a, b: combine(a, b), lambda _: identity)

    def element(*index: Expr) -> Expr:
        step = te.reduce_axis((0, length), "step")
        at = length - 1 - step.var if backward else step.var
        lead = at - index[axis] if backward else index[axis] - at
        term = data(*index[:axis], at, *index[axis + 1 :])
        return reducer(tir.Select(lead >= int(exclusive), term, identity), axis=step)

    return te.compute(data.shape, element, name=kind)


@loop_nest()
def schedule(
    host: Nest,
    machine: Any,
    data: View,
    output: Output,
    *,
    axis: int,
    kind: str,
    exclusive: bool,
    backward: bool,
) -> None:
    """One pass along each line."""
    (combine, start), length = KINDS[kind], data.shape[axis]
    count = line_count(data.shape, axis)
    for nest, line, store in each_line(host, machine, [data], output, count, 16 * length):
        place, total = (
            along(nest, data.shape, axis, line),
            nest.variable(constant(start, data.dtype)),
        )
        for step in nest.range(length):
            at = place(length - 1 - step if backward else step)
            before = nest.variable(total.value).value
            total.set(combine(before, data.load(at)))
            store(at, before if exclusive else total.value)
