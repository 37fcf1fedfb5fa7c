"""Running a model on Relax's VM, which both TVMs have."""

import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tvm

from topi_ext import compat
from topi_ext.compat import HAS_RELAY

from . import backend, memory, tensors
from .backend import Call, Fetch
from .manifest import Manifest
from .signature import Spec
from .tensors import Tensor

if HAS_RELAY:
    from tvm.runtime.relax_vm import VirtualMachine
else:
    from tvm.runtime.vm import VirtualMachine


def inputs_of(module: Any) -> list[Spec]:
    """An executable records the names of its inputs, and no more."""
    machine = module["vm_load_executable"]()
    count = machine["get_function_arity"]("main")
    return [Spec(str(machine["get_function_param_name"]("main", i))) for i in range(count)]


class RelaxProgram:
    """See `backend.Program`."""

    def __init__(self, module: Any, manifest: Manifest, device: Any) -> None:
        self.module, self.device, self.manifest = module, device, manifest
        self.on_cpu = manifest.device == "cpu"
        self.field = tvm.get_global_func("vm.builtin.tuple_getitem")
        static = all(each.is_static for each in manifest.inputs + manifest.outputs)
        self.pool = None if static or manifest.fresh_outputs else memory.PoolLimit()

    def executor(self) -> "RelaxExecutor":
        return RelaxExecutor(self)

    def tensor(self, array: Any) -> Any:
        """`array`, copied to the device unless it is there."""
        return compat.to_tensor(array, self.device) if isinstance(array, np.ndarray) else array

    def first_state(self, zeros: Mapping[str, np.ndarray], old: Any) -> Any:
        """What `RelaxExecutor.step` starts from. It takes over the buffers of an `old` state."""
        assert self.manifest.step
        state = []
        for at, (name, axis) in enumerate(self.manifest.step.held):
            array = zeros.get(name, np.zeros((0, 0), "int64"))
            buffer = None if old is None or axis is None else self.field(old, at)
            fits = buffer is not None and all(
                n == array.shape[i] for i, n in enumerate(buffer.shape) if i != axis
            )
            state.append(buffer if fits else self.tensor(array))
        return tvm.get_global_func("vm.builtin.make_tuple")(*state)

    def room_in(self, state: Any) -> int:
        """How many rows the first buffer of a state can hold."""
        assert self.manifest.step
        buffers = ((at, x[1]) for at, x in enumerate(self.manifest.step.held) if x[1] is not None)
        return next((self.field(state, at).shape[axis] for at, axis in buffers), 0)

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
        self._step = self._machine["step"] if program.manifest.step else self._main
        self._ports = [tensors.port() for _ in program.manifest.inputs]

    def run(self, arrays: Sequence[Any], fetch: Fetch) -> list[Any]:
        program = self._program
        arrays = list(map(self._readable, arrays))
        results = tensors.leaves(self._main(*map(self._tensor, self._ports, arrays)))
        fresh = itertools.chain(program.manifest.fresh_outputs, itertools.repeat(False))
        outputs = list(map(self._array, results, fresh, itertools.repeat(fetch)))
        if program.pool:
            program.pool.note(*arrays, *outputs)
        return outputs

    def step(self, arrays: Sequence[Any], state: Any) -> tuple[Any, list[np.ndarray]]:
        """The next state, and the outputs; see `Manifest.step`."""
        field, step = self._program.field, self._program.manifest.step
        assert step
        arrays = list(map(self._readable, arrays))
        results = self._step(*map(self._tensor, self._ports, arrays), state)
        outputs = [self._array(field(results, at), x) for at, x in enumerate(step.fresh_outputs, 1)]
        return field(results, 0), outputs

    def _readable(self, array: Any) -> Any:
        """`array`, or a copy if kernels cannot read it where it lies."""
        if not self._program.on_cpu:
            return array
        flags = array.flags
        if self._program.manifest.any_alignment:
            in_place = flags.c_contiguous and flags.aligned
        else:
            in_place = memory.is_shareable(array)
        return array if in_place and (HAS_RELAY or flags.writeable) else memory.copy(array)

    def _tensor(self, port: Callable[[np.ndarray], Any], array: Any) -> Any:
        return port(array) if self._program.on_cpu and array.size else self._program.tensor(array)

    def _array(self, result: Any, is_fresh: bool, fetch: Fetch = tensors.to_numpy) -> Any:
        """A small result is copied in any case, or it would hold a page of the VM's pool."""
        if not isinstance(result, Tensor):
            return np.array(result)
        if not self._program.on_cpu:
            return fetch(result)
        array = tensors.view(result)
        is_kept = is_fresh and array.nbytes >= memory.SMALL_BYTES and array.flags.writeable
        return array if is_kept else array.copy()

    def timer(self, arrays: Sequence[Any]) -> Callable[[], float]:
        inputs = map(self._program.tensor, arrays)
        return backend.timer(self._machine, "main", self._program.device, *inputs)
