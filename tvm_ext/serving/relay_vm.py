"""Running a model with dynamic shapes or control flow on Relay's VM."""

from collections.abc import Callable, Sequence
from typing import Any

import tvm
import tvm.runtime.vm

from . import backend, memory, relay_reports, relay_tensors, tensors
from .backend import Call, Fetch
from .signature import Spec

_POOLED = tvm.runtime.vm.VirtualMachine.POOLED_ALLOCATOR


def describe(executable: Any) -> tuple[list[Spec], list[Spec]]:
    """An executable records the names of its inputs, and no more."""
    names = tvm.runtime.vm.Executable(executable).get_function_params("main")
    return [Spec(str(name)) for name in names], []


class VmProgram:
    """See `backend.Program`."""

    def __init__(self, executable: Any, device: Any) -> None:
        self.device, self.pool = device, memory.PoolLimit()
        self._executable = _without_image(executable)

    def create(self, factory: str = "runtime._VirtualMachine") -> Any:
        """One of TVM's machines."""
        machine = tvm.get_global_func(factory)(self._executable)
        devices = self.device, tvm.cpu()
        machine["init"](*(n for d in devices for n in (d.device_type, d.device_id, _POOLED)))
        return machine

    def executor(self) -> "VmExecutor":
        return VmExecutor(self)

    def trace(self, arrays: Sequence[Any], rounds: int) -> list[list[Call]]:
        machine = self.create("runtime._VirtualMachineDebug")
        inputs = list(map(relay_tensors.borrow, arrays))
        machine["set_input"]("main", *inputs)
        return relay_reports.profiled(lambda: machine["profile_rpc"]("main"), rounds)


def _without_image(executable: Any) -> Any:
    """An executable keeps the bytes that it was read from, and so its weights twice."""
    weights = executable["get_late_bound_consts"](1024)
    code = executable["save"]()
    executable["load_late_bound_consts_from_map"](weights)
    lean = tvm.get_global_func("runtime.Load_Executable")(code, executable["get_lib"]())
    if len(weights):  # or TVM aborts
        lean["load_late_bound_consts_from_map"](weights)
    return lean


class VmExecutor:
    """See `backend.Executor`."""

    def __init__(self, program: VmProgram) -> None:
        self._program, self._machine = program, program.create()
        self._set_input, self._invoke = self._machine["set_input"], self._machine["invoke"]

    def run(self, arrays: Sequence[Any], fetch: Fetch) -> list[Any]:
        inputs = list(map(relay_tensors.borrow, arrays))
        self._set_input("main", *inputs)
        # A result may be an input or a weight, so each is copied.
        outputs = list(map(fetch, tensors.leaves(self._invoke("main"))))
        self._program.pool.note(*arrays, *outputs)
        return outputs

    def timer(self, arrays: Sequence[Any]) -> Callable[[], float]:
        inputs = list(map(relay_tensors.borrow, arrays))
        time = backend.timer(self._machine, "invoke", self._program.device, "main")

        def measure() -> float:
            self._set_input("main", *inputs)
            return time()

        return measure
