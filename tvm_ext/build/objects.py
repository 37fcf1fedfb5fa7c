"""Each kernel's object file: from the cache, or else compiled, on all cores."""

import contextlib
import functools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from topi_ext import compat
from topi_ext.compat import Target

from ..console import Progress
from ..toolchain import cache, workers
from .kernels import Kernel, toolchain_text

_OBJECT, _METHODS = "kernel.o", "methods.json"


@contextlib.contextmanager
def compiling(
    kernels: Sequence[Kernel], target: Target, folder: Path, progress: Progress
) -> Iterator[list[Path]]:
    """Gives the paths of the objects, which exist in `folder` once the block ends."""
    store, toolchain = cache.Store("kernels"), toolchain_text(target)

    def path_of(kernel: Kernel) -> Path:
        return folder / f"{kernel.symbol}.o"

    def build(kernel: Kernel) -> list[str]:
        compat.save(compat.build({kernel.symbol: kernel.function()}, target), path_of(kernel))
        entry = {
            _OBJECT: path_of(kernel).read_bytes(),
            _METHODS: json.dumps(kernel.methods).encode(),
        }
        store.put(kernel.key(toolchain), entry)
        return kernel.methods

    missing = []
    for kernel in sorted(kernels, key=lambda each: -each.effort):
        if entry := store.get(kernel.key(toolchain)):
            path_of(kernel).write_bytes(entry[_OBJECT])
            kernel.methods = json.loads(entry[_METHODS])
        else:
            missing.append(kernel)
    with workers.in_background([functools.partial(build, each) for each in missing]) as finished:
        yield list(map(path_of, kernels))
        for done, (number, methods) in enumerate(finished, 1):
            missing[number].methods = methods
            progress.bar(done, len(missing), "kernels")
    if missing:
        store.trim()
