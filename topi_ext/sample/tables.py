"""Stages that are computed once, for all channels."""

from collections.abc import Callable, Sequence

from tvm import te

from ..compat import Expr, Tensor
from ..scalar import Int, te_shape


def table(shape: Sequence[Int], entry: Callable[..., Expr], name: str) -> Tensor:
    """A stage in memory. The default schedule inlines all but reductions, so it is a sum of one."""
    once = te.reduce_axis((0, 1), "once")
    return te.compute(te_shape(shape), lambda *at: te.sum(entry(*at), axis=once), name=name)
