"""Which values are the same memory."""

from ..graph.nodes import Node
from .fusion import is_view

#: A node, and which of its results.
Place = tuple[Node, int]


def place_of(node: Node) -> Place:
    """The result whose memory `node` is."""
    while is_view(node):
        node = node.inputs[0]
    return (node.inputs[0], node.attributes["index"]) if node.op == "item" else (node, 0)


def overwrites(node: Node | None) -> bool:
    """Whether `node` takes the memory of its first input, where that has its shape."""
    return node is not None and node.op == "ext.append" and node.attributes["in_place"]


def sources_of(value: Node) -> set[Place]:
    """All whose memory `value` may be, also within branches. A loop may give any of its inputs."""
    node, field = place = place_of(value)
    if node.op == "loop" or overwrites(node):
        given = node.inputs if node.op == "loop" else node.inputs[:1]
        return {(node, 0)}.union(*map(sources_of, given))
    if node.op != "if":
        return {place}
    found: set[Place] = set()
    for branch in (node.attributes[key] for key in ("then", "otherwise")):
        outer = dict(zip(branch.inputs, node.inputs[1:], strict=True))
        for each in sources_of(branch.results[field]):
            found |= sources_of(outer[each[0]]) if each[0] in outer else {each}
    return found
