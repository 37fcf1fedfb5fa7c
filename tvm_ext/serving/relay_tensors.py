"""Sharing memory between NumPy and TVM 0.19, whose own conversions all copy."""

import ctypes
import functools
import types
from typing import Any

import numpy as np
import tvm
from tvm._ffi.runtime_ctypes import DataType, TVMArray

from .memory import copy, empty, is_shareable
from .signature import numpy_dtype

_CPU = tvm.cpu()
_data_type = functools.cache(lambda dtype: DataType(dtype.name))


def borrow(array: Any) -> Any:
    """A TVM tensor on the memory of `array` if that is shareable, and else on a copy."""
    if not isinstance(array, np.ndarray):
        return array
    if not is_shareable(array):
        array = copy(array)
    shape = (ctypes.c_int64 * array.ndim)(*array.shape)
    header = TVMArray(array.ctypes.data, _CPU, array.ndim, _data_type(array.dtype), shape)
    tensor = tvm.nd.NDArray(ctypes.pointer(header), is_view=True)
    tensor.owner = array
    return tensor


def view(tensor: Any) -> np.ndarray:
    """A NumPy array on the memory of a tensor on the CPU."""
    header, dtype = tensor.handle.contents, numpy_dtype(tensor.dtype)
    shape = tuple(header.shape[: header.ndim])
    if 0 in shape:
        return np.empty(shape, dtype)
    interface = {
        "data": (header.data + header.byte_offset, False),
        "shape": shape,
        "typestr": f"|V{dtype.itemsize}",
        "version": 3,
    }
    return np.asarray(types.SimpleNamespace(__array_interface__=interface, owner=tensor)).view(
        dtype
    )


def to_numpy(tensor: Any) -> np.ndarray:
    """A copy of a tensor on any device. TVM's own gives bfloat16 as uint16."""
    result = empty(tensor.shape, numpy_dtype(tensor.dtype))
    if result.size:
        tensor.copyto(borrow(result))
    return result
