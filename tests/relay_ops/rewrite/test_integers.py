"""Quantized layers through the pipeline, against exact integer arithmetic in NumPy."""

import numpy as np
import pytest
import torch
import tvm
from tvm import relay

import relay_ops
import tvm_ext
from relay_ops.ops.quantize.linear import dequantize_op, dynamic_quantize_op, quantize_op
from relay_ops.ops.quantize.products import integer_conv_op, integer_matmul_op
from tests.executors import HOST, as_module, on_graph, on_vm
from topi_ext.window import Window
from tvm_ext.testing import layer_references as references
from tvm_ext.testing.references import max_pool
from tvm_ext.testing.sample import seeded

const = relay.const
TARGETS = [HOST, "llvm"]


def optimized(y, target=HOST):
    """The module, and the names of the ops in it."""
    mod, found = tvm_ext.optimize(as_module([y]), target), []
    relay.analysis.post_order_visit(mod["main"].body, found.append)
    return mod, [x.op.name.removeprefix("ext.") for x in found if isinstance(x, relay.Call)]


def conv(x, weight, pad=0, groups=1):
    """Channels first, in float64, which holds these sums exactly."""
    window = references.window_of(*weight.shape[2:], pad=pad, groups=groups)
    x, weight = np.moveaxis(x, 1, -1).astype("float64"), weight.transpose(2, 3, 1, 0)
    return np.moveaxis(references.conv(x, weight.astype("float64"), None, **window), -1, 1)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("dtype", "zero", "weight_zero"), [("uint8", 0, 0), ("int8", -128, 0), ("uint8", 255, 127)]
)
def test_long_products_at_the_extremes_never_saturate(target, dtype, zero, weight_zero):
    a, b = seeded(7, 20001, dtype=dtype), seeded(20001, 35, dtype="int8")
    a[0], a[1], b[:, 0], b[:, 1] = np.iinfo(dtype).max, np.iinfo(dtype).min, -128, 127
    x = relay.var("x", shape=a.shape, dtype=dtype)
    y = integer_matmul_op(x, const(b), const(zero, dtype), const(weight_zero, "int8"))
    mod, names = optimized(y, target)
    assert names == ["packed_matmul"]
    right = (a.astype("int64") - zero) @ (b.astype("int64") - weight_zero)
    np.testing.assert_array_equal(on_graph(mod, target=target)({"x": a})[0], right)


