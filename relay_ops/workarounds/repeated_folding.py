"""Relay compiles a kernel for each op that it folds, and a VM's build folds hundreds of casts."""

import contextlib
from collections.abc import Iterator
from typing import Any

import tvm

_BUILD = "relay.backend.build"


@contextlib.contextmanager
def reusing_kernels() -> Iterator[None]:
    """Within this block, each such kernel is compiled once."""
    build, built = tvm.get_global_func(_BUILD), {}

    def once(mod: tvm.IRModule, target: Any, *host: Any) -> Any:
        if (key := (mod.script(show_meta=True), str(target))) not in built:
            built[key] = build(mod, target, *host)
        return built[key]

    tvm.register_func(_BUILD, once, override=True)
    try:
        yield
    finally:
        tvm.register_func(_BUILD, build, override=True)
