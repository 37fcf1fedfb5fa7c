"""Which block takes which queries."""

from collections.abc import Sequence
from typing import Any

from ...builder.lowering import loop_nest
from ...builder.nest import Nest
from ...builder.views import Output, View
from ...ragged.search import last_not_after
from ...scalar import Int, as_expr, ceil_div, quotient
from ...targets.gpu import Gpu
from ...targets.grid import Grid
from ..geometry import Heads, edges
from . import tensor_cores
from .blocks import THREADS, Block, Span
from .warps import ROWS, PlainBlock


def _block(grid: Grid, tensors: Sequence[View], output: Output, heads: Heads, rows: int) -> Block:
    if not rows and tensor_cores.applies(grid, tensors, heads):
        return tensor_cores.TensorBlock(grid, tensors, output, heads)
    return PlainBlock(grid, tensors, output, heads, rows)


@loop_nest(rows=ROWS)
def attention(nest: Nest, gpu: Gpu, *views: Any, heads: Heads, rows: int, **_: Any) -> None:
    """On a batch."""
    *tensors, mask, lengths, output = views
    for grid in gpu.grid(nest, [each for each in views if each is not None]):
        kernel = _block(grid, tensors, output, heads, rows)
        queries, keys = (each.shape[-2] for each in tensors[:2])
        shape = [output.shape[0], heads.heads * kernel.bands, ceil_div(queries, kernel.height)]
        for (item, part, strip), thread in grid.tiles(shape, THREADS):
            filled = grid.index(keys if lengths is None else as_expr(lengths[item]))
            sequence = Span(item, (0, grid.index(queries)), (0, filled))
            kernel.run(thread, sequence, part, strip * kernel.height, mask)


@loop_nest(rows=ROWS)
def sequence_attention(
    nest: Nest, gpu: Gpu, *views: Any, heads: Heads, rows: int, **_: Any
) -> None:
    """Each sequence has the strips that its rows touch, and one more, so a search finds it."""
    *tensors, offsets, key_offsets, output = views
    for grid in gpu.grid(nest, views):
        kernel, count = _block(grid, tensors, output, heads, rows), offsets.shape[0] - 1
        shape = [heads.heads * kernel.bands, quotient(output.shape[0], kernel.height) + count]

        def first_strip(item: Int) -> Int:
            return quotient(as_expr(offsets[item], grid.index_type), kernel.height) + item

        for (part, strip), thread in grid.tiles(shape, THREADS):
            item = grid.index(last_not_after(grid, count, first_strip, strip))
            spans = [tuple(map(grid.index, edges(each, item))) for each in (offsets, key_offsets)]
            first = grid.index((strip - first_strip(item)) * kernel.height)
            for __ in grid.when(first < spans[0][1]):
                kernel.run(thread, Span(item, *spans), part, first, None)
