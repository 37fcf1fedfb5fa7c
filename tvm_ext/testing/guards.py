"""Bounds checks for lowered CPU kernels, so that a stray access raises instead of happening."""

import functools
from collections.abc import Sequence
from typing import Any

import tvm
from tvm import tir

from topi_ext.compat import Expr, PrimFunc, Stmt
from topi_ext.scalar import as_expr, product, wide

__all__ = ["guarded"]

#: The fields of each kind of statement that are evaluated before its body.
_OPERANDS = {
    tir.BufferStore: ("value",),
    tir.Evaluate: ("value",),
    tir.LetStmt: ("value",),
    tir.AssertStmt: ("condition",),
    tir.IfThenElse: ("condition",),
    tir.While: ("condition",),
    tir.For: ("min", "extent"),
}


def guarded(kernel: PrimFunc, inputs: Sequence[str], outputs: Sequence[str]) -> PrimFunc:
    """`kernel`, with an assertion before each access to an argument or to scratch memory.

    `inputs` and `outputs` name its arguments for the messages. An input must not be written.
    """
    regions = {}
    for parameter, name in zip(kernel.params, [*inputs, *outputs], strict=True):
        buffer = kernel.buffer_map[parameter]
        regions[buffer.data] = name, _bytes(buffer.shape, buffer.dtype)

    def note(node: Any) -> None:
        regions[node.buffer_var] = node.buffer_var.name, _bytes(node.extents, node.dtype)

    _transform(kernel.body, None, note, ["tir.Allocate"])

    def guard(statement: Stmt) -> Stmt | None:
        accesses = _Accesses(regions, inputs)
        for field in _OPERANDS[type(statement)]:
            accesses.find(getattr(statement, field))
        if isinstance(statement, tir.BufferStore):
            accesses.add(statement, "write")
        checks = accesses.assertions()
        if checks and isinstance(statement, tir.While):  # its condition is read on every turn
            statement = tir.While(statement.condition, tir.SeqStmt([statement.body, *checks]))
        return tir.SeqStmt([*checks, statement]) if checks else None

    kinds = [f"tir.{kind.__name__}" for kind in _OPERANDS]
    return kernel.with_body(_transform(kernel.body, None, guard, kinds))


_transform = tir.stmt_functor.ir_transform


@functools.cache
def _size(dtype: str) -> tuple[int, int]:
    """The bytes in a lane of `dtype`, and its lanes."""
    parsed = tvm.DataType(dtype)
    return (parsed.bits + 7) // 8, parsed.lanes


def _bytes(shape: Sequence[Expr], dtype: str) -> Any:
    return product([*map(wide, shape), *_size(str(dtype))])


class _Accesses:
    """The accesses of one statement, in the order in which they happen."""

    def __init__(self, regions: dict[Any, tuple[str, Any]], read_only: Sequence[str]) -> None:
        self.regions, self.read_only = regions, read_only
        self.conditions: list[tuple[Expr, str]] = []

    def assertions(self) -> list[Stmt]:
        return [
            tir.AssertStmt(holds, tir.StringImm(message), tir.Evaluate(0))
            for holds, message in self.conditions
        ]

    def find(self, expr: Expr) -> None:
        if not isinstance(expr, tir.IntImm | tir.Var):
            kinds = ["tir.BufferLoad", "tir.Call", "tir.Let"]
            _transform(tir.Evaluate(expr), self._visit, None, kinds)

    def add(self, access: Any, verb: str) -> None:
        buffer, index = access.buffer, access.indices[0]
        self.find(index)
        if (region := self.regions.get(buffer.data)) is None:
            return
        name, size = region
        if verb == "write" and name in self.read_only:
            self.conditions.append((tir.const(0, "bool"), f"a write to the input {name}"))
            return
        lane, lanes = _size(str(buffer.dtype))
        count = size // (lane * lanes)
        if isinstance(index, tir.IntImm) and isinstance(count, int) and 0 <= index.value < count:
            return
        limit = as_expr(count, "uint64")  # as unsigned, a negative position is a huge one
        inside = [tir.LT(tir.Cast("uint64", at), limit) for at in _extremes(index)]
        message = f"an out-of-bounds {verb} of {name}"
        self.conditions.append((functools.reduce(tir.And, inside), message))

    def _visit(self, node: Expr) -> Expr | None:
        """Returns the node if it has dealt with its operands."""
        if isinstance(node, tir.BufferLoad):
            self.add(node, "read")
        elif isinstance(node, tir.Let):
            self.find(node.value)
            self._find_within(node.body, lambda holds: tir.Let(node.var, node.value, holds))
        elif node.op.name == "tir.if_then_else":
            condition, yes, no = node.args
            self.find(condition)
            self._find_within(yes, lambda holds: tir.if_then_else(condition, holds, True))
            self._find_within(no, lambda holds: tir.if_then_else(condition, True, holds))
        elif node.op.name == "tir.address_of":  # a prefetch may point anywhere
            self.find(node.args[0].indices[0])
        else:
            return None
        return node

    def _find_within(self, expr: Expr, enclose: Any) -> None:
        inner = _Accesses(self.regions, self.read_only)
        inner.find(expr)
        self.conditions += [(enclose(holds), message) for holds, message in inner.conditions]


def _extremes(index: Expr) -> list[Expr]:
    """Scalar positions, among them the lowest and the highest that `index` holds."""
    lanes = _size(str(index.dtype))[1]
    if lanes == 1:
        return [index]
    if isinstance(index, tir.Ramp):
        return [index.base, index.base + index.stride * (lanes - 1)]
    return [tir.Shuffle([index], [lane]) for lane in range(lanes)]
