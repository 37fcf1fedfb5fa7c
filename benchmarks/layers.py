"""Time single layers of extreme or seeded proportions beside stock TVM and ONNX Runtime.

One thread, in microseconds. Every result is checked against ONNX Runtime's. An image comes and
goes channels first, so the plugin's time includes both changes of layout.
"""

import argparse
import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from . import engines, timing

Shape = Sequence[int]
#: A name, the shapes of the inputs and of the weights, and the nodes.
Layer = tuple[str, list[Shape], list[Shape], list[onnx.NodeProto]]


def _node(op: str, inputs: str, output: str = "y", **attributes: Any) -> onnx.NodeProto:
    return helper.make_node(op, inputs.split(), [output], **attributes)


def _text(shape: Shape) -> str:
    return "x".join(map(str, shape))


def conv(x: Shape, outputs: int, size: int, stride: int = 1, groups: int = 1) -> Layer:
    rank, name = len(x) - 2, f"conv {_text(x)} to {outputs}, k{size} s{stride} g{groups}"
    node = _node(
        "Conv", "x0 w0", strides=[stride] * rank, pads=[size // 2] * 2 * rank, group=groups
    )
    return name, [x], [(outputs, x[1] // groups, *[size] * rank)], [node]


def transposed(x: Shape, outputs: int, size: int, stride: int, groups: int = 1) -> Layer:
    rank, name = len(x) - 2, f"transposed {_text(x)} to {outputs}, k{size} s{stride} g{groups}"
    node = _node("ConvTranspose", "x0 w0", strides=[stride] * rank, group=groups)
    return name, [x], [(x[1], outputs // groups, *[size] * rank)], [node]


def dense(rows: int, depth: int, columns: int) -> Layer:
    name = f"dense {rows}x{depth}x{columns}"
    return name, [(rows, depth)], [(depth, columns)], [_node("MatMul", "x0 w0")]


def matmul(a: Shape, b: Shape) -> Layer:
    return f"matmul {_text(a)} by {_text(b)}", [a, b], [], [_node("MatMul", "x0 x1")]


def softmax(x: Shape, axis: int = -1) -> Layer:
    return f"softmax {_text(x)}, axis {axis}", [x], [], [_node("Softmax", "x0", axis=axis)]


def norm(x: Shape) -> Layer:
    return f"norm {_text(x)}", [x], [x[-1:]] * 2, [_node("LayerNormalization", "x0 w0 w1")]


def attention(batch: int, queries: int, keys: int, size: int) -> Layer:
    nodes = [
        _node("Transpose", "x1", "k", perm=[0, 1, 3, 2]),
        _node("MatMul", "x0 k", "s"),
        _node("Softmax", "s", "p", axis=-1),
        _node("MatMul", "p x2"),
    ]
    shapes: list[Shape] = [(batch, 2, rows, size) for rows in (queries, keys, keys)]
    return f"attention {batch}x2x{queries}x{size}, {keys} keys", shapes, [], nodes


def extremes() -> Iterator[Layer]:
    """One channel, one row, very long, and very many tiny items."""
    yield from (conv((1, 1, 200_000), n, k) for n, k in ((1, 31), (16, 5)))
    yield from (conv((1, a, 512, 512), b, 3) for a, b in ((1, 1), (3, 3), (16, 1), (1, 16)))
    yield from (conv((1, 32, 1, 8000), 32, 3), conv((1, 32, 8000, 1), 32, 3))
    yield from (conv((2000, 8, 3, 3), 8, 3), conv((1, 2048, 1, 1), 2048, 1))
    yield from (conv((1, 3, 400, 400), 3, 5, 1, 3), conv((1, 2048, 2, 2), 2048, 3, 1, 2048))
    yield from (conv((1, 64, 56, 56), 64, 3, 1, 32), conv((1, 4, 24, 24, 24), 4, 3))
    yield from (transposed((1, 64, 2000), 1, 16, 8), transposed((1, 64, 40, 40), 64, 4, 2, 64))
    yield from (dense(1, 2048, 2048), dense(4096, 512, 1), dense(100_000, 3, 3))
    yield from (dense(1, 200_000, 4), dense(1024, 1, 1024))
    yield from (matmul((20_000, 4, 4), (20_000, 4, 4)), matmul((1, 2048), (2048, 1024)))
    yield from (matmul((2048, 1024), (1024, 1)), matmul((4, 100_000), (100_000, 4)))
    yield from (softmax((200_000, 2)), softmax((40_000, 10)), softmax((1, 500_000)))
    yield from (softmax((1, 21, 20_000), 1), softmax((1, 100_000, 3), 1))
    yield from (norm((100_000, 4)), norm((1, 500_000)))
    yield from (attention(4, 1, 4096, 64), attention(2000, 4, 4, 8), attention(1, 4096, 2, 64))


def sweep() -> Iterator[Layer]:
    """Ordinary layers of seeded, mostly odd sizes."""
    draw = np.random.default_rng(0)

    def size(low: int, high: int) -> int:
        return round(math.exp(draw.uniform(math.log(low), math.log(high))))

    for _ in range(8):
        pixels = size(7, 112)
        x = (1, a := size(600 // pixels, 4000 // pixels), pixels, pixels)
        yield conv(x, size(a // 2, 2 * a), int(draw.choice([1, 3, 3])), size(1, 2))
        yield conv(x, a, int(draw.choice([3, 5, 7])), size(1, 2), a)
        yield dense(size(2, 1000), size(64, 2000), size(64, 2000))


def model_of(layer: Layer) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
    """The layer with seeded weights, and its inputs."""
    (name, inputs, weights, nodes), draw = layer, np.random.default_rng(0)
    feeds = {f"x{i}": draw.standard_normal(shape, "float32") for i, shape in enumerate(inputs)}
    graph = helper.make_graph(
        nodes,
        name,
        [helper.make_tensor_value_info(key, 1, x.shape) for key, x in feeds.items()],
        [helper.make_tensor_value_info("y", 1, None)],
        [
            numpy_helper.from_array(draw.standard_normal(shape, "float32"), f"w{i}")
            for i, shape in enumerate(weights)
        ],
    )
    opsets = [helper.make_opsetid("", 17)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9), feeds


def _runs(layer: Layer) -> dict[str, Callable[[], Any]]:
    """A call of each engine that takes the layer and gets it right."""
    import tvm
    from tvm.contrib.graph_executor import GraphModule

    import tvm_ext
    from tvm_ext.cli.stock import imported_by_stock

    name, (proto, feeds) = layer[0], model_of(layer)
    session = engines.onnx_session(proto.SerializeToString(), 1)
    (right,), runs = session.run(None, feeds), {}
    ours = tvm_ext.from_onnx(proto)[0]
    for engine in ("plugin", "stock"):
        try:
            mod = ours if engine == "plugin" else imported_by_stock(proto, {})
            library = engines.build(mod, engines.host_target(), engine == "plugin")
            executor = GraphModule(library["default"](tvm.cpu()))
            executor.run(**feeds)
            error = np.abs(executor.get_output(0).numpy() - right).max() / np.abs(right).max()
            assert error < 1e-4, f"{name}: {engine} is off by {error}"
        except Exception:
            if engine == "plugin":
                raise
        else:
            runs[engine] = executor.run
    return runs | {"onnxruntime": lambda: session.run(None, feeds)}


def main() -> None:
    suites = {"extremes": extremes, "sweep": sweep}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=suites)
    parser.add_argument("--only", default="", help="a pattern for the names of layers")
    args = parser.parse_args()
    os.environ.update(TVM_NUM_THREADS="1", TOPHUB_LOCATION="NONE")
    ratios: dict[str, list[float]] = {"stock": [], "onnxruntime": []}
    print("| layer | plugin | stock | onnxruntime |\n|---|--:|--:|--:|")
    for layer in (each for each in suites[args.suite]() if re.search(args.only, each[0])):
        runs = _runs(layer)
        times = dict.fromkeys(runs, math.inf)
        for engine in [*runs] * 3:
            times[engine] = min(times[engine], timing.microseconds(runs[engine]))
        cells = (f"{times[each]:.0f}" if each in times else "-" for each in ("plugin", *ratios))
        print(f"| {layer[0]} |", " | ".join(cells), "|", flush=True)
        for peer in ratios.keys() & times:
            ratios[peer].append(times[peer] / times["plugin"])
    print("", *(f"over {peer}: {timing.summary(x)}" for peer, x in ratios.items() if x), sep="\n")


if __name__ == "__main__":
    main()
