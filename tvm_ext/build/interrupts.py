"""Letting Ctrl-C end a build as `KeyboardInterrupt`, wherever it falls."""

import functools
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
_AGAIN_SECONDS = 0.01


def interruptible(build: Callable[P, T]) -> Callable[P, T]:
    """Decorator for a function that builds.

    TVM turns an interrupt in one of its callbacks into an error of its own, and Python drops one
    in a destructor, which each of TVM's objects has. The first is turned back, and the second sent
    again.
    """

    @functools.wraps(build)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        if threading.current_thread() is not threading.main_thread():
            return build(*args, **kwargs)
        timers, hook, thread = list[threading.Timer](), sys.unraisablehook, threading.get_ident()

        def dropped(event: Any) -> None:
            if not isinstance(event.exc_value, KeyboardInterrupt):
                hook(event)
                return
            timers.append(
                threading.Timer(_AGAIN_SECONDS, signal.pthread_kill, (thread, signal.SIGINT))
            )
            timers[-1].start()

        try:
            sys.unraisablehook = dropped
            result = build(*args, **kwargs)
        except BaseException as error:
            if not (timers or _is_interrupt(error)):
                raise
            _drop_locals(error)
            raise KeyboardInterrupt from None
        finally:
            sys.unraisablehook = hook
            for each in timers:
                each.cancel()
        if timers:
            raise KeyboardInterrupt
        return result

    return wrapper


def _is_interrupt(error: BaseException | None) -> bool:
    if error is None:
        return False
    if isinstance(error, KeyboardInterrupt) or "KeyboardInterrupt" in str(error):
        return True
    return _is_interrupt(error.__cause__ or error.__context__)


def _drop_locals(error: BaseException | None) -> None:
    """They own temporary files, and a notebook keeps the last error for good."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__
