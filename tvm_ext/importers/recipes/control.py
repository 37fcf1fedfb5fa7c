"""Branches and loops, whose results have types like any other value."""

from collections.abc import Callable, Sequence

import numpy as np
from tvm import relay

import relay_ops
from relay_ops.hosts.relay.types import to_relay
from relay_ops.infer_shape import Type
from topi_ext.scalar import known

from .. import partial, tensors
from ..integers import Extent, tensor_of
from ..tensors import shape, static, type_of_tensor
from . import indexing

Exprs = Sequence[relay.Expr]
#: Takes the index of a turn, or the rows for it, and the states. Gives new states, and rows.
Step = Callable[..., tuple[Exprs, Exprs]]


def _fields(whole: relay.Expr) -> list[relay.Expr]:
    return list(relay.TupleWrapper(whole, len(relay.transform.InferTypeLocal(whole).fields)))


def _joined(what: str, a: Type, b: Type) -> Type:
    """The type that holds both."""
    if (a.rank, a.dtype) != (b.rank, b.dtype):
        raise ValueError(f"{what} {a.dtype} of rank {a.rank} and {b.dtype} of rank {b.rank}")
    pairs = zip(a.shape, b.shape, strict=True)
    return a.with_shape(
        [m if not known(m) or (known(n) and m == n) else relay.Any() for m, n in pairs]
    )


def branch(condition: relay.Expr, yes: Exprs, no: Exprs) -> list[relay.Expr]:
    """`yes` or `no`, by a boolean scalar. Only what is chosen is computed."""
    firsts = []
    for a, b in zip(yes, no, strict=True):
        _joined("its branches give", type_of_tensor(a), type_of_tensor(b))
        mine, theirs = shape(a), shape(b)
        # Relay joins a dynamic extent with any other, but not two static ones that differ.
        clashes = [static(m, n) and m != n for m, n in zip(mine, theirs, strict=True)]
        extents = [
            relay.where(condition, tensor_of([m]), tensor_of([n])) if clash else m
            for m, n, clash in zip(mine, theirs, clashes, strict=True)
        ]
        firsts.append(tensors.reshape_at_run_time(a, extents) if any(clashes) else a)
    return _fields(relay.If(condition, relay.Tuple(firsts), relay.Tuple(list(no))))


def repeat(
    goes_on: Callable[[relay.Expr, Exprs], relay.Expr], step: Step, initial: Exprs
) -> tuple[Exprs, Exprs]:
    """The last states, and the stacked rows, of a loop that runs while `goes_on(index, states)`."""
    index, types = relay.var("index", shape=(), dtype="int64"), list(map(type_of_tensor, initial))
    while True:  # an extent that a turn changes is dynamic
        states = [relay.Var("state", to_relay(each)) for each in types]
        updated, rows = step(index, states)
        pairs = zip(types, map(type_of_tensor, updated), strict=True)
        old, types = types, [_joined("a value that it carries is both", *pair) for pair in pairs]
        if [known(n) for t in old for n in t.shape] == [known(n) for t in types for n in t.shape]:
            break
    stacks, empty, grown = [], [], []
    for row in rows:
        kind = type_of_tensor(row)
        stacks.append(relay.Var("rows", to_relay(kind.with_shape([relay.Any(), *kind.shape]))))
        empty.append(
            partial.constant(np.empty([0, *(n if known(n) else 0 for n in kind.shape)], kind.dtype))
        )
        earlier = stacks[-1]
        if not known(*kind.shape):  # before the first turn, the extents of a row were not known
            earlier = tensors.reshape_at_run_time(earlier, [relay.reshape(index, [1]), *shape(row)])
        grown.append(relay.concatenate([earlier, relay.expand_dims(row, 0)], 0))
    loop, carried = relay.Var("loop"), [*states, *stacks]
    again = loop(index + relay.const(1, "int64"), *updated, *grown)
    body = relay.If(goes_on(index, states), again, relay.Tuple(carried))
    kinds = relay.TupleType([each.type_annotation for each in carried])
    function = relay.Let(loop, relay.Function([index, *carried], body, kinds), loop)
    results = _fields(function(relay.const(0, "int64"), *initial, *empty))
    return results[: len(states)], results[len(states) :]


def scan(step: Step, initial: Exprs, sequences: Exprs, unroll: float) -> tuple[Exprs, Exprs]:
    """As `repeat`, with a turn for each row of `sequences`.

    Up to `unroll` turns are spelled out if their number is static, so that any executor runs them.
    """
    lengths = [shape(each)[tensors.axis(each, 0)] for each in sequences]
    length: Extent = next(filter(static, lengths), lengths[0])
    same = relay.equal(tensor_of(lengths), tensor_of([length])) if lengths[1:] else None
    if same is not None:
        first = tensors.guarded(sequences[0], same, "scan: its sequences differ in length")
        sequences = [first, *sequences[1:]]
    if static(length) and 0 < length <= unroll:
        turns = []
        for at in range(length):  # a vector, since a scalar would give each turn its own kernel
            taken = [indexing.take(each, tensor_of([at]), 0) for each in sequences]
            initial, rows = step([relay.squeeze(each, [0]) for each in taken], initial)
            turns.append(rows)
        return initial, [_stacked(column) for column in zip(*turns, strict=True)]
    count = len(initial)

    # The sequences are carried along, or the loop would compute them again in each turn.
    def turn(index: relay.Expr, states: Exprs) -> tuple[Exprs, Exprs]:
        updated, rows = step([relay.take(x, index, 0) for x in states[count:]], states[:count])
        return [*updated, *states[count:]], rows

    def goes_on(index: relay.Expr, states: Exprs) -> relay.Expr:
        return index < relay.reshape(tensor_of(shape(states[count])[:1]), [])

    states, stacks = repeat(goes_on, turn, [*initial, *sequences])
    return states[:count], [tensors.assume(each, [length, *shape(each)[1:]]) for each in stacks]


def _stacked(rows: Exprs) -> relay.Expr:
    """In groups, since the time to compile a concatenation grows faster than its parts."""
    parts = [relay.expand_dims(row, 0) for row in rows]
    while parts[1:]:
        parts = [tensors.concatenate(parts[at : at + 16], 0) for at in range(0, len(parts), 16)]
    return parts[0]


def reversed_along(x: relay.Expr, axis: int) -> relay.Expr:
    """`x` from its end to its start."""
    return relay_ops.slice(x, None, None, -1, axis)
