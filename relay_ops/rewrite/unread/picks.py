"""Slices and gathers move up, through all that only they read.

So a classifier's last layer takes one query, and a decoder's head one row.
"""

import collections
import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from topi_ext.scalar import Int, estimate

from ...graph import extents, nodes
from ...graph.nodes import Node
from ...graph.rewriting import rule
from .axes import HEAVY, Axes, inputs_along, rebuilt

#: Stands in for a dynamic extent.
_USUAL = 128


class Pick(NamedTuple):
    """`count` rows along `axis` of a node's first input. `take` picks them from any tensor."""

    axis: int
    count: Int
    take: Callable[[Node, int], Node]
    #: Makes the node's result of the picked rows.
    finish: Callable[[Node], Node]


def picks_of(node: Node) -> Iterator[Pick]:
    """The ways to see a slice or a gather as a pick along one axis."""
    found = node.attributes
    if node.op == "ext.slice":
        names = "starts", "ends", "steps", "axes"
        for at, axis in enumerate(each % node.rank for each in found["axes"]):
            own = {key: found[key][at : at + 1] for key in names[:3]}
            rest = {key: found[key][:at] + found[key][at + 1 :] for key in names}
            yield Pick(
                axis,
                node.shape[axis],
                lambda x, along, own=own: node.on(x, **own, axes=(along,)),  # type: ignore[misc]
                lambda x, rest=rest: node.on(x, **rest) if rest["axes"] else x,  # type: ignore[misc]
            )
        return
    is_take = node.op == "take" and found["axis"] is not None and not found["batch_dims"]
    if not (is_take or (node.op == "ext.gather" and found["picks"].form == "slices")):
        return
    ids = nodes.reshape(node.inputs[1], [math.prod(node.inputs[1].shape)])

    def take(x: Node, along: int) -> Node:
        if is_take:
            return node.on(x, ids, axis=along)
        return node.on(x, ids, picks=dataclasses.replace(found["picks"], axis=along))

    axis = found["axis"] if is_take else found["picks"].axis
    yield Pick(axis, ids.shape[0], take, lambda x: nodes.reshape(x, node.shape))


def _is_few(count: Int, extent: Int) -> bool:
    """Whether a pick likely spares enough rows to repay its copies."""
    usual = extents.speller(lambda _: _USUAL)
    few, whole = (estimate(extents.of(usual(each)), _USUAL) for each in (count, extent))
    return 8 * few <= 7 * whole


def _region(data: Node, axis: int) -> dict[Node, tuple[int, Axes]]:
    """The nodes whose other rows nobody reads, readers first, with their own and inputs' axes."""
    region: dict[Node, tuple[int, Axes]] = {}
    wanted: dict[Node, list[int | None]] = collections.defaultdict(list)
    pending = [(data, axis)] if len(data.readers) == 1 else []
    while pending:
        node, axis = pending.pop()
        if node.defines or (axes := inputs_along(node, axis)) is None:
            continue
        region[node] = axis, axes
        for source, along in zip(node.inputs, axes, strict=True):
            wanted[source].append(along)
            if along is not None and wanted[source] == [along] * len(source.readers):
                pending.append((source, along))
    return region


@rule("ext.slice", "ext.gather", "take")
def move_up(node: Node) -> Node | None:
    """If that spares a product some of its rows."""
    data = node.inputs[0]
    for pick in picks_of(node):
        region = _region(data, pick.axis) if _is_few(pick.count, data.shape[pick.axis]) else {}
        if not any(each.op in HEAVY for each in region):
            continue
        made: dict[Node, Node] = {}
        for each, (axis, axes) in reversed(region.items()):
            pairs = zip(each.inputs, axes, strict=True)
            inputs = [x if at is None else made.get(x) or pick.take(x, at) for x, at in pairs]
            made[each] = rebuilt(each, inputs, each.type.with_extent(axis, pick.count).shape)
        return pick.finish(made[data])
    return None
