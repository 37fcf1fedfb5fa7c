"""Extents as Relay tensors, which is how its ops take a shape that is not static."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tvm import relay, tir

from topi_ext.scalar import Int, known

from ...graph import extents, nodes
from ...graph.extents import Atom
from ...graph.nodes import Node
from ...host import Expr

_OPS = {
    **{"Add": "add", "Sub": "subtract", "Mul": "multiply", "Div": "divide"},
    **{"FloorDiv": "floor_divide", "Min": "minimum", "Max": "maximum"},
    **{"EQ": "equal", "NE": "not_equal", "LT": "less", "LE": "less_equal"},
    **{"GT": "greater", "GE": "greater_equal", "And": "logical_and", "Or": "logical_or"},
}


def _widened(dtype: str) -> str:
    return "int64" if dtype.startswith("int") else dtype


class Sizes:
    """Computes each extent once. `written(node)` gives the expression of a symbol's origin."""

    def __init__(self, written: Callable[[Node], Expr]) -> None:
        self._written = written
        self._named: dict[Any, Expr] = {}
        self._spell = extents.speller(self._symbol, self._kept)

    def vector(self, entries: Sequence[Int]) -> Expr:
        """An int64 vector."""
        if known(*entries):
            return relay.const(np.array(entries, "int64"), "int64")
        parts = [self._tensor(self._spell(each)) for each in entries]
        return relay.concatenate(parts, 0) if parts[1:] else parts[0]

    def _kept(self, value: Any) -> Int:
        """Fused, nested choices would take TVM's simplifier minutes."""
        return self._name(relay.annotation.stop_fusion(self._tensor(value)))

    def _name(self, tensor: Expr) -> Int:
        self._named[variable := tir.Var("extent", "int64")] = tensor
        return variable

    def _symbol(self, symbol: Atom) -> Int:
        origin, at = self._written(symbol.origin), symbol.element
        if symbol.axis is None:
            listed = relay.cast(relay.reshape(origin, [-1]), "int64")
        else:
            found, at = symbol.origin.type, symbol.axis
            while isinstance(found, list):
                for field, kind in enumerate(found):
                    if at < len(nodes.axes_of(kind)):
                        origin, found = relay.TupleGetItem(origin, field), kind
                        break
                    at -= len(nodes.axes_of(kind))
            listed = relay.shape_of(origin, "int64")
        return self._name(relay.take(listed, self.vector([at]), 0))

    def _tensor(self, value: Any) -> Expr:
        """A vector of one element."""
        if known(value):
            return self.vector([value])
        if isinstance(value, tir.IntImm | tir.FloatImm):
            return relay.const([value.value], _widened(value.dtype))
        if isinstance(value, tir.Var):
            return self._named[value]
        if isinstance(value, tir.Cast):
            return relay.cast(self._tensor(value.value), _widened(value.dtype))
        if isinstance(value, tir.Select):
            operands = value.condition, value.true_value, value.false_value
            return relay.where(*map(self._tensor, operands))
        if isinstance(value, tir.Call):
            name = value.op.name.removeprefix("tir.").replace("fabs", "abs")
            return getattr(relay, name)(*map(self._tensor, value.args))
        return getattr(relay, _OPS[type(value).__name__])(*map(self._tensor, (value.a, value.b)))
