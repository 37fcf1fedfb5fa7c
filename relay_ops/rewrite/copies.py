"""Copies that need not be made."""

from topi_ext.builder.checks import requirements_of
from topi_ext.copy import bounds
from topi_ext.copy.bounds import FAR, Run
from topi_ext.scalar import known

from ..graph import extents
from ..graph.nodes import Node
from ..graph.rewriting import rule
from ..ops.copy.arrange import concat_op
from ..ops.copy.slice import slice_op
from ..ops.copy.split import splits_nothing


def runs_of(node: Node) -> list[Run]:
    """What a slice takes from each axis."""
    with requirements_of("slice"):
        runs = bounds.slice_runs(node.inputs[0].shape, **node.attributes)
    return [Run(*map(extents.of, (run.start, run.step, run.count))) for run in runs]


@rule("ext.slice")
def drop_whole_slice(node: Node) -> Node | None:
    """A slice of everything."""
    forward = all(known(step) and step > 0 for step in node.attributes["steps"])
    counts = [run.count for run in runs_of(node)]
    return node.inputs[0] if forward and extents.same_shape(counts, node.inputs[0].shape) else None


@rule("ext.split")
def drop_whole_split(node: Node) -> list[Node] | None:
    """A split into one part."""
    return node.inputs[:1] if splits_nothing(node.inputs[0].type, **node.attributes) else None


@rule("ext.slice")
def merge_slices(node: Node) -> Node | None:
    """A slice of a slice."""
    (inner,) = node.inputs
    if inner.op != "ext.slice":
        return None
    data, merged = inner.inputs[0], []
    for axis, (first, second) in enumerate(zip(runs_of(inner), runs_of(node), strict=True)):
        if bounds.is_whole(first, data.shape[axis]) and bounds.is_whole(second, inner.shape[axis]):
            continue
        start, step = first.start + second.start * first.step, first.step * second.step
        if not known(start, step, second.count):
            return None
        end = start + second.count * step
        merged.append(
            (start, -FAR if end < 0 else end, step, axis) if second.count else (0, 0, 1, axis)
        )
    starts, ends, steps, axes = (tuple(each[i] for each in merged) for i in range(4))
    return slice_op(data, starts=starts, ends=ends, steps=steps, axes=axes)


@rule("concatenate")
def drop_split_concat(node: Node) -> Node | None:
    """The parts of a split, joined again as they were."""
    if not all(part.op == "item" for part in node.inputs):
        return None
    whole = node.inputs[0].inputs[0]
    order = [part.attributes["index"] if part.inputs[0] is whole else -1 for part in node.inputs]
    if whole.op != "ext.split" or order != list(range(len(whole.type))):
        return None
    axis = node.attributes["axis"]
    same_axis = whole.attributes["axis"] % node.rank == axis
    return whole.inputs[0] if same_axis and known(whole.inputs[0].shape[axis]) else None


RULES = (drop_whole_slice, drop_whole_split, merge_slices, drop_split_concat)


@rule("concatenate")
def carry_out_concat(node: Node) -> Node | None:
    """One that is left: stock's kernel is slow, and does not compare dynamic extents."""
    return (
        concat_op(*node.inputs, **node.attributes)
        if node.dtype == "float32" and node.rank > 1
        else None
    )
