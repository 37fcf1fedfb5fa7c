"""A finished graph as one step of a context, whose state passes from each call to the next.

A state that only grows lies in a buffer with room to spare, and its new rows are written in place.
How many rows it has is told by the shape of an empty tensor, which is part of the state too.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from topi_ext.scalar import Int, known

from ..graph import extents, nodes, stock
from ..graph.nodes import Node
from ..graph.rewriting import Graph
from ..lowering.aliases import sources_of
from ..op import registered_ops
from ..ops.attention.attention import attention_op
from ..ops.copy.append import append_op
from ..ops.copy.slice import slice_op
from ..ops.copy.views import output_op
from . import constants
from .decoders import append_in_place

#: A buffer that is too small gets so many rows to spare, and half of what it needs.
_SPARE = 128


class Held(NamedTuple):
    """A tensor of the state: the input that it stands for, if any; and the axis that has room."""

    name: str | None
    axis: int | None = None


def hold(graph: Graph, pairs: Sequence[tuple[int, int]]) -> list[Held]:
    """Make each pair of an input and a result a state.

    The state then makes up the last inputs, and its next values the first results.
    """
    states = {graph.inputs[a]: b for a, b in pairs}
    given = [each for each in graph.inputs if each not in states]
    capacities: dict[tuple[int, int], Int] = {}
    buffers: dict[Node, Node] = {}
    held: list[tuple[Held, Node, Node]] = []
    rewinds = _rewinding(graph)
    for past, at in states.items():
        name, present = past.attributes["name"], graph.results[at]
        if (axis := _growing_axis(past, present)) is None or list(states.values()).count(at) > 1:
            _keep_unless_given(past, present)
            continue
        kept = past.shape[axis]
        if (key := (id(kept), id(present.shape[axis]))) not in capacities:
            capacities[key] = extents.fresh()
            count = stock.broadcast_to(nodes.const(0), [present.shape[axis], 0])
            held.append((Held(None), _input(name, count.type.with_extent(0, kept)), count))
        buffer = _input(name, past.type.with_extent(axis, capacities[key]))
        whole = _append(buffer, present, axis, kept, rewinds(present))
        rows = slice_op(whole, starts=(0,), ends=(present.shape[axis],), steps=(1,), axes=(axis,))
        graph.replace(present, copy := nodes.reshape(rows, present.shape))
        buffers[copy] = whole
        held.append((Held(name, axis), buffer, whole))
    for node in (each for each in graph.nodes() if each.op == "ext.attention"):
        _read_in_place(graph, node, buffers)
    results, grown = graph.results, {each.name for each, *_ in held}
    for past, at in states.items():
        if (name := past.attributes["name"]) not in grown:
            is_own = all(node not in given for node, _ in sources_of(results[at]))
            held.append(
                (Held(name), past, results[at] if is_own else output_op(results[at], index=at))
            )
    graph.inputs = [*given, *(each for _, each, _ in held)]
    others = [each for at, each in enumerate(results) if at not in states.values()]
    graph.result = nodes.pack([*(each for *_, each in held), *others])
    graph.rewrite([constants.fold, append_in_place])
    return [each for each, *_ in held]


def _input(name: str, found: object) -> Node:
    return Node("input", attributes={"name": name}, type=found)


def _growing_axis(past: Node, present: Node) -> int | None:
    if present.op not in ("concatenate", "ext.concat", "ext.append") or past.readers != [present]:
        return None
    axis = present.attributes["axis"]
    is_first = present.inputs[0] is past and (
        len(present.inputs) == 2 or present.op == "ext.append"
    )
    return axis if is_first and not known(past.shape[axis]) else None


def _append(buffer: Node, present: Node, axis: int, kept: Int, moves: Int) -> Node:
    """`present`, within `buffer`; or in new memory, if that is too small or `moves` is 1."""
    length, capacity = present.shape[axis], buffer.shape[axis]
    room = extents.select(
        extents.at_most(length, capacity), capacity, length + length // 2 + _SPARE
    )
    attributes = {"column": present.attributes.get("column", 0), "kept": kept, "room": room + moves}
    whole = append_op(buffer, *present.inputs[1:], axis=axis, in_place=True, **attributes)
    whole.layers = present.layers
    return whole


def _rewinding(graph: Graph) -> Callable[[Node], Int]:
    """Gives the condition that an append overwrites rows, in a call that may yet be refused."""
    is_fallible = functools.cache(lambda: _may_fail_later(graph))

    @functools.cache
    def first(starts: Node) -> Int:
        return stock.min(stock.cast(starts, "int64")).element(0)

    def rewinds(present: Node) -> Int:
        if present.op != "ext.append" or len(present.inputs) < 3 or not is_fallible():
            return 0
        kept = present.inputs[0].shape[present.attributes["axis"]]
        return 1 - extents.at_most(kept, first(present.inputs[2]))

    return rewinds


def _may_fail_later(graph: Graph) -> bool:
    """Whether a kernel can refuse its data after the first append. Later ones check the same."""
    order = graph.nodes()
    for node in order[[each.op for each in order].index("ext.append") :]:
        op = registered_ops().get(node.op)
        checks = op and op.implementation and op.implementation.checks
        if node.op in ("if", "loop") or (checks and node.op not in ("ext.append", "ext.attention")):
            return True
    return False


def _read_in_place(graph: Graph, node: Node, buffers: Mapping[Node, Node]) -> None:
    """An attention, if both its keys and its values are copies out of `buffers`."""
    (query, key, value, mask, lengths), found = attention_op.arrange(node.inputs, node.attributes)
    if not all(
        x in buffers and (x.rank, buffers[x].attributes["axis"]) == (4, 2) for x in (key, value)
    ):
        return
    if lengths is None:
        lengths = stock.broadcast_to(nodes.of_extents([key.shape[2]]), query.shape[:1])
    graph.replace(node, attention_op(query, buffers[key], buffers[value], mask, lengths, **found))


def _keep_unless_given(past: Node, present: Node) -> None:
    """A branch that gives an empty tensor leaves the state as it is, as in a merged decoder."""
    whole = present.inputs[0] if present.op == "item" else None
    if whole is None or whole.op != "if" or past not in whole.inputs or len(present.readers) > 1:
        return
    for branch in (whole.attributes[key] for key in ("then", "otherwise")):
        results, at = branch.results, present.attributes["index"]
        pairs = zip(present.shape, past.shape, strict=True)
        if any(extents.same(n, 0) for n in results[at].shape) and all(
            extents.same(*x) for x in pairs if known(x[0])
        ):
            results[at] = branch.inputs[whole.inputs.index(past) - 1]
            branch.result = nodes.pack(results)
