"""The time and memory of a build in a new process: from an empty cache, and then again.

usage: python -m benchmarks.builds [MODEL.onnx ...] [--layers N ...]
With --layers, the models are stacks of so many residual blocks, on a dynamic batch.
"""

import argparse
import os
import pathlib
import subprocess
import sys
import tempfile
import time

import numpy as np
import onnx.parser

BUILD = "import sys, tvm_ext; tvm_ext.compile(sys.argv[1]).save(sys.argv[2])"
BLOCK = """n{0} = LayerNormalization (x{0}, g)  m{0} = MatMul (n{0}, w{0})  a{0} = Gelu (m{0})
s{0} = Shape (x{0})  r{0} = Reshape (a{0}, s{0})  x{1} = Add (x{0}, r{0})"""


def stack(layers: int, folder: str) -> pathlib.Path:
    body = "\n".join(BLOCK.format(at, at + 1) for at in range(layers))
    graph = f"g (float[batch, rows, 64] x0) => (x{layers}) {{ {body} }}"
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 20]> {graph}')
    rng = np.random.default_rng(0)
    for name, shape in {"g": (64,), **{f"w{at}": (64, 64) for at in range(layers)}}.items():
        values = rng.standard_normal(shape, "float32")
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    onnx.save(model, path := pathlib.Path(folder, f"{layers} blocks.onnx"))
    return path


def measure(arguments: list[str], cache: str) -> tuple[float, float]:
    """The seconds, and the megabytes of the largest process."""
    start, settings = time.perf_counter(), os.environ | {"TVM_EXT_CACHE": cache}
    process = subprocess.Popen([sys.executable, "-c", *arguments], env=settings)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments[1:2]} did not build")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=pathlib.Path)
    parser.add_argument("--layers", nargs="+", type=int, default=[])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        seconds, floor = measure(["import tvm_ext; tvm_ext.compile"], folder)
        print(f"the import alone: {seconds:.1f} s, {floor:.0f} MB")
        print("| model | first, s | second, s | MB beyond the import |\n|---|--:|--:|--:|")
        for path in [*options.models, *(stack(each, folder) for each in options.layers)]:
            with tempfile.TemporaryDirectory() as cache:
                arguments = [BUILD, str(path), f"{folder}/model.so"]
                (first, peak), (second, _) = (measure(arguments, cache) for _ in range(2))
            print(f"| {path} | {first:.1f} | {second:.1f} | {peak - floor:.0f} |", flush=True)


if __name__ == "__main__":
    main()
