"""Find and run C++ compilers, and the emulators for what they produce."""

import contextlib
import functools
import os
import platform
import shlex
import shutil
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..errors import expect_room
from .cache import cached

__all__ = [
    "GNU_TRIPLES",
    "ToolchainError",
    "architecture",
    "build",
    "find_compiler",
    "find_qemu",
    "is_local",
    "run",
    "version",
]

# Debian's prefix for the tools, libraries and packages of each architecture.
GNU_TRIPLES = {"aarch64": "aarch64-linux-gnu", "arm": "arm-linux-gnueabihf"}


class ToolchainError(RuntimeError):
    """A tool is missing or has failed. The message says what to do about it."""


def architecture(triple: str) -> str:
    """Name the CPU family of a target triple: "x86_64", "aarch64", "arm" and so on."""
    cpu = triple.partition("-")[0]
    if cpu == "arm64":
        return "aarch64"
    return "arm" if cpu.startswith(("arm", "thumb")) else cpu


def is_local(triple: str | None) -> bool:
    """Tell whether code for `triple` is for the architecture of this machine."""
    return not triple or architecture(triple) == architecture(platform.machine())


def find_compiler(triple: str | None = None) -> list[str]:
    """Return the command that compiles C++ for `triple`, or for this machine."""
    if triple is None or is_local(triple):
        return _host_compiler()
    prefix = GNU_TRIPLES.get(architecture(triple))
    if prefix is None or "linux" not in triple or "android" in triple:
        raise ToolchainError(
            f"no cross compiler is known for {triple}: use a Linux triple such as "
            f"{' or '.join(GNU_TRIPLES.values())}, or call lib.export_library(path, cc=...)"
        )
    if path := shutil.which(f"{prefix}-g++"):
        return [path]
    raise ToolchainError(f"no C++ compiler for {triple}: install the package g++-{prefix}")


def _host_compiler() -> list[str]:
    if chosen := shlex.split(os.environ.get("CXX", "")):
        if path := shutil.which(chosen[0]):
            return [path, *chosen[1:]]
        raise ToolchainError(f"CXX names {chosen[0]}, which was not found: correct or unset CXX")
    if path := shutil.which("g++") or shutil.which("c++"):
        return [path]
    raise ToolchainError("no C++ compiler: install the package g++, or set CXX")


def find_qemu(triple: str) -> str:
    """Return the qemu that runs Linux programs compiled for `triple`."""
    name = f"qemu-{architecture(triple)}"
    if path := shutil.which(name) or shutil.which(f"{name}-static"):
        return path
    raise ToolchainError(f"no {name}: install the package qemu-user")


def run(command: Sequence[str | Path]) -> str:
    """Run a tool and return all that it printed."""
    words = [str(word) for word in command]
    pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    settings = os.environ | {"LANGUAGE": "en"}  # its messages are read below
    with subprocess.Popen(
        words, **pipes, text=True, errors="replace", env=settings, start_new_session=True
    ) as tool:
        try:
            printed = tool.communicate()[0]
        except BaseException:  # a compiler has children, and removes its files on this signal
            with contextlib.suppress(ProcessLookupError):
                os.killpg(tool.pid, signal.SIGTERM)
            tool.communicate()
            raise
    if tool.returncode:
        expect_room(printed)
        raise ToolchainError(f"{shlex.join(words)} failed:\n{printed}")
    return printed


@functools.cache
def version(*tool: str) -> str:
    """Return what a tool prints for `--version`."""
    return run([*tool, "--version"]).strip()


def build(
    name: str,
    sources: Sequence[Path],
    flags: Sequence[str],
    *,
    headers: Sequence[Path] = (),
    key: Sequence[str] = (),
    triple: str | None = None,
) -> Path:
    """Compile and link `sources` into a cached file.

    It is built again when the sources, the `headers`, the flags, the compiler or `key` change.
    """
    compiler = find_compiler(triple)
    texts = [path.read_text() for path in (*sources, *headers)]
    return cached(
        name,
        [*compiler, version(*compiler), *flags, *texts, *key],
        lambda output: run([*compiler, *sources, *flags, "-o", output]),
    )
