"""Loading a library when it is needed, and giving each thread that calls it an executor."""

import traceback
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import tvm

from .. import forks
from ..errors import cause_of, failed_check
from ..installed import installed_ir
from ..toolchain import targets
from . import executors, tensors
from .backend import Executor, Program
from .library import Build, LibraryFile
from .manifest import Manifest
from .pool import Pool

T = TypeVar("T")


class Runner:
    """Runs `library` on arrays that have been checked. Messages call it `name`."""

    def __init__(self, library: Build | LibraryFile, name: str = "the model") -> None:
        self.library, self._name = library, name
        self._module: Any = None
        self._program: Program | None = None
        self._pool: Pool | None = None
        self._idle: list[Executor] = []
        self._starting = forks.Lock()
        self.manifest = library.manifest or self._load()

    def fault(self) -> str | None:
        """Why this machine cannot load the library."""
        if fault := self.library.fault():
            return fault
        if (manifest := self.library.manifest) is None:
            return None
        if manifest.ir != installed_ir():
            return f"it needs TVM {'0.27' if manifest.ir == 'Relax' else '0.19'}"
        loader = f"ffi.Module.load_from_bytes.{manifest.device}"
        if manifest.ir == "Relax" and manifest.device == "cuda":
            return None if tvm.get_global_func(loader, True) else "this TVM has no CUDA runtime"
        if missing := targets.missing_here(manifest.instruction_sets):
            return f"it was built for {manifest.target}, and this CPU lacks {', '.join(missing)}"
        return None

    def prepare(self) -> None:
        """Load it now, and not in the first call. A GPU is left alone until then."""
        if self.manifest.device == "cpu":
            self.program()
        elif self._module is None:
            self._load()

    def prepare_if_local(self) -> "Runner":
        """As `prepare`, but one for another machine stays as it is, to be saved."""
        if not self.fault():
            self.prepare()
        return self

    def program(self) -> Program:
        """The loaded library."""
        with self._starting:
            if self._program is None:
                if self._module is None:
                    self._load()
                kind = self.manifest.device
                if not (device := tvm.device(kind, 0)).exist:
                    raise RuntimeError(
                        f"{self._name} needs a {kind} device, and there is none; "
                        "`tvm-ext doctor` shows what is missing"
                    )
                self._program = executors.start(self._module, self.manifest, device)
                self._module = None  # it may hold the weights a second time
            return self._program

    @property
    def sets_threads(self) -> bool:
        """False if it has been loaded on TVM's own pool, whose size is the calling thread's."""
        return not (self._program and self.manifest.device == "cpu" and self._pool is None)

    def on_threads(self, count: int, function: Callable[..., T], *arguments: Any) -> T:
        """Call a function of the loaded library's program, with `count` threads for its kernels."""
        if self._pool is None:
            return function(*arguments)
        try:
            self._pool.set_threads(count)
            return function(*arguments)
        finally:
            self._pool.set_threads(0)

    def run(self, arrays: Sequence[Any], threads: int, to_host: bool = True) -> list[Any]:
        """The outputs. Unless `to_host`, those on a GPU stay there."""
        stay = not to_host and self.manifest.device != "cpu"
        return self.call("run", threads, arrays, tensors.on_device if stay else tensors.to_numpy)

    def call(self, method: str, threads: int, *arguments: Any) -> Any:
        """Call an idle executor. A failed check of a kernel raises ValueError."""
        try:
            executor = self._idle.pop()
        except IndexError:
            executor = self.program().executor()
        try:
            outputs = self.on_threads(threads, getattr(executor, method), *arguments)
        except (RuntimeError, ValueError) as error:
            # A VM that has raised keeps its tensors for good. So it is dropped, also by the frames
            # of the error, which TVM leaves in a cycle.
            del executor
            traceback.clear_frames(error.__traceback__)
            refused = isinstance(error, ValueError) or failed_check(error)
            raise (ValueError if refused else RuntimeError)(cause_of(error)) from None
        self._idle.append(executor)
        return outputs

    def _load(self) -> Manifest:
        """Load the library, and give its manifest or what can be told without one."""
        try:
            if fault := self.fault():
                raise ValueError(fault)
            self._module, self._pool = self.library.open()
            return self.library.manifest or executors.describe(self._module)
        except ValueError as error:
            raise ValueError(f"cannot load {self._name}: {error}") from error.__cause__
