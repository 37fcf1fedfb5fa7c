"""Making a `Window` of what a caller passes."""

from collections.abc import Sequence
from typing import Any

from topi_ext import layout as layouts
from topi_ext.builder.checks import requirements_of
from topi_ext.window import Window

from ...arguments import integers, is_sequence
from ...host import Expr
from ...nested import type_of

#: One int for every pooled axis, or an int per axis.
PerAxis = int | Sequence[int]


#: As `PerAxis` for both ends; all the starts then all the ends; SAME_UPPER, SAME_LOWER or VALID.
Padding = PerAxis | str


def _pooled_rank(op: str, data: Expr, layout: str | None, *values: Any) -> int:
    """How many axes are pooled: as the first list says, else the layout, else all but N and C."""
    if not isinstance(layout, str | None):
        raise TypeError(f"{op}: layout must be a string, not {layout!r:.60}")
    for value in values:
        if is_sequence(value):
            return len(value)
    if layout:
        if not (letters := layouts.spatial_letters(layout)):
            raise ValueError(f"{op}: layout {layout!r} has none of the axes D, H and W")
        return len(letters)
    found = type_of(op, data)
    if found is None:
        raise TypeError(
            f"{op}: the rank of data is not known yet; give a size per axis or a layout"
        )
    return max(found.rank - 2, 1)


def sliding_window(
    op: str,
    data: Expr,
    kernel: PerAxis,
    strides: PerAxis,
    padding: Padding,
    dilation: PerAxis,
    ceil_mode: bool | str,
    layout: str | None,
) -> Window:
    """The window of `max_pool` and its kin."""
    rank = _pooled_rank(op, data, layout, kernel, strides, dilation)
    if is_sequence(ceil_mode) or ceil_mode not in (False, True, "keep_last"):
        raise ValueError(f"{op}: ceil_mode {ceil_mode!r} is none of (False, True, 'keep_last')")
    if isinstance(padding, str):
        pads: tuple[int, ...] | str = "SAME_UPPER" if padding.upper() == "SAME" else padding.upper()
    else:
        pads = integers(op, "padding", padding, rank)
        pads = pads * 2 if len(pads) == rank else pads
        pads = () if pads == (0,) * 2 * rank else pads
    steps = [
        integers(op, name, value, rank)
        for name, value in [("strides", strides), ("dilation", dilation)]
    ]
    by, apart = (() if each == (1,) * rank else each for each in steps)
    sizes = integers(op, "kernel", kernel, rank)
    return _validated(
        op,
        Window(
            sizes, by, pads, apart, bool(ceil_mode), ceil_mode == "keep_last", layout=layout or ""
        ),
    )


def adaptive_window(op: str, data: Expr, output_size: Any, layout: str | None) -> Window:
    """The window of an adaptive pool."""
    sizes = integers(
        op, "output_size", output_size, _pooled_rank(op, data, layout, output_size), none=-1
    )
    return _validated(op, Window(output_size=sizes, layout=layout or ""))


def _validated(op: str, window: Window) -> Window:
    with requirements_of(op):
        window.validate()
    return window
