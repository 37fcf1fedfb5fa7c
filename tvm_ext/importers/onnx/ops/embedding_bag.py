"""Finds the Loop that PyTorch exports `nn.EmbeddingBag` as, and makes one op of it.

The loop reduces one bag of gathered rows at a time and appends it to a sequence, which is then
concatenated. With a `padding_idx`, an inner loop first lists the rows that count.
"""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import onnx

import relay_ops
from relay_ops.graph import stock
from relay_ops.graph.nodes import Node

from ...onnx_file import subgraphs
from ..converters import OnnxNode, converter
from ..terms import Hole, Matcher, Term, producers, term_of

_DOMAIN = "tvm_ext"
_CASTS = ("Identity", "Cast", "CastLike")
_REDUCERS = {"sum": "ReduceSum", "mean": "ReduceMean", "max": "ReduceMax"}

_ANY, _BAG, _ROWS, _OFFSETS = Hole(), Hole("bag"), Hole("rows"), Hole("offsets")
_NEXT = ("Add", _BAG, 1)
_ZEROS = [0, ("Expand", 0, _ANY)]


def _while(first_test: Any, test: Any, *carried: tuple[Any, Any]) -> list[Any]:
    """A loop over (initial, next) values. Their order differs from one export to the next."""
    return [
        ("Loop", "", first_test, *(each[0] for each in order), test, *(each[1] for each in order))
        for order in itertools.permutations(carried)
    ]


def _plain_bags() -> Iterator[tuple[str, Any]]:
    start, end = ("Slice", _OFFSETS, _BAG, _NEXT), ("Slice", _OFFSETS, _NEXT, ("Add", _BAG, 2))
    rows, is_last = ("Slice", _ROWS, start, end), ("Equal", _BAG, _ANY)
    total, count = ("ReduceSum", rows, 0), ("Sub", _ANY, start)
    last_mean = ("If", ("Greater", count, 0), ("Div", total, count), total)
    reduced = {
        "sum": total,
        "mean": ("If", is_last, last_mean, ("ReduceMean", rows, 0)),
        "max": ("ReduceMax", ("If", is_last, ("Slice", _ROWS, start, _ANY), rows), 0),
    }
    for mode, row in reduced.items():
        yield mode, ("If", ("Equal", start, end), _ZEROS, row)


def _padded_bags() -> Iterator[tuple[str, Any]]:
    start, end = ("Gather", _OFFSETS, _BAG), ("Gather", _OFFSETS, _NEXT)
    at, kept = Hole("at"), Hole("kept")
    given, step = ("Gather", Hole("ids"), at), ("Add", at, 1)
    index = ("If", ("Less", given, 0), ("Add", given, _ANY), given)
    grown = ("If", ("Not", ("Equal", index, Hole("padding"))), ("Concat", kept, at), kept)
    listed = _while(("Less", start, end), ("Less", step, end), (_ANY, grown), (start, step))
    for mode, reducer in _REDUCERS.items():
        row = (reducer, ("Gather", _ROWS, listed), 0)
        yield mode, ("If", ("Equal", ("Size", listed), 0), _ZEROS, row)


def replace_loops(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The nodes, with an EmbeddingBag for each that ends such a loop. The loop is then unused."""
    if not any(node.op_type == "ConcatFromSequence" for node in graph.node):
        return list(graph.node)
    scope, matcher = producers(graph), Matcher(graph)

    def replaced(node: onnx.NodeProto) -> onnx.NodeProto:
        along_rows = node.op_type == "ConcatFromSequence" and not any(x.i for x in node.attribute)
        loop = scope.get(node.input[0]) if along_rows else None
        if loop is None or not (bag := _read_loop(loop, scope, matcher)):
            return node
        inputs, attributes = bag
        return onnx.helper.make_node(
            "EmbeddingBag", inputs, node.output, node.name, domain=_DOMAIN, **attributes
        )

    return list(map(replaced, graph.node))


def _read_loop(
    loop: onnx.NodeProto, scope: Mapping[str, onnx.NodeProto], matcher: Matcher
) -> tuple[list[str], dict[str, Any]] | None:
    """The inputs and attributes of the EmbeddingBag that `loop` computes, if it does."""
    if loop.op_type != "Loop" or len(loop.input) != 4:
        return None
    # Only what the body computes is expanded: values from outside stay names.
    empty = {name: node for name, node in scope.items() if node.op_type == "SequenceEmpty"}
    term = term_of(loop.output[0], empty | {loop.output[0]: loop}, (*_CASTS, "Reshape"))
    carried = {each.name for each in subgraphs(loop)["body"].input[2:]}
    found = None
    for mode, row in (*_plain_bags(), *_padded_bags()):
        results = ("SequenceEmpty",), ("SequenceInsert", Hole("results"), row)
        pattern = _while(_ANY, ("Less", _NEXT, Hole("bags")), (0, _NEXT), results)
        if found := matcher.match(pattern, term):
            attributes: dict[str, Any] = {"mode": mode}
            break
    if not found or {found["bag"], found["results"]} != carried:
        return None
    if not all(isinstance(each, str) for each in found.values()):
        return None
    table, ids, factors = _gathered(found["rows"], scope, matcher)
    if "padding" in found:
        padding = matcher.constant(found["padding"])
        if padding is None or ids != found["ids"]:
            return None
        attributes["padding_idx"] = padding.item()
    return [table, found["offsets"], found["bags"], ids, factors], attributes


def _gathered(
    rows: str, scope: Mapping[str, onnx.NodeProto], matcher: Matcher
) -> tuple[str, str, str]:
    """The table, ids and factors that `rows` come from. A name is empty where there is none."""

    def source(name: Term, skipped: tuple[str, ...] = _CASTS) -> Any:
        while name in scope and scope[name].op_type in skipped:
            name = scope[name].input[0]
        return name

    node, factors = scope.get(source(rows)), ""
    if node is not None and node.op_type == "Mul":
        gathered, factors = node.input
        node = scope.get(gathered)
        if matcher.match(1, source(factors, (*_CASTS, "Unsqueeze", "Expand"))) is not None:
            factors = ""
    if node is None or node.op_type != "Gather" or any(each.i for each in node.attribute):
        return rows, "", ""
    return node.input[0], node.input[1], factors


@converter("EmbeddingBag", domain=_DOMAIN, opsets=range(1, 2), attributes=["mode", "padding_idx"])
def _embedding_bag(node: OnnxNode) -> Node:
    table, offsets, _, ids, factors = node.inputs
    if isinstance(bags := node.argument(2), int):
        offsets = relay_ops.slice(offsets, 0, bags + 1)
    if ids is None:  # the exporter has gathered constant ids already
        result = relay_ops.sequence_pool(table, offsets, node.attributes["mode"])
    else:
        weights = None if factors is None else stock.reshape(factors, [-1])
        result = relay_ops.embedding_bag(
            table, ids, offsets, per_sample_weights=weights, **node.attributes
        )
    # The exported loop works in float32, whatever the table holds.
    return result if node.type().dtype == "float32" else stock.cast(result, "float32")
