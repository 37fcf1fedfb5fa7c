"""A padded batch is packed into ragged rows, so that it costs its real tokens.

A row is dropped if the mask hides it from all queries, and no output reads it. That is told at run
time from the mask's own terms, so it does not matter how those were built. The rows that stay keep
their terms. A sequence stays whole if its mask hides all keys, or if a row that enters is not tame:
a NaN or inf in a hidden row would show through.
"""

import functools
import math
from collections.abc import Sequence

from topi_ext.attention.geometry import HUGE
from topi_ext.index.picks import Picks
from topi_ext.scalar import known

from ...graph import extents, nodes, stock, vocabulary
from ...graph.nodes import Node, const, reshape
from ...graph.rewriting import Graph, upstream
from ...infer_shape import Type
from ...ops.attention.attention import packed_attention_op
from ...ops.index.picking import gather_op, scatter_op
from ...ops.order.ordering import accumulate_op
from .axes import HEAVY, inputs_along, rebuilt
from .picks import picks_of

#: These make no NaN or inf of numbers of ordinary size.
_TAME = {
    *("add", "subtract", "multiply", "negative", "maximum", "minimum", "tanh", "sigmoid", "erf"),
    *("ext.activation", "ext.matmul", "ext.quantized_matmul", "ext.round_blocks", "ext.softmax"),
    *("ext.slice", "concatenate", "broadcast_to", "transpose", *vocabulary.RESHAPES),
}
#: The most that a tame row's magnitudes add up to, and that a key which counts has for its term.
_ORDINARY = 1e9
_MOST_PICKED = 64


def _is_tame(node: Node) -> bool:
    if node.op == "ext.norm":
        return bool(node.attributes["epsilon"] > 0)
    if node.op in ("divide", "power"):
        number = node.inputs[1].number
        return bool(number) and (node.op == "divide" or number in (2, 3))
    return node.op in _TAME or (node.op == "cast" and node.dtype == "float32")


def _is_ordinary(entry: Node) -> bool:
    """Whether it is made by tame ops from constants, and from rows of constants."""

    def sources(node: Node) -> Sequence[Node]:
        return node.inputs[:1] if node.op in ("ext.gather", "take") else node.inputs

    return all(
        all(abs(float(end(initial=0))) < _ORDINARY for end in (x.value.min, x.value.max))
        if x.op == "constant"
        else x.op in ("ext.gather", "take") or _is_tame(x)
        for x in upstream(entry, sources=sources)
    )


def _by_row(node: Node, like: Node) -> Node | None:
    """`node` as [batch or 1, rows or 1], if it is the same along each row of `like`."""
    while node.op in ("cast", "broadcast_to") and node.inputs[0].rank == node.rank:
        if node.op == "cast" and node.dtype not in ("float32", "bool"):
            return None
        node = node.inputs[0]
    is_column = node.rank == like.rank and all(map(extents.is_one, node.shape[2:]))
    return reshape(node, node.shape[:2]) if is_column and "float64" not in node.dtype else None


def _nonzero(node: Node) -> Node:
    return stock.cast(node, "bool")


