"""Where the last bit of a float decides a result, so that no rewrite may change it."""

import math

from ..graph import nodes, stock, vocabulary
from ..graph.nodes import Node
from ..graph.rewriting import rule

_ROUNDINGS = {"floor", "ceil", "round", "sign", "mod", "floor_mod", "floor_divide", "ext.quantize"}
_COMPARISONS = set(vocabulary.TESTS) - {"isinf", "isnan"}
#: These keep a value exact that was. The result of any other op is approximate in any case.
_PASSING = {
    *vocabulary.ARITHMETIC,
    *vocabulary.RESHAPES,
    *("cast", "clip", "copy", "nn.relu", "nn.pad", "concatenate", "transpose", "take"),
    *("ext.slice", "ext.split", "item", "ext.activation", "ext.max_pool"),
}
#: So that the search takes constant time.
_MOST_VISITED = 24


def _decides(reader: Node, value: Node) -> bool:
    if reader.op in _COMPARISONS:  # but for the two lines of a leaky ReLU, which meet there
        return not all(each.op == "where" and value in each.inputs[1:] for each in reader.readers)
    return reader.op in _ROUNDINGS or (reader.op == "cast" and "float" not in reader.dtype)


def is_rounded(node: Node) -> bool:
    """Whether the floats of `node` go on to be rounded to whole numbers, or compared."""
    found = [node]
    for value in found:
        for reader in value.readers:
            if _decides(reader, value):
                return True
            if reader.op in _PASSING and reader not in found and len(found) < _MOST_VISITED:
                found.append(reader)
    return False


@rule("add", "subtract")
def round_product(node: Node) -> Node | None:
    """In one kernel, a product and a sum become one instruction, which rounds only once."""
    if "float" not in node.dtype or all(each.op != "multiply" for each in node.inputs):
        return None
    if not is_rounded(node):
        return None
    apart = "annotation.stop_fusion"
    return node.on(*(nodes.stock(apart, x) if x.op == "multiply" else x for x in node.inputs))


@rule("subtract")
def keep_difference(node: Node) -> Node | None:
    """TVM cancels ``x - x`` and ``(x + y) - y``, whatever NaN or rounding there is."""
    a, b = node.inputs
    cancels = a is b or any(x.op == "add" and y in x.inputs for x, y in ((a, b), (b, a)))
    return a + -b if cancels and "float" in node.dtype else None


@rule("ext.avg_pool")
def divide_sum(node: Node) -> Node | None:
    """The kernel multiplies by a reciprocal. Where all windows have one divisor, it need not."""
    (data,), found, window = node.inputs, node.attributes, node.attributes["window"]
    if node.dtype != "float32" or found["divisor"] == 1 or not is_rounded(node):
        return None
    is_even = not window.ceil_mode and (found["count_include_pad"] or not any(window.padding))
    if set(window.output_size) == {1}:
        count = math.prod(data.shape[at] for at in window.positions(data.rank))
    elif window.kernel and (is_even or found["divisor"]):
        count = math.prod(window.kernel)
    else:
        return None
    divisor = stock.cast(nodes.of_extents([found["divisor"] or count]), node.dtype)
    return node.on(data, divisor=1) / divisor
