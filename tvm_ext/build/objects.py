"""Each kernel's object file: from the cache, or else compiled, on all cores."""

import contextlib
import functools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from topi_ext import compat
from topi_ext.compat import Target

from ..console import Progress
from ..toolchain import cache
from . import workers
from .kernels import Kernel, toolchain_text

_OBJECT, _METHODS = "kernel.o", "methods.json"


@contextlib.contextmanager
def compiling(
    kernels: Sequence[Kernel], target: Target, folder: Path, progress: Progress
) -> Iterator[list[Path]]:
    """Gives the paths of the objects, which exist in `folder` once the block ends."""
    store, toolchain = cache.Store("kernels"), toolchain_text(target)

    def path_of(kernel: Kernel, suffix: str) -> Path:
        return folder / f"{kernel.symbol}.{suffix}"

    def build(kernel: Kernel) -> None:
        module = compat.build({kernel.symbol: kernel.function()}, target)
        compat.save(module, path_of(kernel, "o"))
        methods = json.dumps(kernel.methods).encode()
        store.put(
            kernel.key(toolchain), {_OBJECT: path_of(kernel, "o").read_bytes(), _METHODS: methods}
        )
        path_of(kernel, "part").write_bytes(methods)
        path_of(kernel, "part").rename(path_of(kernel, "json"))  # which says that it is whole

    missing = []
    for kernel in sorted(kernels, key=lambda each: -each.effort):
        if entry := store.get(kernel.key(toolchain)):
            path_of(kernel, "o").write_bytes(entry[_OBJECT])
            kernel.methods = json.loads(entry[_METHODS])
        else:
            missing.append(kernel)
    with workers.in_background([functools.partial(build, each) for each in missing]) as finished:
        yield [path_of(each, "o") for each in kernels]
        done = 0
        for done, _ in enumerate(finished, 1):
            progress.bar(done, len(missing), "kernels")
    for kernel in missing:
        if not path_of(kernel, "json").exists():
            build(kernel)
            progress.bar(done := done + 1, len(missing), "kernels")
        kernel.methods = json.loads(path_of(kernel, "json").read_bytes())
    if missing:
        store.trim()
