"""The contestants. Each prepares a workload, or gives None if it cannot express it."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import workloads
from .workloads import RAGGED, Workload


@dataclass(frozen=True)
class Prepared:
    """`run` is what is timed; `results` fetches what it computed."""

    run: Callable[[], Any]
    results: Callable[[], list[np.ndarray]] | None = None


def host_target() -> str:
    """The LLVM target of this CPU."""
    import tvm

    return f"llvm -mcpu={tvm.target.codegen.llvm_get_system_cpu()}"


def build(mod: Any, target: Any, with_plugin: bool, params: Any = None) -> Any:
    """`relay.build`, inside `enabled()` or not."""
    import tvm
    from tvm import relay

    import tvm_ext

    scope = tvm_ext.enabled() if with_plugin else contextlib.nullcontext()
    with scope, tvm.transform.PassContext(opt_level=3):
        return relay.build(mod, target, params=params)


def _relay(workload: Workload, arrays: list[np.ndarray], with_plugin: bool) -> Prepared:
    import tvm
    from tvm.contrib.graph_executor import GraphModule

    lib = build(workloads.relay_module(workload, arrays), host_target(), with_plugin)
    executor = GraphModule(lib["default"](tvm.cpu()))
    executor.set_input(**{f"x{i}": array for i, array in enumerate(arrays)})
    outputs = [executor.get_output(i) for i in range(executor.get_num_outputs())]
    return Prepared(executor.run, lambda: [output.numpy() for output in outputs])


def plugin(workload: Workload, arrays: list[np.ndarray], threads: int) -> Prepared | None:
    return _relay(workload, arrays, True)


def stock(workload: Workload, arrays: list[np.ndarray], threads: int) -> Prepared | None:
    """Its float16 sums drift, so only its time is taken. Its int8 means do not run at all."""
    if workload["op"] in RAGGED or (workload["op"] == "avg_pool" and arrays[0].dtype == "int8"):
        return None
    return Prepared(_relay(workload, arrays, False).run)


def pytorch(workload: Workload, arrays: list[np.ndarray], threads: int) -> Prepared | None:
    import torch
    from torch.nn import functional

    torch.set_num_threads(threads)
    op, (data, *rest) = workload["op"], map(torch.as_tensor, arrays)
    if data.dtype == torch.int8:  # it pools int8 only as a quantized tensor, with other rounding
        return None
    leading = None
    if workload.get("layout") in ("NHWC", "NCHW8c"):  # blocks are a batch of channels-last images
        leading, data = data.shape[:-3], data.flatten(0, -4).permute(0, 3, 1, 2)

    if workload.get("layout") == "NWC":
        leading, data = data.shape[:1], data.transpose(1, 2)

    def run() -> list[Any]:
        if op in RAGGED:
            return [
                functional.embedding_bag(
                    ids, data, rest[-1], mode=workload["mode"], include_last_offset=True
                )
            ]
        if op == "split":
            return [
                part.contiguous() for part in data.chunk(workload["sections"], workload["axis"])
            ]
        if op == "slice":
            return [data[index].contiguous()]
        return [pool(data, *window, **options)]

    if op in RAGGED:
        ids = rest[0] if op == "embedding_bag" else torch.arange(len(data))
    elif op == "slice":
        bounds = zip(workload["starts"], workload["ends"], workload["steps"], strict=True)
        cuts = dict(zip(workload["axes"], (slice(*each) for each in bounds), strict=True))
        index = tuple(cuts.get(axis, slice(None)) for axis in range(data.ndim))
    elif op != "split":
        window = [
            workload[key] for key in ("output_size", "kernel", "strides", "pads") if key in workload
        ]
        options = {
            key: workload[key] for key in ("ceil_mode", "count_include_pad") if key in workload
        }
        pool = getattr(functional, f"{op}{len(window[0])}d")

    def results() -> list[np.ndarray]:
        found = (
            run() if leading is None else [y.movedim(1, -1).unflatten(0, leading) for y in run()]
        )
        return [y.cpu().numpy() for y in found]

    return Prepared(run, results)


def reference(workload: Workload, arrays: list[np.ndarray]) -> list[np.ndarray]:
    """What PyTorch computes in float32, in the workload's dtype."""
    prepared = pytorch(workload, [arrays[0].astype("float32"), *arrays[1:]], 1)
    assert prepared and prepared.results
    return [result.astype(arrays[0].dtype) for result in prepared.results()]


