"""Find out which parts of the plugin can work on this machine."""

import functools
import importlib
import importlib.metadata
import importlib.util
import re
from collections.abc import Callable
from dataclasses import dataclass

from .toolchain import ToolchainError, compiler, nvidia

__all__ = ["Finding", "report"]


@dataclass(frozen=True)
class Finding:
    """One line of the report. `detail` says what was found or, if not `ok`, what to do."""

    name: str
    ok: bool
    detail: str


def report() -> list[Finding]:
    """Check TVM, the toolchains and the optional packages. It compiles nothing and never raises."""
    checks: dict[str, Callable[[], str]] = {
        "TVM": _tvm,
        "LLVM CPU": _llvm_cpu,
        "cost record": _cost_record,
        "C++ compiler": _cxx,
        "CUDA toolkit": _cuda_toolkit,
        "CUDA driver": _cuda_driver,
        "CUDA build": _cuda_build,
    }
    for name, triple in compiler.GNU_TRIPLES.items():
        checks[f"{name} compiler"] = functools.partial(_cxx, triple)
        checks[f"{name} qemu"] = functools.partial(_qemu, triple)
    checks["onnx"] = lambda: _package("onnx", install="onnx")
    checks["torch"] = lambda: _package("torch", install="'tvm-ext[torch]'")
    checks["xgboost"] = lambda: _package("xgboost", install="'tvm-ext[tune]'")
    return [_run(name, check) for name, check in checks.items()]


def _run(name: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(name, True, check())
    except ToolchainError as error:
        return Finding(name, False, str(error))
    except Exception as error:  # A broken installation can raise anything.
        return Finding(name, False, f"{type(error).__name__}: {error}")


def _package(name: str, install: str) -> str:
    if importlib.util.find_spec(name) is None:
        raise ToolchainError(f"{name} is not installed: pip install {install}")
    return str(importlib.import_module(name).__version__)


def _tvm() -> str:
    version = _package("tvm", install="tvm-ext (without --no-deps)")
    from .toolchain import shims

    front_end = "Relay" if importlib.util.find_spec("tvm.relay") else "Relax only"
    return f"{version}, {front_end}" + (", the default wheel" if shims.is_supported() else "")


def _has_tvm_function(name: str) -> bool:
    _tvm()
    import tvm

    return tvm.get_global_func(name, allow_missing=True) is not None


def _llvm_cpu() -> str:
    if not _has_tvm_function("target.build.llvm"):
        raise ToolchainError("this TVM has no LLVM: install one built with USE_LLVM")
    from tvm.target import codegen

    return f"{codegen.llvm_get_system_cpu()}, LLVM {codegen.llvm_version_major()}"


def _cost_record() -> str:
    _llvm_cpu()
    from topi_ext.targets.cpu import Cpu

    from .toolchain import targets

    cpu = Cpu.of(targets.resolve(None))
    return f"{cpu.core}; bfloat16 {'products' if cpu.dot_bfloat16 else 'weights only'}"


def _cxx(triple: str | None = None) -> str:
    return compiler.version(*compiler.find_compiler(triple)).splitlines()[0]


def _qemu(triple: str) -> str:
    return compiler.version(compiler.find_qemu(triple)).splitlines()[0]


def _cuda_toolkit() -> str:
    toolkit = nvidia.find_toolkit()
    return f"{toolkit.release}, {toolkit.nvcc}"


def _cuda_driver() -> str:
    """A driver runs machine code from any toolkit of its major release, but no newer PTX."""
    driver = nvidia.driver_version()
    found = f"runs CUDA up to {driver}"
    try:
        toolkit = nvidia.find_toolkit().release
    except ToolchainError:
        return found
    runs, needed = (list(map(int, re.findall(r"\d+", each))) for each in (driver, toolkit))
    if runs[:1] < needed[:1]:
        raise ToolchainError(
            f"{found}, but the toolkit is {toolkit}: update the driver, "
            f"or set CUDA_PATH to a toolkit of CUDA {runs[0]}"
        )
    if runs < needed:
        return f"{found}; with the toolkit {toolkit}, build for exactly your GPU's -arch"
    return found


def _cuda_build() -> str:
    has_own = _has_tvm_function("target.build.cuda")
    from .toolchain import shims

    if has_own and not shims.is_supported():
        return "TVM's own code generator"
    shims.require_supported("CUDA for a TVM built without it")
    nvidia.find_toolkit()
    return "through shims that compile on first use"
