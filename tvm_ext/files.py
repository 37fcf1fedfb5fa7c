"""Writing files so that a failure loses nothing."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

PathLike = str | os.PathLike[str]


def expect_writable(path: Path, others: Iterable[Path | None] = ()) -> None:
    """Refuse an output file before the work, not after it. It must be none of `others`."""
    if path.is_dir():
        raise ValueError(f"cannot write {path}: it is a folder")
    if not path.parent.is_dir():
        raise ValueError(f"cannot write {path}: there is no folder {path.parent}")
    for other in filter(None, others):
        both = path.exists() and other.exists()
        if path.samefile(other) if both else path.resolve() == other.resolve():
            raise ValueError(f"cannot write {path}: that would replace {other}, which is in use")


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A temporary file that takes the place of `path`, and its mode, if the block ends well."""
    given = Path(path)
    expect_writable(given)
    if given.exists() and not given.is_file():  # such as /dev/stdout
        yield given
        return
    final = given.resolve()
    with tempfile.TemporaryDirectory(prefix=".new-", dir=final.parent) as folder:
        temporary = Path(folder, final.name)
        yield temporary
        if final.exists():
            shutil.copymode(final, temporary)
        temporary.replace(final)
