"""Running a static model on the graph executor."""

import ctypes
import functools
import json
from collections.abc import Callable, Sequence
from typing import Any

import tvm
from tvm._ffi.base import _LIB, raise_last_ffi_error

from . import backend, memory, relay_reports, relay_tensors
from .backend import Call, Fetch
from .signature import Spec

_LOOKUP = "_lookup_linked_param"


class Plan:
    """The graph of a library, and its weights by name."""

    def __init__(self, factory: Any) -> None:
        self.text = str(factory["get_graph_json"]())
        self._graph = json.loads(self.text)
        self.weights = {str(name): each for name, each in factory["get_graph_params"]().items()}
        self._nodes = self._graph["nodes"]
        # An input may have a name that TVM also gives to a weight. The weights come last.
        last = {self._nodes[node]["name"]: node for node in self._graph["arg_nodes"]}
        self.weight_nodes = {last[name]: name for name in self.weights if name in last}
        library = factory.imported_modules[0]
        # It gives the address of a weight that lies in the library, by its storage; or None.
        find = library[_LOOKUP] if library.implements_function(_LOOKUP) else lambda _: None
        self.inputs = [
            node
            for node in self._graph["arg_nodes"]
            if node not in self.weight_nodes and find(self.entry("storage_id", node)) is None
        ]
        self.outputs = [tuple(head[:2]) for head in self._graph["heads"]]

    def entry(self, attribute: str, node: int, index: int = 0) -> Any:
        """The "shape", "dltype" or "storage_id" of one of a node's results."""
        return self._graph["attrs"][attribute][1][self._graph["node_row_ptr"][node] + index]

    def describe(self) -> tuple[list[Spec], list[Spec]]:
        """The inputs and the outputs."""

        def spec(name: str, *place: int) -> Spec:
            return Spec(name, self.entry("dltype", *place), self.entry("shape", *place))

        inputs = [spec(self._nodes[node]["name"], node) for node in self.inputs]
        return inputs, [spec(f"output_{i}", *place) for i, place in enumerate(self.outputs)]

    def can_redirect_input(self, node: int) -> bool:
        """The executor redirects what kernels read, but not an output that is the input itself."""
        storage = self.entry("storage_id", node)
        return all(self.entry("storage_id", *place) != storage for place in self.outputs)

    def can_redirect_output(self, place: tuple[int, ...]) -> bool:
        """Whether a kernel writes this output, and no other tensor is a view of it."""
        views = [each for each in self._nodes if each.get("attrs", {}).get("func_name") == "__nop"]
        viewed = any(tuple(each["inputs"][0][:2]) == place for each in views)
        writer = self._nodes[place[0]]
        written = writer["op"] == "tvm_op" and not any(writer is each for each in views)
        return written and not viewed and self.outputs.count(place) == 1


class GraphProgram:
    """See `backend.Program`. TVM's own factory would copy all weights into each executor."""

    def __init__(self, factory: Any, device: Any) -> None:
        self.plan = plan = Plan(factory)
        self.device, self._code = device, factory.imported_modules[0]
        weights, plan.weights = plan.weights, {}
        if device != tvm.cpu():
            weights = {name: each.copyto(device) for name, each in weights.items()}
        self._weights = {
            plan.entry("storage_id", node): weights[name]
            for node, name in plan.weight_nodes.items()
        }

    def create(self, factory: str = "tvm.graph_executor.create") -> Any:
        """One of TVM's executors, on the shared weights."""
        weights = self._weights  # the executor keeps the function below, and must not keep self

        def linked(_module: Any, storage: int, *_: Any) -> Any:
            return weights.get(storage)

        lookup = [linked] if weights else []  # by default the executor asks the library
        devices = self.device.device_type, self.device.device_id, tvm.cpu().device_type, 0
        return tvm.get_global_func(factory)(self.plan.text, self._code, *lookup, *devices)

    def executor(self) -> "GraphExecutor":
        return GraphExecutor(self, self.create())

    def trace(self, arrays: Sequence[Any], rounds: int) -> list[list[Call]]:
        module = self.create("tvm.graph_executor_debug.create")
        _copy_inputs(module, arrays)
        return relay_reports.profiled(module["profile_rpc"], rounds)


def _copy_inputs(module: Any, arrays: Sequence[Any]) -> None:
    for index, array in enumerate(arrays):
        if 0 not in array.shape:
            module["set_input"](index, relay_tensors.borrow(array))


def _direct(function: Any) -> Callable[[], None]:
    """A function without arguments or result, less the 4 us in which TVM would look for them."""
    result = ctypes.byref(ctypes.c_int64()), ctypes.byref(ctypes.c_int())
    call = functools.partial(_LIB.TVMFuncCall, function.handle, None, None, 0, *result)

    def run(_owner: Any = function) -> None:
        if call():
            raise_last_ffi_error()

    return run


class GraphExecutor:
    """See `backend.Executor`.

    Each call into TVM costs microseconds, so on a CPU small tensors go through NumPy views of the
    executor's own buffers, and a run takes one call. Large ones are read and written in place.
    """

    def __init__(self, program: GraphProgram, module: Any) -> None:
        plan, self._module, self._device = program.plan, module, program.device
        self._run, self._on_cpu = _direct(module["run"]), program.device == tvm.cpu()
        self._point_input = module["set_input_zero_copy"]
        self._point_output = module["set_output_zero_copy"]
        self._results = [module["get_output"](index) for index in range(len(plan.outputs))]
        if self._on_cpu:
            self._inputs = [
                relay_tensors.view(module["get_input"](i)) for i in range(len(plan.inputs))
            ]
            self._outputs = list(map(relay_tensors.view, self._results))
            #: For each input that may be read in place, its own buffer.
            self._large_inputs = {
                index: relay_tensors.borrow(own)
                for index, (own, node) in enumerate(zip(self._inputs, plan.inputs, strict=True))
                if own.nbytes >= memory.SMALL_BYTES and plan.can_redirect_input(node)
            }
            self._large_outputs = [
                index
                for index, (own, place) in enumerate(zip(self._outputs, plan.outputs, strict=True))
                if own.nbytes >= memory.SMALL_BYTES and plan.can_redirect_output(place)
            ]

    def run(self, arrays: Sequence[Any], fetch: Fetch) -> list[Any]:
        if not self._on_cpu:
            _copy_inputs(self._module, arrays)
            self._run()
            return list(map(fetch, self._results))
        for index, array in enumerate(arrays):
            if index in self._large_inputs:
                if memory.is_shareable(array):
                    self._point_input(index, relay_tensors.borrow(array))
                    continue
                self._point_input(index, self._large_inputs[index])
            self._inputs[index][...] = array
        fresh = {}
        for index in self._large_outputs:
            fresh[index] = memory.empty(self._outputs[index].shape, self._outputs[index].dtype)
            self._point_output(index, relay_tensors.borrow(fresh[index]))
        self._run()
        return [fresh[i] if i in fresh else own.copy() for i, own in enumerate(self._outputs)]

    def timer(self, arrays: Sequence[Any]) -> Callable[[], float]:
        _copy_inputs(self._module, arrays)
        return backend.timer(self._module, "run", self._device)
