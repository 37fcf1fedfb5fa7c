"""Run TVM's generated CUDA on the CPU, more strictly than a GPU would.

A launch raises `TVMError` for

- a load or store outside a global, shared or workspace buffer, or a bad index into a local array;
- a misaligned scalar or vector access;
- a load and a store of one shared byte by two threads with no barrier between them;
- the same for an asynchronous copy, which also reads as NaN until it has been waited for;
- a divergent barrier, or a shuffle whose mask names a lane that never arrives;
- a launch configuration beyond the limits of sm_90;
- an access to a buffer that a kernel has written on another stream, which nothing has waited for.
  A copy raises for that too.

Fresh memory reads as NaN or -1. Bounds are those of the allocation: the graph executor reuses
large ones for small tensors, and the VM rounds them up unless it has `memory_cfg="naive"`.
Races within a kernel on global memory, and host code that dereferences a device pointer, go
unnoticed. Of PTX it knows `cp.async`, `ldmatrix`, `mma` and two conversions; float8 it does not.
"""

import contextlib
import ctypes
import functools
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import tvm

from ..toolchain import compiler, cuda, cuda_source, shims
from ..toolchain.cache import cached

__all__ = ["Traffic", "counted_traffic", "emulated_cuda", "library_path", "live_buffers"]

_NATIVE = Path(__file__).parent / "native/cuda"

_ARRAY = r"([a-z_][\w ]*) (\w+)\[(\d+)\];$"


def _instruction(statement: re.Match[str]) -> str:
    """Inline PTX as a call of its function in ptx.h."""
    mnemonic, _, text = "".join(re.findall(r'"(.*?)"', statement[1])).rstrip(";").partition(" ")
    values = re.findall(r'"[=+]?\w"\((.*?)\)', statement[2])
    operands = (values[int(x[1:])] if "%" in x else x for x in re.findall(r"%?\d+", text))
    return f"ptx::{mnemonic.replace('.', '_')}({', '.join(operands)});"


# What C++ has no way to define: (pattern, replacement), applied in order to the CUDA source.
_REWRITES: list[tuple[str, Any]] = [
    (r'asm volatile\(((?:"[^"]*"\s*)+)([^;]*)\);', _instruction),
    (r"^#include <(cuda_fp16|cuda_bf16|math_constants|sm_61_intrinsics)\.h>$", ""),
    (r"^struct __align__\(8\) half4 \{", "struct half4 : emu::Aligned<8> {"),
    (r"extern __shared__ ([\w ]+) (\w+)\[\];$", r"auto* \2 = (\1*)emu::DynamicShared();"),
    (rf"__shared__ {_ARRAY}", r"auto* \2 = (\1*)emu::StaticShared(__LINE__, sizeof(\1[\3]));"),
    (rf"^ +(?!return ){_ARRAY}", r"emu::LocalArray<\1, \3> \2;"),
]

_KERNEL_FLAGS = [
    "-std=c++17",
    "-O0",  # The quickest to compile, and it keeps every access as it was written.
    "-fsanitize=thread",  # Only for its hooks: see the end of launch.cc.
    "--param=tsan-instrument-func-entry-exit=0",
    "-nostdlib",
    *("-fPIC", "-shared", "-pipe", "-w", "-fwrapv", "-fsigned-char", "-fno-exceptions"),
    "-Wl,-Bsymbolic",  # Kernels of different modules share names.
    *("-fvisibility-inlines-hidden", "-fno-gnu-unique", "-fno-asynchronous-unwind-tables"),
]

_depth = 0


@contextlib.contextmanager
def emulated_cuda() -> Iterator[None]:
    """Make CUDA builds give modules that run on the CPU, with `tvm.cuda(0)` as their device.

    It needs g++, but no toolkit, driver or GPU. It may be nested, and applies to all threads.
    Modules must be run inside it; arrays can still be read afterwards.

    Examples
    --------
    >>> with emulated_cuda():
    ...     module = GraphModule(relay.build(mod, "cuda")["default"](tvm.cuda(0)))
    ...     module.run(x=x)
    """
    global _depth
    library_path()
    ours = {
        "target.build.cuda": _build,
        "runtime.get_cuda_stream": tvm.get_global_func("tvm_ext.emulator.stream"),
    }
    if tvm.get_global_func("profiling.timer.cuda", allow_missing=True):  # it needs a driver
        ours["profiling.timer.cuda"] = tvm.get_global_func("profiling.timer.cpu")
    previous = {name: tvm.get_global_func(name, allow_missing=True) for name in ours}
    _register(ours)
    _depth += 1
    if _depth == 1:
        _switch_device(emulating=True)
    try:
        yield
    finally:
        _depth -= 1
        if _depth == 0:
            _switch_device(emulating=False)
        _register(previous)


