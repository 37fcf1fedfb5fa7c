"""The kernels with no graph IR around them, against NumPy. This file runs on both TVMs."""

import re

import numpy as np
import pytest
import tvm
from numpy.lib.stride_tricks import sliding_window_view
from tvm import te

from relay_ops import kernel
from relay_ops.op import registered_ops
from topi_ext.builder.lowering import lower
from topi_ext.compat import HAS_RELAY, tir
from topi_ext.window import Window

HOST = tvm.target.Target({"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()})
AVX2 = {"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mcpu": "haswell"}
NEON = {"kind": "llvm", "mtriple": "aarch64-linux-gnu", "mattr": ["+neon"]}
OPS = registered_ops()
to_tvm = tvm.nd.array if HAS_RELAY else tvm.runtime.tensor


def build(op, arrays, attributes, target=HOST, dynamic=False):
    def extent(size):
        return tir.Var("n", "int64") if dynamic else size

    inputs = [te.placeholder(list(map(extent, a.shape)), str(a.dtype)) for a in arrays]
    anchor = kernel.apply(op, inputs, op.attributes | attributes)
    schedule, machine = kernel.schedule_of(op, target), kernel.machine_of(target)
    function = lower(inputs, anchor.results, anchor, schedule, machine, {})
    module = tvm.IRModule({"main": function.with_attr("global_symbol", "main")})
    return (tvm.build if HAS_RELAY else tvm.tirx.build)(module, target=target)


def check(op, arrays, attributes, expected, dynamic=False):
    expected = expected if isinstance(expected, list) else [expected]
    outputs = [to_tvm(np.full(each.shape, 99, each.dtype)) for each in expected]
    build(op, arrays, attributes, dynamic=dynamic)(*map(to_tvm, arrays), *outputs)
    for output, each in zip(outputs, expected, strict=True):
        tolerance = {"float16": 2e-3, "float32": 1e-5, "float64": 1e-12}.get(str(each.dtype), 0)
        np.testing.assert_allclose(output.numpy(), each, tolerance, tolerance)


def numbers(shape, dtype="float32"):
    values = np.random.default_rng(0).standard_normal(shape)
    return (values if "float" in dtype else (values * 40).clip(-128, 127)).astype(dtype)


def windows(x, window, fill):
    """The taps of each window along a last axis, with `fill` in the padding."""
    axes = [window.layout.index(letter) for letter in "DHW"[-window.rank :]]
    padding, steps = [(0, 0)] * x.ndim, [slice(None)] * x.ndim
    for i, axis in enumerate(axes):
        padding[axis] = window.padding[i], window.padding[i + window.rank]
        steps[axis] = slice(None, None, window.strides[i])
    padded = np.pad(x.astype("float64"), padding, constant_values=fill)
    view = sliding_window_view(padded, window.kernel, axes)[tuple(steps)]
    return view.reshape(*view.shape[: x.ndim], -1)


def square(size, stride, pad, layout="NCHW"):
    rank = sum(letter in layout for letter in "DHW")
    return Window((size,) * rank, (stride,) * rank, (pad,) * 2 * rank, layout=layout)


POOLS = [
    ((1, 3, 21, 37), square(3, 2, 1), "float32", False),
    ((1, 3, 21, 37), square(3, 1, 1), "float32", True),
    ((1, 2, 20, 20), square(13, 1, 6), "float32", False),
    ((1, 19, 9, 11), square(5, 1, 2), "float32", False),
    ((2, 17, 13, 13), square(3, 2, 1), "int8", False),
    ((1, 2, 9, 10, 8), square(9, 2, 4, "NCHW8c"), "float16", False),
    ((2, 11, 11, 3), square(11, 1, 0, "NHWC"), "float32", False),
    ((1, 40, 7, 7), square(7, 1, 0), "float32", False),
    ((2, 9, 9, 19), square(3, 2, 1, "NHWC"), "float16", False),
    ((1, 2, 9, 9, 8), square(2, 2, 0, "NCHW8c"), "float64", False),
    ((2, 3, 70), square(3, 2, 1, "NCW"), "int8", False),
    ((1, 16, 6, 24, 48), square(2, 2, 0, "NCDHW"), "float32", False),
]


@pytest.mark.parametrize(("shape", "window", "dtype", "dynamic"), POOLS)
def test_max_pool(shape, window, dtype, dynamic):
    x = numbers(shape, dtype)
    if "float" in dtype:
        x.flat[5::211] = np.nan
    expected = windows(x, window, -np.inf).max(-1).astype(dtype)
    check(OPS["ext.max_pool"], [x], {"window": window}, expected, dynamic)


@pytest.mark.parametrize(("shape", "window", "dtype", "dynamic"), POOLS)
def test_avg_pool(shape, window, dtype, dynamic):
    x = numbers(shape, dtype)
    expected = np.nanmean(windows(x, window, np.nan), -1).astype(dtype)
    check(OPS["ext.avg_pool"], [x], {"window": window}, expected, dynamic)


def test_adaptive_bins_that_overlap():
    x = numbers((1, 2, 10))
    expected = np.stack([x[..., a:b].mean(-1) for a, b in [(0, 4), (3, 7), (6, 10)]], -1)
    check(OPS["ext.avg_pool"], [x], {"window": Window(output_size=(3,))}, expected)


@pytest.mark.parametrize("p", [2.0, 1.5])
def test_lp_pool(p):
    x, window = numbers((1, 2, 9, 21)), square(3, 2, 1)
    expected = (np.abs(windows(x, window, 0)) ** p).sum(-1) ** (1 / p)
    check(OPS["ext.lp_pool"], [x], {"window": window, "p": p}, expected.astype("float32"))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_indices_and_unpool(dtype):
    x, window = numbers((1, 2, 6, 22), dtype), square(2, 2, 0)
    cells = windows(np.broadcast_to(np.arange(6 * 22).reshape(6, 22), x.shape), window, 0)
    first = windows(x, window, 0).argmax(-1)[..., None]
    indices = np.take_along_axis(cells, first, -1)[..., 0].astype("int64")
    check(OPS["ext.max_pool_indices"], [x], {"window": window}, indices)
    largest = windows(x, window, 0).max(-1).astype(dtype)
    expected = np.where(x == largest.repeat(2, 2).repeat(2, 3), x, 0)
    check(OPS["ext.max_unpool"], [largest, indices], {"window": window}, expected)


@pytest.mark.parametrize(
    ("bounds", "dtype", "dynamic"),
    [
        ((1, 60, 2), "float32", False),
        ((50, 3, -1), "int8", False),
        ((3, -3, 1), "bool", False),
        ((2, -1, 3), "float32", True),
    ],
)
def test_slice(bounds, dtype, dynamic):
    x = numbers((3, 5, 61), dtype)
    attributes = dict(zip(("starts", "ends", "steps"), zip(bounds), strict=True))
    check(OPS["ext.slice"], [x], attributes | {"axes": (2,)}, x[..., slice(*bounds)], dynamic)


def test_split():
    x = numbers((4, 45))
    check(OPS["ext.split"], [x], {"axis": 1, "sizes": (17, 0, -1)}, np.split(x, [17, 17], 1))


OFFSETS = np.array([0, 3, 3, 14, 15])


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("dynamic", [False, True])
def test_bags(mode, dynamic):
    table, ids = numbers((9, 20)), np.arange(15) * 4 % 9
    parts = np.split(table[ids], OFFSETS[1:-1])
    expected = np.stack([getattr(p, mode)(0) if len(p) else table[0] * 0 for p in parts])
    check(OPS["ext.sequence_pool"], [table[ids], OFFSETS], {"mode": mode}, expected, dynamic)
    check(OPS["ext.embedding_bag"], [table, ids, OFFSETS], {"mode": mode}, expected, dynamic)


def test_rows_and_offsets():
    x = numbers((15, 11))
    expected = np.concatenate([part[::-1] for part in np.split(x, OFFSETS[1:-1])])
    check(OPS["ext.sequence_reverse"], [x, OFFSETS], {}, expected)
    check(OPS["ext.lengths_to_offsets"], [np.diff(OFFSETS)], {}, OFFSETS)


def test_bad_offsets_raise():
    x = numbers((14, 4))
    with pytest.raises((ValueError, RuntimeError), match="sequence_pool: offsets"):
        check(OPS["ext.sequence_pool"], [x, OFFSETS], {"mode": "sum"}, x[:4])


@pytest.mark.parametrize(
    ("target", "op", "vector", "scalar"),
    [
        (AVX2, OPS["ext.max_pool"], r"v(maxps|pmaxsd)\s.*ymm", r"vmaxss"),
        (AVX2, OPS["ext.avg_pool"], r"vaddps\s.*ymm", r"vaddss"),
        (NEON, OPS["ext.max_pool"], r"fmax\s+v\d+\.4s", r"fmax\s+s\d"),
    ],
)
def test_pools_use_whole_vectors(target, op, vector, scalar):
    attributes = {"window": square(3, 2, 1)}
    module = build(op, [numbers((1, 2, 56, 56))], attributes, tvm.target.Target(target))
    assembly = (module.get_source if HAS_RELAY else module.inspect_source)("asm")
    assert len(re.findall(vector, assembly)) > len(re.findall(scalar, assembly))
