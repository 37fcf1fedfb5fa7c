"""Each path through the CPU kernels stays in bounds, and is right alone and with an epilogue."""

import numpy as np
import pytest
from tvm.target.codegen import llvm_get_system_cpu

from relay_ops.op import registered_ops
from topi_ext import methods
from topi_ext.targets.cpu import Cpu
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
    "rows of tiles": ("avg_pool", (1, 17, 5, 16), "float32", same(5, 7)),
    "planes that shrink": ("avg_pool", (1, 17, 7, 7), "int8", Window(output_size=(2, 3))),
    "dilated planes": ("max_pool", (17, 5, 9), "bfloat16", same(4, 4, dilation=(2, 3))),
    "indices of planes": ("max_pool_indices", (1, 9, 4, 5), "float32", same(4, 4)),
    "volumes": ("avg_pool", (1, 3, 4, 5, 11), "float16", same(2, 4, 4, layout="NDHWC")),
    "lines of channels": ("max_pool", (1, 5, 4, 32), "float32", same(5, 5, layout="NHWC")),
    "taps in place": ("max_pool", (1, 2, 333), "float32", same(3, strides=(2,))),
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
    "far rows": ("max_pool", (1, 1, 66, 1030), "bfloat16", same(11, 1, strides=(3, 1))),
}


METHODS = dict(
    zip(POOLS, ["planes"] * 7 + ["direct"] * 4 + ["whole"] + ["staged"] * 3, strict=True)
)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("path", POOLS)
def test_pools(path, target):
    name, shape, dtype, window = POOLS[path]
    data = seeded(*shape, dtype=dtype)
    if "float" in dtype:
        data.flat[7::151] = np.nan
    sample = Sample(getattr(references, name), data, window=window)
    checks = ["bounds", "sentinel", "values", "epilogue"]
    with methods() as chosen:
        passed = opcheck(registered_ops()[f"ext.{name}"], sample, TARGETS[target], checks=checks)
    assert set(chosen) == {METHODS[path]}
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
