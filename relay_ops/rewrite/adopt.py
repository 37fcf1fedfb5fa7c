"""Stock's pools, split and strided_slice, as the plugin's ops with the same result."""

import dataclasses
import re
from typing import Any

from topi_ext.builder.checks import requirements_of
from topi_ext.copy.bounds import FAR
from topi_ext.scalar import Int, clamp, known
from topi_ext.window import Window

from ..graph import extents
from ..graph.nodes import Node
from ..graph.rewriting import rule
from ..graph.vocabulary import both_ends, per_axis
from ..infer_shape import MAX_RANK, Type, expect_supported
from ..op import Op, as_list
from ..ops.copy.slice import slice_op
from ..ops.copy.split import split_op
from ..ops.pool.windows import avg_pool_op, max_pool_op

POOLS = [f"nn.global_{kind}_pool2d" for kind in ("max", "avg")] + [
    f"nn.{extent}{kind}_pool{rank}d"
    for extent in ("", "adaptive_")
    for kind in ("max", "avg")
    for rank in (1, 2, 3)
]


def _if_alike(node: Node, op: Op, **attributes: Any) -> Any:
    """`op` on the input of `node`; None unless it has exactly stock's type."""
    data = node.inputs[0]
    if data.rank <= MAX_RANK:  # stock's kernels would let the index of a larger tensor wrap
        with requirements_of(node.op):
            expect_supported(dataclasses.replace(data.type, name="data"))
    try:
        result = op(data, **attributes)
    except (ValueError, TypeError):
        return None
    for mine, theirs in zip(as_list(result), as_list(node.type), strict=True):
        pairs = zip(mine.shape, theirs.shape, strict=True)
        if any(known(b) and not extents.same(a, b) for a, b in pairs):
            return None
    return as_list(result)[0] if isinstance(node.type, Type) else result


@rule(*POOLS)
def pools(node: Node) -> Node | None:
    """Relay keeps a last window that starts past the input; Relax says that it does not."""
    found = node.attributes
    extent, kind, digit = re.findall(r"nn\.(\w*?)(max|avg)_pool(\d)d", node.op)[0]
    rank, layout = int(digit), found["layout"]
    if found.get("out_layout", "") not in ("", layout):
        return None
    if extent:
        sizes = (1, 1) if extent == "global_" else per_axis(found["output_size"] or -1, rank)
        window = Window(output_size=sizes, layout=layout)
    else:
        kernel, strides, dilation = (
            per_axis(found[key], rank) for key in ("pool_size", "strides", "dilation")
        )
        ceil = bool(found["ceil_mode"])
        keeps = ceil and found.get("keep_last", True)
        padding = both_ends(found["padding"], rank)
        window = Window(kernel, strides, padding, dilation, ceil, keeps, layout=layout)
    if kind == "max":
        return _if_alike(node, max_pool_op, window=window)
    counted = bool(found.get("count_include_pad"))
    return _if_alike(node, avg_pool_op, window=window, count_include_pad=counted)


@rule("split")
def split(node: Node) -> Node | None:
    """Relax lets a number of parts not divide the axis, and says so."""
    where, axis = node.attributes["indices_or_sections"], node.attributes["axis"]
    if isinstance(where, tuple):
        return _if_alike(node, split_op, axis=axis, cuts=where)
    uneven = node.attributes.get("uneven", False)
    return _if_alike(node, split_op, axis=axis, sections=where, uneven=uneven)


@rule("strided_slice")
def strided_slice(node: Node) -> Node | None:
    """Lists that are too short stand for whole axes."""
    found, shape = node.attributes, node.inputs[0].shape
    starts, ends, steps = (found[key] or () for key in ("begin", "end", "strides"))
    count = max(map(len, (starts, ends, steps))) if found["axes"] is None else len(found["axes"])
    steps = (*steps, *[1] * count)[:count]
    if found.get("slice_mode") == "size":
        pairs = zip(starts, ends, strict=False)
        steps, ends = (1,) * count, tuple(FAR if n < 0 else start + n for start, n in pairs)
    starts += tuple(0 if step > 0 else FAR for step in steps[len(starts) :])
    ends += tuple(FAR if step > 0 else -FAR for step in steps[len(ends) :])
    axes = tuple(range(count)) if found["axes"] is None else found["axes"]

    def near(values: Any) -> tuple[Int, ...]:
        return tuple(clamp(n, -FAR, FAR) if known(n) else n for n in values[:count])

    ends = tuple(
        FAR
        if known(step) and step > 0 and not known(end) and extents.same(end, shape[axis])
        else end
        for axis, end, step in zip(axes, ends, steps, strict=False)
    )
    return _if_alike(
        node, slice_op, starts=near(starts), ends=near(ends), steps=near(steps), axes=axes
    )


RULES = (pools, split, strided_slice)
