"""Setting the plugin up in the installed TVM."""

import importlib
import importlib.metadata
import warnings

from .installed import expect, installed_ir, source_digest
from .workarounds import affinity

#: Another package adds ops by naming a module that defines them in this entry-point group.
ENTRY_POINT_GROUP = "tvm_ext.ops"


def require(ir: str | None, feature: str, compiler: bool = True) -> None:
    """Load the plugin; raise ImportError unless the installed TVM has `ir` (None: either).

    A feature that needs no `compiler` also works on TVM's runtime library alone.
    """
    expect(ir, feature)
    load()
    if compiler and not _has_compiler():
        raise ImportError(
            f"{feature} needs TVM's compiler, but only its runtime is loaded; "
            "unset TVM_USE_RUNTIME_LIB"
        )


def _has_compiler() -> bool:
    return bool(importlib.import_module("topi_ext.compat").HAS_COMPILER)


_loaded = False


def load() -> None:
    """Define the ops, those of other packages too, and restore CUDA on a TVM built without it."""
    global _loaded
    if _loaded:
        return
    _loaded = True
    affinity.install()
    importlib.import_module("relay_ops")
    if installed_ir() == "Relay":
        importlib.import_module("tvm_ext.toolchain.cuda").install()
    if not _has_compiler():
        return
    source_digest()  # of what was just imported, even if the files change later
    if installed_ir() == "Relay":
        importlib.import_module("relay_ops.hosts.relay.templates").WORKER_IMPORTS.append("tvm_ext")
    for entry_point in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
        try:
            entry_point.load()
        except Exception as error:  # one broken package must not take the others down
            warnings.warn(
                f"tvm_ext: cannot load the ops of {entry_point.value}: {error}", stacklevel=2
            )
