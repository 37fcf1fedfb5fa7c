"""Relax as the host of the operators: `relay_ops` emits into the current ``BlockBuilder``."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tvm
from tvm import relax

from ...host import Expr
from ...infer_shape import Type
from ...op import Op
from . import kernel, rows, shapes, translate
from .types import from_relax

_STOCK_NAMES = {"cast": "astype", "transpose": "permute_dims"}


class RelaxHost:
    """See `relay_ops.host.NativeHost`."""

    def register(self, op: Op) -> None:
        """Nothing to do: a call carries its kernel with it."""

    def is_expr(self, value: object) -> bool:
        return isinstance(value, relax.Expr) and not tvm.ir.is_prim_expr(value)

    def type_of(self, expr: Expr) -> Type | None:
        return from_relax(_typed(expr).ty)

    def call(self, op: Op, inputs: Sequence[Expr], attributes: Mapping[str, Any]) -> Expr:
        builder = _builder(op.label)
        use = shapes.typed_use(builder, op, inputs, attributes)
        function, arguments = kernel.Kernel(use).finish(kernel.current_target())
        function = function.with_attr(kernel.USE, use.record())
        result = builder.emit(kernel.call(builder, op.name, function, arguments, use.type))
        several = isinstance(use.type, relax.TupleType)
        return self.unpack(result, len(use.type.fields)) if several else result

    def const(self, value: Any, dtype: str) -> Expr:
        return relax.const(np.asarray(value, dtype), dtype)

    def value_of(self, expr: Expr) -> Any:
        return expr.value.numpy() if isinstance(expr, tvm.ir.GenericConst) else None

    def pack(self, fields: Sequence[Expr]) -> Sequence[Expr]:
        return list(fields)

    def unpack(self, expr: Expr, count: int) -> Sequence[Expr]:
        return [_builder("split").emit(relax.TupleGetItem(expr, index)) for index in range(count)]

    def stock(self, name: str, *args: Any) -> Expr:
        return _builder(name).emit(getattr(relax.op, _STOCK_NAMES.get(name, name))(*args))

    def keeps_rows(self, result: Expr, source: Expr) -> bool:
        return rows.keeps_rows(_builder("Ragged.map"), result, source)

    def infer_stock(self, node: Any) -> Any:
        return translate.infer_stock(node)

    def fold_stock(self, node: Any) -> None:
        """Relax's own pipeline folds it."""

    def is_elementwise(self, name: str) -> bool:
        return False


def _builder(feature: str) -> relax.BlockBuilder:
    builder = relax.BlockBuilder.current()
    if builder is None:
        raise RuntimeError(f"{feature}: on Relax, call it inside `with builder.function(...)`")
    return builder


def _typed(expr: Expr) -> Expr:
    is_leaf = isinstance(expr, relax.Var | tvm.ir.GenericConst)
    return expr if is_leaf else _builder("relay_ops").normalize(expr)
