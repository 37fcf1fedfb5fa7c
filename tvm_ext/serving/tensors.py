"""Between NumPy's arrays and the tensors of either TVM, which own or share their memory."""

from typing import Any

import numpy as np
import tvm

from topi_ext import compat
from topi_ext.compat import HAS_RELAY

from . import memory

if HAS_RELAY:
    from . import relay_tensors

Tensor = tvm.nd.NDArray if HAS_RELAY else tvm.runtime.Tensor
from_dlpack = (tvm.nd if HAS_RELAY else tvm.runtime).from_dlpack


def can_share(dtype: np.dtype[Any]) -> bool:
    """NumPy exports only its own dtypes, and 0.19 has another code for bool."""
    return dtype.isbuiltin == 1 and not (HAS_RELAY and dtype.kind == "b")


def on_device(array: Any, device: Any, is_cpu: bool) -> Any:
    """`array` as a tensor on the device, where it lies if kernels can read it there."""
    if not isinstance(array, np.ndarray):
        return array
    if not (is_cpu and can_share(array.dtype) and array.size):
        return compat.to_tensor(array, device)
    if not (array.flags.writeable and memory.is_shareable(array)):  # NumPy copies quicker than TVM
        array = memory.copy(array)
    return from_dlpack(array)


def to_numpy(tensor: Any) -> np.ndarray:
    """A copy of a tensor on any device."""
    if HAS_RELAY:
        return relay_tensors.to_numpy(tensor)
    try:
        return np.from_dlpack(tensor).copy()  # several times as quick for a small one
    except (BufferError, RuntimeError):  # it is on a GPU, or NumPy lacks its dtype
        return tensor.numpy()
