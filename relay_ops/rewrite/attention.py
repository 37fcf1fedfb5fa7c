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
from ..graph.rewriting import rule
from ..infer_shape import Type
from ..ops.attention.attention import attention_op
from ..ops.matmul.matmul import swapped
from .activations import scalar_of
from .channels import contiguous

_BY_ROWS = (0, 2, 1, 3)
_GUARDED = call("where", call("isnan", value("shares")), 0, value("shares"))


class _Mask(NamedTuple):
    """`terms` broadcast to the leading `axes`. For those of one that `selects`, see `Heads`."""

    terms: Node
    axes: Sequence[Int]
    selects: bool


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


def _scores(node: Node) -> _Scores | None:
    """What lies between a product and the softmax, if nothing else reads any of it."""
    if len(node.readers) > 1:
        return None
    if node.op == "ext.matmul":
        return _Scores(node, _operand(node, 0), _operand(node, 1))
    if _keeps_matrices(node):
        return _scores(node.inputs[0])
    if scaled := _scaled(node):
        found = _scores(scaled[0])
        return found._replace(scale=found.scale * scaled[1]) if found and not found.masks else None
    orders = {"add": [(0, 1), (1, 0)], "where": [(1, 2), (2, 1)]}.get(node.op, [])
    for data, terms in ((node.inputs[a], node.inputs[b]) for a, b in orders):
        if selects := node.op == "where":
            if terms.number is None or not terms.number <= -HUGE:
                continue
            options = (nodes.like(node, 0) if x is data else -terms for x in node.inputs[1:])
            terms = node.on(node.inputs[0], *options)
        found = _scores(data) if data.rank == node.rank else None
        if found := found and _widened(found, data.shape, node.shape):
            return found._replace(masks=(*found.masks, _Mask(terms, node.shape[:-2], selects)))
    return None


def _widened(scores: _Scores, old: Sequence[Int], new: Sequence[Int]) -> _Scores | None:
    """A mask may have a batch, or queries, where a dynamic extent of the scores turns out 1."""
    if any(known(a) and not extents.same(a, b) for a, b in zip(old, new, strict=True)):
        return None
    if extents.same_shape(old[:-1], new[:-1]):
        return scores
    if not extents.same_shape(old[:-1], scores.queries.shape[:-1]):
        return None
    queries = stock("broadcast_to", scores.queries, shape=(*new[:-1], scores.queries.shape[-1]))
    return scores._replace(queries=queries)


def _narrowed(mask: Node) -> Node:
    """`mask` without the copies that broadcasting would make anyway; its last axis stays."""
    if mask.op == "broadcast_to":
        source = mask.inputs[0]
        return _narrowed(source) if source.rank and not extents.is_one(source.shape[-1]) else mask
    if mask.value is not None:
        values = mask.value
        for axis in range(mask.rank - 1):
            first = values.take([0], axis) if values.size else values
            values = first if (values == first).all() else values
        return mask if values.shape == mask.shape else const(values)
    if mask.op in vocabulary.ELEMENTWISE:
        inputs = list(map(_narrowed, mask.inputs))
        return mask if inputs == mask.inputs else mask.on(*inputs)
    return mask


def _is_causal(mask: _Mask) -> bool:
    """One that adds is not: it lets a later NaN through."""
    values = mask.terms.value
    if values is None or values.ndim < 2 or not mask.selects:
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
    shares, guarded = node.inputs[0], False
    while _keeps_matrices(shares) and len(shares.readers) == 1:
        shares = shares.inputs[0]
    if len(shares.readers) > 1 or node.attributes["a_axes"] or node.dtype != "float32":
        return None
    if bound := _GUARDED.match(shares):
        shares, guarded = bound["shares"], True
    if shares.op != "ext.softmax" or shares.attributes["log"] or len(shares.readers) > 1 + guarded:
        return None
    if (shares.attributes["axis"] + 1) % shares.rank or not (scores := _scores(shares.inputs[0])):
        return None
    fused = _fused(scores, _operand(node, 1), guarded)
    return None if fused is None else reshape(fused, node.shape)


def _fused(scores: _Scores, values: Node, guarded: bool) -> Node | None:
    leading = _batch_and_heads(scores, scores.queries)
    if leading is None or not known(leading[1], scores.queries.shape[-1], values.shape[-1]):
        return None
    given = scores.queries, transpose(scores.turned, swapped(scores.turned.rank)), values
    if all(each.rank == 4 for each in given):  # any of their batches may turn out to be 1
        leading = *extents.broadcast(*(each.shape[:1] for each in given)), leading[1]
    query, key, value_ = (_by_heads(each, leading) for each in given)
    if query is None or key is None or value_ is None:
        return None
    if query.shape[1] != leading[1] or key.shape[1] != value_.shape[1]:
        return None
    masks = [x for x in scores.masks if x.terms.value is None or x.terms.value.any()]
    # Beside another mask it stays: a row that this hides whole is spread over later keys too.
    causal = len(masks) == 1 and _is_causal(masks[0])
    total, replaces = None, False
    for terms, axes, selects in [] if causal else masks:
        if (mask := _as_mask(_narrowed(terms), axes, leading, key.shape[2])) is None:
            return None
        if total is not None and selects:
            mask = stock("where", mask > 0, mask, total)
        elif total is not None:
            mask = total + (stock("where", total >= HUGE, -mask, mask) if replaces else mask)
        total, replaces = mask, replaces or selects
    sizes = leading[1], key.shape[1], query.shape[3], value_.shape[3]
    options: dict[str, Any] = {"zero_if_masked": guarded, "replaces": replaces}
    heads = Heads(*sizes, scores.scale, causal="start" if causal else "", **options)
    return attention_op(query, key, value_, total, heads=heads)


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
        return _narrowed(const(spread.reshape(*leading, rows, columns)))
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


@rule("ext.attention")
def read_in_place(node: Node) -> Node | None:
    """Scales, transpositions, repeats and slices of the query, key and value need not be made."""
    inputs, found = list(node.inputs), node.attributes["heads"]
    keys, values = map(_unrepeated, inputs[1:3])
    if keys is not None and values is not None and keys.shape[1] == values.shape[1]:
        heads = dataclasses.replace(found, key_heads=keys.shape[1])
        return node.on(inputs[0], keys, values, *inputs[3:], heads=heads)
    for at, each in enumerate(inputs[:3]):
        starts, scale, source = list(found.starts), found.scale, None
        turned = order_of(each) == _BY_ROWS
        inner = each.inputs[0] if turned or each.op in vocabulary.RESHAPES else each
        if at < 2 and (scaled := _scaled(inner)):
            source, scale = scaled[0] if inner is each else each.on(scaled[0]), scale * scaled[1]
        elif turned or each.rank == 3:
            base, start = contiguous(inner if turned else each, 2)
            columns = extents.divided(base.shape[2:], [])
            if turned or not extents.same(columns, each.shape[2]):
                source, starts[at] = reshape(base, [*base.shape[:2], columns]), starts[at] + start
        if source is not None and source is not each:
            heads = dataclasses.replace(found, starts=tuple(starts), scale=scale)
            return node.on(*inputs[:at], source, *inputs[at + 1 :], heads=heads)
    return None


@rule("transpose")
def merge_heads(node: Node) -> Node | None:
    """The kernel writes the heads side by side."""
    (result,) = node.inputs
    by_rows = node.attributes["axes"] == _BY_ROWS
    if result.op != "ext.attention" or not by_rows or len(result.readers) > 1:
        return None
    heads = dataclasses.replace(result.attributes["heads"], merged=True)
    return reshape(result.on(*result.inputs, heads=heads), node.shape)
