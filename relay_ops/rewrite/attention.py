"""Finding attention in its products and softmax, and reading its heads in place."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from topi_ext.attention.geometry import HUGE, Heads
from topi_ext.scalar import Int, estimate, known

from ..graph import extents, nodes, vocabulary
from ..graph.matching import call, value
from ..graph.nodes import Node, const, order_of, reshape, stock, transpose
from ..graph.rewriting import Graph, rule
from ..infer_shape import Type
from ..ops.attention.attention import attention_op
from ..ops.matmul.matmul import swapped
from .activations import scalar_of
from .channels import contiguous

BY_ROWS = (0, 2, 1, 3)
#: So many ops may lie between a product and a softmax that is worth a note.
_MOST_STEPS = 8
_GUARDED = call("where", call("isnan", value("shares")), 0, value("shares"))


class _Mask(NamedTuple):
    """`terms` broadcast to the leading `axes`. For those of one that `selects`, see `Heads`."""

    terms: Node
    axes: Sequence[Int]
    selects: bool
    fill: float | None = None


class _Unfused(Exception):
    """Says why."""


class _Scores(NamedTuple):
    """`scale` times ``queries @ turned``, under `masks`. They come from `product`."""

    product: Node
    queries: Node
    turned: Node
    scale: float = 1
    masks: tuple[_Mask, ...] = ()


def _operand(product: Node, at: int) -> Node:
    node = product.inputs[at]
    return transpose(node, product.attributes[("a_axes", "b_axes")[at]] or range(node.rank))


def _keeps_matrices(node: Node) -> bool:
    return node.op in vocabulary.RESHAPES and extents.same_shape(
        node.shape[-2:], node.inputs[0].shape[-2:]
    )


def _scaled(node: Node) -> tuple[Node, float] | None:
    found = scalar_of(node) if node.op in ("multiply", "divide") else None
    if not found or not found[1]:
        return None
    return found[0], found[1] if node.op == "multiply" else 1 / found[1]


def _scores(node: Node) -> _Scores:
    """What lies between a product and the softmax, if nothing else reads any of it."""
    if len(node.readers) > 1:
        raise _Unfused("its scores are read elsewhere too")
    if node.op == "ext.matmul":
        return _Scores(node, _operand(node, 0), _operand(node, 1))
    if _keeps_matrices(node):
        return _scores(node.inputs[0])
    if scaled := _scaled(node):
        return _times(_scores(scaled[0]), scaled[1])
    orders = {"add": [(0, 1), (1, 0)], "subtract": [(0, 1)], "where": [(1, 2), (2, 1)]}.get(
        node.op, []
    )
    causes = []
    for data, terms in ((node.inputs[a], node.inputs[b]) for a, b in orders):
        try:
            if _leads_to_product(data) and data.rank == node.rank:
                found = _widened(_scores(data), data.shape, node.shape)
                return found._replace(masks=(*found.masks, _mask_of(node, data, terms)))
        except _Unfused as cause:
            causes.append(cause)
    raise next(iter(causes), _Unfused(f"its scores pass through {node.op}"))


def _leads_to_product(node: Node, steps: int = _MOST_STEPS) -> bool:
    if "matmul" in node.op or not steps:
        return "matmul" in node.op
    return any(_leads_to_product(each, steps - 1) for each in node.inputs)


def _times(scores: _Scores, factor: float) -> _Scores:
    """Terms that were added are scaled too."""
    if any(each.selects for each in scores.masks):
        raise _Unfused("its scores are scaled after a mask has replaced some")
    masks = tuple(each._replace(terms=each.terms * factor) for each in scores.masks)
    return scores._replace(scale=scores.scale * factor, masks=masks)


def _mask_of(node: Node, scores: Node, terms: Node) -> _Mask:
    if node.op != "where":
        return _Mask(terms if node.op == "add" else -terms, node.shape[:-2], False)
    while terms.op == "broadcast_to":
        terms = terms.inputs[0]
    if terms.number is None or np.isnan(terms.number):
        raise _Unfused("a mask replaces its scores by something other than a number")
    fill = None if terms.number <= -HUGE else float(terms.number)
    hidden = -terms.number if fill is None else np.inf
    options = (nodes.like(node, 0 if x is scores else hidden) for x in node.inputs[1:])
    return _Mask(node.on(node.inputs[0], *options), node.shape[:-2], True, fill)


def _widened(scores: _Scores, old: Sequence[Int], new: Sequence[Int]) -> _Scores:
    """A mask may have a batch, or queries, where a dynamic extent of the scores turns out 1."""
    if any(known(a) and not extents.same(a, b) for a, b in zip(old, new, strict=True)):
        raise _Unfused("a mask is larger than its scores")
    if extents.same_shape(old[:-1], new[:-1]):
        return scores
    if not extents.same_shape(old[:-1], scores.queries.shape[:-1]):
        raise _Unfused("a mask may be larger than its scores")
    queries = stock("broadcast_to", scores.queries, shape=(*new[:-1], scores.queries.shape[-1]))
    return scores._replace(queries=queries)


def narrowed(mask: Node) -> Node:
    """`mask` without the copies that broadcasting would make anyway; its last axis stays."""
    if mask.op == "broadcast_to":
        source = mask.inputs[0]
        return narrowed(source) if source.rank and not extents.is_one(source.shape[-1]) else mask
    if mask.value is not None:
        values = mask.value
        for axis in range(mask.rank - 1):
            first = values.take([0], axis) if values.size else values
            values = first if (values == first).all() else values
        return mask if values.shape == mask.shape else const(values)
    if _holds_for_all_queries(mask):
        return const(np.ones([1] * mask.rank, "bool"))
    if mask.op in vocabulary.ELEMENTWISE:
        inputs = list(map(narrowed, mask.inputs))
        return mask if inputs == mask.inputs else mask.on(*inputs)
    return mask


def _holds_for_all_queries(mask: Node) -> bool:
    """`transformers` spells a mask that is not causal as ``query >= 0``."""
    if mask.op != "greater_equal" or not mask.rank or not extents.is_one(mask.shape[-1]):
        return False
    places, least = mask.inputs
    while places.op in vocabulary.RESHAPES:
        places = places.inputs[0]
    return places.op == "iota" and least.number == 0


def _is_causal(mask: _Mask) -> bool:
    """One that adds is not: it lets a later NaN through."""
    values = mask.terms.value
    if values is None or values.ndim < 2 or not mask.selects or mask.fill is not None:
        return False
    queries, keys = values.shape[-2:]
    return (
        values.size == queries * keys
        and queries > 1
        and bool(((values == 0) == (np.tri(queries, keys) > 0)).all())
    )


def _batch_and_heads(scores: _Scores, query: Node) -> Sequence[Int] | None:
    """The two leading axes, also of a model that has flattened them into one."""
    if query.rank != 3:
        return query.shape[:2] if query.rank == 4 else (1, 1) if query.rank == 2 else None
    around = [*scores.product.readers, *(query.inputs[:1] if _keeps_matrices(query) else ())]
    apart = (each.shape[:2] for each in around if isinstance(each.type, Type) and each.rank == 4)
    return next(apart, (query.shape[0], 1))


@rule("ext.matmul")
def find(node: Node) -> Node | None:
    """softmax(query @ key.T * scale + masks) @ value, perhaps with NaN made 0."""
    try:
        return _ending_in(node)
    except _Unfused:
        return None


def explain(graph: Graph) -> None:
    """Note at each softmax that is left between two products why it is."""
    for node in graph.nodes():
        if node.op != "ext.softmax" or not _leads_to_product(node):
            continue
        later = set(node.readers)
        for _ in range(_MOST_STEPS):
            later |= {
                reader for each in later if "matmul" not in each.op for reader in each.readers
            }
        products = sorted((each for each in later if "matmul" in each.op), key=lambda x: x.serial)
        try:
            _ = products and _ending_in(products[0])
        except _Unfused as cause:
            node.note = f"not fused into an attention, since {cause}"


def _ending_in(node: Node) -> Node:
    shares, guarded = node.inputs[0], False
    if node.op != "ext.matmul" or node.dtype not in ("float32", "float16", "bfloat16"):
        raise _Unfused("its products are not of floats of 16 or 32 bits")
    while _keeps_matrices(shares) and len(shares.readers) == 1:
        shares = shares.inputs[0]
    if len(shares.readers) == 1 and (bound := _GUARDED.match(shares)):
        shares, guarded = bound["shares"], True
    if len(shares.readers) > 1 + guarded:
        raise _Unfused("its result is read elsewhere too")
    if shares.op != "ext.softmax" or node.attributes["a_axes"]:
        raise _Unfused(f"its result passes through {shares.op}, or is no left operand")
    if shares.attributes["log"] or (shares.attributes["axis"] + 1) % shares.rank:
        raise _Unfused("it is a logarithm, or not along the last axis")
    return reshape(_fused(_scores(shares.inputs[0]), _operand(node, 1), guarded), node.shape)


def _fused(scores: _Scores, values: Node, guarded: bool) -> Node:
    leading = _batch_and_heads(scores, scores.queries)
    if leading is None or not known(leading[1], scores.queries.shape[-1], values.shape[-1]):
        raise _Unfused("its heads or their size are dynamic, or it has over four axes")
    given = scores.queries, transpose(scores.turned, swapped(scores.turned.rank)), values
    if all(each.rank == 4 for each in given):  # any of their batches may turn out to be 1
        leading = *extents.broadcast(*(each.shape[:1] for each in given)), leading[1]
    query, key, value_ = (_by_heads(each, leading) for each in given)
    if not (
        query
        and key
        and value_
        and query.shape[1] == leading[1]
        and key.shape[1] == value_.shape[1]
    ):
        raise _Unfused("its queries, keys and values differ in their batch or heads")
    masks = [x for x in scores.masks if x.terms.value is None or x.terms.value.any()]
    fill = masks[-1].fill if masks else None
    if any(x.fill is not None or (x.selects and fill is not None) for x in masks[:-1]):
        raise _Unfused("a mask that fills in a moderate number is not its only one, or its last")
    # Beside another mask it stays: a row that this hides whole is spread over later keys too.
    causal = len(masks) == 1 and _is_causal(masks[0])
    total, replaces = None, False
    for terms, axes, selects, _ in [] if causal else masks:
        if (mask := _as_mask(narrowed(terms), axes, leading, key.shape[2])) is None:
            raise _Unfused("a mask does not broadcast to its batch, heads and keys")
        if total is not None and selects:
            mask = stock("where", mask > 0, mask, total)
        elif total is not None:
            mask = total + (stock("where", _is_huge(total), -mask, mask) if replaces else mask)
        total, replaces = mask, replaces or selects
    sizes = leading[1], key.shape[1], query.shape[3], value_.shape[3]
    options: dict[str, Any] = {"zero_if_masked": guarded, "replaces": replaces, "fill": fill}
    heads = Heads(*sizes, scores.scale, causal="start" if causal else "", **options)
    return attention_op(query, key, value_, total, heads=heads)


def _is_huge(terms: Node) -> Node:
    return terms >= (np.inf if terms.dtype == "float16" else HUGE)


def _by_heads(node: Node, leading: Sequence[Int]) -> Node | None:
    """As [batch, heads or 1, rows, size]."""
    if not node.shape[-1]:
        return None
    if node.rank == 4 and not (known(node.shape[0]) or extents.same(node.shape[0], leading[0])):
        node = stock("broadcast_to", node, shape=(leading[0], *node.shape[1:]))
    if node.rank == 4 and extents.same_shape(node.shape[:2], [leading[0], 1]):
        return node
    whole = extents.is_one(extents.divided(node.shape[:-2], leading))
    return reshape(node, [*leading, *node.shape[-2:]]) if whole else None


def _as_mask(mask: Node, axes: Sequence[Int], leading: Sequence[Int], keys: Int) -> Node | None:
    """`mask`, which broadcasts to the leading `axes`, for those as batch and heads."""
    if not mask.rank or estimate(mask.shape[-1], -1) != estimate(keys, -1):
        return None
    if not extents.same(mask.shape[-1], keys):
        mask = stock("broadcast_to", mask, shape=(*mask.shape[:-1], keys))
    *own, rows, columns = [1] * (len(axes) + 2 - mask.rank) + list(mask.shape)
    if len(axes) == 2 and extents.same(axes[1], leading[1]):
        added = 4 - mask.rank
        return stock("expand_dims", mask, axis=0, num_newaxis=added) if added else mask
    if extents.same_shape(own, axes):
        return reshape(mask, [*leading, rows, columns])
    for cut in range(len(axes) + 1):
        if extents.is_one(extents.divided(axes[cut:], leading[1:])):
            sides = zip((own[:cut], own[cut:]), (axes[:cut], axes[cut:]), leading, strict=True)
            shape = [
                1 if all(map(extents.is_one, a)) else n if extents.same_shape(a, b) else None
                for a, b, n in sides
            ]
            if not any(each is None for each in shape):
                return reshape(mask, [*shape, rows, columns])
    if mask.value is not None and known(*axes):  # as Swin's, for each image of a batch
        spread = np.broadcast_to(mask.value, [*axes, rows, columns])
        return narrowed(const(spread.reshape(*leading, rows, columns)))
    return reshape(mask, [1, 1, rows, columns]) if all(map(extents.is_one, own)) else None


def _unrepeated(node: Node) -> Node | None:
    """The heads that `node` repeats, each for a group."""
    spread = node.inputs[0] if node.op in vocabulary.RESHAPES and node.rank == 4 else node
    if spread.op != "broadcast_to" or not spread.rank == spread.inputs[0].rank == 5:
        return None
    batch, heads, one, *matrix = spread.inputs[0].shape
    alike = extents.same_shape([batch, heads, *matrix], [*spread.shape[:2], *spread.shape[3:]])
    alike = alike and extents.same_shape([batch, *matrix], [node.shape[0], *node.shape[2:]])
    if alike and extents.is_one(one) and known(heads):
        return reshape(spread.inputs[0], [batch, heads, *matrix])
    return None


@rule("ext.attention", "ext.packed_attention")
def read_in_place(node: Node) -> Node | None:
    """Scales, transpositions, repeats and slices of the query, key and value need not be made."""
    inputs, found = list(node.inputs), node.attributes["heads"]
    keys, values = map(_unrepeated, inputs[1:3])
    if keys is not None and values is not None and keys.shape[1] == values.shape[1]:
        heads = dataclasses.replace(found, key_heads=keys.shape[1])
        return node.on(inputs[0], keys, values, *inputs[3:], heads=heads)
    if all(x.op == "cast" and x.inputs[0].dtype == "float16" for x in inputs[1:3]):
        return node.on(inputs[0], *(x.inputs[0] for x in inputs[1:3]), *inputs[3:])
    for at, each in enumerate(inputs[:3]):
        inner = (
            each.inputs[0] if order_of(each) == BY_ROWS or each.op in vocabulary.RESHAPES else each
        )
        if at < 2 and (scaled := _scaled(inner)):
            inputs[at] = scaled[0] if inner is each else each.on(scaled[0])
            return node.on(*inputs, heads=dataclasses.replace(found, scale=found.scale * scaled[1]))
        if place := side_by_side(each):
            inputs[at], starts = place[0], list(found.starts)
            starts[at] += place[1]
            return node.on(*inputs, heads=dataclasses.replace(found, starts=tuple(starts)))
    return None


def side_by_side(node: Node) -> tuple[Node, int] | None:
    """Another tensor [batch, rows, columns] with the heads of `node`, and their first column."""
    turned = node.op in ("transpose", "ext.transpose") and node.attributes["axes"] == BY_ROWS
    if not (turned or node.rank == 3):
        return None
    base, start = contiguous(node.inputs[0] if turned else node, 2)
    columns = extents.divided(base.shape[2:], [])
    if not turned and extents.same(columns, node.shape[2]):
        return None
    return reshape(base, [*base.shape[:2], columns]), start


@rule("transpose")
def merge_heads(node: Node) -> Node | None:
    """The kernel writes the heads side by side."""
    (result,) = node.inputs
    by_rows = node.attributes["axes"] == BY_ROWS
    if result.op != "ext.attention" or not by_rows or len(result.readers) > 1:
        return None
    heads = dataclasses.replace(result.attributes["heads"], merged=True)
    return reshape(result.on(*result.inputs, heads=heads), node.shape)
