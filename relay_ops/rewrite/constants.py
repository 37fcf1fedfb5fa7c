"""Computing now what depends on no input. TVM would compile a kernel for each op."""

import numpy as np

from topi_ext.scalar import known

from ..graph import vocabulary
from ..graph.nodes import Node, const
from ..graph.rewriting import rule
from ..infer_shape import Type


@rule(*vocabulary.VALUES)
def fold(node: Node) -> Node | None:
    """An op on constants."""
    if not all(each.op == "constant" and each.value is not None for each in node.inputs):
        return None
    if not isinstance(node.type, Type) or node.dtype == "bfloat16" or not known(*node.shape):
        return None
    with np.errstate(all="ignore"):
        values = vocabulary.VALUES[node.op](*(x.value for x in node.inputs), **node.attributes)
        if values is None:
            return None
        values = np.asarray(values).astype(node.dtype, copy=False)
    spread = np.broadcast_to if node.op == "broadcast_to" else np.reshape
    return const(spread(values, node.shape))
