"""The loops that a TE compute stands for: the part of a default schedule that no target changes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Protocol

from ..compat import Expr, Tensor, substitute, tir
from ..scalar import Int, as_expr, fold, product, unravel, wide
from ..vectors import convert, like
from . import stages
from .nest import Nest
from .views import View, read_broadcast, storage_type


class Sharers(Protocol):
    """Threads that take a reduction together."""

    def share(self, count: Int) -> Iterator[Int]:
        """A loop over this thread's part of [0, count)."""

    def fold(self, values: Sequence[Expr], combine: Callable[..., Sequence[Expr]]) -> list[Expr]:
        """Combine the `values` of all."""


def evaluate(
    nest: Nest,
    tensor: Tensor,
    indices: Sequence[Int],
    views: Mapping[Tensor, View],
    team: Sharers | None = None,
) -> Expr:
    """One element of `tensor`, from the tensors in `views`. A reduction emits its loops."""

    def name(stage: Tensor, value: Expr) -> Expr:
        if stage.op.tag != stages.STEP:
            return value
        held = nest.variable(convert(value, storage_type(str(stage.dtype)))).value
        return tir.NE(held, like(held, 0)) if stage.dtype == "bool" else held

    def expand(expr: Expr) -> Expr:
        return stages.expand(expr, views, lambda x, at: read_broadcast(views[x], at), name)

    if not stages.is_reduction(tensor):
        return expand(stages.definition(tensor, indices))
    reduce = tensor.op.body[0]
    combiner = reduce.combiner
    totals = [nest.variable(identity) for identity in combiner.identity_element]

    def combine(ours: Sequence[Expr], theirs: Sequence[Expr]) -> list[Expr]:
        operands = dict(zip([*combiner.lhs, *combiner.rhs], [*ours, *theirs], strict=True))
        return [nest.keep(substitute(result, operands)) for result in combiner.result]

    def descend(axes: Sequence[Expr], bound: dict[Expr, Expr]) -> None:
        if axes:
            start, count = (
                expand(substitute(e, bound)) for e in (axes[0].dom.min, axes[0].dom.extent)
            )
            for step in nest.range(nest.keep(fold(count))):
                descend(axes[1:], bound | stages.bind_axes(axes[:1], [as_expr(start + step)]))
            return
        for _ in nest.when(expand(substitute(reduce.condition, bound))):
            terms = [nest.keep(expand(substitute(source, bound))) for source in reduce.source]
            for total, value in zip(totals, combine(values, terms), strict=True):
                total.set(value)

    axes, bound = list(reduce.axis), stages.bind_axes(tensor.op.axis, indices)
    values = [total.value for total in totals]
    if team is None:
        descend(axes, bound)
        return values[tensor.value_index]
    extents = [wide(axis.dom.extent) for axis in axes]
    for item in team.share(product(extents)):
        steps = zip(axes, unravel(item, extents), strict=True)
        places = [as_expr(expand(substitute(axis.dom.min, bound)) + at) for axis, at in steps]
        descend([], bound | stages.bind_axes(axes, places))
    return team.fold(values, combine)[tensor.value_index]
