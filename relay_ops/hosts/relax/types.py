"""Between Relax's types and those of shape rules."""

from typing import Any

import tvm
import tvm_ffi
from tvm import relax

from topi_ext.compat import Analyzer, tir
from topi_ext.scalar import Int, as_expr, fold, known

from ...graph import extents
from ...host import Expr
from ...infer_shape import MAX_ELEMENTS, Type


def from_relax(found: Any) -> Type | None:
    """A Relax type as shape rules see it; None unless it is a tensor of known rank and dtype.

    Extents that Relax does not name become variables that equal no other.
    """
    if not isinstance(found, relax.TensorType) or found.ndim < 0 or found.dtype is None:
        return None
    if has_shape(found):
        return Type(tuple(map(fold, found.shape.values)), str(found.dtype))
    return Type(tuple(tir.Var("extent", "int64") for _ in range(found.ndim)), str(found.dtype))


def to_relax(tensor: Type, vdevice: Any = None) -> relax.TensorType:
    """The inverse of `from_relax`."""
    return relax.TensorType(list(map(_simplified, tensor.shape)), tensor.dtype, vdevice)


def spelled(found: Any) -> Any:
    """The type of a node, with its extents in Relax's own words."""
    if isinstance(found, list):
        return list(map(spelled, found))
    return found.with_shape(list(map(extents.spelled, found.shape)))


def _simplified(extent: Int) -> Int:
    """Without clamps that no tensor reaches: Relax's planner would allocate up to them."""
    if known(extent):
        return extent
    analyzer = Analyzer()
    for variable in tir.analysis.undefined_vars(extent):
        analyzer.bind(variable, tvm.ir.Range(as_expr(0), as_expr(MAX_ELEMENTS + 1)))
    # Relax's own shape rules round down, and it must see that two extents are the same.
    floored = tvm_ffi.structural_map(extent, (tir.Div, lambda each: tir.FloorDiv(each.a, each.b)))
    return analyzer.simplify(floored)


def has_shape(found: Any) -> bool:
    """Whether `found` is the type of a tensor with an expression for each extent."""
    return isinstance(found, relax.TensorType) and isinstance(found.shape, relax.ShapeExpr)


def fields_of(found: Any) -> list[Any]:
    """The fields of a tuple type; any other type by itself."""
    return list(found.fields) if isinstance(found, relax.TupleType) else [found]


def shaped(builder: relax.BlockBuilder, expr: Expr) -> tuple[Expr, Type] | None:
    """A tensor with a name for each extent, and its type; None if `from_relax` has none."""
    found = from_relax(expr.ty)
    if found is None:
        return None
    if not has_shape(expr.ty):
        expr = builder.match_cast(expr, to_relax(found, expr.ty.vdevice))
    return expr, found
