"""The contestants on whole models. Each gives a function that runs one and returns its result."""

import os
import pathlib
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import engines

Run = Callable[[], np.ndarray]


@dataclass(frozen=True)
class Case:
    """A network at some size, whose files are in `folder`."""

    name: str
    folder: pathlib.Path
    threads: int
    batch: int
    size: Sequence[int]
    precision: str

    @property
    def path(self) -> pathlib.Path:
        """The ONNX file. Its inputs and the plugin's library lie beside it."""
        parts = self.name, self.precision, self.batch, *self.size
        return self.folder / f"{'-'.join(map(str, parts))}.onnx"

    @property
    def feeds(self) -> dict[str, np.ndarray]:
        return dict(np.load(self.path.with_suffix(".npz")))

    def network(self) -> Any:
        """The float module and its inputs."""
        from . import networks

        return networks.make(self.name.removesuffix("-int8"), self.batch, self.size)


def quantize(case: Case) -> None:
    """In place: images statically, as uint8 by int8 per channel, and sequences dynamically."""
    import onnx
    from onnxruntime import quantization

    model, feeds = onnx.load(case.path), case.feeds
    del model.graph.value_info[:]  # the quantizer transposes weights, and trips over these
    if feeds["x0"].ndim < 4:
        quantization.quantize_dynamic(model, case.path, per_channel=True)
        return
    samples = iter([feeds])

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> Any:
            return next(samples, None)

    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        model, case.path, Reader(), per_channel=True, activation_type=unsigned
    )


def build(case: Case) -> float:
    """Compile and save the plugin's library, unless it was kept; gives the seconds that took."""
    import tvm_ext

    start, library, record = (
        time.perf_counter(),
        case.path.with_suffix(".so"),
        case.path.with_suffix(".seconds"),
    )
    if not library.exists():
        with tempfile.TemporaryDirectory() as os.environ["TVM_EXT_CACHE"]:
            tvm_ext.compile(case.path, precision=case.precision).save(library)
        record.write_text(str(time.perf_counter() - start))
    return float(record.read_text())


def plugin(case: Case) -> Run:
    import tvm_ext

    model, feeds = tvm_ext.load(case.path.with_suffix(".so")), case.feeds
    return lambda: model.run(feeds)[0]


def onnxruntime(case: Case) -> Run:
    session, feeds = engines.onnx_session(case.path, case.threads), case.feeds
    return lambda: session.run(None, feeds)[0]


def openvino(case: Case) -> Run:
    import openvino as ov

    hint = {"float32": "f32", "bfloat16": "bf16"}[case.precision]
    config = {"INFERENCE_NUM_THREADS": case.threads, "INFERENCE_PRECISION_HINT": hint}
    request = ov.Core().compile_model(case.path, "CPU", config).create_infer_request()
    feeds = case.feeds
    return lambda: request.infer(feeds, share_inputs=True, share_outputs=True)[0]


def _expect_floats(case: Case) -> None:
    if case.name.endswith("-int8"):
        raise NotImplementedError("only the float networks are timed on this engine")


def pytorch(case: Case) -> Run:
    """The module itself, eagerly."""
    import torch

    _expect_floats(case)
    torch.set_num_threads(case.threads)
    module, feeds = case.network()
    inputs = list(map(torch.from_numpy, feeds.values()))
    return torch.inference_mode()(lambda: module(*inputs).numpy())


def stock(case: Case) -> Run:
    """Stock's importer and kernels."""
    import onnx
    import tvm
    from tvm.contrib.graph_executor import GraphModule

    from tvm_ext.cli.stock import imported_by_stock

    from . import networks

    _expect_floats(case)
    networks.export_for_stock(*case.network(), path := case.path.with_suffix(".stock.onnx"))
    mod = imported_by_stock(onnx.load(path), {})
    library = engines.build(mod, engines.host_target(), False)
    executor, feeds = GraphModule(library["default"](tvm.cpu())), case.feeds
    return lambda: executor.run(**feeds) or executor.get_output(0).numpy()


#: By name: the engine, and the module that it needs.
ENGINES: dict[str, tuple[Callable[[Case], Run], str]] = {
    "plugin": (plugin, "tvm"),
    "onnxruntime": (onnxruntime, "onnxruntime"),
    "openvino": (openvino, "openvino"),
    "pytorch": (pytorch, "torch"),
    "stock": (stock, "tvm"),
}
