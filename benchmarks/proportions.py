"""Race stock TVM on freshly drawn shapes of extreme proportions: one long axis, and short others.

One thread, in microseconds. Many of these ops run at the speed of a cache, where the pages that a
tensor happens to get decide a race. So both builds take turns in one process, on the same tensors.
"""

import argparse
import math
import os
import random
from collections.abc import Callable
from typing import Any

import numpy as np

from . import engines, layers, timing, workloads

#: A name, the modules for the plugin and for stock, and the inputs.
Case = tuple[str, Any, Any, dict[str, np.ndarray]]

_SHORT = (1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 9, 11, 13, 17, 24)
_WINDOWS = [(2, 2), (2, 1), (3, 1), (3, 2), (3, 3), (4, 4), (5, 2), (5, 5), (8, 8), (9, 1)]
_LONG_WINDOWS = [(10, 10), (12, 6), (16, 16), (31, 4), (64, 16)]
#: The plugin loses a race if stock takes less than this share of its time.
_LOSS = 0.9


def _shape(draw: random.Random, rank: int, elements: int = 600_000) -> list[int]:
    shape = draw.choices(_SHORT, k=rank - 1)
    long = max(draw.randint(elements // 3, elements) // math.prod(shape), 2)
    shape.insert(draw.randrange(rank), long)
    return shape


def _of_workload(workload: workloads.Workload) -> Case:
    (data,) = workloads.inputs(workload)
    module = workloads.relay_module(workload, [data])
    return workload["name"], module, module, {"x0": data}


def _of_layer(layer: layers.Layer) -> Case:
    import tvm_ext
    from tvm_ext.cli.stock import imported_by_stock

    proto, feeds = layers.model_of(layer)
    ours = tvm_ext.from_onnx(proto)[0]
    return layer[0], ours, imported_by_stock(proto, {}), feeds


def pools(draw: random.Random) -> Case:
    op, layout = draw.choice(workloads.POOLS[:2]), draw.choice(["NCW", "NWC", "NCHW", "NHWC"])
    window = draw.choice(_WINDOWS + _LONG_WINDOWS * ("H" not in layout))
    workload = workloads.pool(op, layout, _shape(draw, len(layout)), *window)
    return _of_workload(workload) if max(workload["kernel"]) > 1 else pools(draw)


def copies(draw: random.Random) -> Case:
    shape, dtype = _shape(draw, draw.randint(2, 4)), draw.choice(["float32", "float32", "int8"])
    axis = draw.choice([at for at, size in enumerate(shape) if size > 1])
    size, parts = shape[axis], draw.randint(2, 4)
    if draw.random() < 1 / 3:
        shape[axis] += -size % parts
        label, workload = f"into {parts}", {"op": "split", "sections": parts, "axis": axis}
    else:
        start, end, step = draw.choice(
            [(1, size, 2), (0, size - 1, 1), (size // 2, size, 1), (size - 1, -size - 1, -1)]
            + [(0, size, step) for step in (2, 3, 10)]
        )
        label = f"{start}:{end}:{step}"
        workload = {
            "op": "slice",
            "starts": [start],
            "ends": [end],
            "steps": [step],
            "axes": [axis],
        }
    name = f"{workload['op']} {dtype} {shape}, axis {axis} {label}"
    return _of_workload(workload | {"name": name, "shape": shape, "dtype": dtype})


def products(draw: random.Random) -> Case:
    rows, depth, columns = _shape(draw, 3, 3_000_000)
    if max(rows * depth, depth * columns, rows * columns) > 1_500_000:
        return products(draw)
    a, b, c = draw.choices(_SHORT, k=3)
    batch = 300_000 // max(a * b, b * c, a * c)
    options = [layers.dense(rows, depth, columns)] * 2 + [
        layers.matmul((rows, depth), (depth, columns)),
        layers.matmul((batch, a, b), (batch, b, c)),
    ]
    return _of_layer(draw.choice(options))


def convolutions(draw: random.Random) -> Case:
    shape, outputs, groups = _shape(draw, 4, 150_000), draw.choice([*_SHORT, 32]), 1
    if draw.random() < 0.25:
        outputs = groups = shape[1]
    size, stride = draw.choice([1, 3, 3, 5]), draw.choice([1, 1, 2])
    return _of_layer(layers.conv(shape, outputs, size, stride, groups))


def norms(draw: random.Random) -> Case:
    shape = _shape(draw, draw.randint(2, 3))
    options = [layers.norm(shape), layers.softmax(shape, draw.randrange(len(shape)))]
    return _of_layer(draw.choice(options))


FAMILIES: dict[str, Callable[[random.Random], Case]] = {
    each.__name__: each for each in (pools, copies, products, convolutions, norms)
}


def race(case: Case, target: str, rounds: int) -> list[float]:
    """The best times of the plugin and of stock, whose results must agree."""
    import tvm
    from tvm.contrib.graph_executor import GraphModule

    name, ours, stocks, feeds = case
    libraries = engines.build(ours, target, True), engines.build(stocks, target, False)
    executors = [GraphModule(library["default"](tvm.cpu())) for library in libraries]
    inputs = {key: tvm.nd.array(value) for key, value in feeds.items()}
    outputs = [executors[0].get_output(i) for i in range(executors[0].get_num_outputs())]
    results = []
    for executor in executors:
        for key, value in inputs.items():
            executor.set_input_zero_copy(key, value)
        for at, output in enumerate(outputs):
            executor.set_output_zero_copy(at, output.copyfrom(np.zeros(output.shape, output.dtype)))
        executor.run()
        results.append([output.numpy().astype("float32") for output in outputs])
    for got, want in zip(*results, strict=True):
        np.testing.assert_allclose(got, want, 0, 2e-3 * max(np.abs(want).max(), 1), err_msg=name)
    times = [[timing.microseconds(each.run, 1) for each in executors] for _ in range(rounds)]
    return np.min(times, 0).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", default=list(FAMILIES), choices=FAMILIES)
    parser.add_argument("--count", type=int, default=80, help="the shapes of each family")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=7, help="the best round counts")
    parser.add_argument("--target", help="one that this CPU can run; by default its own")
    args = parser.parse_args()
    os.environ.update(TVM_NUM_THREADS="1", TOPHUB_LOCATION="NONE")
    target, lines = args.target or engines.host_target(), []
    print("| shape | plugin | stock | speed-up |\n|---|--:|--:|--:|")
    for family in args.families:
        draw, ratios = random.Random(f"{family} {args.seed}"), []
        for case in (FAMILIES[family](draw) for _ in range(args.count)):
            ours, stocks = race(case, target, args.rounds)
            ratios.append(stocks / ours)
            print(f"| {case[0]} | {ours:.1f} | {stocks:.1f} | {ratios[-1]:.2f} |", flush=True)
        losses = sum(ratio < _LOSS for ratio in ratios)
        lines.append(f"{family}: {timing.summary(ratios)}; {losses} below {_LOSS}")
    print("", *lines, sep="\n")


if __name__ == "__main__":
    main()
