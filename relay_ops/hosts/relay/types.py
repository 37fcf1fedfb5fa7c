"""Between Relay's types and those of shape rules."""

from typing import Any

from tvm import relay, tir

from topi_ext.scalar import fold, known

from ...host import Expr
from ...infer_shape import Type
from .expressions import op_name


def from_relay(tensor_type: relay.TensorType) -> Type:
    """A Relay type as shape rules see it. No dynamic extent equals another."""
    extents = (fold(extent) for extent in tensor_type.shape)
    shape = tuple(size if known(size) else tir.SizeVar("any", "int64") for size in extents)
    return Type(shape, str(tensor_type.dtype))


def to_relay(tensor_type: Type) -> relay.TensorType:
    """The inverse of `from_relay`."""

    def extent(size: Any) -> Any:
        size = fold(size)
        return size if known(size) else relay.Any()

    return relay.TensorType(list(map(extent, tensor_type.shape)), tensor_type.dtype)


def fields_of(found: Any) -> list[Any]:
    """The fields of a tuple type; any other type by itself."""
    return list(found.fields) if isinstance(found, relay.TupleType) else [found]


def type_of(expr: Expr) -> Type | None:
    """The type of a tensor expression; None if it is no tensor or cannot be told yet."""
    found = expr._checked_type_
    if found is None and isinstance(expr, relay.Var):
        found = expr.type_annotation
    elif found is None and _is_self_contained(expr):
        found = relay.transform.InferTypeLocal(expr)
    return from_relay(found) if isinstance(found, relay.TensorType) else None


def _is_self_contained(root: Expr) -> bool:
    """Whether `root` is plain dataflow from typed values, so that inference needs no module."""
    stack, seen = [root], set()
    while stack:
        expr = stack.pop()
        if expr in seen or expr._checked_type_ is not None or isinstance(expr, relay.Constant):
            continue
        seen.add(expr)
        if op_name(expr):
            stack += expr.args
        elif isinstance(expr, relay.Tuple):
            stack += expr.fields
        elif isinstance(expr, relay.TupleGetItem):
            stack.append(expr.tuple_value)
        elif not isinstance(expr, relay.Var) or expr.type_annotation is None:
            return False
    return True
