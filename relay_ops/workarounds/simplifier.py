"""TVM 0.19 changes the values of elementwise arithmetic, or takes exponential time over it.

`SimplifyExpr` regroups constants, completes squares, drops casts and inverts roots; a ``copy``
between two ops hides them from it, and costs nothing once they are fused. TE turns a division by a
scalar into a product, and ``x * 0`` into 0, but leaves alone a constant that has an axis. It also
writes out a value anew for each use within a kernel.
"""

import math

from ..graph import nodes, stock, vocabulary
from ..graph.nodes import Node
from ..graph.rewriting import Graph, rule
from ..rewrite.layers import CONVOLUTIONS
from ..rewrite.roundings import is_rounded

#: A value with several uses is stored once its formula, written out, has more ops than this.
_LONGEST_FORMULA = 256


def _varying(node: Node) -> Node | None:
    """The other operand, if `node` is a sum or a product with a constant."""
    found = [each for each in node.inputs if each.op != "constant"]
    return found[0] if node.op in ("add", "multiply") and len(found) == 1 else None


def _is_square(node: Node) -> bool:
    node = _varying(node) or node
    return node.op == "multiply" and len({_varying(each) or each for each in node.inputs}) == 1


def _is_tempting(node: Node, operand: Node) -> bool:
    if node.op == "cast":
        return operand.op in ("cast", "clip")
    if node.op == "divide":
        return operand.op == "sqrt" and is_rounded(node)
    if _varying(node) is operand and (source := _varying(operand)):
        is_line = (operand.op, node.op) == ("multiply", "add")
        return not is_line and source.op not in (*CONVOLUTIONS, "nn.dense")
    return node.op == "add" and _is_square(operand)


@rule("add", "multiply", "divide", "cast")
def hide_pair(node: Node) -> Node | None:
    """A batch norm may still join the bias of a layer."""
    inputs = [stock.copy(each) if _is_tempting(node, each) else each for each in node.inputs]
    return None if inputs == node.inputs else node.on(*inputs)


@rule("multiply", "divide")
def hide_scalar(node: Node) -> Node | None:
    """A divisor whose reciprocal is not exact, or a zero."""

    def is_folded(operand: Node) -> bool:
        if operand.rank or (number := operand.number) is None:
            return False
        divides = node.op == "divide" and operand is node.inputs[1]
        return number == 0 or (divides and abs(math.frexp(number)[0]) != 0.5)

    if "float" not in node.dtype or not any(map(is_folded, node.inputs)):
        return None
    result = node.on(*(stock.expand_dims(x, 0) if is_folded(x) else x for x in node.inputs))
    return result if node.rank else nodes.reshape(result, ())


def protect(graph: Graph) -> None:
    """The last step for a graph that Relay will build."""
    graph.rewrite([hide_pair, hide_scalar])
    lengths: dict[Node, int] = {}
    for node in graph.nodes():
        if node.op in vocabulary.ELEMENTWISE or node.op == "ext.activation":
            length = 1 + sum(lengths.get(each, 0) for each in node.inputs)
            if length > _LONGEST_FORMULA and len(node.readers) > 1:
                graph.replace(node, nodes.stock("annotation.stop_fusion", node))
            else:
                lengths[node] = length
