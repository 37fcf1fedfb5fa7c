"""The loops that a TE compute stands for: the part of a default schedule that no target changes."""

from collections.abc import Mapping, Sequence

from ..compat import Expr, Tensor, substitute
from . import stages
from .nest import Nest
from .scalar import Int, as_expr, fold
from .views import View, read_broadcast


def evaluate(
    nest: Nest, tensor: Tensor, indices: Sequence[Int], views: Mapping[Tensor, View]
) -> Expr:
    """One element of `tensor`, from the tensors in `views`. A reduction emits its loops."""

    def expand(expr: Expr) -> Expr:
        return stages.expand(expr, views, lambda source, at: read_broadcast(views[source], at))

    if not stages.is_reduction(tensor):
        return expand(stages.definition(tensor, indices))
    reduce = tensor.op.body[0]
    combiner = reduce.combiner
    totals = [nest.variable(identity) for identity in combiner.identity_element]

    def descend(axes: Sequence[Expr], bound: dict[Expr, Expr]) -> None:
        if axes:
            start, count = (
                expand(substitute(e, bound)) for e in (axes[0].dom.min, axes[0].dom.extent)
            )
            for step in nest.range(nest.keep(fold(count))):
                descend(axes[1:], bound | stages.bind_axes(axes[:1], [as_expr(start + step)]))
            return
        for _ in nest.when(expand(substitute(reduce.condition, bound))):
            operands = dict(zip(combiner.lhs, (total.value for total in totals), strict=True))
            for name, source in zip(combiner.rhs, reduce.source, strict=True):
                operands[name] = nest.keep(expand(substitute(source, bound)))
            updated = [nest.keep(substitute(result, operands)) for result in combiner.result]
            for total, value in zip(totals, updated, strict=True):
                total.set(value)

    descend(list(reduce.axis), stages.bind_axes(tensor.op.axis, indices))
    return totals[tensor.value_index].value
