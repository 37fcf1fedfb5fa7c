"""Both TVMs raise on `==` between TE tensors of rank 0, so none could be the key of a dict."""

from typing import Any

from tvm import te

from ..compat import Tensor


def install() -> None:
    """Compare them as tensors of any other rank are, in the whole process."""
    stock = te.Tensor.__eq__

    def equal(tensor: Tensor, other: Any) -> Any:
        if isinstance(other, te.Tensor) and tensor.ndim == other.ndim == 0:
            return tensor.op.same_as(other.op) and tensor.value_index == other.value_index
        return stock(tensor, other)

    te.Tensor.__eq__ = equal
