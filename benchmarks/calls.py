"""What `Model.run` costs beyond its kernels, and what it keeps: ``python -m benchmarks.calls``.

With the path of an ONNX model and an .npz file of its inputs, it instead compares the memory that
the model takes with ONNX Runtime's. It needs Linux, and runs on either TVM.
"""

import argparse
import functools
import subprocess
import sys
import tempfile
from typing import Any

import numpy as np

from .timing import megabytes, microseconds

_HEADER = '<ir_version: 9, opset_import: ["": 20]>'
_SMALL = "g (float[batch, 16] x) => (y) { y = Relu (x) }"
_LOOKUP = """g (int64[b, n] first, int64[b, n] second) => (y) {
    x = Gather (table, first)  m = MatMul (x, weight)
    z = Gather (table, second)  y = Mul (m, z) }"""
_CALLS = 100_000


def overhead() -> None:
    """Time calls of a model whose one kernel takes no time."""
    import onnx.parser
    import onnxruntime

    import tvm_ext

    proto, feeds = onnx.parser.parse_model(_HEADER + _SMALL), {"x": np.ones((1, 16), "float32")}
    peer = onnxruntime.InferenceSession(proto.SerializeToString())
    static, dynamic = tvm_ext.compile(proto, shapes={"batch": 1}), tvm_ext.compile(proto)
    calls = {
        "ONNX Runtime": functools.partial(peer.run, None, feeds),
        "static, model.run(feeds)": functools.partial(static.run, feeds),
        "static, model(x)": functools.partial(static, feeds["x"]),
        "dynamic, model.run(feeds)": functools.partial(dynamic.run, feeds),
    }
    times = {name: microseconds(call) for name, call in calls.items()}
    for name, us in times.items():
        print(f"{name:28}{us:7.1f} us{us / times['ONNX Runtime']:7.1f}x ONNX Runtime's")


def soak() -> None:
    """Watch the memory through calls of mixed shapes, of which a tenth is refused by a kernel."""
    import onnx.parser

    import tvm_ext

    random, proto = np.random.default_rng(0), onnx.parser.parse_model(_HEADER + _LOOKUP)
    for name, shape in {"table": (100, 64), "weight": (64, 64)}.items():
        values = random.standard_normal(shape, "float32")
        proto.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    model, refused = tvm_ext.compile(proto), 0
    for call in range(1, _CALLS + 1):
        ids = random.integers(100, size=(2, *random.integers(1, (9, 200))))
        ids[1, 0, 0] += 100 * (call % 10 == 0)
        try:
            model(*ids)
        except ValueError:
            refused += 1
        if call in (_CALLS // 100, _CALLS // 10, _CALLS // 2, _CALLS):
            print(f"{call} calls, {refused} refused: {megabytes():.1f} MB")


def footprint(path: str, inputs: str) -> None:
    """In a fresh process: the memory that loading and calling a model adds to the imports."""
    open_model: Any
    if path.endswith(".so"):
        from tvm_ext import load as open_model
    else:
        from onnxruntime import InferenceSession as open_model
    arrays, imports = np.load(inputs), megabytes()
    model = open_model(path)
    ours = path.endswith(".so")
    feeds = {
        each.name: arrays[each.name] for each in (model.inputs if ours else model.get_inputs())
    }
    for _ in range(3):
        model.run(feeds) if ours else model.run(None, feeds)
    print(
        f"{'tvm_ext.load' if ours else 'ONNX Runtime':14}imports {imports:.0f} MB; "
        f"running +{megabytes() - imports:.0f} MB; peak +{megabytes('VmHWM') - imports:.0f} MB"
    )


def compare_memory(model: str, inputs: str) -> None:
    """Print the `footprint` of a model on both."""
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/model.so"
        subprocess.run([sys.executable, "-m", "tvm_ext", "build", model, "-o", library], check=True)
        for path in (library, model):
            code = "import sys, benchmarks.calls as calls; calls.footprint(*sys.argv[1:])"
            subprocess.run([sys.executable, "-c", code, path, inputs], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", metavar="MODEL.onnx INPUTS.npz")
    if files := parser.parse_args().files:
        compare_memory(*files)
        return
    overhead()
    soak()


if __name__ == "__main__":
    main()
