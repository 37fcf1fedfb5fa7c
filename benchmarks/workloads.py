"""Workloads: reading and generating them, their inputs, and their Relay graphs."""

import itertools
import json
import pathlib
from collections.abc import Iterator
from typing import Any

import numpy as np

Workload = dict[str, Any]

RAGGED = ("sequence_pool", "embedding_bag")
POOLS = ("max_pool", "avg_pool", "adaptive_avg_pool")


def standard() -> list[Workload]:
    """Layers of well-known models."""
    return json.loads(pathlib.Path(__file__).with_name("workloads.json").read_text())


def _shape(layout: str, batch: int, channels: int, side: int) -> list[int]:
    return {
        "NCHW": [batch, channels, side, side],
        "NHWC": [batch, side, side, channels],
        "NCHW8c": [batch, -(-channels // 8), side, side, 8],
    }[layout]


def sweep(count: int = 90) -> Iterator[Workload]:
    """Seeded shapes that no kernel was written for: odd sizes, other windows, narrow types."""
    rng = np.random.default_rng(0)
    windows = [
        (2, 2),
        (3, 2),
        (3, 1),
        (2, 1),
        (3, 3),
        (4, 4),
        (4, 2),
        (5, 1),
        (5, 3),
        (7, 1),
        (7, 7),
        (9, 2),
        (15, 1),
    ]
    for _ in range(count):
        side = int(rng.choice([7, 9, 13, 14, 19, 31, 38, 57, 75, 147, 224, 512]))
        layout = str(rng.choice(["NCHW", "NCHW", "NHWC", "NCHW8c"]))
        dtype = str(rng.choice(["float32"] * 4 + ["int8", "float16"]))
        batch = int(rng.choice([1, 1, 2, 5])) if side < 200 else 1
        channels = int(np.clip(rng.integers(100_000, 600_000) // (batch * side**2), 3, 2000))
        op = str(rng.choice(["max_pool"] * 3 + ["avg_pool"] * 2 + ["adaptive_avg_pool"]))
        kernel, stride = windows[rng.integers(len(windows))]
        kernel, size = min(kernel, side), int(rng.choice([1, 1, 2, 3, 7]))
        attributes: Workload = {"output_size": [size] * 2}
        label = f"to{size}"
        if op != "adaptive_avg_pool":
            pad = (kernel - 1) // 2 if stride < kernel else 0
            attributes = {"kernel": [kernel] * 2, "strides": [stride] * 2, "pads": [pad] * 2}
            attributes |= {"count_include_pad": bool(rng.integers(2))} if op == "avg_pool" else {}
            label = f"k{kernel}s{stride}"
        name = f"{op[:3]}-{label}-{layout}-{batch}x{channels}x{side}-{dtype}"
        shape = _shape(layout, batch, channels, side)
        yield {
            "name": name,
            "op": op,
            "shape": shape,
            "layout": layout,
            "dtype": dtype,
        } | attributes


def windows() -> Iterator[Workload]:
    """One input under ever larger windows."""
    for op, layout, kernel in itertools.product(
        POOLS[:2], ("NCHW", "NCHW8c"), (3, 7, 15, 31, 63, 127)
    ):
        window = {"kernel": [kernel] * 2, "strides": [1, 1], "pads": [kernel // 2] * 2}
        window |= {"count_include_pad": True} if op == "avg_pool" else {}
        name = f"{op[:3]}-k{kernel}-{layout}"
        yield {
            "name": name,
            "op": op,
            "shape": _shape(layout, 1, 16, 128),
            "layout": layout,
        } | window


def tenfold() -> Iterator[Workload]:
    """The standard workloads, with ten times the batch."""
    for workload in standard():
        if workload["op"] in RAGGED:
            yield workload | {"sequences": 10 * workload["sequences"]}
        else:
            yield workload | {"shape": [10 * workload["shape"][0], *workload["shape"][1:]]}


def pool(op: str, layout: str, shape: list[int], kernel: int, stride: int) -> Workload:
    """A square window, cut down to the image. It is padded if it overlaps the next."""
    kernels = [min(kernel, size) for size, axis in zip(shape, layout, strict=True) if axis in "HW"]
    return {
        "name": f"{op[:3]}-k{kernel}s{stride}-{layout}-{'x'.join(map(str, shape))}",
        "op": op,
        "shape": shape,
        "layout": layout,
        "kernel": kernels,
        "strides": [min(stride, each) for each in kernels],
        "pads": [(each - 1) // 2 * (stride < each) for each in kernels],
    }


def extremes(count: int = 48) -> Iterator[Workload]:
    """Seeded extreme proportions: one channel, one row, very long, very many tiny planes."""
    rng = np.random.default_rng(1)
    forms = [
        ("NCW", [1, 1, 400_000]),
        ("NCW", [1, 2, 250_001]),
        ("NCW", [40, 9, 720]),
        ("NCW", [1, 60_000, 11]),
        ("NWC", [1, 200_000, 2]),
        ("NWC", [1, 150_000, 3]),
        ("NCHW", [1, 1, 700, 1100]),
        ("NCHW", [1, 1, 3, 150_000]),
        ("NCHW", [1, 1, 100_000, 5]),
        ("NCHW", [300, 100, 4, 3]),
        ("NHWC", [1, 5, 9000, 16]),
        ("NHWC", [20_000, 3, 3, 2]),
    ]
    spans = [
        (2, 2),
        (3, 1),
        (5, 2),
        (9, 1),
        (10, 10),
        (25, 1),
        (31, 4),
        (64, 16),
        (151, 1),
        (400, 160),
    ]
    for layout, shape in itertools.islice(itertools.cycle(forms), count):
        op = str(rng.choice(POOLS[:2]))
        fitting = spans[: 6 if "H" in layout else None]
        kernel, stride = fitting[rng.integers(len(fitting))]
        options = {"count_include_pad": bool(rng.integers(2))} if op == "avg_pool" else {}
        yield pool(op, layout, shape, kernel, stride) | options
    for shape, axis in itertools.product(([300_000, 2], [2, 300_000], [50_000, 4, 2]), (0, 1)):
        name, plain = f"{axis}-{'x'.join(map(str, shape))}", {"shape": shape}
        yield plain | {"name": f"split-{name}", "op": "split", "sections": 2, "axis": axis}
        bounds = {"starts": [1], "ends": [shape[axis]], "steps": [2], "axes": [axis]}
        yield plain | {"name": f"slice-{name}", "op": "slice"} | bounds
    for sequences, length, width in (
        (1, 300_000, 1),
        (2, 5000, 64),
        (200_000, 1.5, 1),
        (9, 2, 30_000),
    ):
        sizes = {"sequences": sequences, "mean_length": length, "width": width}
        yield {"name": f"sum-{sequences}x{length}x{width}", "op": RAGGED[0], "mode": "sum"} | sizes


SUITES = {each.__name__: each for each in (standard, sweep, windows, tenfold, extremes)}


def inputs(workload: Workload) -> list[np.ndarray]:
    """Seeded data, then any ids, then any offsets."""
    rng = np.random.default_rng(0)
    if workload["op"] not in RAGGED:
        dtype = workload.get("dtype", "float32")
        data = rng.standard_normal(workload["shape"], "float32")
        return [(data * 20 if dtype == "int8" else data).astype(dtype)]
    lengths = rng.geometric(1 / workload["mean_length"], workload["sequences"])
    offsets = np.cumsum([0, *lengths], dtype="int64")
    rows = workload.get("table", offsets[-1])
    data = rng.standard_normal((rows, workload["width"]), "float32")
    ids = [rng.integers(0, rows, offsets[-1])] if "table" in workload else []
    return [data, *ids, offsets]


def relay_module(workload: Workload, arrays: list[np.ndarray]) -> Any:
    """The workload in stock ops where there are any; its inputs are x0, x1, ..."""
    import tvm
    from tvm import relay

    args = [relay.var(f"x{i}", shape=a.shape, dtype=str(a.dtype)) for i, a in enumerate(arrays)]
    op, data = workload["op"], args[0]
    if op in RAGGED:
        import relay_ops

        result = getattr(relay_ops, op)(*args, workload["mode"])
    elif op == "split":
        result = relay.split(data, workload["sections"], workload["axis"]).astuple()
    elif op == "slice":
        result = relay.strided_slice(
            data, *(workload[key] for key in ("starts", "ends", "steps", "axes"))
        )
    elif op == "adaptive_avg_pool":
        result = relay.nn.adaptive_avg_pool2d(data, workload["output_size"], workload["layout"])
    else:
        options = {
            k: v for k, v in workload.items() if k in ("ceil_mode", "count_include_pad", "layout")
        }
        pool = getattr(relay.nn, f"{op}{len(workload['kernel'])}d")
        result = pool(
            data, workload["kernel"], workload["strides"], padding=workload["pads"], **options
        )
    return tvm.IRModule.from_expr(relay.Function(args, result))
