"""Run modules that were built for ARM Linux on this machine, under qemu-user."""

import gc
import itertools
import os
import signal
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import tvm
from tvm import rpc

from ..toolchain import ToolchainError, compiler, cross, shims

__all__ = ["AARCH64", "ARMV7", "Emulator", "count_instructions"]

AARCH64 = "llvm -mtriple=aarch64-linux-gnu -mattr=+neon"
ARMV7 = "llvm -mtriple=armv7a-unknown-linux-gnueabihf -mattr=+neon -mfloat-abi=hard"

# The server is linked at a fixed address below this one; shared libraries load above it.
_LIBRARIES_START = 0x400_0000

_started = itertools.count()


class Emulator:
    """One qemu process, which serves any number of modules until it is closed.

    The first use of an architecture cross-compiles TVM's runtime, which takes about a minute.
    The emulated CPU has every extension that qemu knows, native float16 among them.

    Examples
    --------
    >>> with Emulator(AARCH64) as arm:
    ...     module = GraphModule(arm.load(relay.build(mod, AARCH64))["default"](arm.device))
    """

    def __init__(self, target: Any, *, qemu_options: Sequence[str] = ()) -> None:
        self.target = tvm.target.Target(target)
        triple = cross.triple_of(self.target)
        if triple is None or compiler.architecture(triple) not in compiler.GNU_TRIPLES:
            raise ValueError(f"qemu needs a target with an ARM -mtriple, got '{self.target}'")
        qemu = compiler.find_qemu(triple)
        server = _server(triple)
        libc = compiler.run([*compiler.find_compiler(triple), "-print-file-name=libc.so.6"])
        sysroot = Path(libc.strip()).resolve().parents[1]
        command = [qemu, "-cpu", "max", "-L", str(sysroot), *qemu_options, str(server)]

        # TVM allows 32 sessions, and a closed one counts until its last object is collected.
        if next(_started) % 8 == 7:
            gc.collect()
        self.session = rpc.RPCSession(tvm.get_global_func("rpc.CreatePipeClient")(*command))
        self.device = self.session.cpu()
        self._pid: int | None = self.session.get_function("tvm_ext.qemu.pid")()
        self._folder = tempfile.TemporaryDirectory(prefix="tvm-ext-qemu-")
        self._serial = itertools.count()

    def load(self, lib: Any) -> tvm.runtime.Module:
        """Load a runtime module, the result of `relay.build` or a VM executable into the guest."""
        if self._pid is None:
            raise ToolchainError("this emulator has been closed")
        # A new name each time: the guest's loader would answer a known one with the old library.
        path = Path(self._folder.name, f"module{next(self._serial)}.so")
        cross.export_library(lib, path, self.target)
        return self.session.load_module(str(path))

    def close(self) -> None:
        """Stop qemu. Its modules and arrays can no longer be used."""
        if self._pid is not None:
            os.kill(self._pid, signal.SIGKILL)
            # Left unreaped: TVM signals this id again when the session's last object is freed, and
            # by then it must not belong to another process.
            os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOWAIT)
            self._pid = None
            self._folder.cleanup()

    def __enter__(self) -> "Emulator":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _server(triple: str) -> Path:
    flags = [
        "-O0",  # Optimizing would take minutes, and the time goes into the kernels anyway.
        "-DTVM_USE_LIBBACKTRACE=0",
        "-DUSE_FALLBACK_STL_MAP=0",
        f"-isystem{Path(tvm.__file__).parent / '3rdparty/compiler-rt'}",
        "-Wno-psabi",
        "-no-pie",
        "-rdynamic",  # Modules call back into the runtime.
        "-pthread",
        "-ldl",
    ]
    sources = [Path(__file__).parent / f"native/qemu/{name}.cc" for name in ("server", "serving")]
    return shims.build("qemu_server", sources, flags, triple=triple)


def count_instructions(
    lib: Any, target: Any, inputs: Mapping[str, np.ndarray] | None = None
) -> int:
    """Count the instructions that one run of `lib`, a result of `relay.build`, executes.

    The count covers the generated code on one thread, with the library functions that it calls
    (`memcpy`, `expf`). It leaves out TVM's runtime. It measures work, not time.
    """
    from tvm.contrib.graph_executor import GraphModule  # Newer TVM has no such module.

    # The trace can run to gigabytes, so it is summed as it comes through a pipe.
    reader, writer = os.pipe()
    os.set_inheritable(writer, True)
    log = f"/dev/fd/{writer}"
    options = [
        *("-d", "in_asm,exec,nochain", "-D", log),
        *("-dfilter", f"{_LIBRARIES_START:#x}..{2**63:#x}"),
        *("-E", "TVM_NUM_THREADS=1", "-E", "LD_BIND_NOW=1"),
    ]
    with open(reader, "rb") as trace, ThreadPoolExecutor(1) as pool:
        totals = pool.submit(_totals_at_marks, trace)
        try:
            with Emulator(target, qemu_options=options) as arm:
                module = GraphModule(arm.load(lib)["default"](arm.device))
                for name, values in (inputs or {}).items():
                    _set_input(arm, module, name, values)
                run = arm.session.get_function("tvm_ext.qemu.run_between_marks")
                run(module.module, log)
        finally:
            os.close(writer)
        first, before, after = totals.result()
    return (after - before) - (before - first)


def _set_input(arm: Emulator, module: Any, name: str, values: np.ndarray) -> None:
    """`module.set_input`, through a file."""
    if module.get_input_index(name) < 0:
        raise ValueError(f"count_instructions: the model has no input {name!r}")
    slot = module.get_input(name)
    if np.shape(values) != slot.shape:
        raise ValueError(
            f"count_instructions: input {name} has shape {slot.shape}, not {np.shape(values)}"
        )
    with tempfile.NamedTemporaryFile() as file:
        np.asarray(values, "uint16" if slot.dtype == "bfloat16" else slot.dtype).tofile(file.name)
        arm.session.get_function("tvm_ext.qemu.read_input")(module.module, name, file.name)


def _totals_at_marks(trace: Iterable[bytes]) -> list[int]:
    """Return how many instructions had run at each of the server's marks in a qemu log.

    qemu lists a block's instructions when it translates the block, just before its first run, and
    prints the same `Trace` line at every run.
    """
    sizes: dict[bytes, int] = {}
    totals = []
    total = listed = 0
    for line in trace:
        if not listed and (size := sizes.get(line)):
            total += size
        elif line.startswith(b"0x"):
            listed += 1
        elif line.startswith(b"Trace"):
            sizes[line] = listed
            total += listed
            listed = 0
        elif line == b"MARK\n":
            totals.append(total)
    if not total:
        raise ToolchainError("this qemu cannot list instructions: install one built with Capstone")
    return totals
