"""Give CUDA back to the default TVM wheel, which was built without it.

`install` registers stand-ins for the functions that a CUDA build of TVM has. Each compiles and
loads the shim after it when it is first called.
"""

import contextlib
import ctypes
import functools
from pathlib import Path
from typing import Any

import tvm

from . import compiler, cuda_source, nvidia, shims
from .compiler import ToolchainError
from .nvidia import ResourceUsage, resource_usage

__all__ = [
    "ResourceUsage",
    "device_switch",
    "install",
    "load_runtime",
    "resource_usage",
    "runtime_path",
]

_LOADERS = ("loadbinary_cuda", "loadfile_cubin", "loadfile_ptx")


@functools.cache
def install() -> None:
    """Let TVM build, load and run CUDA modules. Any build but the default wheel is left alone."""
    if not shims.is_supported() or tvm.get_global_func("device_api.cuda", allow_missing=True):
        return
    tvm.register_func("target.build.cuda", _build, override=True)
    tvm.register_func("tvm_ext.cuda.open_gpu", _open_gpu, override=True)
    for loader in _LOADERS:
        name = f"runtime.module.{loader}"
        tvm.register_func(name, functools.partial(_load_module, name), override=True)
    # Without a compiler the switch could only raise, where stock TVM says that no GPU exists.
    with contextlib.suppress(ToolchainError):
        compiler.find_compiler()
        tvm.register_func("device_api.cuda", device_switch)


def runtime_path() -> Path:
    """Return the shared library that holds TVM's CUDA runtime, building it if need be.

    It can be copied to a machine with a driver but no compiler or toolkit. There,
    `ctypes.CDLL(path)` after `import tvm` is enough, also with only `libtvm_runtime.so`.
    """
    shims.require_supported("the CUDA runtime shim")
    toolkit = nvidia.find_toolkit()
    flags = [
        *shims.SHARED_LIBRARY,
        *toolkit.include_flags,
        *toolkit.library_flags,
        # libtvm.so exports aborting stubs under the same names, and PyTorch has its own cudart.
        "-Wl,-Bsymbolic-functions,--exclude-libs,ALL",
        *("-lcudart_static", "-ldl", "-lrt", "-pthread"),
    ]
    source = shims.NATIVE / "cuda_runtime.cc"
    return shims.build(
        "cuda_runtime.so", [source], flags, key=[compiler.version(str(toolkit.nvcc))]
    )


def load_runtime() -> None:
    """Load the CUDA runtime now, not on first use. It takes a toolkit, but no driver."""
    if not shims.is_supported() and tvm.get_global_func("target.build.cuda", allow_missing=True):
        return  # This TVM has its own CUDA.
    _gpu_api()


def device_switch() -> ctypes.c_void_p:
    """Load the device that stands behind `tvm.cuda()` and return its address."""
    shims.load(shims.NATIVE / "cuda_switch.cc")
    return tvm.get_global_func("tvm_ext.cuda.switch")()


@functools.cache
def _gpu_api() -> ctypes.c_void_p:
    install()
    ctypes.CDLL(str(runtime_path()))
    # The library has just registered its device. That belongs behind the switch, not in its place.
    api = tvm.get_global_func("device_api.cuda")()
    tvm.register_func("device_api.cuda", device_switch, override=True)
    return api


def _open_gpu() -> ctypes.c_void_p | str:
    try:
        nvidia.driver_version()
        return _gpu_api()
    except ToolchainError as error:
        return str(error)


def _load_module(loader: str, *args: Any) -> tvm.runtime.Module:
    load_runtime()  # Replaces this function in the registry.
    return tvm.get_global_func(loader)(*args)


def _build(mod: tvm.IRModule, target: tvm.target.Target) -> tvm.runtime.Module:
    source = cuda_source.generate(mod, target)
    fatbin = nvidia.compile_fatbin(source, str(target.arch))
    load_runtime()
    create = tvm.get_global_func("tvm_ext.cuda.create_module")
    return create(bytearray(fatbin), cuda_source.kernel_table(mod), source)
