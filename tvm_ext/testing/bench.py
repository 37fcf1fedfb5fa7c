"""Builds many kernels as one module, and runs each on arrays that the caller has prepared."""

import contextlib
import functools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tvm
from tvm.driver import _ffi_api as driver
from tvm.target import Target

from topi_ext.compat import PrimFunc

from ..toolchain import cross
from ..toolchain.compiler import ToolchainError, architecture
from . import guards
from .cuda_emulator import emulated_cuda
from .qemu import Emulator

__all__ = ["Bench", "Kernel", "open_bench"]

#: Runs on inputs and on the first contents of its outputs, and returns the outputs.
Kernel = Callable[[Sequence[np.ndarray], Sequence[np.ndarray]], list[np.ndarray]]


def _jit(module: Any) -> Any:
    return module


def _linked(module: Any) -> Any:
    """`module` as a library. TVM's JIT ignores `opt-level`, and takes minutes over many guards."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernels.so")
        try:
            cross.export_library(module, path, "llvm")
        except ToolchainError:  # opcheck needs no compiler
            return module
        return tvm.runtime.load_module(str(path))


class _Batch:
    """Lowered functions for one target. They are compiled together when the first is needed."""

    def __init__(self, target: Target, device: Any, load: Callable[[Any], Any]) -> None:
        self.target, self.device, self._load = target, device, load
        self._functions: dict[str, PrimFunc] = {}

    def add(self, function: PrimFunc, prepare: Callable[[PrimFunc], PrimFunc]) -> Kernel:
        function = function.without_attr("hash").with_attr("global_symbol", "")
        name = f"kernel_{tvm.ir.structural_hash(function, map_free_vars=True) % 2**64:x}"
        if name not in self._functions:
            self._functions[name] = prepare(function).with_attr("global_symbol", name)
        return functools.partial(self._run, name)

    @functools.cached_property
    def _module(self) -> Any:
        with contextlib.suppress(Exception):  # each kernel is then built, and blamed, on its own
            return self._build(list(self._functions))

    def _build(self, names: Sequence[str]) -> Any:
        module = tvm.IRModule({name: self._functions[name] for name in names})
        # As Relay does; `tvm.build` would lower the functions a second time.
        return self._load(driver.tir_to_runtime({self.target: module}, self.target.host))

    def _run(
        self, name: str, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        module = self._build([name]) if self._module is None else self._module
        arrays = [self._upload(each) for each in [*inputs, *outputs]]
        module[name](*arrays)
        results = zip(arrays[len(inputs) :], outputs, strict=True)
        return [array.numpy().view(like.dtype) for array, like in results]

    def _upload(self, values: np.ndarray) -> tvm.nd.NDArray:
        array = tvm.nd.empty(values.shape, values.dtype.name, self.device)
        return array.copyfrom(values.view("uint16") if array.dtype == "bfloat16" else values)


class Bench:
    """A place to run kernels for one target. Add them all before running any."""

    def __init__(self, target: Target, cpu: Any, load: Callable[[Any], Any] | None = None) -> None:
        self.on_gpu = target.kind.name == "cuda"
        host = (target.host or Target("llvm")) if self.on_gpu else target
        # Unoptimized code compiles several times faster, and makes the same accesses.
        quick = Target({**host.export(), "opt-level": 0})
        self.target = Target(target, quick if self.on_gpu else host)
        self._real = _Batch(self.target, tvm.cuda(0) if self.on_gpu else cpu, load or _jit)
        self._quick = _Batch(Target(quick, quick), cpu, load or _linked)

    def real(self, function: PrimFunc) -> Kernel:
        """A kernel as users get it."""
        return self._real.add(function, lambda same: same)

    def guarded(self, function: PrimFunc, inputs: Sequence[str], outputs: Sequence[str]) -> Kernel:
        """A kernel that raises instead of going out of bounds."""
        if self.on_gpu:  # the emulator checks every access
            return self.real(function)
        return self.guarded_on_host(function, inputs, outputs)

    def guarded_on_host(
        self, function: PrimFunc, inputs: Sequence[str], outputs: Sequence[str]
    ) -> Kernel:
        """`guarded`, for a shape function."""
        return self._quick.add(function, lambda each: guards.guarded(each, inputs, outputs))


@contextlib.contextmanager
def open_bench(target: Any) -> Iterator[Bench]:
    """A bench on this CPU, under qemu for another architecture, or on the CUDA emulator."""
    target = Target(target)
    if target.kind.name not in ("llvm", "cuda"):
        raise ValueError(f"opcheck runs llvm and cuda targets, not {target.kind.name}")
    native = tvm.target.codegen.llvm_get_system_triple()
    if target.kind.name == "cuda":
        with emulated_cuda():
            yield Bench(target, tvm.cpu())
    elif architecture(cross.triple_of(target) or native) != architecture(native):
        with Emulator(target) as emulator:
            yield Bench(target, emulator.device, emulator.load)
    else:
        yield Bench(target, tvm.cpu())