class _Region:
    """The nodes that need only the rows which `mask` [batch, 1, 1, rows] shows, and a few more."""

    def __init__(self, graph: Graph, mask: Node) -> None:
        self.mask, self.shape = mask, (mask.shape[0], mask.shape[3])
        #: By reader outside: flags for the rows that it reads, beyond those that the mask shows.
        self.exits: dict[tuple[Node, Node], list[Node]] = {}
        inside: set[Node] = set()
        for node in reversed(order := graph.nodes()):
            if self._goes_by_rows(node) and all(
                x in inside or self._exit(node, x) for x in node.readers
            ):
                inside.add(node)
        #: From the first products on, producers first.
        self.nodes: dict[Node, None] = {}
        for node in (each for each in order if each in inside):
            if node.op in HEAVY or not self.nodes.keys().isdisjoint(node.inputs):
                self.nodes[node] = None

    def _is_masked(self, node: Node) -> bool:
        return node.op == "ext.attention" and node.inputs[3:] == [self.mask]

    def _has_rows(self, node: Node) -> bool:
        return isinstance(node.type, Type) and extents.same_shape(node.shape[:2], self.shape)

    def row_inputs(self, node: Node) -> list[bool]:
        """Which inputs of a node inside have its rows."""
        if node.op == "ext.attention":
            return [True, True, True, False]
        batches, rows = (inputs_along(node, axis) or () for axis in (0, 1))
        return [pair != (None, None) for pair in zip(batches, rows, strict=True)]

    def _goes_by_rows(self, node: Node) -> bool:
        if not self._has_rows(node) or node.rank < 3 or node.dtype != "float32" or node.defines:
            return False
        if self._is_masked(node):
            is_flat = all(x.rank == 3 and self._has_rows(x) for x in (node, *node.inputs[:3]))
            return is_flat and not node.attributes["heads"].causal
        batches, rows = inputs_along(node, 0), inputs_along(node, 1)
        if not (_is_tame(node) and batches and rows):
            return False
        for source, pair in zip(node.inputs, zip(batches, rows, strict=True), strict=True):
            if pair == (None, None):
                fits = source.op == "constant"
            elif "matmul" in node.op or source.rank != node.rank:
                fits = source is node.inputs[0] and self._has_rows(source) and pair[1] == 1
            else:
                fits = pair[0] in (0, None) and pair[1] in (1, None)
            if not fits:
                return False
        return True

    def _exit(self, node: Node, reader: Node) -> bool:
        """Whether `reader` reads only some rows of `node`, which are then noted."""
        flags: list[Node | None] = [None]
        others = [each for each in reader.inputs if each is not node]
        if self._is_masked(reader) and reader.inputs[0] is not node and node.rank == 3:
            flags = [None] if reader.attributes["heads"].causal else []
        elif reader.op == "multiply" and others:
            flags = [(factor := _by_row(others[0], node)) and _nonzero(factor)]
        elif reader.op == "where" and len(others) == 2 and (chosen := _by_row(others[0], node)):
            is_first = reader.inputs[1] is node
            flags = [_nonzero(chosen) if is_first else stock.logical_not(_nonzero(chosen))]
        elif reader.op == "ext.matmul" and others == reader.inputs[:1] and node.rank == 3:
            is_plain = not (reader.attributes["a_axes"] or reader.attributes["b_axes"])
            if is_plain and extents.same_shape(others[0].shape, [self.shape[0], 1, self.shape[1]]):
                flags = [_nonzero(reshape(others[0], self.shape))]
        elif reader.inputs[0] is node and (
            pick := next((x for x in picks_of(reader) if x.axis == 1), None)
        ):
            places = stock.iota(self.shape[1])
            if extents.bounds(pick.count)[1] <= _MOST_PICKED:
                hits = stock.equal(stock.expand_dims(places, 1), pick.take(places, 0))
                flags = [stock.any(hits, 1)]
        self.exits[node, reader] = [each for each in flags if each]
        return None not in flags

    def entries(self) -> list[Node]:
        """What is packed on the way in."""
        pairs = (
            x for node in self.nodes for x in zip(node.inputs, self.row_inputs(node), strict=True)
        )
        return list(dict.fromkeys(x for x, has_rows in pairs if has_rows and x not in self.nodes))

    def needed(self, replaces: bool) -> Node:
        """A flag for each row, of shape [batch, rows]."""
        terms = reshape(self.mask, self.shape)
        if terms.dtype == "bool":
            shown = counts = terms
        else:
            hidden = stock.abs(terms) >= HUGE if replaces else terms <= -HUGE
            shown, counts = stock.logical_not(hidden), stock.abs(terms) < _ORDINARY
        whole = stock.logical_not(stock.any(counts, 1, True))
        for entry in (each for each in self.entries() if not _is_ordinary(each)):
            sizes = stock.sum(stock.abs(entry), range(2, entry.rank))
            whole = stock.logical_or(
                whole, stock.logical_not(stock.all(sizes < _ORDINARY, 1, True))
            )
        flags = [
            x
            for (node, reader), own in self.exits.items()
            if node in self.nodes and reader not in self.nodes
            for x in own
        ]
        return functools.reduce(stock.logical_or, flags, stock.logical_or(shown, whole))


