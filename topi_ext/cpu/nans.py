"""Keeping NaN on x86 at almost no cost.

x86's max drops NaN, and one that keeps it takes three instructions. So a kernel may take the plain
max and only watch its inputs, at one instruction each; if it meets a NaN, it does that part again.
"""

import dataclasses
from collections.abc import Sequence

from ..compat import Expr, tir
from ..nest import Nest
from ..reductions import Max, Reduction, nan_mask
from ..vectors import bits_of, constant, like
from .shuffles import fold_to


class NanWatch:
    """Notes whether there was a NaN among the inputs of `reduction`, which would drop it."""

    def __init__(self, nest: Nest, exact: Max, lanes: int) -> None:
        self.nest = nest
        self.reduction = dataclasses.replace(exact, method="drop")
        self.seen = nest.variable(constant(0, f"int{bits_of(exact.dtype)}", lanes))

    @classmethod
    def instead_of(cls, nest: Nest, exact: Reduction, lanes: int) -> "NanWatch | None":
        """A watch that can stand in for `exact`, if one would pay."""
        return (
            cls(nest, exact, lanes) if isinstance(exact, Max) and exact.method == "mask" else None
        )

    def look_at(self, values: Sequence[Expr]) -> None:
        """Note any NaN in `values`."""
        self.seen.set(self.seen.value | nan_mask(values))

    def saw_nan(self) -> Expr:
        """Whether there was one."""
        seen = fold_to(self.nest, self.seen.value, 1, lambda halves: halves[0] | halves[1])
        return tir.NE(seen, like(seen, 0))
