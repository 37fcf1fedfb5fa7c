"""Locks that a forked child can take, whichever of its parent's threads held them."""

import os
import threading
import weakref


class Lock:
    """A reentrant lock, for ``with``."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


_locks: weakref.WeakSet[Lock] = weakref.WeakSet()


def _free_all() -> None:
    for each in _locks:
        if each._lock.acquire(blocking=False):  # it is free, or held by the thread that forked
            each._lock.release()
        else:
            each._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_all)
