"""What becomes of a converter's results before other nodes use them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tvm
from tvm import relay

from relay_ops.host import Expr
from topi_ext.scalar import known

from .. import partial
from ..lookups import address, op_name, type_of

#: Quantized weights stay as they are, for the pipeline to see.
_UNFOLDED = ("ext.dequantize",)


class Results:
    """Folds, names and types the ops of each node. None is visited twice, so the time is linear."""

    def __init__(self) -> None:
        #: By address: an expression, and what became of it.
        self._done: dict[int, tuple[Expr, Expr]] = {}

    def finish(self, results: Sequence[Expr | None], layer: str) -> list[Expr | None]:
        """`results`, as constants where they depend on no input, and else in the span `layer`."""
        span = tvm.ir.Span(tvm.ir.SourceName(layer), 0, 0, 0, 0)
        pending: list[tuple[Expr, Any]] = [(each, None) for each in results if each is not None]
        while pending:
            expr, parts = pending.pop()
            if address(expr) in self._done:
                continue
            if parts is None:
                parts = _parts(expr)
                pending += [(expr, parts), *((each, None) for each in parts)]
            else:
                new = _rebuilt(expr, list(map(self._result, parts)), span)
                self._done |= {address(expr): (expr, new), address(new): (new, new)}
        return [None if each is None else _typed(self._result(each)) for each in results]

    def _result(self, expr: Expr) -> Expr:
        return self._done[address(expr)][1]


def _rebuilt(expr: Expr, parts: Sequence[Expr], span: Any) -> Expr:
    if isinstance(expr, relay.Tuple):
        return relay.Tuple(parts)
    if isinstance(expr, relay.TupleGetItem):
        if isinstance(parts[0], relay.Tuple):
            return parts[0].fields[expr.index]
        return relay.TupleGetItem(parts[0], expr.index)
    if not (name := op_name(expr)):
        return expr
    call = relay.Call(expr.op, parts, expr.attrs, span=span)
    operands = [
        x for each in parts for x in (each.fields if isinstance(each, relay.Tuple) else [each])
    ]
    if name in _UNFOLDED or not all(isinstance(x, relay.Constant) for x in operands):
        return call
    return partial.folded(call) if operands else call


def _typed(expr: Expr) -> Expr:
    if isinstance(expr, relay.Constant | relay.Var | relay.Tuple):
        return expr
    if (kind := type_of(expr)) is None:  # a user's own control flow
        relay.transform.InferTypeLocal(expr)
    elif known(*kind.shape) and 0 in kind.shape:  # few of stock's kernels can make nothing
        return partial.constant(np.empty(kind.shape, kind.dtype))
    elif (found := partial.evaluate(expr)) and not found.unknown.any():
        return partial.constant(found.values)
    return expr


def _parts(expr: Expr) -> list[Expr]:
    """What plain dataflow is made of. Branches and loops are finished from the inside."""
    if isinstance(expr, relay.TupleGetItem):
        return [expr.tuple_value]
    if isinstance(expr, relay.Tuple):
        return list(expr.fields)
    return list(expr.args) if op_name(expr) else []