class _Rows:
    """Moves between a padded batch and the rows that are `needed`, as a batch of one."""

    def __init__(self, needed: Node) -> None:
        self.needed, (batch, length) = needed, needed.shape
        size, flat = batch * length, reshape(needed, [batch * length])
        ends = accumulate_op(stock.cast(flat, "int64"), axis=0)
        starts = stock.concatenate([const([0]), ends], 0)
        self.offsets = stock.take(starts, stock.iota(batch + 1) * nodes.of_extents([length]), 0)
        self.count = extents.maximum(stock.take(starts, nodes.of_extents([size]), 0).element(0), 0)
        #: For each row of the batch, its place among those that are needed, if it is one.
        self.places = reshape(stock.maximum(ends - 1, const(0)), needed.shape)
        targets = stock.where(flat, ends - 1, nodes.of_extents([size]))
        order = scatter_op(starts, targets, stock.iota(size), picks=Picks())
        self.sources = stock.take(order, reshape(stock.iota(self.count), [1, self.count]), 0)

    def packed(self, padded: Node) -> Node:
        shape, row = self.needed.shape, padded.shape[2:]
        if not extents.same_shape(padded.shape[:2], shape):
            padded = stock.broadcast_to(padded, [*shape, *row])
        return gather_op(reshape(padded, [math.prod(shape), *row]), self.sources, picks=Picks())

    def padded(self, packed: Node) -> Node:
        """With zeros in the rows that were dropped."""
        rows = gather_op(reshape(packed, packed.shape[1:]), self.places, picks=Picks())
        return stock.where(
            stock.expand_dims(self.needed, 2, rows.rank - 2), rows, nodes.like(rows, 0)
        )


def _pack(graph: Graph, region: _Region) -> None:
    attentions = [each for each in region.nodes if each.op == "ext.attention"]
    forms = {(x.attributes["heads"].replaces, x.attributes["heads"].fill) for x in attentions}
    if forms not in ({(False, None)}, {(True, None)}):
        return
    needed = region.needed(forms.pop()[0])
    if not region.nodes.keys().isdisjoint(upstream(needed)):
        return
    rows = _Rows(needed)
    made = {each: rows.packed(each) for each in region.entries()}
    mask = reshape(rows.packed(reshape(region.mask, region.shape)), [1, 1, 1, rows.count])
    for node in region.nodes:
        inputs = [
            made[x] if own else x
            for x, own in zip(node.inputs, region.row_inputs(node), strict=True)
        ]
        if node.op == "ext.attention":
            made[node] = packed_attention_op(
                *inputs[:3], rows.offsets, mask, heads=node.attributes["heads"]
            )
            made[node].layers = node.layers
        else:
            made[node] = rebuilt(node, inputs, [1, rows.count, *node.shape[2:]])
    for node in [
        x for x in reversed(region.nodes) if any(y not in region.nodes for y in x.readers)
    ]:
        graph.replace(node, rows.padded(made[node]))


def pack_padding(graph: Graph) -> None:
    """Pack the rows under each mask of keys. Static shapes stay, and so keep their executor."""
    masks = (x.inputs[3] for x in graph.nodes() if x.op == "ext.attention" and len(x.inputs) == 4)
    for mask in dict.fromkeys(masks):
        is_of_keys = mask.rank == 4 and extents.same_shape(mask.shape[1:3], [1, 1])
        if is_of_keys and mask.readers and not known(*mask.shape):
            _pack(graph, _Region(graph, mask))
