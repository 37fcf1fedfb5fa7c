"""Fast, exact operators and whole models for TVM."""

import importlib
import pathlib
import sys
from typing import Any

from . import environment

__all__ = [
    "Model",
    "compile",
    "enabled",
    "from_onnx",
    "from_paddle",
    "from_pytorch",
    "load",
    "optimize",
    "testing",
    "tune",
]

#: Subpackages that load on first use. Each says itself which TVM it needs.
_PACKAGES = ("relax", "serving", "testing", "tuning")

#: Where each name lives, and the IR that it needs. Each loads on first use.
_NAMES = {
    "Model": ("tvm_ext.serving", None),
    "compile": ("tvm_ext.build.compiling", None),
    "enabled": ("tvm_ext.scope", "Relay"),
    "from_onnx": ("tvm_ext.importers.onnx", "Relay"),
    "from_paddle": ("tvm_ext.importers.paddle", "Relay"),
    "from_pytorch": ("tvm_ext.importers.pytorch", "Relay"),
    "load": ("tvm_ext.serving", None),
    "optimize": ("tvm_ext.pipeline", None),
    "tune": ("tvm_ext.tuning", None),
}


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _NAMES:
        raise AttributeError(f"module 'tvm_ext' has no attribute {name!r}")
    module, ir = _NAMES[name]
    environment.require(ir, f"tvm_ext.{name}", compiler=module != "tvm_ext.serving")
    return getattr(importlib.import_module(module), name)


def __dir__() -> list[str]:
    return sorted({*_NAMES, *_PACKAGES})


def _is_command_line() -> bool:
    if sys.argv[:1] == ["-m"]:  # Python is still looking for the module to run
        return sys.orig_argv[-len(sys.argv)] == __name__
    return pathlib.Path(*sys.argv[:1]).stem == "tvm-ext"


# TVM takes seconds to import, and the command line must answer --help at once.
if environment.installed_ir() and not _is_command_line():
    environment.load()
