"""On x86, a large float32 maximum learns of NaN from the status register. None may slip through."""

import contextlib
import ctypes
import ctypes.util
import re

import numpy as np
import pytest
import torch
import tvm
from tvm import relay
from tvm.contrib.graph_executor import GraphModule
from tvm.target.codegen import llvm_get_system_cpu

import relay_ops as ops
from topi_ext import compat
from topi_ext.pool.cpu import nans
from topi_ext.pool.cpu import schedules as pool
from tvm_ext.testing.samples import seeded

HOST = f"llvm -mcpu={llvm_get_system_cpu()}"
FE_INVALID = 1
#: By path: the shape as NCHW, whether channels go last, the kernel and the stride.
PATHS = {
    "direct": ((1, 9, 61, 67), False, 3, 2),
    "direct, one task": ((1, 1, 129, 129), False, 2, 2),
    "direct, blocks": ((1, 40, 30, 31), True, 3, 2),
    "direct, narrow rows": ((1, 3, 2000, 3), False, 3, 1),
    "direct, one column": ((1, 3, 2001, 3), False, 2, 2),
    "direct, folds": ((1, 20, 300, 3), False, 3, 3),
    "planes": ((1, 300, 9, 10), False, 5, 1),
    "lines of channels": ((1, 256, 9, 10), True, 5, 1),
    "staged, taps": ((1, 5, 70, 71), False, 11, 1),
    "staged, transposed": ((1, 5, 70, 71), False, 29, 3),
    "tiny planes": ((1, 5000, 2, 2), False, 2, 2),
    "whole": ((1, 250, 9, 9), False, 9, 9),
    "whole, odd pixels": ((80, 3, 9, 9), True, 9, 9),
}


def padding(path):
    shape, _, kernel, _ = PATHS[path]
    return kernel // 2 * (kernel < shape[-1])


def compiled(path, target=HOST):
    """A function of NCHW arrays."""
    shape, last, kernel, stride = PATHS[path]
    order = (0, 2, 3, 1) if last else (0, 1, 2, 3)
    x = relay.var("x", shape=[shape[axis] for axis in order])
    y = ops.max_pool(x, kernel, stride, padding(path), layout="NHWC" if last else "NCHW")
    module = GraphModule(relay.build(tvm.IRModule.from_expr(y), target)["default"](tvm.cpu()))

    def run(data, around=contextlib.nullcontext):
        module.set_input(x=data.transpose(order))
        with around():
            module.run()
        return module.get_output(0).numpy().transpose(np.argsort(order))

    return run


def expected(path, data):
    """PyTorch pools the NaNs apart from the numbers."""
    *_, kernel, stride = PATHS[path]
    parts = torch.from_numpy(np.float32([np.nan_to_num(data, neginf=-np.inf), np.isnan(data)]))
    numbers, spoilt = (torch.max_pool2d(part, kernel, stride, padding(path)) for part in parts)
    return np.where(spoilt.numpy() > 0, np.nan, numbers.numpy())


@contextlib.contextmanager
def flag_raised():
    """The caller's own arithmetic has raised the flag, and must find it so afterwards."""
    libm = ctypes.CDLL(ctypes.util.find_library("m"))
    infinity = float("inf")
    assert infinity - infinity != 0 and libm.fetestexcept(FE_INVALID)
    yield
    assert libm.fetestexcept(FE_INVALID)


@pytest.mark.parametrize(
    ("path", "target"), [*((path, HOST) for path in PATHS), ("direct", "llvm"), ("planes", "llvm")]
)
def test_a_lone_nan_is_kept_wherever_it_lies(path, target):
    run, clean = compiled(path, target), seeded(*PATHS[path][0])
    clean.flat[::97] = -np.inf
    np.testing.assert_array_equal(run(clean), expected(path, clean))
    width, size = clean.shape[-1], clean.size
    scattered = np.random.default_rng(0).integers(size, size=8)
    for at in [0, 1, width - 1, width, size - width, size - 1, *scattered]:
        data = clean.copy()
        data.flat[at] = np.nan
        np.testing.assert_array_equal(run(data), expected(path, data), err_msg=f"NaN at {at}")


@pytest.mark.parametrize("path", ["direct", "direct, one task"])
def test_only_a_nan_starts_the_second_attempt(path, monkeypatch):
    def marked(nest, cpu, plan, output, *knobs):
        emit(nest, cpu, plan, output, *knobs)
        if not isinstance(cpu, nans._Watching):
            output.store(0, tvm.tir.const(99, "float32"))

    emit = pool._emit
    monkeypatch.setattr(pool, "_emit", marked)
    run, clean = compiled(path), seeded(*PATHS[path][0])
    spoilt = clean.copy()
    spoilt.flat[-1] = np.nan
    for around in (contextlib.nullcontext, flag_raised):
        redone = [run(data, around).flat[0] == 99 for data in (clean, spoilt, clean)]
        assert redone == [False, True, False]


def test_a_caller_that_traps_invalid_operations_survives_and_still_traps():
    libm = ctypes.CDLL(ctypes.util.find_library("m"))

    @contextlib.contextmanager
    def trapping():
        libm.feenableexcept(FE_INVALID)
        yield
        status = (ctypes.c_uint32 * 8)()
        libm.fegetenv(status)
        libm.fedisableexcept(FE_INVALID)
        assert not status[7] & 128  # the mask, in glibc's copy of the SSE status

    for path in ("direct", "direct, one task"):
        data = seeded(*PATHS[path][0])
        np.testing.assert_array_equal(compiled(path)(data, trapping), expected(path, data))


def test_threads_do_not_share_their_copy_of_the_status():
    """A race is too rare to provoke, so look at where the copy lives: on the thread's stack."""
    y = ops.max_pool(relay.var("x", shape=PATHS["direct"][0]), 3, 2, 1)
    code = relay.build(tvm.IRModule.from_expr(y), HOST).get_lib().get_source("ll")
    watching = [each for each in code.split("\ndefine ") if "void @llvm.x86.sse.stmxcsr(" in each]
    assert len(watching) == 2  # the caller's check of the flag, and the threads
    for function in watching:
        for slot in re.findall(r"call void @llvm.x86.sse.stmxcsr\(.*?(%[\w.]+)\)", function):
            assert f"{slot} = alloca" in function


def test_the_aot_executor_which_makes_loops_serial(tmp_path):
    data = seeded(*PATHS["direct"][0])
    data.flat[-5] = np.nan
    mod = tvm.IRModule.from_expr(ops.max_pool(relay.var("x", shape=data.shape), 3, 2, 1))
    relay.build(mod, HOST, executor=relay.backend.Executor("aot")).export_library(tmp_path / "a.so")
    library = tvm.runtime.load_module(str(tmp_path / "a.so"))
    module = tvm.runtime.executor.AotModule(library["default"](tvm.cpu()))
    module.run(x=data)
    np.testing.assert_array_equal(module.get_output(0).numpy(), expected("direct", data))


def test_nan_is_kept_under_an_emulator_that_has_no_flags(monkeypatch):
    def constant_status(name, element):
        return tvm.tir.BufferStore(element.buffer, tvm.tir.const(0x1F80, "int32"), element.indices)

    monkeypatch.setattr(compat, "llvm_effect", constant_status)
    data = seeded(*PATHS["direct"][0])
    data.flat[::501] = np.nan
    np.testing.assert_array_equal(compiled("direct")(data), expected("direct", data))