@pytest.mark.parametrize("groups", [1, 3, 6])
def test_padding_stands_for_the_zero_point(groups):
    data, weight = seeded(2, 6, 7, 9, dtype="int8"), seeded(12, 6 // groups, 3, 3, dtype="int8")
    x, window = relay.var("x", shape=data.shape, dtype="int8"), Window((3, 3), padding=(1,) * 4)
    zeros = const(77, "int8"), const(0, "int8")
    mod, names = optimized(integer_conv_op(x, const(weight), *zeros, window=window, groups=groups))
    assert "packed_conv" in names
    right = conv(data.astype("int64") - 77, weight, 1, groups)
    np.testing.assert_array_equal(on_graph(mod, target=HOST)({"x": data})[0], right)


def test_dynamic_quantization_is_one_op_and_takes_zeros():
    weight, sizes, bias = seeded(21, 37, dtype="int8"), np.abs(seeded(37)) / 99, seeded(37)
    codes, scale, zero = dynamic_quantize_op(relay.var("x", shape=(relay.Any(), 21)))
    sums = integer_matmul_op(codes, const(weight), zero, const(0, "int8"))
    y = relay.nn.relu(relay.cast(sums, "float32") * (scale * const(sizes)) + const(bias))
    mod, names = optimized(y)
    assert names == ["packed_matmul"]
    run = on_vm(mod, target=HOST)
    for x in (seeded(50, 21), np.abs(seeded(1, 21)), -np.abs(seeded(3, 21)), 0 * seeded(9, 21)):
        low, high = x.min(initial=0), x.max(initial=0)
        step = (high - low) / np.float32(255) or 1
        zero = np.rint(-low / step)
        steps = (np.rint(x / step) + zero).clip(0, 255).astype("float64") - zero
        right = np.maximum(steps @ weight * step * sizes + bias, 0)
        np.testing.assert_allclose(run({"x": x})[0], right, 1e-5, 1e-5)


class Quantized:
    """A value in Relay and in NumPy, as a QDQ graph has it. Scales that are powers of 2 make
    every float exact, and ties frequent."""

    def __init__(self, expr, value, dtype, scale, zero):
        code, limits = (const(scale, "float32"), const(zero, dtype)), np.iinfo(dtype)
        self.expr, self.dtype = dequantize_op(quantize_op(expr, *code), *code), dtype
        self.value = np.rint(value / scale).clip(limits.min - zero, limits.max - zero) * scale

    def then(self, expr, value, scale=0.125, zero=3):
        return Quantized(expr, value, self.dtype, scale, zero)

    def conv(self, outputs, size, groups=1, **code):
        weight = seeded(outputs, self.value.shape[1] // groups, size, size, dtype="int8")
        sizes, bias = np.float32(2.0 ** -(7 + np.arange(outputs) % 2)), np.rint(seeded(outputs))
        real = dequantize_op(const(weight), const(sizes), const(np.zeros(outputs, "int8")))
        y = relay_ops.conv(self.expr, real, const(bias), padding=size // 2, groups=groups)
        right = conv(self.value, weight * sizes[:, None, None, None], size // 2, groups)
        return self.then(y, right + bias[:, None, None], **code)


@pytest.mark.parametrize(("dtype", "target"), [("int8", HOST), ("uint8", "llvm")])
def test_a_static_graph_stays_in_8_bits(dtype, target):
    image = seeded(1, 3, 12, 14)
    x = Quantized(relay.var("x", shape=image.shape), image, dtype, 2**-5, 100).conv(16, 3)
    x = x.then(relay_ops.max_pool(x.expr, 2, 2), max_pool(x.value, Window((2, 2), (2, 2))))
    block = x.conv(24, 1, zero=0).conv(24, 3, groups=24).conv(16, 1, scale=0.25)
    total = x.then(x.expr + block.expr, x.value + block.value, scale=0.5)
    parts = [total.conv(8, 1, scale=1), total.conv(12, 3)]
    both = relay.concatenate([each.expr for each in parts], 1)
    y = x.then(both, np.concatenate([each.value for each in parts], 1), scale=0.5).conv(5, 3)
    mod, names = optimized(y.expr, target)
    assert not {"conv", "add", "concat", "concatenate", "max_pool"} & set(names)
    found = []
    relay.analysis.post_order_visit(relay.transform.InferType()(mod)["main"], found.append)
    layers = [x for x in found if isinstance(x, relay.Call) and x.op.name == "ext.packed_conv"]
    assert {x.args[0].fields[0].checked_type.dtype for x in layers} <= {"uint8", "int8"}
    np.testing.assert_array_equal(on_graph(mod, target=target)({"x": image})[0], y.value)


@pytest.mark.parametrize(
    ("window", "options", "stays"),
    [
        ((2, 2, 0), {}, True),
        ((2, 1, 1), {"count_include_pad": True}, True),
        ((4, 1, 2), {"count_include_pad": True}, False),
        ((3, 2, 1), {"count_include_pad": True, "divisor_override": 8}, True),
        ((7, 1, 0), {"divisor_override": 32}, True),
        ((2, 1, 1), {"count_include_pad": False}, False),
        ((2, 2, 0), {"ceil_mode": True}, False),
    ],
)
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_means_of_equal_windows_stay_in_8_bits(window, options, stays, dtype):
    image = seeded(2, 19, 7, 9)
    x = Quantized(relay.var("x", shape=image.shape), image, dtype, 2**-5, 100)
    right = torch.nn.functional.avg_pool2d(torch.from_numpy(x.value), *window, **options)
    y = x.then(relay_ops.avg_pool(x.expr, *window, **options), right.numpy(), 2**-6, 90)
    mod, names = optimized(y.expr)
    assert ("avg_pool" not in names) == stays
    np.testing.assert_array_equal(on_graph(mod, target=HOST)({"x": image})[0], y.value)


def test_scales_that_vary_along_the_depth_fall_back_to_floats():
    data, weight, sizes = seeded(4, 9), seeded(9, 5, dtype="int8"), np.abs(seeded(9))
    x = Quantized(relay.var("x", shape=data.shape), data, "uint8", 2**-5, 128)
    real = dequantize_op(const(weight), const(sizes), const(np.zeros(9, "int8")))
    mod, _ = optimized(relay_ops.matmul(x.expr, real))
    right = x.value @ (weight * sizes[:, None])
    np.testing.assert_allclose(on_graph(mod, target=HOST)({"x": data})[0], right, 1e-5, 1e-4)


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        ("llvm -mcpu=cascadelake", "vpdpbusd"),
        ("llvm -mcpu=alderlake", "vpdpbusd"),
        ("llvm -mcpu=haswell", "vpmaddwd"),
        ("llvm -mtriple=aarch64-linux-gnu -mattr=+dotprod", "sdot"),
    ],
)
def test_the_targets_instruction_is_used(target, instruction):
    x, zeros = relay.var("x", shape=(12, 64), dtype="uint8"), (const(1, "uint8"), const(0, "int8"))
    mod, _ = optimized(integer_matmul_op(x, const(seeded(64, 64, dtype="int8")), *zeros), target)
    with tvm.transform.PassContext(opt_level=3):
        assembly = relay.build(mod, target).lib.get_source("asm")
    assert instruction in assembly
    assert "pmaddubsw" not in assembly
