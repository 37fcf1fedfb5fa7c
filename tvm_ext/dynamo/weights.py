"""Noticing that a weight has changed, without reading it at each call.

A tensor's version misses writes through ``.data``. But memory that is marked as copy-on-write loses
that mark as soon as PyTorch hands out a pointer that could write to it. Only then is it read again.
"""

import ctypes
import hashlib
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch


@dataclass
class _Watch:
    digest: bytes = b""
    #: Whether nothing could write to it unseen when it was read.
    is_marked: bool = False
    #: The mapping of a file that it lay in before.
    mapping: Any = None


_watches: weakref.WeakKeyDictionary[Any, _Watch] = weakref.WeakKeyDictionary()


def fingerprint(tensor: Any) -> tuple[Any, ...]:
    """What two tensors share only if they hold the same values."""
    storage = tensor.untyped_storage()
    watch = _watches.get(storage) or _watches.setdefault(storage, _Watch())
    if not (watch.is_marked and torch._C._is_cow_tensor(tensor)):
        data = (ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())
        watch.digest = hashlib.sha256(data).digest()
        watch.is_marked = _is_private(storage, watch)
        if watch.is_marked:
            torch._lazy_clone(tensor.detach())
    return watch.digest, tensor.storage_offset(), tensor.stride()


def _is_private(storage: Any, watch: _Watch) -> bool:
    """Whether all writes go through PyTorch. Memory that NumPy shares cannot be resized."""
    if storage.is_shared():
        return False
    if storage.resizable():
        return True
    if torch._C._storage_Use_Count(storage._cdata) > 2:  # its tensor, and `storage`
        return False
    if watch.mapping is None and _lies_in_a_file(storage.data_ptr()):
        # As those of `from_pretrained` do. Such memory cannot be marked, so the weight moves.
        watch.mapping = storage.clone()
        storage._swap_data_ptr_(watch.mapping)
    return watch.mapping is not None


def _lies_in_a_file(address: int) -> bool:
    """Whether it is in a private mapping, through which no one else writes."""
    maps = Path("/proc/self/maps")
    for line in maps.read_bytes().splitlines() if maps.exists() else ():
        span, access, _, _, inode, *_ = line.split()
        start, end = (int(each, 16) for each in span.split(b"-"))
        if start <= address < end:
            return access.endswith(b"p") and int(inode) > 0
    return False
