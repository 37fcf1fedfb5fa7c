"""A compiled model as TVM has just built it, or as a file."""

import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from topi_ext import compat

from .. import files
from ..errors import cause_of
from ..toolchain import compiler, cross
from . import elf, manifest
from .manifest import Manifest


def expect_library_name(path: Path) -> None:
    """Refuse a name that a plain TVM runtime would not load."""
    if path.suffix.lower() not in (".so", ".dylib"):
        raise ValueError(
            f"cannot write {path}: TVM loads a library only if it ends in .so or .dylib"
        )


@dataclass(frozen=True)
class Build:
    """A runtime module in memory, which can run from there; or else what `link` makes a file of."""

    module: Any
    target: Any
    manifest: Manifest
    link: Callable[[Path], None] | None = None

    def fault(self) -> str | None:
        """Why this machine cannot run it, whatever its CPU's extensions."""
        triple = cross.triple_of(self.target)
        return None if compiler.is_local(triple) else f"it was built for {triple}"

    def open(self) -> Any:
        """The runtime module."""
        return self.module

    def save(self, path: Path) -> None:
        """Link it. If that fails, a file that was there stays."""
        with files.replacing(path) as temporary:
            if self.link:
                self.link(temporary)
            else:
                cross.export_library(self.module, temporary, self.target)
            with temporary.open("r+b") as file:
                self.manifest.append_to(file)


class LibraryFile:
    """A private copy of a library.

    The loader would hand out what it had loaded from a path before the file was replaced, and a
    process dies if a library that it has mapped is overwritten.
    """

    def __init__(self, source: Path | Build) -> None:
        self._folder = tempfile.mkdtemp(prefix="tvm-ext-")
        self._forget_name = weakref.finalize(self, _remove, self._folder, os.getpid())
        self._path = Path(self._folder, "model.so").resolve()
        if isinstance(source, Build):
            source.save(self._path)
        else:
            shutil.copyfile(source, self._path)
        self._file: IO[bytes] = self._path.open("rb")
        weakref.finalize(self, self._file.close)
        self._reading = threading.Lock()
        self.manifest = manifest.read(self._file)

    def fault(self) -> str | None:
        """Why this machine cannot load it, whatever its CPU's extensions."""
        return elf.fault_of(self._file)

    def open(self) -> Any:
        """Load it, once. From then on the copy has no name, and so ends with the process."""
        try:
            with elf.releasing_blob(str(self._path)):
                module = compat.load(self._path)
        except (OSError, RuntimeError) as error:
            raise ValueError(cause_of(error).replace(str(self._path), "the library")) from error
        self._forget_name()
        return module

    def save(self, path: Path) -> None:
        """Copy it. If that fails, a file that was there stays."""
        with self._reading, files.replacing(path) as temporary, temporary.open("wb") as copy:
            self._file.seek(0)
            shutil.copyfileobj(self._file, copy)


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # not in a worker that was forked
        shutil.rmtree(folder, ignore_errors=True)
