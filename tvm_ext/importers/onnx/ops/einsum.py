"""The converter of Einsum: operands are joined from left to right, each by one matrix product."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import relay_ops
from relay_ops.graph import extents
from relay_ops.graph.nodes import Node

from ... import tensors
from ...recipes import indexing, reductions
from ...tensors import product, reshape, shape, static
from ..converters import OnnxNode, standard

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class _Operand(NamedTuple):
    """A tensor, with a label for each axis."""

    value: Node
    labels: list[str]

    def ordered(self, labels: Sequence[str]) -> Node:
        return tensors.transpose(self.value, [self.labels.index(each) for each in labels])

    def extents(self, labels: Sequence[str]) -> list[Node]:
        return [shape(self.value)[self.labels.index(each)] for each in labels]


def _labels(term: str, count: int | None, spare: int = 0) -> list[str]:
    """The axes of an ellipsis are numbered from its end, as they broadcast."""
    if not (found := _TERM.fullmatch(term)):
        raise ValueError(f"the term {term!r} of the equation is malformed")
    first, dots, last = found.groups()
    spare = spare if count is None else count - len(first + last)
    if count is not None and (spare < 0 or (spare and not dots)):
        raise ValueError(f"the term {term!r} does not fit an input of rank {count}")
    return [*first, *(str(at) for at in range(spare if dots else 0)[::-1]), *last]


def _reduced(operand: _Operand, needed: Collection[str]) -> _Operand:
    """`operand` with each label once, and only those that are `needed`."""
    x, labels = operand
    while label := next((each for each in labels if labels.count(each) > 1), None):
        pair = [at for at, each in enumerate(labels) if each == label][:2]
        others = [at for at in range(len(labels)) if at not in pair]
        tensors.expect_equal(f"the extents of {label}", *([shape(x)[at]] for at in pair))
        steps = tensors.count_to(shape(x)[pair[0]])
        x = indexing.gather(
            tensors.transpose(x, pair + others), tensors.stack([steps] * 2, 1), "tuples"
        )
        labels = [label, *(labels[at] for at in others)]
    dropped = [at for at, each in enumerate(labels) if each not in needed]
    return _Operand(reductions.total(x, dropped), [each for each in labels if each in needed])


def _joined(a: _Operand, b: _Operand, needed: Collection[str]) -> _Operand:
    a, b = _reduced(a, {*needed, *b.labels}), _reduced(b, {*needed, *a.labels})
    batch = [each for each in a.labels if each in b.labels and each in needed]
    inner = [each for each in a.labels if each in b.labels and each not in needed]
    rows, columns = ([k for k in x.labels if k not in y.labels] for x, y in ((a, b), (b, a)))
    depth = extents.broadcast(a.extents(inner), b.extents(inner))

    def matrices(x: _Operand, own: Sequence[str]) -> Node:
        whole, lead = x.ordered([*batch, *own, *inner]), x.extents([*batch, *own])
        if any(static(each) and each == 1 for each in x.extents(inner)):
            whole = tensors.broadcast_to(whole, [*lead, *depth])
        return reshape(
            whole, [*shape(whole)[: len(batch)], product(x.extents(own)), product(depth)]
        )

    result = relay_ops.matmul(matrices(a, rows), matrices(b, columns), transpose_b=True)
    sizes = [*shape(result)[:-2], *a.extents(rows), *b.extents(columns)]
    return _Operand(reshape(result, sizes), [*batch, *rows, *columns])


@standard("Einsum", "equation")
def _einsum(node: OnnxNode) -> Node:
    left, arrow, right = node.required("equation").replace(" ", "").partition("->")
    if len(terms := left.split(",")) != len(node.inputs):
        raise ValueError(f"the equation has {len(terms)} terms for {len(node.inputs)} inputs")
    pairs = zip(node.inputs, terms, strict=True)
    first, *others = [_Operand(x, _labels(term, tensors.rank(x))) for x, term in pairs]
    given = [label for each in (first, *others) for label in each.labels]
    if not arrow:
        right = "..." + "".join(sorted(k for k in given if k.isalpha() and given.count(k) == 1))
    wanted = _labels(right, None, len(set(filter(str.isdigit, given))))
    if len(set(wanted) & set(given)) != len(wanted):
        raise ValueError(f"the result {right!r} repeats a label, or has one that no input has")
    for at, each in enumerate(others):
        first = _joined(first, each, {*wanted, *(k for x in others[at + 1 :] for k in x.labels)})
    return _reduced(first, wanted).ordered(wanted)
