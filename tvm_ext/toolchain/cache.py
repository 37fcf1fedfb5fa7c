"""Build results on disk, which many processes can share."""

import contextlib
import hashlib
import os
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

__all__ = ["Store", "cache_dir", "cached"]

_USUAL_MEGABYTES = 1024


def cache_dir() -> Path:
    """Return `$TVM_EXT_CACHE`, or else `tvm-ext` in the user's XDG cache folder."""
    if override := os.environ.get("TVM_EXT_CACHE"):
        return Path(override).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tvm-ext"


def cached(name: str, key: Iterable[str], build: Callable[[Path], object]) -> Path:
    """Return the file `name` that belongs to `key`, calling `build(path)` if there is none yet.

    `key` must list everything that the result depends on. Of several processes that want the same
    file, one builds and the others wait. A build that fails or is killed leaves no result.
    """
    digest = hashlib.sha256(repr(list(key)).encode()).hexdigest()[:32]
    entry = cache_dir() / Path(name).stem / digest
    result = entry / name
    if result.exists():
        return result

    import fcntl  # Windows has none, and must still be able to import this module.

    entry.mkdir(parents=True, exist_ok=True)
    with open(entry / ".lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # The kernel releases it when its holder dies.
        if result.exists():
            return result
        for abandoned in entry.glob(".build-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        # A fresh folder each time, since the compiler of a killed build may still be writing.
        with tempfile.TemporaryDirectory(prefix=".build-", dir=entry) as staging:
            temporary = Path(staging, name)
            build(temporary)
            temporary.replace(result)
    return result


class Store:
    """Many small results that can be made again, so that a fault of the cache is only a miss.

    An entry is one zip file, which appears whole or not at all and has a checksum. The ones that
    were used longest ago go once all exceed `$TVM_EXT_CACHE_MB` megabytes.
    """

    def __init__(self, name: str) -> None:
        self._folder = cache_dir() / name
        limit = os.environ.get("TVM_EXT_CACHE_MB") or str(_USUAL_MEGABYTES)
        if not limit.isdecimal():
            raise ValueError(f"TVM_EXT_CACHE_MB must be a whole number, not {limit!r}")
        self._limit = int(limit) * 2**20

    def get(self, key: str) -> dict[str, bytes] | None:
        """The files of an entry, by name; None if there is none, or it is damaged."""
        try:
            with zipfile.ZipFile(self._folder / key) as archive:
                files = {name: archive.read(name) for name in archive.namelist()}
        except Exception:  # damage shows as any of many
            return None
        with contextlib.suppress(OSError):
            os.utime(self._folder / key)
        return files

    def put(self, key: str, files: Mapping[str, bytes]) -> None:
        """Add an entry, if the cache can be written."""
        with contextlib.suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            handle, name = tempfile.mkstemp(prefix=".", dir=self._folder)
            try:
                with open(handle, "wb") as file, zipfile.ZipFile(file, "w") as archive:
                    for each, data in files.items():
                        archive.writestr(each, data)
                os.replace(name, self._folder / key)
            finally:
                Path(name).unlink(missing_ok=True)

    def trim(self) -> None:
        """Keep within the limit. What a killed build has left ages out like any entry."""
        entries, total = [], 0
        for path in self._folder.glob("*"):
            with contextlib.suppress(OSError):  # another build has just removed it
                status = path.stat()
                entries.append((status.st_mtime, status.st_size, path))
        for _, size, path in sorted(entries, reverse=True):
            if (total := total + size) > self._limit:
                with contextlib.suppress(OSError):
                    path.unlink()
