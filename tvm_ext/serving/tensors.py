"""Between NumPy's arrays and the tensors of either TVM, which own or share their memory."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tvm

from topi_ext import compat
from topi_ext.compat import HAS_RELAY

if HAS_RELAY:
    from tvm.runtime import ShapeTuple as Shape

    from . import relay_tensors
else:
    import tvm_ffi
    from tvm_ffi import Shape  # type: ignore[no-redef]

#: DLPack's number for its memory.
_CUDA = 2
Tensor = tvm.nd.NDArray if HAS_RELAY else tvm.runtime.Tensor
from_dlpack = (tvm.nd if HAS_RELAY else tvm.runtime).from_dlpack


def port() -> Callable[[np.ndarray], Any]:
    """A function that gives a tensor on a contiguous array; see `relay_tensors.Port`."""
    return relay_tensors.Port() if HAS_RELAY else _shared


def _shared(array: np.ndarray) -> Any:
    """NumPy exports only its own dtypes."""
    if array.dtype.isbuiltin == 1:
        return tvm_ffi.from_dlpack(array)
    return compat.to_tensor(array)


def view(tensor: Any) -> np.ndarray:
    """An array on the memory of a tensor on the CPU."""
    if HAS_RELAY:
        return relay_tensors.view(tensor)
    try:
        return np.from_dlpack(tensor)
    except (BufferError, RuntimeError):  # NumPy lacks its dtype
        return tensor.numpy()


def to_numpy(tensor: Any) -> np.ndarray:
    """A copy of a tensor on any device."""
    return relay_tensors.to_numpy(tensor) if HAS_RELAY else tensor.numpy()


def _stream_of(device: Any) -> int:
    """The one that kernels are launched on, as DLPack names it: 1 is CUDA's default."""
    if not HAS_RELAY:
        return tvm_ffi.get_raw_stream(device) or 1
    stream = tvm.get_global_func("runtime.get_cuda_stream")() if device.exist else None
    return (stream and stream.value) or 1


def from_device(tensor: Any) -> Any:
    """Another library's tensor on a GPU. Its owner makes our kernels wait until it is written."""
    kind, number = tensor.__dlpack_device__()
    stream = _stream_of(tvm.cuda(number)) if kind == _CUDA else None
    return from_dlpack(tensor.__dlpack__(stream=stream))


def on_device(tensor: Any) -> Any:
    """A finished copy of a tensor, where it lies. TVM's `__dlpack__` would wait for nothing."""
    copy = tensor.copyto(tensor.device)
    tensor.device.sync()
    return copy


def leaves(result: Any) -> list[Any]:
    """What nested tuples of a VM hold, in a row."""
    if isinstance(result, Tensor | int | float | Shape):
        return [result]
    return [each for field in result for each in leaves(field)]
