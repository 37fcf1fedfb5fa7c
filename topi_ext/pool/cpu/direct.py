"""Small windows on rows of known width: everything stays in registers.

This module walks the rows; `registers.pool_rows` emits each.
"""

import itertools
from collections.abc import Sequence

from ...builder.nest import Nest
from ...builder.views import Output
from ...scalar import (
    Bool,
    Int,
    all_of,
    as_expr,
    ceil_div,
    clamp,
    estimate,
    known,
    maximum,
    minimum,
    product,
    quotient,
    ravel,
    select,
    unravel,
)
from ...targets.cpu import Cpu
from ...vectors import bit_mask, bits_of, splat
from ...window import Axis, Bins, Slide
from ..plan import Plan
from .chunking import Chunking
from .registers import Source, pool_rows

_BAND_BYTES = 64 * 1024
#: With fewer rows, threads share each long one.
_FEW_ROWS = 16
#: In vectors.
_LONG_ROW = 6
#: Code grows with the taps of a window; past these, the staged kernel takes over.
_MOST_ROWS, _MOST_COLUMNS, _MOST_REACH, _MOST_BINS = 9, 9, 18, 32
#: Taps that are dealt out share their shuffles, so a strided window may have more of them.
_MOST_DEALT = 15
#: With more windows on a cell, sharing their work pays. It pays sooner where it takes no shuffles:
#: on pixels of one vector, and of several.
_MOST_OVERLAP = {"shallow": 7, "deep": 5, "wide": 3}


def fits(plan: Plan, cpu: Cpu) -> bool:
    """Whether this kernel suits `plan`."""
    *down, across = plan.axes
    if plan.may_be_empty or not known(across.extent, plan.inner, *(a.kernel for a in plan.axes)):
        return False
    rows = product(axis.kernel for axis in down)
    if rows > _MOST_ROWS or across.kernel > _most_columns(plan, cpu):
        return False
    lanes = cpu.lanes(plan.reduction.dtype)
    pixels = "shallow" if plan.inner < lanes else "deep" if plan.inner == lanes else "wide"
    if isinstance(across, Bins):  # the whole row is unrolled
        return pixels == "shallow" and across.outputs * plan.inner <= _MOST_BINS
    if across.kernel > _MOST_OVERLAP[pixels] * across.stride:
        return False
    return max(across.stride, across.before, across.kernel * across.dilation) <= _MOST_REACH


def _most_columns(plan: Plan, cpu: Cpu) -> int:
    across = plan.axes[-1]
    if not isinstance(across, Slide):
        return _MOST_COLUMNS
    if plan.inner == 1:
        return _MOST_DEALT
    wide = bits_of(plan.reduction.dtype) == 32 and cpu.lanes("float32") >= 8
    if plan.inner < 4 and len(plan.axes) == 1 and across.kernel > across.stride and wide:
        return _MOST_REACH  # as runs, so short windows would not repay finding each one
    return _MOST_REACH if plan.inner >= 4 and across.kernel <= 2 * across.stride else _MOST_COLUMNS


