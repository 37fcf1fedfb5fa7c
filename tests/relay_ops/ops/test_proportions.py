"""Pools and copies of extreme proportions, on seeded shapes and each vector width.

Set TVM_EXT_ROUNDS to draw more of them.
"""

import os
import random

import numpy as np
import pytest
from tvm import relay

import tvm_ext
from relay_ops.op import registered_ops
from tests.executors import HOST, as_module, on_vm
from topi_ext import methods
from topi_ext.targets.cpu import Cpu
from topi_ext.window import Window
from tvm_ext.testing import Sample, opcheck, references
from tvm_ext.testing.sample import seeded

ROUNDS = int(os.environ.get("TVM_EXT_ROUNDS", 1))
DTYPES = ["float32"] * 5 + ["int8", "float16", "bfloat16", "float64", "int32"]


def tiny_planes(draw):
    sides = draw.choice([(2,), (3,), (5,), (6,), (7,), (11,), (15,), (2, 2), (3, 3), (4, 3)])
    kernel = [draw.choice([side, side, 5]) for side in sides]
    window = Window(kernel, (), "SAME_UPPER") if draw.random() < 0.6 else Window(sides)
    return (draw.randint(1, 2), draw.randint(16, 40), *sides), window


def long_strides(draw):
    stride = draw.randint(4, 15)
    kernel, padding = draw.randint(stride - 1, 15), (draw.randint(0, 3), draw.randint(0, 3))
    return (1, 2, stride * draw.randint(16, 110) + 3), Window((kernel,), (stride,), padding)


