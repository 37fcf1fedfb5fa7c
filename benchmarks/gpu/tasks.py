"""What a bundle does on the GPU, one check or measurement at a time, the most important first."""

import functools
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .. import engines, workloads
from . import layers
from .runtime import KernelError, Runtime

#: Several times the L2 cache of an H100.
_FLUSH_BYTES = 256 << 20
_REPEATS = 25

Timer = Callable[[Callable[[], object]], float]
#: By engine, the microseconds.
Times = dict[str, float]


class Task(NamedTuple):
    """`run` raises if anything is wrong."""

    kind: str
    name: str
    run: Callable[["Machine"], Times]


class Machine:
    """A bundle that has been unpacked into `folder`, on a GPU or in a rehearsal."""

    def __init__(self, folder: Path, manifest: dict[str, Any]) -> None:
        self.folder, self.runtime = folder, Runtime(folder, manifest.get("emulator", ()))
        self.device = "cpu" if "emulator" in manifest else "cuda"
        self.runtime.upload(np.zeros(1))

    @functools.cached_property
    def timer(self) -> Timer:
        """It needs PyTorch."""
        import torch

        torch.backends.cudnn.allow_tf32 = False  # it would round operands to 10 bits
        torch.set_grad_enabled(False)
        return _gpu_timer() if self.device == "cuda" else _rehearsal_timer


def tasks_of(manifest: dict[str, Any], timing: bool) -> list[Task]:
    """All that a bundle holds."""

    def task(kind: str, name: str, run: Callable[..., Times], entry: Any) -> Task:
        return Task(kind, name, functools.partial(run, entry))

    tasks = [task("check", each["name"], _check, each) for each in manifest["checks"]]
    if timing:
        tasks += [task("model", name, _model, name) for name in manifest["models"]]
        tasks += [task("layer", each["name"], _layer, each) for each in manifest["layers"]]
        if "emulator" not in manifest:
            tasks += [task("CUDA graph", name, _replayed, name) for name in manifest["models"]]
        tasks += [
            task(f"batch {x['batch']}", x["name"], _workload, x) for x in manifest["workloads"]
        ]
    return tasks


def _blank(like: np.ndarray) -> np.ndarray:
    """An output that shows where a kernel stores nothing."""
    return np.full(like.nbytes, 0xA5, "uint8").view(like.dtype).reshape(like.shape)


def _expect(actual: np.ndarray, right: np.ndarray, tolerance: float, dtype: str = "") -> None:
    if dtype == "bfloat16":
        actual, right = ((each.astype("uint32") << 16).view("float32") for each in (actual, right))
    if right.dtype.kind == "f":
        close = np.isclose(actual, right, rtol=tolerance, atol=tolerance, equal_nan=True)
    else:
        close = actual == right
    if wrong := right.size - np.count_nonzero(close):
        raise KernelError(f"{wrong} of {right.size} elements are wrong")


def _expect_near(actual: np.ndarray, right: np.ndarray) -> None:
    """Relative to the largest result."""
    size, tolerance = float(np.abs(right).max()), 5e-3 if right.dtype == "float16" else 1e-4
    _expect(actual.astype("float32") / size, right.astype("float32") / size, tolerance)


def _check(check: dict[str, Any], machine: Machine) -> Times:
    runtime, dtypes, count = machine.runtime, check["dtypes"], check["inputs"]
    with np.load(machine.folder / "checks.npz") as saved:
        arrays = [saved[f"{check['name']}.{at}"] for at in range(len(dtypes))]
    try:
        tensors = list(map(runtime.upload, [*arrays[:count], *map(_blank, arrays[count:])], dtypes))
        runtime.bind(check["name"], tensors)()
    except KernelError as error:
        if check["error"] and check["error"] in str(error):
            return {}
        raise
    if check["error"]:
        raise KernelError("bad input went unreported")
    for tensor, right, dtype in list(zip(tensors, arrays, dtypes, strict=True))[count:]:
        _expect(tensor.numpy(), right, check["tolerance"], dtype)
    return {}


def _gpu_timer() -> Timer:
    """Median microseconds between two events, with a cold cache.

    The host queues the launch while the device is still flushing, so Python's time does not count.
    """
    import torch

    flush = torch.empty(_FLUSH_BYTES, dtype=torch.uint8, device="cuda")
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def once(run: Callable[[], object]) -> float:
        flush.max()  # reading leaves no dirty lines for the timed kernel to write back
        start.record()
        run()
        stop.record()
        stop.synchronize()
        return start.elapsed_time(stop) * 1e3

    return lambda run: statistics.median(once(run) for _ in range(_REPEATS))


def _rehearsal_timer(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return (time.perf_counter() - start) * 1e6


def _workload(workload: dict[str, Any], machine: Machine) -> Times:
    """Stock has a time only if it is right."""
    import torch

    runtime, timer, arrays = machine.runtime, machine.timer, workloads.inputs(workload)
    with torch.device(machine.device):
        makers = engines.pytorch, engines.copy
        peer, copy = (make(workload, arrays, torch.get_num_threads()) for make in makers)
    assert peer and peer.results and copy
    right, inputs, times = peer.results(), list(map(runtime.upload, arrays)), {}
    for engine, kernel in workload["kernels"].items():
        outputs = [runtime.upload(_blank(each)) for each in right]
        run = runtime.bind(kernel, [*inputs, *outputs])
        try:
            run()
            for actual, each in zip(outputs, right, strict=True):
                _expect(actual.numpy(), each, 1e-4)
            times[engine] = timer(run)
        except KernelError:
            if engine == "plugin":
                raise
    return times | {"pytorch": timer(peer.run), "copy": timer(copy.run)}


def _layer(layer: layers.Layer, machine: Machine) -> Times:
    runtime, timer, arrays = machine.runtime, machine.timer, layers.inputs(layer)
    right = (peer := layers.peer(layer, arrays, machine.device))().contiguous().cpu().numpy()
    tensors = list(map(runtime.upload, [*arrays, _blank(right)]))
    (run := runtime.bind(layer["kernel"], tensors))()
    _expect_near(tensors[-1].numpy(), right)
    return {"plugin": timer(run), "pytorch": timer(peer)}


def _checked_model(name: str, machine: Machine) -> Callable[[], object]:
    feeds = dict(np.load(machine.folder / f"{name}.npz"))
    output = machine.runtime.upload(_blank(right := feeds.pop("arr_0")))
    run = machine.runtime.model(f"{name}.so", feeds, output)
    _expect_near(output.numpy(), right)
    return run


def _eager(name: str, machine: Machine) -> Times:
    """PyTorch's time, for one of `networks`."""
    import torch

    from .. import networks

    if name not in networks.NETWORKS:
        return {}
    module, feeds = networks.make(name)
    inputs = [torch.from_numpy(each).to(machine.device) for each in feeds.values()]
    module.to(machine.device)(*inputs)
    return {"pytorch": machine.timer(lambda: module(*inputs))}


def _model(name: str, machine: Machine) -> Times:
    return {"plugin": machine.timer(_checked_model(name, machine))} | _eager(name, machine)


def _replayed(name: str, machine: Machine) -> Times:
    """A model that checks its data waits for the verdict, and so cannot be captured."""
    import torch

    run, graph = _checked_model(name, machine), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="relaxed"):
        machine.runtime.set_stream(torch.cuda.current_stream().cuda_stream)
        run()
    machine.runtime.set_stream(None)
    return {"plugin": machine.timer(graph.replay)} | _eager(name, machine)
