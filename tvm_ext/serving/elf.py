"""What the dynamic loader handles badly: foreign or truncated files, and pages that are spent."""

import _ctypes
import contextlib
import ctypes
import mmap
import os
import platform
import struct
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import IO

_MACHINES = {3: "x86", 40: "arm", 62: "x86_64", 183: "aarch64", 243: "riscv64"}
#: Where each TVM keeps a library's weights and bytecode: a length of 8 bytes, and then the data.
_BLOBS = ("__tvm_dev_mblob", "__tvm_ffi__library_bin")
_RELEASE_SECONDS = 0.005
#: How a manifest starts.
_ZIP = b"PK\x03\x04"


def fault_of(file: IO[bytes], has_manifest: bool) -> str | None:
    """Why this machine cannot load `file`, as far as its header tells.

    The loader would say "no such file" of another machine's library, and die of SIGBUS on half of
    one.
    """
    if sys.platform != "linux":
        return None
    header = os.pread(file.fileno(), 64, 0)
    if len(header) < 64 or not header.startswith(b"\x7fELF"):
        return "it is not a shared library"
    layout = "<18xH20xQ10xHH" if header[4] == 2 else "<18xH12xI10xHH"
    machine, sections, size, count = struct.unpack_from(layout, header)
    if (end := sections + size * count) > os.fstat(file.fileno()).st_size:
        return "it is truncated"
    rest = os.pread(file.fileno(), len(_ZIP), end)
    if rest and _ZIP.startswith(rest) and not has_manifest:
        return "it is truncated, or its last bytes are damaged"
    with open(sys.executable, "rb") as ours:
        if machine != struct.unpack_from("<18xH", ours.read(20))[0]:
            built = _MACHINES.get(machine, "another architecture")
            return f"it was built for {built}, and this machine is {platform.machine()}"
    return None


@contextlib.contextmanager
def opened(path: Path) -> Iterator[ctypes.CDLL]:
    """The library `path`, which stays loaded afterwards only if something else has loaded it."""
    library = ctypes.CDLL(str(path))
    try:
        yield library
    finally:
        _ctypes.dlclose(library._handle)


@contextlib.contextmanager
def releasing_blob(path: Path) -> Iterator[None]:
    """While TVM copies the weights out of the library `path`, give back the pages that it has read.

    They would count as the process's memory for as long as the library is loaded.
    """
    if sys.platform != "linux":
        yield
        return

    def release() -> None:
        finished = False
        while not finished:
            finished = done.wait(_RELEASE_SECONDS)
            for blob in blobs:
                _release(ctypes.addressof(blob), blob.value)

    with opened(path) as library:
        blobs = [ctypes.c_uint64.in_dll(library, name) for name in _BLOBS if hasattr(library, name)]
        done, thread = threading.Event(), threading.Thread(target=release, daemon=True)
        try:
            thread.start()
            yield
        finally:
            done.set()
            if thread.is_alive():
                thread.join()


def _release(address: int, length: int) -> None:
    """Unmap the whole pages in a range of constants. A later read fetches them from the file."""
    start = -(-address // mmap.PAGESIZE) * mmap.PAGESIZE
    extent = max(address + length - start, 0) // mmap.PAGESIZE * mmap.PAGESIZE
    ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(extent), mmap.MADV_DONTNEED)
