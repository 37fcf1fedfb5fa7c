"""TVM's C runtime through ctypes, so that a bundle needs no Python package of TVM."""

import ctypes
from collections.abc import Callable, Sequence
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

# From dlpack.h and c_runtime_api.h.
_CUDA, _TENSOR, _STRING = 2, 7, 11
_TYPE_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4}
_Callback = ctypes.CFUNCTYPE(c_int, c_void_p, POINTER(c_int), c_int, c_void_p, c_void_p)


class KernelError(RuntimeError):
    """An error that TVM's runtime reports."""


class Runtime:
    """The kernels of a bundle that has been unpacked into `folder`.

    `emulator`, in a rehearsal, names the emulator's library and that of the emulated kernels.
    """

    def __init__(self, folder: Path, emulator: Sequence[str] = ()) -> None:
        self._api = ctypes.CDLL(str(folder / "libtvm_runtime.so"), ctypes.RTLD_GLOBAL)
        self._api.TVMGetLastError.restype = c_char_p
        if emulator:
            self._emulate(*emulator)
        else:
            ctypes.CDLL(str(folder / "cuda_runtime.so"))
        self._module = self._handle("TVMModLoadFromFile", bytes(folder / "kernels.so"), b"so")

    def call(self, name: str, *arguments: Any) -> None:
        """Call a function of the C API."""
        if getattr(self._api, name)(*arguments):
            raise KernelError(self._api.TVMGetLastError().decode(errors="replace").strip())

    def _handle(self, name: str, *arguments: Any) -> c_void_p:
        handle = c_void_p()
        self.call(name, *arguments, byref(handle))
        return handle

    def _emulate(self, library: str, kernels: str) -> None:
        ctypes.CDLL(library)

        def compiled(_: Any, __: Any, ___: Any, result: int, ____: Any) -> int:
            path, code = c_char_p(kernels.encode()), c_int(_STRING)
            return self._api.TVMCFuncSetReturn(c_void_p(result), byref(path), byref(code), 1)

        self._callback = _Callback(compiled)  # the runtime keeps only its address
        functions = {
            b"device_api.cuda": self._handle("TVMFuncGetGlobal", b"tvm_ext.emulator.device"),
            b"runtime.get_cuda_stream": self._handle(
                "TVMFuncGetGlobal", b"tvm_ext.emulator.stream"
            ),
            b"tvm_ext.emulator.compile": self._handle(
                "TVMFuncCreateFromCFunc", self._callback, None, None
            ),
        }
        for name, function in functions.items():
            self.call("TVMFuncRegisterGlobal", name, function, 1)

    def upload(self, values: np.ndarray, dtype: str = "") -> "Tensor":
        """A copy of `values` on the device; `dtype` if their bits stand for another type."""
        values, dtype = np.asarray(values, order="C"), dtype or values.dtype.name
        kind = ("uint", 1) if dtype == "bool" else (dtype.rstrip("0123456789"), 8 * values.itemsize)
        shape = (c_int64 * values.ndim)(*values.shape)
        handle = self._handle(
            "TVMArrayAlloc", shape, values.ndim, _TYPE_CODES[kind[0]], kind[1], 1, _CUDA, 0
        )
        tensor = Tensor(self, handle, values.shape, values.dtype)
        self.call("TVMArrayCopyFromBytes", handle, *_memory(values))
        return tensor

    def bind(self, kernel: str, tensors: Sequence["Tensor"]) -> Callable[[], None]:
        """A function that launches `kernel` on `tensors`."""
        function = self._handle("TVMModGetFunction", self._module, kernel.encode(), 0)
        count = len(tensors)
        values = (c_void_p * count)(*(tensor.handle for tensor in tensors))
        codes, result = (c_int * count)(*[_TENSOR] * count), (byref(c_int64()), byref(c_int()))
        return lambda: self.call("TVMFuncCall", function, values, codes, len(tensors), *result)


class Tensor:
    """An array on the device."""

    def __init__(self, runtime: Runtime, handle: c_void_p, shape: Any, dtype: np.dtype) -> None:
        self.runtime, self.handle, self.shape, self.dtype = runtime, handle, shape, dtype

    def numpy(self) -> np.ndarray:
        """Its contents, once the device has finished."""
        values = np.empty(self.shape, self.dtype)
        self.runtime.call("TVMArrayCopyToBytes", self.handle, *_memory(values))
        return values

    def __del__(self) -> None:
        self.runtime.call("TVMArrayFree", self.handle)


def _memory(values: np.ndarray) -> tuple[c_void_p, c_size_t]:
    return c_void_p(values.ctypes.data), c_size_t(values.nbytes)
