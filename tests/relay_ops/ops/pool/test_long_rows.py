"""Long rows are right across the seams of their segments, in memory that does not grow."""

import re

import numpy as np
import pytest
import torch
import tvm
from torch.nn import functional
from tvm import relay
from tvm.target.codegen import llvm_get_system_cpu

import relay_ops
from relay_ops.op import registered_ops
from topi_ext import methods
from topi_ext.window import Window
from tvm_ext.testing import Sample, opcheck
from tvm_ext.testing.samples import seeded

HOST = f"llvm -mcpu={llvm_get_system_cpu()}"
#: By path: the method, the op, (channels, rows, columns), whether channels go last, and the
#: kernel, stride and padding along a row. Several rows are pooled in threes.
PATHS = {
    "mono": ("staged", "max", (1, 1, 5003), False, 9, 1, 4),
    "three levels": ("staged", "avg", (2, 1, 4100), False, 103, 1, 51),
    "strided levels": ("staged", "max", (1, 1, 4100), False, 31, 4, 15),
    "by pixel": ("staged", "avg", (3, 1, 2500), True, 38, 7, 11),
    "few rows": ("staged", "avg", (1, 4, 2300), False, 12, 1, 5),
    "transposed": ("staged", "avg", (9, 1, 2300), False, 30, 3, 14),
    "deep": ("staged", "max", (19, 4, 300), True, 11, 1, 5),
    "short bins": ("staged", "adaptive_avg", (1, 1, 5003), False, 1700, 0, 0),
    "runs": ("whole", "avg", (2, 1, 1003), False, 41, 20, 20),
    "runs of pixels": ("whole", "max", (2, 1, 1003), True, 24, 24, 11),
    "runs of odd pixels": ("whole", "avg", (3, 1, 503), True, 37, 10, 18),
    "long bins": ("whole", "adaptive_avg", (2, 1, 1003), False, 23, 0, 0),
}


@pytest.mark.parametrize("path", PATHS)
def test_against_pytorch(path):
    method, kind, shape, last, kernel, stride, pad = PATHS[path]
    order, rows = (0, 2, 3, 1) if last else (0, 1, 2, 3), min(shape[1], 3)
    sizes, layout = [(rows, kernel), (1, stride), (0, pad)], "NHWC" if last else "NCHW"
    window, options = Window(*sizes[:2], (0, pad, 0, pad), layout=layout), {}
    if kind == "adaptive_avg":
        sizes, window = sizes[:1], Window(output_size=sizes[0])
    elif kind == "avg":
        options = {"count_include_pad": False}

    def reference(data, **_):
        x = torch.from_numpy(np.float64(data).transpose(np.argsort(order)))
        y = getattr(functional, f"{kind}_pool2d")(x, *sizes, **options)
        return y.numpy().transpose(order).astype("float32")

    data = np.ascontiguousarray(seeded(1, *shape).transpose(order))
    data.flat[7::1013] = np.nan
    op = registered_ops()[f"ext.{kind[-3:]}_pool"]
    sample, checks = Sample(reference, data, window=window), ["bounds", "values", "epilogue"]
    with methods() as chosen:
        assert opcheck(op, sample, HOST, checks=checks) == dict.fromkeys(checks, 1)
    assert set(chosen) == {method}
    assert opcheck(op, sample, HOST, checks=["dynamic"])["dynamic"]


@pytest.mark.parametrize(
    ("shape", "layout", "kernel", "stride"),
    [((1, 1, 1), "NCHW", 101, 1), ((1, 9, 1), "NCHW", 30, 3), ((1, 2, 16), "NHWC", 11, 1)],
)
def test_scratch_does_not_grow_with_the_row(shape, layout, kernel, stride):
    def scratch(length):
        extents = list(shape)
        extents.insert(layout.index("W"), length)
        window = (extents[layout.index("H")], kernel), (1, stride)
        y = relay_ops.max_pool(relay.var("x", shape=extents), *window, layout=layout)
        code = relay.build(tvm.IRModule.from_expr(y), HOST).get_lib().get_source("ll")
        return re.findall(r"call ptr %[\w.]+\(i32 1, i32 [^,]+, i64 (\d+),", code)

    assert scratch(100_000) == scratch(10_000_000) != []
