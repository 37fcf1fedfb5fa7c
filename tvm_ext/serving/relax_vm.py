"""Running a model on Relax's VM, which both TVMs have."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from topi_ext.compat import HAS_RELAY

from . import backend, memory, tensors
from .backend import Call
from .manifest import Manifest
from .signature import Spec
from .tensors import Tensor

if HAS_RELAY:
    from tvm.runtime import ShapeTuple as Shape
    from tvm.runtime.relax_vm import VirtualMachine
else:
    from tvm.runtime.vm import VirtualMachine
    from tvm_ffi import Shape  # type: ignore[no-redef]


def inputs_of(module: Any) -> list[Spec]:
    """An executable records the names of its inputs, and no more."""
    machine = module["vm_load_executable"]()
    count = machine["get_function_arity"]("main")
    return [Spec(str(machine["get_function_param_name"]("main", i))) for i in range(count)]


class RelaxProgram:
    """See `backend.Program`."""

    def __init__(self, module: Any, manifest: Manifest, device: Any) -> None:
        self.module, self.device, self.pool = module, device, memory.PoolLimit()
        self.on_cpu = manifest.device == "cpu"
        self.inputs, self.outputs = manifest.inputs, manifest.outputs

    def executor(self) -> "RelaxExecutor":
        return RelaxExecutor(self)

    def tensor(self, array: Any) -> Any:
        """`array` on the device."""
        return tensors.on_device(array, self.device, self.on_cpu)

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
    if not (spec.is_static and tensors.can_share(spec.dtype)):
        return None
    if not 0 < math.prod(spec.shape) * spec.dtype.itemsize < memory.SMALL_BYTES:
        return None
    array = memory.empty(spec.shape, spec.dtype)
    return tensors.from_dlpack(array), array


def _flattened(result: Any) -> list[np.ndarray]:
    if isinstance(result, Tensor):
        return [tensors.to_numpy(result)]
    if isinstance(result, int | float | Shape):
        return [np.array(result)]
    return [array for field in result for array in _flattened(field)]
