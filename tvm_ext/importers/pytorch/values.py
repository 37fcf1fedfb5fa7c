"""The integers among the arguments of an aten op."""

from typing import Any

import numpy as np

from relay_ops.graph.extents import Extent
from relay_ops.graph.nodes import Node
from topi_ext.scalar import Int, known

from .. import tensors


def integers(value: Any) -> list[Int]:
    """The integers in a number, list or tensor. Tracing turns sizes into tensors."""
    if isinstance(value, list | tuple):
        return [each for part in value for each in integers(part)]
    if isinstance(value, Extent):
        return [value]
    if isinstance(value, Node) and value.value is None:
        return tensors.elements(tensors.cast(value, "int64"))
    return [int(each) for each in np.ravel(value.value if isinstance(value, Node) else value)]


def constants(op: str, name: str, value: Any) -> list[int]:
    """As `integers`, for an argument that must not depend on data."""
    if not known(*(found := integers(value))):
        raise ValueError(f"from_pytorch: {name} of {op} must not depend on the model's inputs")
    return found