def _onnx(workload: Workload, data: np.ndarray) -> bytes | None:
    from onnx import helper, numpy_helper

    op, constants, outputs = workload["op"], [], ["y"]
    channels_first = workload.get("layout") not in ("NWC", "NHWC", "NCHW8c")
    if op in RAGGED or not channels_first or (data.dtype == "int8" and op != "max_pool"):
        return None
    if op == "split":
        kind, attributes = "Split", {"axis": workload["axis"]}
        outputs = [f"y{i}" for i in range(workload["sections"])]
    elif op == "slice":
        kind, attributes = "Slice", {}
        names = ("starts", "ends", "axes", "steps")
        constants = [
            numpy_helper.from_array(np.array(workload[name], "int64"), name) for name in names
        ]
    elif op == "adaptive_avg_pool":
        kernel, uneven = np.divmod(data.shape[2:], workload["output_size"])
        if uneven.any():
            return None
        kind, attributes = "AveragePool", {"kernel_shape": kernel, "strides": kernel}
        if set(workload["output_size"]) == {1}:
            kind, attributes = "GlobalAveragePool", {}
    else:
        kind = "MaxPool" if op == "max_pool" else "AveragePool"
        attributes = {
            key: int(workload[key]) for key in ("ceil_mode", "count_include_pad") if key in workload
        }
        attributes |= {
            "kernel_shape": workload["kernel"],
            "strides": workload["strides"],
            "pads": 2 * workload["pads"],
        }
    element = helper.np_dtype_to_tensor_dtype(data.dtype)
    graph = helper.make_graph(
        [helper.make_node(kind, ["x", *(each.name for each in constants)], outputs, **attributes)],
        workload["name"],
        [helper.make_tensor_value_info("x", element, data.shape)],
        [helper.make_tensor_value_info(name, element, None) for name in outputs],
        constants,
    )
    return helper.make_model_gen_version(
        graph, opset_imports=[helper.make_opsetid("", 17)]
    ).SerializeToString()


def onnx_session(model: Any, threads: int) -> Any:
    """ONNX Runtime on the CPU, for a path or the bytes of a model."""
    import onnxruntime as ort

    ort.disable_telemetry_events()
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return ort.InferenceSession(model, options, ["CPUExecutionProvider"])


def onnxruntime(workload: Workload, arrays: list[np.ndarray], threads: int) -> Prepared | None:
    if not (model := _onnx(workload, arrays[0])):
        return None
    session = onnx_session(model, threads)
    outputs, binding = session.run(None, {"x": arrays[0]}), session.io_binding()
    binding.bind_cpu_input("x", arrays[0])
    for info, array in zip(session.get_outputs(), outputs, strict=True):
        binding.bind_output(info.name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
    return Prepared(lambda: session.run_with_iobinding(binding), lambda: outputs)


def openvino(workload: Workload, arrays: list[np.ndarray], threads: int) -> Prepared | None:
    import openvino as ov

    if not (model := _onnx(workload, arrays[0])):
        return None
    core, config = ov.Core(), {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(core.read_model(model), "CPU", config).create_infer_request()
    request.set_input_tensor(ov.Tensor(arrays[0], shared_memory=True))
    return Prepared(
        lambda: request.infer(share_outputs=True),
        lambda: [each.data for each in request.output_tensors],
    )


def copy(workload: Workload, arrays: list[np.ndarray], threads: int) -> Prepared | None:
    """A copy that moves as many bytes as the op must read and write."""
    import torch

    written, read = sum(result.nbytes for result in reference(workload, arrays)), arrays[0].nbytes
    if workload["op"] == "slice":  # a strided row is read whole, a skipped one not at all
        read = written * workload["steps"][-1]
    elif workload["op"] == "embedding_bag":
        read = arrays[0][0].nbytes * len(arrays[1])
    torch.set_num_threads(threads)
    source = torch.randn((read + written) // 8)
    target = torch.empty_like(source)
    return Prepared(lambda: target.copy_(source))


#: By name: the engine, and the module that it needs.
ENGINES = {
    "plugin": (plugin, "tvm"),
    "stock": (stock, "tvm"),
    "onnxruntime": (onnxruntime, "onnxruntime"),
    "pytorch": (pytorch, "torch"),
    "openvino": (openvino, "openvino"),
    "copy": (copy, "torch"),
}
PEERS = ("stock", "onnxruntime", "pytorch", "openvino")
