"""One query on a CPU, as in a decoder's step: lanes run along the head, and not across queries."""

import math
from collections.abc import Callable, Sequence

from ..builder.nest import Nest
from ..builder.polynomials import decay
from ..compat import Expr, tir
from ..matmul.vector import add_rows
from ..reduce.runs import reduce_row
from ..scalar import Int, ceil_div, minimum
from ..vectors import constant, like, splat
from .geometry import Heads

#: Takes a row, a column and a number of lanes.
Rows = Callable[[Int, Int, int], Expr]
_BLOCK = 128


def attend(
    nest: Nest,
    lanes: int,
    heads: Heads,
    keys: Int,
    operands: Sequence[Rows],
    masked: Callable[[Int, Expr], Expr],
    store: Callable[[Int, Expr], None],
) -> None:
    """Row 0 of the first of `operands` meets `keys` rows of the others.

    `masked(key, score)` applies the mask, and `store(column, vector)` takes the result.
    """
    query, key, value = operands
    scores = nest.scratch(_BLOCK, "float32", "scores")
    sums = nest.scratch(max(heads.value_size, 2), "float32", "sums")
    nothing, zero = (constant(each, "float32") for each in (-math.inf, 0))
    largest, total = nest.variable(nothing), nest.variable(zero)
    for at, width in nest.sweep(heads.value_size, lanes):
        nest.store(sums, at, splat(zero, width))
    for block in nest.range(ceil_div(keys, _BLOCK)):
        start = nest.keep(block * _BLOCK)
        count, top = nest.keep(minimum(keys - start, _BLOCK)), nest.variable(largest.value)
        for row in nest.range(count):

            def term(at: Int, width: int) -> Expr:
                return query(0, at, width) * key(start + row, at, width)

            score = reduce_row(nest, "sum", term, heads.size, lanes, "float32")
            score = nest.keep(masked(start + row, score * like(score, heads.scale)))
            nest.store(scores, row, score)
            top.set(tir.Max(top.value, score))  # a NaN spoils the total
        base = nest.keep(tir.Select(top.value > nothing, top.value, zero))
        factor = nest.keep(decay(largest.value - base))
        largest.set(top.value)
        for at, width in nest.cover(count, lanes):
            nest.store(scores, at, decay(scores.load(at, width) - splat(base, width)))
        total.set(
            total.value * factor + reduce_row(nest, "sum", scores.load, count, lanes, "float32")
        )
        for at, width in nest.cover(heads.value_size, lanes):
            nest.store(sums, at, sums.load(at, width) * splat(factor, width))
        shape = count, heads.value_size
        add_rows(nest, lanes, sums, shape, scores.load, lambda row, *at: value(start + row, *at))
    for at, width in nest.sweep(heads.value_size, lanes):
        result = sums.load(at, width) / splat(total.value, width)
        if heads.zero_if_masked:
            result = tir.Select(
                splat(total.value, width) > like(result, 0), result, like(result, 0)
            )
        store(at, result)
