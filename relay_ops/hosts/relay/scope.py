"""For `enabled()`: the pipeline inside any build."""

import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from typing import Any

import tvm
from tvm.relay.backend.interpreter import Interpreter
from tvm.relay.backend.vm import VMCompiler
from tvm.relay.build_module import BuildModule

from topi_ext.conv.methods import Allowed

from .optimize import optimize

# Not thread-local: AutoTVM extracts tasks on a thread of its own.
_lock = threading.Lock()
_installed = contextlib.ExitStack()
#: The options of each open block. The last one counts.
_blocks: list[Allowed] = []


def _building(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(method).bind(*args, **kwargs)
        given = call.arguments
        if isinstance(given["mod"], tvm.IRModule):
            params = given.pop("params", None) or vars(given["self"]).get("_weights")
            given["mod"] = optimize(given["mod"], given.get("target"), params, _blocks[-1])
        return method(**given)

    return wrapper


def _remembering(method: Callable[..., Any]) -> Callable[..., Any]:
    """The VM's compiler gets the weights before the module."""

    @functools.wraps(method)
    def wrapper(self: Any, params: Any) -> None:
        self._weights = vars(self).get("_weights", {}) | dict(params)
        method(self, params)

    return wrapper


def _interpreting(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def wrapper(self: Any, expr: Any = None) -> Any:
        if expr is None and self.mod is not None:
            self = Interpreter(
                optimize(self.mod, self.target, None, _blocks[-1]), self.device, self.target
            )
        return method(self, expr)

    return wrapper


# Relay has no hook that sees a whole graph, so its Python entry points are wrapped.
_ENTRY_POINTS = [
    (BuildModule, "build", _building),
    (BuildModule, "optimize", _building),
    (VMCompiler, "lower", _building),
    (VMCompiler, "optimize", _building),
    (VMCompiler, "set_params", _remembering),
    (Interpreter, "_make_executor", _interpreting),
]


@contextlib.contextmanager
def optimizing(
    options: Allowed, also: Callable[[], contextlib.AbstractContextManager[None]]
) -> Iterator[None]:
    """A block in which builds start with `optimize`. `also` is entered while any block is open."""
    with _lock:
        if not _blocks:
            _installed.enter_context(also())
            for owner, name, wrap in _ENTRY_POINTS:
                _installed.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, wrap(getattr(owner, name)))
        _blocks.append(options)
    try:
        yield
    finally:
        with _lock:
            _blocks[:] = [each for each in _blocks if each is not options]
            if not _blocks:
                _installed.close()
