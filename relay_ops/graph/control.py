"""Branches and loops: nodes that hold graphs.

An ``if`` takes a boolean scalar and then the inputs of both its branches. A ``loop`` takes a
boolean scalar, its first states, and then the other inputs of its body. It runs the body while the
boolean is true, and that gives the next boolean and the next states. Both give a tuple.
"""

from collections.abc import Callable, Sequence

from topi_ext.scalar import Int

from ..infer_shape import Type
from . import extents, nodes, stock
from .nodes import Node
from .rewriting import Graph, upstream


class RanksDiffer(ValueError):
    """The results of two branches have no common type."""


def _enclosed(
    start: int, own: Sequence[Node], bodies: Sequence[Sequence[Node]]
) -> tuple[list[Graph], list[Node], tuple[extents.Extent, ...]]:
    """A graph for the results of each body, which was built from serial `start` on.

    Also gives what the bodies read of older nodes, and the older symbols that they use.
    """
    packed = list(map(nodes.pack, bodies))

    def sources(node: Node) -> list[Node]:
        origins = (each.origin for each in node.symbols)
        return [*(each for each in origins if each and each.serial >= start), *node.inputs]

    members = [upstream(x, lambda each: each.serial < start, sources) for x in packed]
    older = [x for inner in members for node in inner for x in node.inputs if x.serial < start]
    # Each body gets constants of its own, which its rules can then pack.
    captured = [x for x in dict.fromkeys(older) if x.op not in ("constant", "extents")]
    graphs, used = [], []
    for result, inner in zip(packed, members, strict=True):
        inputs = [Node("input", type=each.type) for each in captured]
        copies = dict(zip(captured, inputs, strict=True))
        for node in inner:
            for at, source in enumerate(node.inputs):
                if source.serial < start and source not in copies:
                    copies[source] = nodes.copy_of(source)
                node.inputs[at] = copies.get(source, source)
        mentioned = [
            [*nodes.axes_of(x.type), *x.attributes.values()] for x in [*own, *inner, *copies]
        ]
        symbols = extents.symbols_in(extents.within(mentioned))
        outer = [x for x in symbols if x.origin is None or x.origin.serial < start]
        graphs.append(Graph(result, [*own, *inputs], outer=outer))
        used += outer
    return graphs, captured, tuple(map(extents.of_atom, dict.fromkeys(used)))


def if_older(extent: Int, start: int) -> Int | None:
    """`extent`, if it means the same outside a body that was built from serial `start` on."""
    origins = (each.origin for each in extents.symbols_in(extents.within(extent)))
    return extent if all(each is None or each.serial < start for each in origins) else None


def _joined(what: str, a: Type, b: Type, start: int) -> Type:
    """The type of a value that may be either, with None for an extent that cannot be told."""
    if (a.rank, a.dtype) != (b.rank, b.dtype):
        raise ValueError(f"{what} {a.dtype} of rank {a.rank} and {b.dtype} of rank {b.rank}")
    pairs = zip(a.shape, b.shape, strict=True)
    return a.with_shape([if_older(m, start) if extents.same(m, n) else None for m, n in pairs])


def branch(
    condition: Node, yes: Callable[[], Sequence[Node]], no: Callable[[], Sequence[Node]]
) -> list[Node]:
    """What `yes` or `no` builds, by a boolean scalar. Only what is chosen is computed."""
    if condition.value is not None:  # the other need not fit the shapes at hand
        return list((yes if condition.value else no)())
    start = nodes.next_serial()
    bodies = yes(), no()
    pairs = list(zip(*bodies, strict=True))
    if ranks := next(((a.rank, b.rank) for a, b in pairs if a.rank != b.rank), None):
        raise RanksDiffer(f"its branches give rank {ranks[0]} and rank {ranks[1]}")
    types = [_joined("its branches give", a.type, b.type, start) for a, b in pairs]
    (then, otherwise), captured, outer = _enclosed(start, [], bodies)
    attributes = {"then": then, "otherwise": otherwise, "outer": outer}
    return nodes.items(Node("if", [condition, *captured], attributes, types))


def loop(
    condition: Node,
    initial: Sequence[Node],
    step: Callable[[Sequence[Node]], tuple[Node, Sequence[Node], Sequence[Node]]],
) -> tuple[list[Node], list[Node]]:
    """The last states, and the stacked rows of all turns.

    `step(states)` builds whether to go on, the next states, and the rows of one turn. An extent
    that a turn changes is dynamic, so `step` may be called several times.
    """
    types = [each.type for each in initial]
    while True:
        start = nodes.next_serial()
        states = [Node("input", type=each) for each in types]
        again, updated, rows = step(states)
        pairs = zip(states, updated, strict=True)
        what, old = "a value that it carries is both", types
        types = [_joined(what, a.type, b.type, start) for a, b in pairs]
        if all(map(extents.same, nodes.axes_of(old), nodes.axes_of(types))):
            break
    count, initial, updated = len(states), list(initial), list(updated)
    for row in rows:
        shape = [if_older(n, start) for n in row.shape]
        types.append(row.type.with_shape([None, *shape]))
        states.append(stack := Node("input", type=types[-1]))
        nothing = [0, *(0 if n is None else n for n in shape)]
        initial.append(stock.broadcast_to(nodes.const(0, row.dtype), nothing))
        earlier = nodes.reshape(stack, [stack.shape[0], *row.shape])
        updated.append(stock.concatenate([earlier, stock.expand_dims(row, 0)], 0))
    (body,), captured, outer = _enclosed(start, states, [[again, *updated]])
    whole = Node("loop", [condition, *initial, *captured], {"body": body, "outer": outer}, types)
    results = nodes.items(whole)
    return results[:count], results[count:]
