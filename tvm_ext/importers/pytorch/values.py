"""The shapes and integers in a traced graph."""

import math
from typing import Any

import numpy as np
from tvm import relay

from relay_ops.hosts.relay.types import type_of
from topi_ext.scalar import known

from ..integers import entries_of


def shape_of(x: relay.Expr) -> list[Any]:
    """The extents of `x`, with None for dynamic ones."""
    found = type_of(x)
    if found is None:
        raise TypeError(
            "from_pytorch: the type of a value behind control flow is unknown; trace it"
        )
    return [size if known(size) else None for size in found.shape]


def integers(value: Any) -> list[Any]:
    """The integers in a number, list or tensor. Those that depend on data are int64 vectors of 1.

    Tracing turns arithmetic on sizes into ops on constants, which are folded here.
    """
    if isinstance(value, list | tuple):
        return [each for part in value for each in integers(part)]
    if not isinstance(value, relay.Expr):
        return [int(each) for each in np.ravel(value)]
    return entries_of(value, math.prod(shape_of(value)))


def constants(op: str, name: str, value: Any) -> list[int]:
    """As `integers`, for an argument that must not depend on data."""
    found = integers(value)
    if not all(isinstance(each, int) for each in found):
        raise ValueError(f"from_pytorch: {name} of {op} must not depend on the model's inputs")
    return found


def extent(x: relay.Expr, axis: int) -> Any:
    """One extent of `x`, in the form that `integers` gives."""
    size = shape_of(x)[axis]
    dynamic = relay.take(relay.shape_of(x, "int64"), relay.const([axis]), mode="wrap")
    return dynamic if size is None else size
