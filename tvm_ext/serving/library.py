"""A compiled model as TVM has just built it, or as a file."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from topi_ext import compat

from .. import files
from ..errors import cause_of
from ..toolchain import compiler, cross
from . import elf, manifest, pool
from .copies import Copy
from .manifest import Manifest
from .pool import Pool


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

    def open(self) -> tuple[Any, Pool | None]:
        """The runtime module, which runs on TVM's own pool."""
        return self.module, None

    def save(self, path: Path) -> None:
        """Link it. If that fails, a file that was there stays."""
        with files.replacing(path) as temporary:
            if self.link:
                self.link(temporary)
            else:
                cross.export_library(self.module, temporary, self.target)
            on_cpu = self.manifest.device == "cpu"
            image = pool.image_for(cross.triple_of(self.target)) if on_cpu else None
            with temporary.open("r+b") as file:
                dataclasses.replace(self.manifest, pool=image).append_to(file)


class LibraryFile:
    """A linked library."""

    def __init__(self, copy: Copy) -> None:
        self._copy, self.chunks = copy, copy.chunks
        self.manifest = manifest.read(copy.file)

    @functools.cached_property
    def digest(self) -> bytes:
        """What tells it from any other."""
        digest = hashlib.sha256()
        for each in self.chunks():
            digest.update(each)
        return digest.digest()

    def fault(self) -> str | None:
        """Why this machine cannot load it, whatever its CPU's extensions."""
        return elf.fault_of(self._copy.file, has_manifest=self.manifest is not None)

    def open(self) -> tuple[Any, Pool | None]:
        """Load it, once. Gives the runtime module, and the pool that it runs on unless TVM's."""
        path, found = self._copy.path, self.manifest
        try:
            with elf.releasing_blob(path):
                module = compat.load(path)
        except (OSError, RuntimeError) as error:
            raise ValueError(cause_of(error).replace(str(path), "the library")) from error
        ours = (
            None if found and found.device != "cpu" else pool.shared(found.pool if found else None)
        )
        attached = ours and ours.attach(path)
        self._copy.forget_name()
        return module, ours if attached else None

    def save(self, path: Path) -> None:
        """Copy it. If that fails, a file that was there stays."""
        with files.replacing(path) as temporary, temporary.open("wb") as copy:
            copy.writelines(self.chunks())
