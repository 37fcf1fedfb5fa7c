"""Running a model on Relax's VM."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm.runtime.vm import VirtualMachine

from .. import backend, memory
from ..backend import Call
from ..manifest import Manifest
from ..signature import Spec

__all__ = ["Tensor", "describe", "from_dlpack", "start", "to_numpy"]

Tensor, from_dlpack = tvm.runtime.Tensor, tvm.runtime.from_dlpack


def to_numpy(tensor: Any) -> np.ndarray:
    """A copy of a tensor on any device."""
    try:
        return np.from_dlpack(tensor).copy()  # several times as quick for a small one
    except (BufferError, RuntimeError):  # it is on a GPU, or NumPy lacks its dtype
        return tensor.numpy()


def describe(module: Any) -> Manifest:
    """What can be told of a library without a manifest: the names of its inputs."""
    if not module.implements_function("vm_load_executable"):
        raise ValueError("it holds no model for Relax's VM")
    machine = module["vm_load_executable"]()
    count = machine["get_function_arity"]("main")
    inputs = [Spec(str(machine["get_function_param_name"]("main", i))) for i in range(count)]
    on_gpu = module._collect_from_import_tree(lambda each: each.kind == "cuda")
    return Manifest("relax_vm", inputs, [], "cuda" if on_gpu else "cpu")


class RelaxProgram:
    """See `backend.Program`."""

    def __init__(self, module: Any, manifest: Manifest, device: Any) -> None:
        self.module, self.device, self.pool = module, device, memory.PoolLimit()
        self.on_cpu = manifest.device == "cpu"
        self.inputs, self.outputs = manifest.inputs, manifest.outputs

    def executor(self) -> "RelaxExecutor":
        return RelaxExecutor(self)

    def tensor(self, array: Any) -> Any:
        """`array` on the device, where it lies if kernels can read it there."""
        if not isinstance(array, np.ndarray):
            return array
        # NumPy exports only its own dtypes, and only memory that may be written.
        exportable = array.dtype.isbuiltin == 1 and array.flags.writeable and array.size
        if self.on_cpu and exportable and memory.is_shareable(array):
            return from_dlpack(array)
        return tvm.runtime.tensor(array, self.device)

    def trace(self, arrays: Sequence[Any], rounds: int) -> list[list[Call]]:
        """This VM has no profiler, but calls a function before and after each instruction."""
        machine, inputs = VirtualMachine(self.module, self.device), list(map(self.tensor, arrays))
        runs: list[list[Call]] = []
        start = 0.0

        def watch(_: Any, symbol: str, before: bool, _result: Any, *args: Any) -> int:
            nonlocal start
            if not self.on_cpu:
                self.device.sync()
            if not before:
                us = (time.perf_counter() - start) * 1e6
                types = [(str(a.dtype), tuple(a.shape)) for a in args if isinstance(a, Tensor)]
                own = symbol.startswith(("vm.builtin.", "shape_func")) or not types
                runs[-1].append(Call(str(symbol), None if own else str(symbol), us, types))
            start = time.perf_counter()
            return 0

        machine.set_instrument(watch)
        for _ in range(rounds + 1):
            runs.append([])
            machine["main"](*inputs)
        return runs[1:]


start = RelaxProgram


class RelaxExecutor:
    """See `backend.Executor`."""

    def __init__(self, program: RelaxProgram) -> None:
        self._program, self._machine = program, VirtualMachine(program.module, program.device)
        self._main = self._machine["main"]
        self._static = all(each.is_static for each in program.inputs + program.outputs)
        #: A small input of static shape is copied, which is quicker than making a tensor of it.
        self._buffers = [_buffer(each) if program.on_cpu else None for each in program.inputs]

    def run(self, arrays: Sequence[Any]) -> list[np.ndarray]:
        inputs = []
        for array, buffer in zip(arrays, self._buffers, strict=True):
            if buffer:
                buffer[1][...] = array
            inputs.append(buffer[0] if buffer else self._program.tensor(array))
        # A result may be an input or a weight, so each is copied.
        outputs = _flattened(self._main(*inputs))
        if not self._static:
            self._program.pool.note(*arrays, *outputs)
        return outputs

    def timer(self, arrays: Sequence[Any]) -> Callable[[], float]:
        inputs = map(self._program.tensor, arrays)
        return backend.timer(self._machine, "main", self._program.device, *inputs)


def _buffer(spec: Spec) -> tuple[Any, np.ndarray] | None:
    """A tensor for a small input, and a view of it."""
    if not (spec.is_static and spec.dtype.isbuiltin == 1):
        return None
    if not 0 < math.prod(spec.shape) * spec.dtype.itemsize < memory.SMALL_BYTES:
        return None
    array = memory.empty(spec.shape, spec.dtype)
    return from_dlpack(array), array


def _flattened(result: Any) -> list[np.ndarray]:
    if isinstance(result, Tensor):
        return [to_numpy(result)]
    if isinstance(result, int | float | tvm_ffi.Shape):
        return [np.array(result)]
    return [array for field in result for array in _flattened(field)]
