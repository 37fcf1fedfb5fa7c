"""Each path through the CPU kernels stays in bounds, and is right alone and with an epilogue."""

import numpy as np
import pytest
from tvm.target.codegen import llvm_get_system_cpu

from relay_ops.op import registered_ops
from topi_ext.cpu.machine import Cpu
from topi_ext.window import Window
from tvm_ext.testing import Sample, opcheck, references
from tvm_ext.testing.qemu import AARCH64
from tvm_ext.testing.samples import seeded

TARGETS = {"host": f"llvm -mcpu={llvm_get_system_cpu()}", "aarch64": AARCH64}


def same(*kernel, strides=(), dilation=(), layout=""):
    return Window(kernel, strides, "SAME_UPPER", dilation, layout=layout)


#: By path: the op, the shape and dtype of its data, and its window.
POOLS = {
    "planes in place": ("max_pool", (1, 19, 6, 9), "float32", same(5, 6)),
    "rows of tiles": ("avg_pool", (1, 11, 5, 20), "float32", same(5, 5)),
    "planes that shrink": ("avg_pool", (1, 17, 7, 7), "int8", Window(output_size=(2, 3))),
    "dilated planes": ("max_pool", (17, 5, 9), "bfloat16", same(4, 4, dilation=(2, 3))),
    "indices of planes": ("max_pool_indices", (1, 9, 4, 5), "float32", same(4, 4)),
    "volumes": ("avg_pool", (1, 3, 4, 5, 11), "float16", same(2, 4, 4, layout="NDHWC")),
    "lines of channels": ("max_pool", (1, 5, 4, 32), "float32", same(5, 5, layout="NHWC")),
    "taps in place": ("max_pool", (1, 2, 333), "float32", same(4, strides=(2,))),
    "dealt rows": ("max_pool", (1, 1, 5, 203), "int8", same(3, 5, strides=(2, 3))),
    "strided blocks": ("avg_pool", (1, 2, 12, 37), "float32", same(3, 3, strides=(2, 2))),
    "wide blocks": (
        "max_pool",
        (1, 13, 9, 20),
        "float32",
        same(5, 3, strides=(2, 2), layout="NHWC"),
    ),
    "three channels": ("avg_pool", (2, 5, 7, 3), "float32", Window((5, 7), layout="NHWC")),
    "slabs": ("avg_pool", (1, 1, 9, 3, 70), "float32", same(6, 2, 2)),
    "phases": ("avg_pool", (1, 66, 9), "float32", same(9, 1, strides=(2, 1), dilation=(3, 1))),
    "far rows": ("max_pool", (1, 1, 9, 1030), "bfloat16", same(11, 1)),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("path", POOLS)
def test_pools(path, target):
    name, shape, dtype, window = POOLS[path]
    data = seeded(*shape, dtype=dtype)
    if "float" in dtype:
        data.flat[7::151] = np.nan
    sample = Sample(getattr(references, name), data, window=window)
    checks = ["bounds", "sentinel", "values", "epilogue"]
    passed = opcheck(registered_ops()[f"ext.{name}"], sample, TARGETS[target], checks=checks)
    assert passed == dict.fromkeys(checks, 1)


def test_wide_pixels_that_are_prefetched(monkeypatch):
    monkeypatch.setattr(Cpu, "streams", lambda *_: True)
    data, window = seeded(1, 6, 19, 20), same(3, 3, layout="NHWC")
    sample, op = Sample(references.avg_pool, data, window=window), registered_ops()["ext.avg_pool"]
    assert opcheck(op, sample, TARGETS["host"], checks=["values"])["values"]


@pytest.mark.parametrize(
    ("dtype", "value", "kernel"),
    [("int8", -128, 255), ("int8", -128, 257), ("uint8", 255, 127), ("uint8", 255, 129)],
)
def test_sums_at_the_edge_of_16_bits(dtype, value, kernel):
    data, window = np.full((1, 1, 300), value, dtype), Window((kernel,))
    sample, op = Sample(references.avg_pool, data, window=window), registered_ops()["ext.avg_pool"]
    assert opcheck(op, sample, TARGETS["host"], checks=["values"])["values"]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_rows_that_are_prefetched(dtype):
    table, offsets = seeded(9, 300, dtype=dtype), np.array([0, 4, 4, 9])
    samples = {
        "sequence_pool": Sample(references.sequence_pool, table, offsets, mode="max"),
        "embedding_bag": Sample(
            references.embedding_bag, table, 8 - np.r_[:9], offsets, mode="sum"
        ),
    }
    for name, sample in samples.items():
        op = registered_ops()[f"ext.{name}"]
        assert opcheck(op, sample, TARGETS["host"], checks=["bounds", "values"])["values"]


@pytest.mark.parametrize("width", [3, 16, 40])
def test_sequences_inside_a_task_and_across_several(width):
    lengths = np.random.default_rng(0).integers(0, 6, 5000)
    lengths[[0, 2500]] = 9000, 3000
    offsets = np.r_[0, np.cumsum(lengths)]
    sample = Sample(references.sequence_pool, seeded(offsets[-1], width), offsets, mode="max")
    op, checks = registered_ops()["ext.sequence_pool"], ["sentinel", "values"]
    assert opcheck(op, sample, TARGETS["host"], checks=checks) == dict.fromkeys(checks, 1)
