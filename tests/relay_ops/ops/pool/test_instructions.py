"""The CPU kernels use what their target offers, and do not grow with the window."""

import re

import pytest
import tvm
from tvm import relay

import relay_ops as ops
from tvm_ext.testing.qemu import AARCH64, ARMV7


def assembly(make, target, dtype="float32", shape=(1, 2, 8, 256)):
    mod = tvm.IRModule.from_expr(make(relay.var("x", shape=shape, dtype=dtype)))
    return relay.build(mod, target).get_lib().get_source("asm")


def stem(x):
    return ops.max_pool(x, 3, 2, 1)


def halve(x):
    return ops.avg_pool(x, 2, 2)


def mean(x):
    return ops.avg_pool(x, 2, 1)


@pytest.mark.parametrize(
    ("make", "target", "dtype", "instructions"),
    [
        (stem, "llvm", "float32", [r"\smaxps\s.*xmm"]),
        (stem, "llvm -mcpu=haswell", "float32", [r"vmaxps\s.*ymm"]),
        (stem, "llvm -mcpu=skylake-avx512", "float32", [r"vmaxps\s.*zmm"]),
        (stem, "llvm -mcpu=skylake-avx512", "int8", [r"vpmaxsb\s.*zmm"]),
        (stem, AARCH64, "float32", [r"fmax\s.*\.4s"]),
        (halve, AARCH64, "float32", [r"ld2\s.*\.4s"]),
        (lambda x: ops.slice(x, 0, None, 2, axes=3), AARCH64, "float32", [r"(ld2|uzp1)\s.*\.4s"]),
        (halve, f"{AARCH64} -device=arm_cpu", "float32", [r"ld2\s.*\.4s"]),
        (stem, f"{AARCH64},+v8.2a,+fullfp16", "float16", [r"fmax\s.*\.8h"]),
        (mean, AARCH64, "int8", [r"sadd[lw]2?\s.*\.8h"]),
        (stem, ARMV7, "float32", [r"vmax\.f32\s+q"]),
        (halve, ARMV7, "float32", [r"vld2\.32"]),
    ],
)
def test_instructions(make, target, dtype, instructions):
    code = assembly(make, target, dtype)
    assert [pattern for pattern in instructions if not re.search(pattern, code)] == []


@pytest.mark.parametrize("cpu", ["x86-64", "haswell", "skylake-avx512"])
def test_large_maxima_leave_nan_to_the_status_register(cpu):
    code = assembly(stem, f"llvm -mtriple=x86_64-linux-gnu -mcpu={cpu}", shape=(1, 2, 64, 256))
    assert "stmxcsr" in code and "{sae}" not in code


@pytest.mark.parametrize("dtype", ["int8", "float16"])
@pytest.mark.parametrize("width", [56, 112])
def test_narrow_types_are_not_moved_lane_by_lane(dtype, width):
    code = assembly(stem, "llvm -mcpu=haswell", dtype, (1, 2, 8, width))
    assert len(re.findall(r"vpinsr[bw]", code)) < len(re.findall(r"vpmaxs[bw]", code)) / 2


@pytest.mark.parametrize("cpu", ["haswell", "skylake-avx512"])
@pytest.mark.parametrize("step", [9, 13])
def test_bytes_far_apart_are_shuffled(cpu, step):
    target = f"llvm -mcpu={cpu}"
    code = assembly(lambda x: ops.slice(x, 0, None, step, axes=0), target, "int8", (9000,))
    assert "vpshufb" in code and not re.search("vpinsrb|vpextrb", code)


@pytest.mark.parametrize("pool", [ops.max_pool, ops.avg_pool])
def test_code_does_not_grow_with_the_window(pool):
    def size(kernel):
        code = assembly(lambda x: pool(x, kernel, 1, kernel // 2), "llvm", shape=(1, 2, 600, 600))
        return len(re.findall(r"^\t[a-z]", code, re.MULTILINE))

    assert size(512) < 1.3 * size(64)
