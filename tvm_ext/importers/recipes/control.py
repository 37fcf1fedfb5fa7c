"""Loops over the rows of tensors."""

from collections.abc import Callable, Sequence

import relay_ops
from relay_ops.graph import control, stock
from relay_ops.graph.nodes import Node

from .. import tensors
from ..tensors import shape, static, tensor_of
from . import indexing

Nodes = Sequence[Node]
#: Takes the index of a turn, or the rows for it, and the states. Gives new states, and rows.
Step = Callable[..., tuple[Nodes, Nodes]]


def repeat(
    goes_on: Callable[[Node, Nodes], Node], step: Step, initial: Nodes
) -> tuple[Nodes, Nodes]:
    """The last states, and the stacked rows, of a loop that runs while `goes_on(index, states)`."""

    def turn(carried: Nodes) -> tuple[Node, Nodes, Nodes]:
        index, (updated, rows) = carried[0] + 1, step(carried[0], carried[1:])
        return goes_on(index, updated), [index, *updated], rows

    zero = stock.const(0, "int64")
    states, stacks = control.loop(goes_on(zero, initial), [zero, *initial], turn)
    return states[1:], stacks


def scan(step: Step, initial: Nodes, sequences: Nodes, unroll: float) -> tuple[Nodes, Nodes]:
    """As `repeat`, with a turn for each row of `sequences`.

    Up to `unroll` turns are spelled out if their number is static, so that any executor runs them.
    """
    lengths = [shape(each)[tensors.axis(each, 0)] for each in sequences]
    length = next(filter(static, lengths), lengths[0])
    same = stock.equal(tensor_of(lengths), tensor_of([length]))
    first = tensors.guarded(sequences[0], same, "scan: its sequences differ in length")
    sequences = [first, *sequences[1:]]
    if static(length) and 0 < length <= unroll:
        turns = []
        for at in range(length):  # checked, since a plain index would give each turn its own kernel
            taken = [indexing.gather(each, tensor_of([at]), "slices") for each in sequences]
            initial, rows = step([stock.squeeze(each, [0]) for each in taken], initial)
            turns.append(rows)
        return initial, [_stacked(column) for column in zip(*turns, strict=True)]
    count = tensors.reshape(tensor_of([length]), [])
    states, stacks = repeat(
        lambda index, _: index < count,
        lambda index, states: step([stock.take(x, index, 0) for x in sequences], states),
        initial,
    )
    return states, [tensors.reshape(each, [length, *shape(each)[1:]]) for each in stacks]


def _stacked(rows: Nodes) -> Node:
    """In groups, since the time to compile a concatenation grows faster than its parts."""
    parts = [stock.expand_dims(row, 0) for row in rows]
    while parts[1:]:
        parts = [tensors.concatenate(parts[at : at + 16], 0) for at in range(0, len(parts), 16)]
    return parts[0]


def reversed_along(x: Node, axis: int) -> Node:
    """`x` from its end to its start."""
    return relay_ops.slice(x, None, None, -1, axis)
