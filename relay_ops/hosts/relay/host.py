"""Relay as the host of the operators."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from tvm import relay

from ... import kernel
from ...host import Expr
from ...infer_shape import Type
from ...op import Op
from . import attrs, register, rows
from .calls import make_call
from .types import type_of


class RelayHost:
    """See `relay_ops.host.Host`."""

    def register(self, op: Op) -> None:
        register.register(op)

    def is_expr(self, value: object) -> bool:
        return isinstance(value, relay.Expr)

    def type_of(self, expr: Expr) -> Type | None:
        return type_of(expr)

    def call(self, op: Op, inputs: Sequence[Expr], attributes: Mapping[str, Any]) -> Expr:
        kernel.implementation_of(op)
        call = make_call(op, inputs, attributes)
        types = [found for found in map(type_of, inputs) if found is not None]
        if len(types) < len(inputs):
            return call
        # Inferring now reports a mistake at the line that makes it.
        result = register.infer(op, types, attrs.decode(op, call.attrs))
        return relay.TupleWrapper(call, len(result.fields)) if hasattr(result, "fields") else call

    def const(self, value: Any, dtype: str) -> Expr:
        if dtype == "bfloat16":  # NumPy has none
            return relay.cast(relay.const(value, "float32"), dtype)
        return relay.const(np.asarray(value, dtype), dtype)

    def value_of(self, expr: Expr) -> Any:
        return expr.data.numpy() if isinstance(expr, relay.Constant) else None

    def pack(self, fields: Sequence[Expr]) -> Sequence[Expr]:
        return _Fields(fields)

    def unpack(self, expr: Expr, count: int) -> Sequence[Expr]:
        return relay.TupleWrapper(expr, count)

    def stock(self, name: str, *args: Any) -> Expr:
        if name == "matmul":
            return relay.nn.dense(args[0], relay.transpose(args[1]))
        return getattr(relay, name)(*args)

    def keeps_rows(self, result: Expr, source: Expr) -> bool:
        return rows.keeps_rows(result, source)


class _Fields(relay.TupleWrapper):
    """A `TupleWrapper` that gives its fields themselves, not projections of their tuple."""

    def __init__(self, fields: Sequence[Expr]) -> None:
        super().__init__(relay.Tuple(list(fields)), len(fields))

    def __getitem__(self, index: int) -> Expr:
        return list(self.tuple_value.fields)[index]
