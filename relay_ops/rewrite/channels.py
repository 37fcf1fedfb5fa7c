"""Seeing through slices, splits, shuffles and concatenations, to where each channel really lies."""

import math
from collections.abc import Sequence

from topi_ext.copy.bounds import Run, is_whole
from topi_ext.scalar import known

from ..graph import extents, vocabulary
from ..graph.nodes import Node
from .copies import runs_of

#: A channel of a tensor.
Channel = tuple[Node, int]


def cut_from(node: Node, axis: int) -> tuple[Node, Run] | None:
    """What `node` is cut from, if it is cut along `axis` alone."""
    if node.op == "ext.slice":
        runs = runs_of(node)
        others = all(
            is_whole(*pair)
            for at, pair in enumerate(zip(runs, node.inputs[0].shape, strict=True))
            if at != axis
        )
        return (
            (node.inputs[0], runs[axis])
            if others and known(runs[axis].start, runs[axis].step, runs[axis].count)
            else None
        )
    if node.op == "item" and node.inputs[0].op == "ext.split":
        whole = node.inputs[0]
        sizes = [each.shape[axis] for each in whole.type]
        if whole.attributes["axis"] % node.rank == axis and known(
            *sizes, whole.inputs[0].shape[axis]
        ):
            return whole.inputs[0], Run(sum(sizes[: node.attributes["index"]]), 1, node.shape[axis])
    return None


def contiguous(node: Node, axis: int) -> tuple[Node, int]:
    """A tensor whose rows, from `axis` on, hold those of `node` in one run; and its start."""
    start = 0
    while True:
        source = node.inputs[0] if node.op in vocabulary.RESHAPES else None
        if (
            source
            and source.rank > axis
            and extents.same_shape(source.shape[:axis], node.shape[:axis])
        ):
            node = source
        elif (part := cut_from(node, axis)) and part[1].step == 1 and known(*node.shape[axis:]):
            start += part[1].start * math.prod(node.shape[axis + 1 :])
            node = part[0]
        else:
            return node, start


def origins(node: Node, memo: dict[Node, list[Channel]] | None = None) -> list[Channel]:
    """Where each channel of `node`, whose last axis is static, was computed."""
    memo, last = {} if memo is None else memo, node.rank - 1
    if node in memo:
        return memo[node]
    found = [(node, channel) for channel in range(node.shape[-1])]
    if (part := cut_from(node, last)) and known(part[0].shape[-1]):
        whole, run = origins(part[0], memo), part[1]
        found = [whole[run.start + i * run.step] for i in range(run.count)]
    elif node.op == "concatenate" and node.attributes["axis"] == last:
        if all(known(each.shape[-1]) for each in node.inputs):
            found = [channel for each in node.inputs for channel in origins(each, memo)]
    elif node.op == "take" and node.attributes["axis"] == last and node.inputs[1].rank == 1:
        data, ids = node.inputs[0], node.inputs[1].value
        if (
            ids is not None
            and known(data.shape[-1])
            and ((ids >= 0) & (ids < data.shape[-1])).all()
        ):
            whole = origins(data, memo)
            found = [whole[each] for each in ids]
    memo[node] = found
    return found


def as_picks(channels: Sequence[Channel]) -> tuple[list[Node], list[tuple[int, int, int]]]:
    """`channels` as the tensors that hold them, and runs (tensor, first channel, channels)."""
    parts, picks = list(dict.fromkeys(node for node, _ in channels)), list[tuple[int, int, int]]()
    for node, channel in channels:
        part, first, count = picks[-1] if picks else (-1, 0, 0)
        if parts[part] is node and first + count == channel and picks:
            picks[-1] = part, first, count + 1
        else:
            picks.append((parts.index(node), channel, 1))
    return parts, picks


def in_memory_order(channels: Sequence[Channel]) -> list[int]:
    """The order of `channels` that makes the longest runs."""
    rank = {node: at for at, node in enumerate(dict.fromkeys(node for node, _ in channels))}
    return sorted(range(len(channels)), key=lambda at: (rank[channels[at][0]], channels[at][1]))
