"""What `Model.run` costs beyond its kernels, and what it keeps: ``python -m benchmarks.calls``.

With the path of an ONNX model and an .npz file of its inputs, it instead compares the memory that
the model takes with ONNX Runtime's. It needs Linux, and runs on either TVM.
"""

import argparse
import contextlib
import functools
import subprocess
import sys
import tempfile
from typing import Any

import numpy as np

from .timing import megabytes, microseconds

_HEADER = '<ir_version: 9, opset_import: ["": 20]>'
_SMALL = "g (float[batch, 16] x) => (y) { y = Relu (x) }"
_REFUSALS = 1000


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


def refusals() -> None:
    """Measure what refused calls leave behind, with 1 MB of tensors alive at the failed check."""
    from tvm import relay

    import relay_ops
    import tvm_ext

    x, offsets = relay.var("x", shape=(relay.Any(), 64)), relay.var("o", shape=(3,), dtype="int64")
    pooled = relay_ops.sequence_pool(relay.nn.relu(x), offsets, "max")
    rows = np.ones((4000, 64), "float32")
    for shapes in ({"x": rows.shape}, None):
        with tempfile.TemporaryDirectory() as folder:
            tvm_ext.compile(pooled, shapes=shapes).save(f"{folder}/model.so")
            model = tvm_ext.load(f"{folder}/model.so")
        model(rows, [0, 5, 4000])
        before, accepted = megabytes(), 0
        for _ in range(_REFUSALS):
            with contextlib.suppress(ValueError):
                model(rows, [0, 5000, 4000])
                accepted += 1
        growth = megabytes() - before
        print(f"{model.executor:9}{_REFUSALS - accepted} refused calls: {growth:+.1f} MB")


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
    from tvm_ext.installed import installed_ir

    overhead()
    if installed_ir() == "Relay":
        refusals()


if __name__ == "__main__":
    main()
