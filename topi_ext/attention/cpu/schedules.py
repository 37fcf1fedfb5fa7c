"""Which thread takes which queries."""

from typing import Any

from ...builder.lowering import loop_nest
from ...builder.nest import Nest
from ...builder.views import Output, View
from ...matmul.panels import Panels
from ...scalar import (
    Int,
    ceil_div,
    equal,
    known,
    part_of,
    product,
    quotient,
    unravel,
    wide,
)
from ...targets.cpu import Cpu
from ...vectors import constant
from ..geometry import Heads, edges
from . import chunks
from .kernel import Kernel, Span
from .panels import Near, Queries

_BLOCKS = (48, 24, 96, 192)
#: Whole tiles cover so many keys.
_GRAIN = 6


def _is_float32(query: View, *_: Any, **__: Any) -> bool:
    return query.dtype == "float32"


@loop_nest(_is_float32, block=_BLOCKS)
def attention(
    nest: Nest,
    cpu: Cpu,
    query: View,
    key: View,
    value: View,
    mask: View | None,
    lengths: View | None,
    output: Output,
    *,
    heads: Heads,
    block: int,
    **_: Any,
) -> None:
    """Threads share the panels of all heads. A few queries would leave most lanes idle."""
    queries, keys = query.shape[-2], key.shape[-2]
    if known(keys) and keys > block and keys % block < block // 3:  # no block for a few stragglers
        block = ceil_div(keys, keys // block * _GRAIN) * _GRAIN
    kernel = Kernel(nest, cpu, [query, key, value], mask, output, heads, block)

    def sequence(item: Int, finite: Any = None) -> Span:
        seen = keys if lengths is None else nest.keep(wide(lengths[item]))
        return Span(item, (0, queries), (0, seen), finite)

    for few in nest.branch(bool(kernel.few) and queries <= kernel.few):
        if few:
            chunks.by_chunks(kernel, query.shape[0], queries, sequence)
            continue
        shape = [query.shape[0], heads.heads, ceil_div(queries, kernel.width)]
        count = product(shape)
        for task, tasks in cpu.spread(nest, count * keys * kernel.cycles):
            finite, near = nest.variable(unknown := constant(-1, "int32")), Near(kernel)
            for number in nest.range(*map(nest.keep, part_of(count, task, tasks))):
                item, head, panel = map(nest.keep, unravel(number, shape))
                for __ in nest.when(equal(panel, 0)):
                    finite.set(unknown)
                    near.forget()
                _panel(kernel, sequence(item, finite), head, panel, near)


@loop_nest(_is_float32, block=_BLOCKS)
def sequence_attention(
    nest: Nest,
    cpu: Cpu,
    query: View,
    key: View,
    value: View,
    offsets: View,
    key_offsets: View,
    output: Output,
    *,
    heads: Heads,
    block: int,
    mask: View | None = None,
    **_: Any,
) -> None:
    """Threads take the heads of each sequence in turns, so that uneven lengths even out."""
    kernel = Kernel(nest, cpu, [query, key, value], mask, output, heads, block)
    count = (offsets.shape[0] - 1) * heads.heads
    for task, tasks in cpu.spread(nest, query.shape[-2] * heads.heads * kernel.cycles):
        for turn in nest.range(quotient(count + tasks - 1 - task, tasks)):
            item, head = map(
                nest.keep, unravel(turn * tasks + task, [offsets.shape[0] - 1, heads.heads])
            )
            (first, queries), (start, keys) = (
                map(nest.keep, edges(each, item)) for each in (offsets, key_offsets)
            )
            near = Near(kernel)
            for panel in nest.range(ceil_div(queries, kernel.width)):
                _panel(kernel, Span(0, (first, queries), (start, keys)), head, panel, near)


@loop_nest(_is_float32, block=_BLOCKS)
def packed_attention(nest: Nest, cpu: Cpu, *views: Any, **settings: Any) -> None:
    """As `sequence_attention`."""
    *tensors, offsets, mask, output = views
    sequence_attention.emit(nest, cpu, *tensors, offsets, offsets, output, mask=mask, **settings)


def _panel(kernel: Kernel, sequence: Span, head: Int, panel: Int, near: Near) -> None:
    """One panel of queries. A last one, if at most half full, is taken a vector at a time.

    A few last queries are taken one by one, unless a dynamic batch would need code for that.
    """
    nest, queries, first = kernel.nest, sequence.queries[1], panel * kernel.width
    nest.method("blocks")
    rest, few = queries - first, kernel.few if sequence.finite is None or known(queries) else 0
    last = queries % kernel.width if known(queries) else None
    for is_few in nest.branch(bool(few) and (last is None or 0 < last <= few) and rest <= few):
        if is_few:
            for query in nest.range(rest):
                chunks.alone(kernel, sequence, head, nest.keep(first + query))
            continue
        always = last is not None and not few < last <= kernel.width // 2
        never = known(queries) and queries <= kernel.width // 2
        for full in nest.branch(False if never else always or rest > kernel.width // 2):
            for part in nest.range(1 if full else nest.keep(ceil_div(rest, kernel.lanes))):
                shape = Panels(kernel.width, kernel.lanes, kernel.vectors if full else 1)
                start = nest.keep(first + part * kernel.lanes)
                Queries(kernel, sequence, head, start, shape).emit(near)
