"""Link a built module for the machine that its target names."""

import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tvm

from . import workers
from .compiler import ToolchainError, find_compiler, run

__all__ = ["export_library", "triple_of"]


def triple_of(target: Any) -> str | None:
    """Return the triple of the CPU that runs the host code of `target`, if it names one."""
    target = tvm.target.Target(target)
    triple = (target if target.host is None else target.host).attrs.get("mtriple")
    return str(triple) if triple else None


def host_of(target: Any) -> Any:
    """The target of the code that runs on the CPU."""
    return target.host or (target if target.kind.name == "llvm" else tvm.target.Target("llvm"))


def can_link(target: Any) -> bool:
    """Whether the compiler that links for `target` is installed."""
    try:
        find_compiler(triple_of(target))
    except ToolchainError:
        return False
    return True


def link(arguments: Sequence[str | Path], output: str | Path, target: Any) -> None:
    """Make a shared library of objects and sources, with the compiler that `target` needs."""
    triple = triple_of(target)
    if triple and re.fullmatch(r"arm\w*-linux-gnueabi\w*", triple):
        # LLVM takes "linux" for the vendor, and then calls libgcc with the wrong convention.
        raise ToolchainError(
            f"code for {triple} converts int64 to float wrongly: "
            f"build with -mtriple={triple.replace('-linux', '-unknown-linux')}"
        )
    try:
        run([*find_compiler(triple), "-shared", "-fPIC", *arguments, "-o", output])
    except ToolchainError as error:
        if "VFP register arguments" in str(error):
            raise ToolchainError(
                "the module passes floats in integer registers, but ARM Linux does not: "
                "build it with -mfloat-abi=hard in the target"
            ) from error
        raise


def export_library(lib: Any, path: str | os.PathLike[str], target: Any) -> None:
    """Write `lib` as a shared library, with the host or cross compiler that `target` needs.

    `lib` is a runtime module, the result of `relay.build`, or a Relay or Relax VM executable.
    """
    find_compiler(triple_of(target))  # before any work
    # Of all these, only Relay's VM executable cannot export itself.
    module = lib if hasattr(lib, "export_library") else lib.mod
    with tempfile.TemporaryDirectory(prefix="tvm-ext-") as folder:

        def write_objects() -> list[str]:
            def listed(_: str, objects: Sequence[str], options: Sequence[str] = ()) -> list[str]:
                return [*objects, *(options or ())]

            return module.export_library(os.fspath(path), fcompile=listed, workspace_dir=folder)

        link(workers.call(write_objects), os.fspath(path), target)
