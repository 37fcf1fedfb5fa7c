"""Reducing a run of contiguous elements."""

from collections.abc import Callable, Sequence

from ..builder.nest import Nest
from ..builder.shuffles import Load, fold_pairs, joined
from ..compat import Expr
from ..scalar import Int, known, quotient, remainder
from ..vectors import bits_of, convert, lanes_from, masked
from .reductions import Max, Reduction, Sum


def reduce_run(
    nest: Nest,
    reduction: Reduction,
    read: Callable[[Int], Expr],
    length: Int,
    lanes: int,
    chains: int,
    used: int = 0,
) -> Expr:
    """Reduce `length` elements, at least a vector of them, lane by lane, in `chains` totals.

    If only the first lanes of a vector are `used`, the others hold anything, and may have been
    read from past the end.
    """
    used = used or lanes
    vectors, rest = quotient(length, used), remainder(length, used)

    def load(offset: Int) -> Expr:
        return nest.keep(read(offset))

    parts = []
    rounds = 0 if known(vectors) and vectors < 2 * chains else quotient(vectors, chains)
    if not known(rounds) or rounds:
        totals = [nest.variable(reduction.identity(lanes)) for _ in range(chains)]
        for step in nest.range(rounds):
            for chain, total in enumerate(totals):
                total.set(reduction.combine([total.value, load((step * chains + chain) * used)]))
        parts = [total.value for total in totals]
    if known(vectors):
        parts += [load(index * used) for index in range(rounds * chains, vectors)]
    else:
        for index in nest.range(rounds * chains, vectors):
            totals[0].set(reduction.combine([totals[0].value, load(index * used)]))
    if not known(rest) or rest:
        tail = load(length - used)
        if not reduction.idempotent:  # drop the lanes that the last whole vector has seen
            tail = masked(tail, lanes_from(nest.int32(used - rest), lanes, reduction.dtype))
        parts.append(tail)
    while len(parts) > 1:
        parts = [nest.keep(reduction.combine(parts[i : i + 2])) for i in range(0, len(parts), 2)]
    return parts[0]


def reduce_runs(
    nest: Nest, reduction: Reduction, load: Load, starts: Sequence[Int], length: int
) -> Expr:
    """A vector with the total of one short run in each lane. A run has at least 128 bits.

    Runs are loaded 128 bits at a time, so that no shuffle has to cross from those to the next.
    """
    side = 128 // bits_of(reduction.dtype)
    totals = [
        reduce_run(nest, reduction, lambda at: load(start + at, side), length, side, length)
        for start in starts
    ]
    vectors = [nest.keep(joined(totals[i::side])) for i in range(side)]
    return fold_pairs(nest, vectors, reduction.combine, side)


def reduce_row(
    nest: Nest, kind: str, term: Callable[[Int, int], Expr], length: Int, lanes: int, dtype: str
) -> Expr:
    """The ``"sum"``, ``"max"`` or ``"min"`` of `length` terms of `dtype`, as a scalar.

    `term(position, lanes)` gives a vector of them. Each counts once, and NaN is kept. A sum of a
    narrow type comes in a wider one.
    """
    if kind not in ("sum", "max", "min"):
        raise ValueError(f"reduce_row: kind {kind!r} is none of ('sum', 'max', 'min')")
    reduction = Sum(dtype) if kind == "sum" else Max(dtype, flip=kind == "min")
    result = nest.variable(reduction.identity())

    def read(at: Int, width: int) -> Expr:
        return nest.keep(convert(term(at, width), reduction.dtype))

    for long in nest.branch(length >= lanes):
        if long:
            total = reduce_run(nest, reduction, lambda at: read(at, lanes), length, lanes, 4)
            result.set(reduction.fold(nest.keep, total))
        else:
            for at in nest.range(length):
                result.set(reduction.combine([result.value, read(at, 1)]))
    return result.value
