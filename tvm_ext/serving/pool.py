"""The thread pool of ``native/pool.c``, which takes the place of TVM's in each model's library.

TVM's pool belongs to the calling thread, and does not survive a fork. OpenMP's has both faults too,
and TBB's the second. Each library carries a compiled copy of ours in its manifest, so that serving
needs no compiler; a process uses the first that it meets.
"""

import base64
import contextlib
import ctypes
import functools
import hashlib
import tempfile
from ctypes import c_void_p
from pathlib import Path

from topi_ext.compat import HAS_RELAY

from .. import cores, forks
from ..toolchain import cache, compiler
from . import elf

_SOURCE = Path(__file__).with_name("native") / "pool.c"
_FLAGS = "-O2", "-shared", "-fPIC", "-pthread", "-s", "-x", "c"
#: The pointers through which a library starts a parallel loop, and finds TVM's functions.
_LAUNCH = "__TVMBackendParallelLaunch"
_LOOKUP = "__TVMBackendGetFuncFromEnv" if HAS_RELAY else "__TVMFFIEnvModLookupFromImports"


def image_for(triple: str | None) -> str:
    """The pool, compiled for `triple` or for this machine, in Base64."""
    return _image(*compiler.find_compiler(triple))


@functools.cache
def _image(*command: str) -> str:
    facts = [*command, compiler.version(*command), *_FLAGS, _SOURCE.read_text()]
    store, key = cache.Store("kernels"), hashlib.sha256(repr(facts).encode()).hexdigest()
    if not (entry := store.get(key)):
        with tempfile.TemporaryDirectory(prefix="tvm-ext-") as folder:
            compiler.run([*command, *_FLAGS, _SOURCE, "-o", output := Path(folder, "pool.so")])
            store.put(key, entry := {"pool.so": output.read_bytes()})
        store.trim()
    return base64.b64encode(entry["pool.so"]).decode()


class Pool:
    """The loaded pool, which is never unloaded."""

    def __init__(self, image: str) -> None:
        with tempfile.TemporaryDirectory(prefix="tvm-ext-") as folder:
            (path := Path(folder, "pool.so")).write_bytes(base64.b64decode(image))
            self._code = ctypes.PyDLL(str(path))  # no function of it waits, so none drops the GIL
        #: Says how many threads the calling thread's kernels may use; 0 ends a call.
        self.set_threads = self._code.pool_set_threads
        self.set_threads.restype = None
        self._code.pool_start(cores.core_count(), *self._functions_of_tvm())

    def _functions_of_tvm(self) -> tuple[object, c_void_p]:
        """TVM's way to find a function, and a function of its kind that counts our threads."""
        handle = c_void_p()
        if HAS_RELAY:
            from tvm._ffi.base import _LIB as runtime

            function, owned = self._code.pool_team_size_0_19, runtime.TVMCFuncSetReturn
            runtime.TVMFuncCreateFromCFunc(function, owned, None, ctypes.byref(handle))
        else:
            from tvm_ffi import LIB as runtime

            function = self._code.pool_team_size_0_27
            runtime.TVMFFIFunctionCreate(None, function, None, ctypes.byref(handle))
        return runtime[_LOOKUP.removeprefix("__")], handle

    def attach(self, path: Path) -> bool:
        """Take over the library that TVM has just loaded from `path`, if its loops allow that."""
        with elf.opened(path) as library:
            if hasattr(library, "__TVMBackendParallelBarrier"):  # all tasks must then run at once
                return False
            for name, ours in (
                (_LAUNCH, self._code.pool_launch),
                (_LOOKUP, self._code.pool_lookup),
            ):
                if hasattr(library, name):
                    c_void_p.in_dll(library, name).value = ctypes.cast(ours, c_void_p).value
        return True


_pool: Pool | None = None
_starting = forks.Lock()


def shared(image: str | None) -> Pool | None:
    """The process's pool: made of `image`, or else compiled. None if neither can be."""
    global _pool
    with _starting:
        if image and not _pool:
            with contextlib.suppress(OSError):  # it needs a later C library than this one
                _pool = Pool(image)
        if not _pool:
            with contextlib.suppress(compiler.ToolchainError):
                _pool = Pool(image_for(None))
        return _pool