def _register(functions: Mapping[str, Any]) -> None:
    for name, function in functions.items():
        if function is not None:
            tvm.register_func(name, function, override=True)


class Traffic(NamedTuple):
    """What the loops of one launch asked of memory. A sector is 32 bytes of global memory."""

    kernel: str
    shared_requests: int
    #: The further turns that requests took because their lanes met in a bank.
    bank_conflicts: int
    sectors: int
    #: Those that coalesced accesses of the same bytes would not have touched.
    wasted_sectors: int


@contextlib.contextmanager
def counted_traffic() -> Iterator[list[Traffic]]:
    """Gather the `Traffic` of each emulated launch in the block, which then runs more slowly."""
    name, launches = "tvm_ext.emulator.traffic", list[Traffic]()
    tvm.register_func(name, lambda kernel, *counts: launches.append(Traffic(str(kernel), *counts)))
    try:
        yield launches
    finally:
        tvm._ffi.registry.remove_global_func(name)


def live_buffers() -> int:
    """Count the allocations that the emulated GPU holds, which shows a leak."""
    library_path()
    return int(tvm.get_global_func("tvm_ext.emulator.live_buffers")())


def _switch_device(emulating: bool) -> None:
    # The VM keeps freed buffers for reuse, and must not hand one device's to the other.
    tvm.get_global_func("vm.builtin.memory_manager.clear")()
    device = tvm.get_global_func("tvm_ext.emulator.device")()
    tvm.get_global_func("tvm_ext.cuda.emulate")(device, emulating)


@functools.cache
def library_path() -> Path:
    """Build and load the emulator, and return its shared library."""
    shims.require_supported("the CUDA emulator")
    flags = [*shims.SHARED_LIBRARY, "-O2", "-fno-semantic-interposition", "-fno-omit-frame-pointer"]
    path = shims.build("cuda_emulator.so", sorted(_NATIVE.glob("*.cc")), flags)
    ctypes.CDLL(str(path))
    tvm.register_func("tvm_ext.emulator.compile", _compile, override=True)
    cuda.install()
    cuda.device_switch()
    return path


def _build(mod: tvm.IRModule, target: tvm.target.Target) -> tvm.runtime.Module:
    kernels = {name: _with_explicit_lockstep(kernel) for name, kernel in mod.functions.items()}
    source = cuda_source.generate(tvm.IRModule(kernels), target)
    create = tvm.get_global_func("tvm_ext.emulator.create_module")
    return create(cuda_source.kernel_table(mod), source)


def _with_explicit_lockstep(kernel: "tvm.tir.PrimFunc") -> "tvm.tir.PrimFunc":
    """Make lanes meet at warp-level syncs, for which TVM prints nothing as it assumes lockstep."""

    def rewrite(statement: tvm.tir.Evaluate) -> tvm.tir.Evaluate | None:
        call = statement.value
        is_sync = isinstance(call, tvm.tir.Call) and call.op.name == "tir.tvm_storage_sync"
        if is_sync and call.args[0].value == "warp":
            return tvm.tir.Evaluate(tvm.tir.call_extern("uint32", "__activemask"))
        return None

    body = tvm.tir.stmt_functor.ir_transform(kernel.body, None, rewrite, ["tir.Evaluate"])
    return kernel.with_body(body)


def _compile(kernel_table: str, source: str) -> str:
    """Compile CUDA source for this CPU and return the path of the library."""
    for pattern, replacement in _REWRITES:
        source = re.sub(pattern, replacement, source, flags=re.MULTILINE)
    exports = [f"EMU_EXPORT({name})" for name in json.loads(kernel_table)]
    text = "\n".join(['#include "cuda_prelude.h"', source, *exports, ""])
    command = [*compiler.find_compiler(), *_KERNEL_FLAGS, f"-I{_NATIVE}"]

    def build(output: Path) -> None:
        kernels = output.with_suffix(".cc")
        kernels.write_text(text)
        compiler.run([*command, kernels, library_path(), "-o", output])

    # The emulator's path holds a hash of the headers and the compiler, so it keys those too.
    return str(cached("emulated_kernels.so", [*command, str(library_path()), text], build))
