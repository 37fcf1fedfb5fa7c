"""The features of a recommender: bags that go straight into their concatenation."""

from topi_ext.ragged.bags import reduces
from topi_ext.ragged.stacks import Part
from topi_ext.scalar import known, product

from ..graph import extents, vocabulary
from ..graph.nodes import Node, reshape
from ..graph.rewriting import rule
from ..ops.ragged.stacking import BAG_OPS, stacked_bags_op


def _bag_of(part: Node) -> Node | None:
    """The bag whose rows `part` holds, if nothing else reads them."""
    node = part
    while node.op in vocabulary.RESHAPES and len(node.readers) == 1:
        node = node.inputs[0]
    if node.op not in {op.name for op in BAG_OPS.values()} or len(node.readers) > 1:
        return None
    same_rows = node.rank == 2 and extents.same(node.shape[1], product(part.shape[1:]))
    return node if same_rows and reduces(**node.attributes) else None


@rule("concatenate")
def stack(node: Node) -> Node | None:
    """Along the second axis, where each row of the result holds one row of every part."""
    if node.attributes["axis"] != 1 or len({known(each.shape[0]) for each in node.inputs}) > 1:
        return None
    found = list(map(_bag_of, node.inputs))
    if not any(found) or not all(known(*each.shape[1:]) for each in node.inputs):
        return None
    operands, parts = [], []
    for part, bag in zip(node.inputs, found, strict=True):
        if bag:
            operands += bag.inputs
            parts.append(Part(len(bag.inputs), tuple(bag.attributes.items())))
        else:
            operands.append(reshape(part, [part.shape[0], product(part.shape[1:])]))
            parts.append(Part())
    whole = stacked_bags_op(*operands, parts=tuple(map(tuple, parts)))
    return reshape(whole, [whole.shape[0], *node.shape[1:]])
