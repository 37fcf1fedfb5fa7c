"""Memory that kernels can use where it lies, and a limit on what TVM's VMs keep."""

import ctypes
import math
from collections.abc import Hashable
from typing import Any

import numpy as np
import tvm

#: A copy of fewer bytes takes less time than pointing an executor at other memory.
SMALL_BYTES = 2**17
#: Kernels assume that each tensor starts at a multiple of this.
ALIGNMENT = 64
_MOST_SHAPES = 8


def is_shareable(array: np.ndarray) -> bool:
    """Whether kernels can read `array` where it lies."""
    return array.flags.c_contiguous and array.ctypes.data % ALIGNMENT == 0


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
    """An array that is shareable."""
    space = np.empty(math.prod(shape) * dtype.itemsize + ALIGNMENT, "uint8")
    return np.ndarray(shape, dtype, space.data, -space.ctypes.data % ALIGNMENT)


def copy(array: np.ndarray) -> np.ndarray:
    """A copy of `array` that is shareable."""
    result = empty(array.shape, array.dtype)
    result[...] = array
    return result


class PoolLimit:
    """Empties the VMs' pool of its idle buffers after every few distinct shapes of one model.

    The pool reuses a buffer only for the same size, and never frees one. So a server that sees many
    lengths would keep the working set of each.
    """

    def __init__(self) -> None:
        self._seen: set[Hashable] = set()

    def note(self, *tensors: Any) -> None:
        """Count the inputs and outputs of a run."""
        self._seen.add(tuple(tuple(each.shape) for each in tensors))
        if len(self._seen) > _MOST_SHAPES:
            self._seen.clear()
            release_idle()


def release_idle() -> None:
    """Give the buffers that no VM is using back to the system."""
    tvm.get_global_func("vm.builtin.memory_manager.clear")()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # or glibc would keep them
        trim(0)
