"""The indices of the smallest keys of each line, in order. Equal keys keep theirs."""

from typing import Any

from tvm import te

from ..builder.lowering import loop_nest
from ..builder.nest import Nest
from ..builder.views import Output, View
from ..compat import Expr, Tensor, tir
from ..scalar import (
    Bool,
    Int,
    all_of,
    any_of,
    as_expr,
    dims,
    equal,
    minimum,
    quotient,
    select,
    te_shape,
)
from .lines import along, each_line, line_count


def _precedes(key: Expr, index: Int, other_key: Expr, other: Int) -> Bool:
    return any_of(key < other_key, all_of(tir.EQ(key, other_key), index < other))


def argsort(keys: Tensor, *, axis: int, count: int) -> Tensor:
    """A key's rank is the number of those that precede it."""
    shape = te_shape(dims(keys))

    def moved(index: Any, at: Expr) -> list[Expr]:
        return [*index[:axis], at, *index[axis + 1 :]]

    def rank(*index: Expr) -> Expr:
        at = te.reduce_axis((0, shape[axis]), "other")
        earlier = _precedes(keys(*moved(index, at.var)), at.var, keys(*index), index[axis])
        return te.sum(as_expr(earlier), axis=at)

    def source(*index: Expr) -> Expr:
        at = te.reduce_axis((0, shape[axis]), "other")
        found = equal(ranks(*moved(index, at.var)), index[axis])
        return te.sum(select(found, as_expr(at.var), 0), axis=at)

    ranks = te.compute(shape, rank, name="rank")
    return te.compute(moved(shape, shape[axis] if count < 0 else count), source, name="order")


@loop_nest()
def schedule(host: Nest, machine: Any, keys: View, output: Output, *, axis: int, **_: Any) -> None:
    """The output is a heap of the best so far, with the worst on top; at the end it is sorted."""
    length, count = keys.shape[axis], output.shape[axis]
    lines = line_count(keys.shape, axis)
    for nest, line, store in each_line(host, machine, [keys], output, lines, 64 * length):
        source, target = (along(nest, x.shape, axis, line) for x in (keys, output))

        def held(slot: Int) -> Expr:
            return nest.keep(output.view.load(target(slot)))

        def precedes(a: Int, b: Int) -> Bool:
            return _precedes(keys.load(source(a)), a, keys.load(source(b)), b)

        def sink(item: Int, first: Int, size: Int) -> None:
            """Put `item` where it belongs, from the slot `first` down."""
            slot, end = nest.variable(as_expr(first)), nest.variable(as_expr(size))
            for _ in nest.repeat_while(slot.value * 2 + 1 < end.value):
                left = nest.keep(slot.value * 2 + 1)
                right = nest.keep(minimum(left + 1, end.value - 1))
                child = nest.keep(select(precedes(held(left), held(right)), right, left))
                worse = held(child)
                stays = nest.keep(as_expr(as_expr(precedes(worse, item), "bool")))
                store(target(slot.value), worse)
                slot.set(select(stays > 0, slot.value, child))
                end.set(select(stays > 0, 0, end.value))
            store(target(slot.value), as_expr(item))

        for at in nest.range(count):
            store(target(at), as_expr(at))
        parents = quotient(count, 2)
        for step in nest.range(parents):
            sink(parents - 1 - step, parents - 1 - step, count)
        for at in nest.range(count, length):
            for __ in nest.when(precedes(at, held(0))):
                sink(at, 0, count)
        for step in nest.range(count - 1):
            last = count - 1 - step
            item = held(last)
            store(target(last), held(0))
            sink(item, 0, last)