def odd_pixels(draw):
    kernel, pixel = draw.randint(10, 70), draw.choice([3, 5, 6, 7])
    if draw.random() < 0.3:
        return (2, kernel, pixel), Window((kernel,), layout="NWC")
    steps = (kernel,), (draw.randint(kernel // 3, kernel),), (draw.randint(0, 5),) * 2
    return (2, draw.randint(70, 200), pixel), Window(*steps, layout="NWC")


def few_pixels(draw):
    shape = draw.randint(3, 40), draw.choice([3, 5]), draw.choice([4, 8])
    return shape, Window(shape[1:2], layout="NWC")


def far_pixels(draw):
    stride, pixel = draw.randint(5, 12), draw.choice([5, 7, 8, 11, 17])
    steps = (draw.randint(stride, stride + 5),), (stride,), (draw.randint(0, 3),) * 2
    return (2, draw.randint(17, 120), pixel), Window(*steps, layout="NWC")


def spaced_pixels(draw):
    stride, pixel = draw.choice([(3, 3), (7, 3), (8, 3), (draw.randint(3, 4), draw.randint(5, 7))])
    steps = (draw.randint(stride - 1, stride + 1),), (stride,), (draw.randint(0, 1),) * 2
    return (2, stride * draw.choice([2, 3, 9, 64]), pixel), Window(*steps, layout="NWC")


def long_rows(draw):
    kernel, pixel = draw.randint(2, 14), draw.randint(1, 3)
    steps = (kernel,), (draw.randint(1 + kernel // 4, kernel),), (draw.randint(0, 1),) * 2
    return (draw.randint(1, 2), draw.randint(20_000, 40_000), pixel), Window(*steps, layout="NWC")


def tiled_rows(draw):
    stride, windows = draw.randint(4, 12), draw.randint(2, 3)
    window = Window((draw.randint(stride - 1, stride),), (stride,))
    return (draw.randint(2, 5), draw.randint(1500, 2000), stride * windows), window


def covered_rows(draw):
    width, height, pad = draw.randint(2, 4), draw.randint(2, 3), draw.randint(0, 1)
    steps = (height, width), (draw.randint(1, 3), 1), (pad, 0, pad, 0)
    window = Window(*steps, ceil_mode=draw.random() < 0.5, layout="NHWC")
    return (2, draw.randint(66, 200), width, draw.randint(1, 3)), window


def pool(draw, kind):
    (shape, window), dtype = kind(draw), draw.choice(DTYPES)
    name = draw.choice(["max_pool", "max_pool", "avg_pool", "avg_pool", "max_pool_indices"])
    data = seeded(*shape, dtype="float32" if name == "max_pool_indices" else dtype)
    if name != "max_pool_indices" and "float" in dtype:
        data.flat[7::151] = np.nan
    options = {"count_include_pad": draw.random() < 0.5} if name == "avg_pool" else {}
    return name, Sample(getattr(references, name), data, window=window, **options)


def short_slices(draw):
    shape = [draw.randint(20, 90), *(draw.randint(2, 7) for _ in range(draw.randint(1, 2)))]
    bounds = [
        draw.choice([(1, 99, 1), (0, -1, 1), (0, 99, 2), (-1, -99, -1), (1, 99, 3)]) for _ in shape
    ]
    named = dict(zip(("starts", "ends", "steps"), zip(*bounds, strict=True), strict=True))
    data = seeded(*shape, dtype=draw.choice([*DTYPES, "bool"]))
    return "slice", Sample(references.slice, data, axes=tuple(range(len(shape))), **named)


def odd_rows(draw):
    dtype = draw.choice(["float32", "int8"])
    size = draw.choice([3, 5, 6, 7, *[9, 13] * (dtype == "int8")])
    start, end, step = draw.choice([(-1, -999, -1), (-1, -999, -3), (0, 999, 2), (0, 999, 10)])
    bounds = {"starts": (start,), "ends": (end,), "steps": (step,), "axes": (0,)}
    data = seeded(draw.randint(40, 200), size, dtype=dtype)
    return "slice", Sample(references.slice, data, **bounds)


def short_splits(draw):
    sizes = tuple(draw.randint(1, 3) for _ in range(draw.randint(2, 3)))
    data = seeded(draw.choice([9, 70, 1300]), sum(sizes), dtype=draw.choice([*DTYPES, "bool"]))
    return "split", Sample(references.split, data, axis=1, sizes=sizes)


#: By kind: how to draw it, and the method that it is there for.
KINDS = {
    "tiny planes": (lambda draw: pool(draw, tiny_planes), "planes"),
    "long strides": (lambda draw: pool(draw, long_strides), "direct"),
    "folded windows": (lambda draw: pool(draw, long_strides), "folds"),
    "folded pixels": (lambda draw: pool(draw, spaced_pixels), "folds"),
    "odd pixels": (lambda draw: pool(draw, odd_pixels), "whole"),
    "few pixels": (lambda draw: pool(draw, few_pixels), "whole"),
    "far pixels": (lambda draw: pool(draw, far_pixels), "direct"),
    "long rows": (lambda draw: pool(draw, long_rows), "parts"),
    "tiled rows": (lambda draw: pool(draw, tiled_rows), "parts"),
    "covered rows": (lambda draw: pool(draw, covered_rows), "direct"),
    "short slices": (short_slices, "short rows"),
    "odd rows": (odd_rows, "short rows"),
    "short splits": (short_splits, "short rows"),
}


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("width", [16, 32, 64])
def test_each_access_and_value(monkeypatch, width, kind, seed):
    monkeypatch.setattr(Cpu, "of", lambda _: Cpu("x86", width, width, 16))
    draw, (make, method) = random.Random(f"{width} {kind} {seed}"), KINDS[kind]
    checks = ["bounds", "sentinel", "values", "epilogue"]
    for _ in range(20):
        name, sample = make(draw)
        with methods() as chosen:
            passed = opcheck(registered_ops()[f"ext.{name}"], sample, HOST, checks=checks)
        assert passed["values"] == passed["bounds"] == 1
        if method in chosen:
            return
    pytest.fail(f"no draw was computed by {method}")


@pytest.mark.parametrize(
    ("dtype", "step"),
    [("int8", 13), ("int8", -9), ("int16", 3), ("float32", 10), ("bool", -17), ("bfloat16", 11)],
)
@pytest.mark.parametrize("width", [32, 64])
def test_elements_far_apart(monkeypatch, width, dtype, step):
    monkeypatch.setattr(Cpu, "of", lambda _: Cpu("x86", width, width, 16))
    start, end = (0, 9999) if step > 0 else (-1, -9999)
    bounds = {"starts": (start,), "ends": (end,), "steps": (step,), "axes": (0,)}
    sample = Sample(references.slice, seeded(300 * abs(step) + 1, dtype=dtype), **bounds)
    checks = ["bounds", "sentinel", "values"]
    assert opcheck(registered_ops()["ext.slice"], sample, HOST, checks=checks)["values"] == 1


def test_any_number_of_short_rows():
    x = relay.var("x", shape=(relay.Any(), 1, 6))
    results = [
        relay.nn.max_pool1d(x, [6]),
        relay.nn.avg_pool1d(x, [4], [2]),
        relay.strided_slice(x, [1], [6], [2], [2]),
        *relay.split(x, 2, 2),
    ]
    with tvm_ext.enabled(), methods() as chosen:
        run = on_vm(as_module(results), target=HOST)
    assert set(chosen) == {"planes", "short rows"}
    for rows in (0, 1, 2, 5, 16, 21, 3000):
        data = seeded(rows, 1, 6)
        means = np.stack([data[..., :4].mean(2), data[..., 2:].mean(2)], 2)
        right = [data.max(2, keepdims=True), means, data[..., 1::2], *np.split(data, 2, 2)]
        for got, want in zip(run({"x": data}), right, strict=True):
            np.testing.assert_allclose(got, want, 1e-5, 1e-5, strict=True)
