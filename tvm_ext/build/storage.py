"""Which results share memory. A block is used again once nothing reads what it holds."""

import collections
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from relay_ops.graph import extents
from relay_ops.graph.nodes import Node
from relay_ops.graph.rewriting import Graph
from relay_ops.infer_shape import Type
from relay_ops.lowering.aliases import Place, place_of, sources_of
from relay_ops.lowering.fusion import Group
from relay_ops.op import as_list
from topi_ext.scalar import Int, known
from topi_ext.vectors import bits_of

#: A block serves no result that is more than this many times smaller or larger.
_MOST_RATIO = 16


@dataclass(eq=False)
class Block:
    """Memory of `count` times `unit` bytes. Results share it only if they have the same `unit`."""

    unit: Int
    count: int
    #: Whether it outlives its graph, and so cannot lie in the arena.
    leaves: bool = False


def _block_for(found: Type) -> Block:
    size: Any = math.prod(found.shape) * (bits_of(found.dtype) // 8)
    count = size if known(size) else math.gcd(*size.terms.values())
    return Block(1 if known(size) else size // count, count)


def plan(graph: Graph, steps: Sequence[Group | Node]) -> dict[Place, Block]:
    """The block of each kernel's results. What leaves the graph, or enters another, has its own."""
    last_read: dict[Place, int] = {}
    leaving = set(map(place_of, graph.results))
    for at, step in enumerate(steps):
        last_read |= dict.fromkeys(map(place_of, step.inputs), at)
        if isinstance(step, Node):
            last_read[place_of(step)] = at
            leaving.update(map(place_of, step.inputs if step.op in ("if", "loop") else ()))
    blocks: dict[Place, Block] = {}
    free: list[Block] = []
    ending = collections.defaultdict(list)
    for at, step in enumerate(steps):
        for field, found in enumerate(as_list(step.result.type) if isinstance(step, Group) else ()):
            place, block = (step.result, field), _block_for(found)  # type: ignore[union-attr]
            block.leaves = place in leaving
            if not block.leaves:
                block = _reused(free, block)
                ending[last_read.get(place, at)].append(block)
            blocks[place] = block
        free += ending.pop(at, ())
    return blocks


def _reused(free: list[Block], wanted: Block) -> Block:
    """The free block nearest in size, grown if need be; of equal ones, the last that was used."""
    options = [
        each
        for each in reversed(free)
        if extents.same(each.unit, wanted.unit)
        and max(each.count, wanted.count) <= _MOST_RATIO * min(each.count, wanted.count)
    ]
    if not options:
        return wanted
    block = min(options, key=lambda x: (x.count < wanted.count, abs(x.count - wanted.count)))
    free.remove(block)
    block.count = max(block.count, wanted.count)
    return block


def fresh_results(graph: Graph) -> list[bool]:
    """Whether each result is new memory, to which no input and no earlier result refers."""
    taken: set[Place] = set()
    fresh = []
    for sources in map(sources_of, graph.results):
        is_new = all(node.op not in ("input", "constant") for node, _ in sources)
        fresh.append(is_new and taken.isdisjoint(sources))
        taken |= sources
    return fresh
