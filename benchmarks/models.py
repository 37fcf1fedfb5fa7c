"""Whole models made of stock ops: run time and build time inside `enabled()` and outside it."""

import argparse
import os
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import tvm
from tvm import relay
from tvm.contrib.graph_executor import GraphModule
from tvm.relay import nn, testing

from . import engines, timing

Model = tuple[tvm.IRModule, dict[str, Any]]


def _conv(x: relay.Expr, name: str, channels: int, size: int = 1, groups: int = 1) -> relay.Expr:
    window = {"kernel_size": (size, size), "padding": size // 2}
    inputs = int(relay.transform.InferTypeLocal(x).shape[1]) // groups
    weight = relay.var(f"{name}_weight", shape=(channels, inputs, size, size))
    y = nn.conv2d(x, weight, channels=channels, groups=groups, **window)
    return nn.bias_add(y, relay.var(f"{name}_bias", shape=(channels,)))


def _model(result: relay.Expr) -> Model:
    return testing.create_workload(relay.Function(relay.analysis.free_vars(result), result))


def squeeze_excite() -> Model:
    """EfficientNet-B0's third block: expand, depthwise, squeeze-excite, project."""
    data = relay.var("data", shape=(1, 24, 56, 56))
    x = nn.relu(_conv(nn.relu(_conv(data, "expand", 144)), "depthwise", 144, 3, 144))
    gate = nn.relu(_conv(nn.adaptive_avg_pool2d(x, (1, 1)), "squeeze", 6))
    return _model(_conv(x * relay.sigmoid(_conv(gate, "excite", 144)), "project", 24) + data)


def spp() -> Model:
    """YOLOv5s's spatial pyramid: pools of 5, 9 and 13 between two 1x1 convolutions."""
    x = nn.relu(_conv(relay.var("data", shape=(1, 512, 20, 20)), "reduce", 256))
    pools = [nn.max_pool2d(x, size, padding=size // 2) for size in (5, 9, 13)]
    return _model(nn.relu(_conv(relay.concatenate([x, *pools], 1), "mix", 512)))


MODELS: dict[str, Callable[[], Model]] = {
    "squeeze-excite": squeeze_excite,
    "spp": spp,
    "resnet-18": lambda: testing.resnet.get_workload(num_layers=18),
    "squeezenet": lambda: testing.squeezenet.get_workload(version="1.1"),
    "inception-v3": testing.inception_v3.get_workload,
}


def compare(model: Model, rounds: int, build_rounds: int) -> list[tuple[float, float]]:
    """(run microseconds, build seconds) with the plugin, and with stock."""
    mod, params = model
    shape = [int(size) for size in mod["main"].params[0].checked_type.shape]
    data = np.random.default_rng(0).standard_normal(shape, "float32")
    executors, builds = {}, {True: np.inf, False: np.inf}
    for with_plugin in (True, False) * build_rounds:  # the first build also warms TVM's caches
        start = time.perf_counter()
        lib = engines.build(mod, engines.host_target(), with_plugin, params)
        executors[with_plugin] = GraphModule(lib["default"](tvm.cpu()))
        executors[with_plugin].run(data=data)  # LLVM makes machine code on the first run
        builds[with_plugin] = min(builds[with_plugin], time.perf_counter() - start)
    ours, stock = (executor.get_output(0).numpy() for executor in executors.values())
    np.testing.assert_allclose(ours, stock, rtol=1e-3, atol=1e-4)
    times = np.min(
        [[timing.microseconds(each.run) for each in executors.values()] for _ in range(rounds)], 0
    )
    return list(zip(times, builds.values(), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=list(MODELS), choices=MODELS)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5, help="the best round counts")
    parser.add_argument("--builds", type=int, default=2, help="the quickest build counts")
    args = parser.parse_args()
    os.environ.update(TVM_NUM_THREADS=str(args.threads), TOPHUB_LOCATION="NONE")
    print("| model | plugin, ms | stock, ms | speed-up | build time / stock's |")
    print("|---|--:|--:|--:|--:|")
    for name in args.only:
        (ours, our_build), (stock, stock_build) = compare(MODELS[name](), args.rounds, args.builds)
        cells = (ours / 1e3, stock / 1e3, stock / ours, our_build / stock_build)
        print(f"| {name} | {' | '.join(f'{cell:.2f}' for cell in cells)} |", flush=True)


if __name__ == "__main__":
    main()
