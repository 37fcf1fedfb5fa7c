"""The copy of a library that a process maps, which other processes with the same library share.

The file itself cannot be mapped: a process dies if a library that it has mapped is overwritten, and
the loader would hand out what it had loaded from a path before the file was replaced. Once loaded,
a copy has no name, and so ends with the last process that has it open. Linux lets the others find
it among that one's open files.
"""

import contextlib
import functools
import glob
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

_NAME = "tvm-ext-library.so"
_CHUNK_BYTES = 2**20


class Copy:
    """The file that `create` makes. Until `forget_name` is called, it is at `path`."""

    def __init__(self, create: Callable[[Path], object]) -> None:
        folder = tempfile.mkdtemp(prefix="tvm-ext-")
        self.forget_name = weakref.finalize(self, _remove, folder, os.getpid())
        try:
            self.path = Path(folder, _NAME).resolve()
            create(self.path)
            self.file: IO[bytes] = self.path.open("rb")
        except BaseException:
            self.forget_name()
            raise
        weakref.finalize(self, self.file.close)

    @classmethod
    def of(cls, source: IO[bytes]) -> "Copy":
        """A copy of `source`: that of another process, or else a new one."""

        def write(path: Path) -> None:
            source.seek(0)
            with path.open("wb") as file:
                shutil.copyfileobj(source, file, _CHUNK_BYTES)

        with _one_process_at_a_time():
            for link in _open_elsewhere(source.seek(0, os.SEEK_END)):
                with contextlib.suppress(OSError):  # its process has just closed it
                    if (copy := cls._borrowed(link))._equals(source):
                        return copy
            return cls(write)

    @classmethod
    def _borrowed(cls, link: str) -> "Copy":
        copy = cls(functools.partial(os.symlink, link))
        copy.path.unlink()
        copy.path.symlink_to(f"/proc/self/fd/{copy.file.fileno()}")
        return copy

    def _equals(self, other: IO[bytes]) -> bool:
        other.seek(0)
        return all(other.read(len(each)) == each for each in self.chunks()) and not other.read(1)

    def chunks(self) -> Iterator[bytes]:
        """Its bytes. Threads and forks may read at once."""
        number = self.file.fileno()
        for start in range(0, os.fstat(number).st_size, _CHUNK_BYTES):
            yield os.pread(number, _CHUNK_BYTES, start)


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # not in a worker that was forked
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def _one_process_at_a_time() -> Iterator[None]:
    """Else workers that start together would each make a copy."""
    import fcntl

    with open(__file__, "rb") as lock:
        with contextlib.suppress(OSError):  # NFS locks only what is open for writing
            fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # or a child that was just forked would keep it
                fcntl.flock(lock, fcntl.LOCK_UN)


def _open_elsewhere(size: int) -> list[str]:
    """This user's copies of `size` bytes, but for those that this process has.

    To load one twice would give two models the same variables.
    """
    found, own = {}, set()
    for link in glob.iglob("/proc/[0-9]*/fd/*"):
        with contextlib.suppress(OSError):
            if _NAME in os.readlink(link):
                status = os.stat(link)
                if link.startswith(f"/proc/{os.getpid()}/"):
                    own.add(status.st_ino)
                elif (status.st_uid, status.st_size) == (os.geteuid(), size):
                    found[status.st_ino] = link
    if found:
        lines = Path("/proc/self/maps").read_bytes().splitlines()
        own |= {int(line.split()[4]) for line in lines if _NAME.encode() in line}
    return [link for inode, link in found.items() if inode not in own]
