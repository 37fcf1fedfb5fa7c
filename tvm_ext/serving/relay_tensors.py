"""Sharing memory between NumPy and TVM 0.19, whose own conversions all copy."""

import ctypes
import functools
import types
from typing import Any

import numpy as np
import tvm
from tvm._ffi.runtime_ctypes import DataType, TVMArray

from .memory import ALIGNMENT, copy, empty, is_shareable
from .signature import numpy_dtype

_CPU = tvm.cpu()
_data_type = functools.cache(lambda dtype: DataType(dtype.name))
#: A `Port` keeps the tensors of so many shapes.
_MOST_SHAPES = 32


@functools.cache
def _numpy_type(code: int, bits: int) -> np.dtype[Any]:
    found = DataType("int8")
    found.type_code, found.bits = code, bits
    return numpy_dtype(str(found))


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


class Port:
    """Gives a VM one input where it lies, at any address.

    The VM would copy what `borrow` gives. So a tensor is made for each shape, and pointed at the
    array of each call.
    """

    def __init__(self) -> None:
        self._tensors: dict[Any, tuple[Any, TVMArray]] = {}

    def __call__(self, array: np.ndarray) -> Any:
        """The tensor of a contiguous `array`, for as long as that lives and until the next call."""
        if (key := (array.shape, array.dtype)) not in self._tensors:
            if len(self._tensors) >= _MOST_SHAPES:
                self._tensors.clear()
            tensor = tvm.nd.from_dlpack(_at(ALIGNMENT, array.shape, array.itemsize))
            tensor.handle.contents.dtype = _data_type(array.dtype)
            self._tensors[key] = tensor, tensor.handle.contents
        tensor, header = self._tensors[key]
        header.data = array.ctypes.data
        return tensor


def view(tensor: Any) -> np.ndarray:
    """A NumPy array on the memory of a tensor on the CPU."""
    header = tensor.handle.contents
    dtype = _numpy_type(header.dtype.type_code, header.dtype.bits)
    shape = tuple(header.shape[: header.ndim])
    if 0 in shape:
        return np.empty(shape, dtype)
    return _at(header.data + header.byte_offset, shape, dtype.itemsize, tensor).view(dtype)


def _at(address: int, shape: tuple[int, ...], itemsize: int, owner: Any = None) -> np.ndarray:
    interface = {"data": (address, False), "shape": shape, "typestr": f"<u{itemsize}", "version": 3}
    return np.asarray(types.SimpleNamespace(__array_interface__=interface, owner=owner))


def to_numpy(tensor: Any) -> np.ndarray:
    """A copy of a tensor on any device. TVM's own gives bfloat16 as uint16."""
    result = empty(tensor.shape, numpy_dtype(tensor.dtype))
    if result.size:
        tensor.copyto(borrow(result))
    return result
