"""Whether a tensor has no elements."""

from topi_ext.copy import compute
from topi_ext.scalar import known

from ... import host
from ...arguments import flag
from ...host import Expr
from ...infer_shape import Type
from ...nested import type_of
from ...op import define_op


@define_op("ext.is_empty", fusion="none")
def is_empty_op(data: Type, *, keepdims: bool = False) -> Type:
    """Whether any extent of `data` is 0: a bool scalar, or of shape (1,) with `keepdims`.

    Parameters
    ----------
    data : (Tensor) Any dtype; only its shape is used.
    """
    return Type((1,) * keepdims, "bool")


is_empty_op.implement(compute.is_empty)


def is_empty(data: Expr, keepdims: bool = False) -> Expr:
    """Whether any extent of `data` is 0, as a bool that `relay.If` accepts. Constant if it can be.

    Parameters
    ----------
    data : (Tensor) Any dtype; of a ragged value, its rows.
    keepdims : Give shape (1,) instead of a scalar.
    """
    found, keepdims = type_of("is_empty", data), flag("is_empty", "keepdims", keepdims)
    if found is not None:
        empty = any(known(extent) and extent == 0 for extent in found.shape)
        if empty or known(*found.shape):
            return host.current().const([empty] if keepdims else empty, "bool")
    return is_empty_op(data, keepdims=keepdims)
