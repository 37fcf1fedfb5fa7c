"""Floats of 16 bits that are computed in float32: norms, and on a CPU whole models.

The squares of a norm that is spelled out in float16 would overflow from 256 on.
"""

from ..graph import nodes, stock, vocabulary
from ..graph.nodes import Node
from ..graph.rewriting import Graph, rule
from ..op import as_list
from . import activations, constants

_WIDTHS = {"float16", "float32"}
#: What may lie between a sum of squares and its use, with a number as any other operand.
_STEPS = ("sqrt", "rsqrt", "power", "add", "multiply", "divide", "maximum", "clip")
_MOST_STEPS = 8
#: A few roundings of float16.
_COARSE = 2e-3
_HALVES = ("float16", "bfloat16")
_LAYERS = ("ext.matmul", "ext.conv", "ext.conv_transpose", "ext.quantized_matmul")
#: These are the same op on float32.
_WIDENED = {
    *(vocabulary.ELEMENTWISE - {"reinterpret"}),
    *(*vocabulary.RESHAPES, *vocabulary.REDUCTIONS, *_LAYERS),
    *("transpose", "broadcast_to", "concatenate", "take", "nn.pad", "nn.softmax", "nn.log_softmax"),
    *("ext.norm", "ext.softmax", "ext.activation", "ext.attention", "ext.rotary", "ext.resize"),
    *("ext.slice", "ext.split", "ext.gather", "ext.extremum", "ext.max_pool", "ext.avg_pool"),
    "ext.dequantize",
}


def _uncast(node: Node) -> Node:
    while node.op == "cast" and {node.dtype, node.inputs[0].dtype} == _WIDTHS:
        node = node.inputs[0]
    return node


def _on(node: Node, *inputs: Node) -> Node:
    return node if list(inputs) == node.inputs else node.on(*inputs)


def _data(node: Node) -> Node:
    """What is normalized, in float32. Any mean that is taken from it is not rounded."""
    inner = node.inputs[0] if node.op == "cast" and node.dtype == "float32" else node
    if inner.op == "subtract" and inner.dtype == "float16":
        data, mean = inner.inputs[0], _uncast(inner.inputs[1])
        if mean.op == "mean" and _uncast(mean.inputs[0]) is _uncast(data):
            wide = stock.cast(data, "float32")
            return wide - mean.on(wide)
    return stock.cast(node, "float32")


def _statistic(given: Node, steps: int = _MOST_STEPS) -> Node | None:
    """A function of a sum of squares, all in float32; None if `given` is none."""
    node = _uncast(given)
    if node.op in ("sum", "mean"):
        square = _uncast(node.inputs[0])
        if square.op not in ("multiply", "power") or square.dtype not in _WIDTHS:
            return None
        a, b = square.inputs
        is_square = a is b if square.op == "multiply" else b.number == 2
        is_wide = square is node.inputs[0] and square.dtype == "float32"
        if not is_square or is_wide:
            return node if is_square else None
        data = _data(a)
        return node.on(data * data)
    varying = [each for each in node.inputs if each.number is None]
    if node.op not in _STEPS or len(varying) != 1 or not steps:
        return None
    if (inner := _statistic(varying[0], steps - 1)) is None:
        return None
    return _on(node, *(inner if x in varying else stock.cast(x, "float32") for x in node.inputs))


@rule("divide", "multiply")
def normalize(node: Node) -> Node | None:
    """Data and its statistic meet in float32, so that the norm can be found."""
    for at in (1, 0) if node.dtype == "float16" else ():
        if wide := _statistic(node.inputs[at]):
            data = _data(node.inputs[1 - at])
            return stock.cast(node.on(*([data, wide] if at else [wide, data])), "float16")
    return None


@rule("sqrt", "rsqrt")
def root(node: Node) -> Node | None:
    """The length of a vector may fit where its square does not."""
    wide = _statistic(node) if node.dtype in _WIDTHS else None
    return None if wide is None or wide is node else stock.cast(wide, node.dtype)


RULES = (normalize, root)


@rule("cast")
def narrow_softmax(node: Node) -> Node | None:
    """A softmax works in float32 in any case, so casts around it only keep it from an attention."""
    (softmax,) = node.inputs
    if softmax.op != "ext.softmax" or softmax.dtype != "float32" or softmax.inputs[0].op != "cast":
        return None
    (data,) = softmax.inputs[0].inputs
    return softmax.on(data) if node.dtype == data.dtype in _HALVES else None


def _is_half(node: Node) -> bool:
    return any(getattr(each, "dtype", None) in _HALVES for each in as_list(node.type))


def _has_half_layers(graph: Graph) -> bool:
    """A quantized product is imported in float32, between two casts."""
    layers = (
        x
        for x in graph.nodes()
        if x.op in _LAYERS and x.inputs[1].op in ("constant", "ext.dequantize")
    )
    return any(
        _is_half(x) or (x.op == _LAYERS[-1] and all(map(_is_half, x.readers))) for x in layers
    )


def _stays(node: Node) -> bool:
    """A table is widened after its rows are picked, and a cache by those who read it."""
    first = node.inputs[0].op
    return (node.op, first) in (
        ("ext.gather", "constant"),
        ("take", "constant"),
        ("concatenate", "input"),
    )


def widen_model(graph: Graph) -> None:
    """A model whose layers have 16 bits runs in float32 between its inputs and its outputs.

    So it does in ONNX Runtime on a CPU. The weights become narrow again as they are packed.
    """
    if not _has_half_layers(graph):
        return

    def wide(node: Node) -> Node:
        if node.op == "cast" and _is_half(node):
            return stock.cast(node.inputs[0], "float32")
        return stock.cast(node, "float32") if _is_half(node) else node

    for node in graph.nodes():
        if node.op == "item" and node.inputs[0].op == "tuple":
            graph.replace(node, node.inputs[0].inputs[node.attributes["index"]])
        elif node.op in _WIDENED and any(map(_is_half, node.inputs)) and not _stays(node):
            inputs = list(map(wide, node.inputs))
            result = inputs[0] if node.op == "cast" else node.on(*inputs)
            if isinstance(node.type, list):
                pairs = zip(nodes.items(result), node.type, strict=True)
                graph.replace(node, nodes.pack([stock.cast(x, found.dtype) for x, found in pairs]))
            else:
                graph.replace(node, stock.cast(result, node.dtype))
    graph.rewrite([constants.fold, activations.finding_gated(_COARSE)])
