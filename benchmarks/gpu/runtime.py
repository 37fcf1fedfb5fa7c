"""TVM's C runtime through ctypes, so that a bundle needs no Python package of TVM."""

import ctypes
import functools
import hashlib
from collections.abc import Callable, Mapping, Sequence
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

# From dlpack.h and c_runtime_api.h.
_CUDA, _INTEGER, _DEVICE, _TENSOR, _STRING = 2, 0, 6, 7, 11
_TYPE_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4}
_Callback = ctypes.CFUNCTYPE(c_int, POINTER(c_char_p), POINTER(c_int), c_int, c_void_p, c_void_p)


class KernelError(RuntimeError):
    """An error that TVM's runtime reports."""


def digest(source: bytes) -> str:
    """A short name for CUDA source."""
    return hashlib.sha256(source).hexdigest()


class Runtime:
    """The kernels of a bundle that has been unpacked into `folder`.

    `emulator`, in a rehearsal, names the emulator's library and, by `digest`, those of the kernels.
    """

    def __init__(self, folder: Path, emulator: Sequence[Any] = ()) -> None:
        self._api = ctypes.CDLL(str(folder / "libtvm_runtime.so"), ctypes.RTLD_GLOBAL)
        self._api.TVMGetLastError.restype = c_char_p
        if emulator:
            self._emulate(*emulator)
        else:
            ctypes.CDLL(str(folder / "cuda_runtime.so"))
        self._load = functools.cache(
            lambda name: self._handle("TVMModLoadFromFile", bytes(folder / name), b"so")
        )
        if (folder / "kernels.so").exists():
            self._load("kernels.so")

    def call(self, name: str, *arguments: Any) -> None:
        """Call a function of the C API."""
        if getattr(self._api, name)(*arguments):
            raise KernelError(self._api.TVMGetLastError().decode(errors="replace").strip())

    def _handle(self, name: str, *arguments: Any) -> c_void_p:
        handle = c_void_p()
        self.call(name, *arguments, byref(handle))
        return handle

    def _emulate(self, library: str, kernels: Mapping[str, str]) -> None:
        ctypes.CDLL(library)

        def compiled(given: Any, __: Any, ___: Any, result: int, ____: Any) -> int:
            path, code = c_char_p(kernels[digest(given[1])].encode()), c_int(_STRING)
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

    def set_stream(self, stream: int | None) -> None:
        """Launch this thread's kernels on `stream`."""
        self.call("TVMSetStream", _CUDA, 0, c_void_p(stream))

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

    def bind(self, kernel: str, tensors: Sequence["Tensor"]) -> Callable[[], object]:
        """A function that launches `kernel` on `tensors`."""
        return self._bound(
            self._load("kernels.so"), kernel, *((_TENSOR, x.handle) for x in tensors)
        )

    def model(
        self, library: str, feeds: Mapping[str, np.ndarray], output: "Tensor"
    ) -> Callable[[], object]:
        """Run a model on the graph executor, into `output`. Gives a function that runs it again."""
        executor = self._bound(self._load(library), "default", (_DEVICE, _CUDA))()
        for name, values in feeds.items():
            text, tensor = ctypes.create_string_buffer(name.encode()), self.upload(values)
            arguments = (_STRING, ctypes.addressof(text)), (_TENSOR, tensor.handle)
            self._bound(executor, "set_input", *arguments)()
        (run := self._bound(executor, "run"))()
        self._bound(executor, "get_output", (_INTEGER, 0), (_TENSOR, output.handle))()
        return run

    def _bound(
        self, module: c_void_p, name: str, *arguments: tuple[int, Any]
    ) -> Callable[[], c_void_p]:
        """A function of `module`, on arguments that are each a type code and a word."""
        function, count = (
            self._handle("TVMModGetFunction", module, name.encode(), 0),
            len(arguments),
        )
        codes = (c_int * count)(*(code for code, _ in arguments))
        values, result = (c_void_p * count)(*(value for _, value in arguments)), c_void_p()
        packed = function, values, codes, count, byref(result), byref(c_int())

        def call() -> c_void_p:
            self.call("TVMFuncCall", *packed)
            return result

        return call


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
