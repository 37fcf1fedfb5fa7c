"""A store of build results that many processes can share."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

__all__ = ["cache_dir", "cached"]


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
