"""The plugin's ops that stand for stock ones, in the terms that Relay and Relax share."""

from collections.abc import Iterable
from typing import Any

from topi_ext.layout import channels_first
from topi_ext.window import Window

from .op import Op
from .ops import pool

#: An op of the plugin with its attributes.
Equivalent = tuple[Op, dict[str, Any]]


def pool_of(kind: str, window: Window, count_include_pad: bool = False) -> Equivalent:
    """A pool of the `kind` max or avg."""
    if kind == "max":
        return pool.max_pool, {"window": window}
    return pool.avg_pool, {"window": window, "count_include_pad": count_include_pad, "divisor": 0}


def global_window(rank: int, axes: Iterable[int]) -> Window | None:
    """The window of a reduction over just the spatial `axes`, with the channels first or last."""
    spatial = rank - 2
    if not 1 <= spatial <= 3:
        return None
    first, reduced = channels_first(rank, spatial), {axis % rank for axis in axes}
    for layout, start in ((first, 2), (f"N{first[2:]}C", 1)):
        if reduced == set(range(start, start + spatial)):
            return Window(output_size=(1,) * spatial, layout=layout)
    return None
