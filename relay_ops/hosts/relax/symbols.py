"""A PrimFunc's own names for the symbolic integers of the Relax function that calls it."""

from collections.abc import Sequence
from typing import Any

from topi_ext.compat import dtype_of, tir
from topi_ext.scalar import Int, fold, known, provably_equal

from ...host import Expr


class Symbols:
    """Each distinct expression of the caller becomes one variable, so equal extents stay equal."""

    def __init__(self) -> None:
        self._pairs: list[tuple[Expr, Expr]] = []

    def inside(self, value: Any) -> Any:
        """The function's form of an integer of the caller, or of those in a tuple."""
        if isinstance(value, tuple):
            return tuple(map(self.inside, value))
        value = fold(value)
        if not isinstance(value, tir.Expr):
            return value
        for outer, inner in self._pairs:
            if dtype_of(outer) == dtype_of(value) == "int64" and provably_equal(outer, value):
                return inner
        self._pairs.append((value, tir.Var("n", dtype_of(value))))
        return self._pairs[-1][1]

    def equate(self, outer: Int, inner: Int) -> None:
        """From here on, stand for `outer` by an integer that the function computes."""
        if not known(outer) and not known(inner):
            self._pairs.append((outer, inner))

    def scalars(self, buffers: Sequence[Any]) -> tuple[list[Expr], list[Expr]]:
        """The arguments, and the parameters, for the variables that no shape of `buffers` binds."""
        bound = [extent for buffer in buffers for extent in buffer.shape]
        arguments, parameters = [], []
        for outer, inner in self._pairs:
            if isinstance(inner, tir.Var) and not any(map(inner.same_as, bound)):
                bound.append(inner)
                arguments.append(outer)
                parameters.append(inner)
        return arguments, parameters