def pool(nest: Nest, cpu: Cpu, plan: Plan, output: Output, unroll: int, rows: int) -> None:
    """Emit the kernel. `unroll` vectors of each of `rows` rows share loads; 0 picks a number."""
    plan = plan.using(cpu.refine(plan.reduction))
    *down, across = plan.axes
    cut = Chunking(plan, cpu, unroll)
    rows = _rows_per_block(cpu, plan, rows)
    shape = [plan.outer, *(axis.outputs for axis in down)]
    height, width = shape[-1], across.outputs * plan.inner
    traffic = (across.extent + across.outputs) * plan.inner * bits_of(plan.data.dtype) // 8
    parts = traffic // _BAND_BYTES
    if rows == 1 < parts and estimate(product(shape), 1) < _FEW_ROWS:
        nest.method("parts")
        for begin, end in cpu.share(nest, product(shape) * parts, _BAND_BYTES):
            for item in nest.range(begin, end):
                plane, *above, part = map(nest.keep, unravel(item, [*shape, parts]))
                sources = _sources(nest, plan, plane, above, cut.source_lanes)
                target, count = quotient(item, parts) * width, plan.count(down, above)
                pool_rows(nest, cut, sources, count, output, target, part=(part, parts))
        return
    # Threads share whole planes where these are small, and else bands of several blocks.
    band = 1 if rows == 1 else minimum(height, max(_BAND_BYTES // traffic // rows, 2) * rows)
    bands = ceil_div(height, band)
    for begin, end in cpu.share(nest, product([*shape[:-1], bands]), traffic * band):
        for slab, first, stop in nest.rows(begin, end, bands) if down else [(0, begin, end)]:
            first, stop = first * band, minimum(stop * band, height)
            at = [nest.keep(index) for index in unravel(slab, shape[:-1])]
            done = _blocks(nest, cut, output, slab, (first, stop), rows) if rows > 1 else None
            for step in nest.range(first, stop - (done[1] - done[0]) if done else stop):
                line = select(step < done[0], step, step + done[1] - done[0]) if done else step
                plane, *above = [*at, nest.keep(line)]
                sources = _sources(nest, plan, plane, above, cut.source_lanes)
                target = (slab * height + line) * width
                pool_rows(nest, cut, sources, plan.count(down, above), output, target)


def _rows_per_block(cpu: Cpu, plan: Plan, wanted: int) -> int:
    """How many output rows to take at once. More than one pays only if they share input."""
    axis = plan.axes[0]
    if len(plan.axes) != 2 or not isinstance(axis, Slide) or not known(axis.before):
        return 1
    if axis.dilation != 1 or axis.kernel <= axis.stride:
        return 1
    lanes = cpu.lanes(plan.reduction.dtype)
    usual = 4 if axis.stride == 1 and (cpu.registers > 16 or axis.kernel > 3) else 2
    # Strided rows share little. Blocks of them still spare a sum its masks, short rows their
    # setup, and wide pixels a row that has left the cache; anything else streams better alone.
    long_rows = plan.inner <= lanes and plan.axes[1].extent * plan.inner > _LONG_ROW * lanes
    if 1 < axis.stride == axis.kernel - 1 and long_rows and plan.reduction.idempotent:
        usual = 1
    rows = min(wanted or usual, axis.kernel)
    return max(min(rows, estimate(ceil_div(axis.extent - axis.kernel + 1, axis.stride), rows)), 1)


def _blocks(
    nest: Nest, cut: Chunking, output: Output, plane: Int, band: tuple[Int, Int], rows: int
) -> tuple[Int, Int]:
    """Pool the rows of `band` that see no padding above or below; gives the range that is done.

    These need no masks and no clamps.
    """
    plan, (axis, across) = cut.plan, cut.plan.axes
    assert isinstance(axis, Slide)
    inside = ceil_div(axis.before, axis.stride)
    below = ceil_div(maximum(axis.extent + axis.before - axis.kernel + 1, 0), axis.stride)
    first = nest.keep(clamp(inside, *band))
    stop = nest.keep(clamp(below, first, band[1]))
    stop = nest.keep(select(stop - first >= rows, stop, first))
    pitch, span = across.extent * plan.inner, (rows - 1) * axis.stride + axis.kernel
    for block in nest.range(ceil_div(stop - first, rows)):
        line = minimum(first + block * rows, stop - rows)
        start = nest.keep((plane * axis.extent + axis.start(line)) * pitch)
        sources = [Source(start + i * pitch, None) for i in range(span)]
        target = (plane * axis.outputs + line) * across.outputs * plan.inner
        pool_rows(nest, cut, sources, plan.count([axis], [inside]), output, target, rows)
    return first, stop


def _taps(axis: Axis, output: Int) -> list[tuple[Int, Bool]]:
    """For each tap of a window: a position in the window, and whether it is the tap's own."""
    start, (first, stop), taps = axis.start(output), axis.taps(output), []
    if isinstance(axis, Slide) and axis.dilation == 1:  # cheaper, and as good
        first, stop = -start, axis.extent - start
    for tap in range(axis.kernel):
        if isinstance(axis, Bins):
            early, late = False, tap >= estimate(axis.extent, 0) // axis.outputs
        else:
            early = not known(axis.before) or tap * axis.dilation < axis.before
            last = axis.start(axis.outputs - 1) + tap * axis.dilation
            late = not known(last, axis.extent) or last >= axis.extent
        used = maximum(tap, first) if early else tap
        used = minimum(used, stop - 1) if late else used
        inside = all_of(tap >= first if early else True, tap < stop if late else True)
        taps.append((start + used * axis.dilation, inside))
    return taps


def _sources(nest: Nest, plan: Plan, plane: Int, at: Sequence[Int], lanes: int) -> list[Source]:
    """A tap in the padding reads a row of its window again: harmless in a max, masked in a sum."""
    *down, across = plan.axes
    sources = []
    for taps in itertools.product(*map(_taps, down, at)):
        line = ravel([plane, *(tap[0] for tap in taps)], [plan.outer, *(a.extent for a in down)])
        inside, mask = all_of(*(tap[1] for tap in taps)), None
        if not plan.reduction.idempotent and inside is not True:
            mask = bit_mask(as_expr(inside, "bool"), plan.reduction.dtype)
            mask = nest.keep(splat(mask, lanes))
        sources.append(Source(nest.keep(line * across.extent * plan.inner), mask))
    return sources
