"""Computing now what depends on no input."""

import weakref

from topi_ext.scalar import known

from .. import host
from ..graph import nodes
from ..graph.nodes import Node
from ..graph.rewriting import rule
from ..lowering.evaluation import evaluate
from ..op import registered_ops

#: Quantized weights stay integers, for the layers that multiply those; a copy stays a copy.
_KEPT = ("ext.dequantize", "ext.output", "tuple", "item", "pending", "if", "loop")
_declined: weakref.WeakSet[Node] = weakref.WeakSet()


@rule()
def fold(node: Node) -> Node | None:
    """An op on constants or extents. Where NumPy has no rule for it, its kernel runs once."""
    if (found := nodes.folded(node)) is not None:
        return found
    if not node.inputs or any(each.op != "constant" for each in node.inputs):
        return None
    if node.op in _KEPT or node.op.startswith("host.") or node in _declined:
        return None
    if node.symbols:
        return None
    _declined.add(node)
    if node.op not in registered_ops():
        return host.native().fold_stock(node)
    is_fixed = known(*nodes.axes_of(node.type)) and not registered_ops()[node.op].is_stateful
    return evaluate(node) if is_fixed else None
