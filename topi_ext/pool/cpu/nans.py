"""Keeping NaN on x86 at no cost per element.

x86's max drops NaN, and one that keeps it takes three instructions. But whenever the plain one
meets a NaN, it raises the *invalid* flag in the status register. So a kernel takes the plain max,
each thread looks at its flag now and then, and if any finds it up, the work is done again.
Meanwhile the trap is masked, and afterwards the caller finds the flag and the mask as they were.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ... import compat
from ...builder.nest import Array, Nest
from ...compat import Expr
from ...reduce.reductions import Max, Reduction
from ...scalar import Int, estimate, minimum, product, quotient
from ...targets.cpu import Cpu
from ...vectors import bitcast, constant, fitting_lanes, lanes_of, like, shuffle, splat, vector_type
from ..plan import Plan

#: On fewer elements, the time saved is not worth compiling a second kernel.
_LEAST_ELEMENTS = 16 * 1024
#: Most numbers of threads divide it. It doubles each time the tasks are four times as many.
_LEAST_GROUPS = 12
#: By lanes. They are named because a compiler may turn a generic max into code that raises no flag.
_INSTRUCTIONS = {4: "sse.max.ps", 8: "avx.max.ps.256", 16: "avx512.max.ps.512"}
#: The bits of the flag and of its trap's mask, and the operand that makes AVX-512 raise it.
_INVALID, _MASKED, _WITH_EXCEPTIONS = 1, 128, 4


def can_watch(plan: Plan, cpu: Cpu) -> bool:
    """Whether `attempts` suit `plan`."""
    elements = product(estimate(extent, 1) for extent in plan.data.shape)
    return cpu.has_sse and plan.reduction == Max("float32") and elements >= _LEAST_ELEMENTS


def attempts(nest: Nest, cpu: Cpu) -> Iterator[Cpu]:
    """Yields a CPU that takes the plain max; then `cpu`, for code that runs if that met a NaN.

    The first attempt must do all its work inside `Cpu.share`.
    """
    spoilt = nest.allocate(1, "int32", "global", "spoilt")
    nest.store(spoilt, 0, _flag_works(nest) ^ _INVALID)
    yield _Watching(**vars(cpu), spoilt=spoilt)
    for _ in nest.when(spoilt.load(0) > 0):
        yield cpu


def _flag_works(nest: Nest) -> Expr:
    """`_INVALID` if a NaN raises the flag, and 0 under an emulator that keeps no flags."""
    watch = _Watch(nest)
    # The upper half of the status is zero. So this is a NaN, but not one that LLVM can fold,
    # or make before the trap is masked.
    nan = splat(bitcast(~watch.read(), "float32"), 4)
    result = shuffle([_plain_max(nan, like(nan, 0), 4)], [0])
    nest.store(watch.slot, 0, bitcast(result, "int32"))  # which makes the next read wait for it
    return watch.end()


class _Watch:
    """Lowers this thread's flag, and masks its trap."""

    def __init__(self, nest: Nest) -> None:
        self.nest, self.slot = nest, nest.allocate(1, "int32", "global", "status")
        self.before = self.read()
        self._toggle(self.before, (self.before ^ _MASKED) & (_INVALID | _MASKED))

    def end(self) -> Expr:
        """Put both back as they were found. Gives `_INVALID` if the flag had gone up, else 0."""
        after = self.read()
        self._toggle(after, (after ^ self.before) & (_INVALID | _MASKED))
        return after & _INVALID

    def read(self) -> Expr:
        """The status register."""
        self.nest.emit(compat.llvm_effect("llvm.x86.sse.stmxcsr", self.slot.load(0)))
        return self.nest.keep(self.slot.load(0))

    def _toggle(self, status: Expr, bits: Expr) -> None:
        for _ in self.nest.when(bits > 0):
            self.nest.store(self.slot, 0, status ^ bits)
            self.nest.emit(compat.llvm_effect("llvm.x86.sse.ldmxcsr", self.slot.load(0)))


@dataclass(frozen=True, kw_only=True)
class _Watching(Cpu):
    """Takes the plain max, and sets `spoilt` if a thread meets a NaN."""

    spoilt: Array

    def refine(self, reduction: Reduction, reused: bool = False) -> Reduction:
        return _PlainMax("float32", "mask", native=self.lanes("float32"))

    def tasks(self, nest: Nest, count: Int) -> Iterator[Int]:
        # Reading the flag drains the pipeline, so tasks are watched in groups. A launch point would
        # make that one per thread, but fails to compile once AOT has made its loop serial.
        times = fitting_lanes(8, math.isqrt(estimate(count, 64) // 16))
        groups = minimum(count, _LEAST_GROUPS * times)
        for group in super().tasks(nest, groups):
            watch = _Watch(nest)
            yield from nest.range(
                *(nest.keep(quotient(i * count, groups)) for i in (group, group + 1))
            )
            for _ in nest.when(watch.end() > 0):
                nest.store(self.spoilt, 0, constant(1, "int32"))


@dataclass(frozen=True)
class _PlainMax(Max):
    """Raises the flag for any NaN that it drops. A register has `native` lanes."""

    native: int = 4

    def combine(self, parts: Sequence[Expr]) -> Expr:
        return functools.reduce(lambda a, b: _plain_max(a, b, self.native), parts)


def _plain_max(a: Expr, b: Expr, native: int) -> Expr:
    lanes = lanes_of(a)
    if lanes > native:
        halves = range(lanes // 2), range(lanes // 2, lanes)
        parts = [_plain_max(shuffle([a], half), shuffle([b], half), native) for half in halves]
        return shuffle(parts, range(lanes))
    if lanes < (least := min(_INSTRUCTIONS)):
        a, b = (shuffle([each] * (least // lanes), range(least)) for each in (a, b))
        return shuffle([_plain_max(a, b, native)], range(lanes))
    options = [constant(_WITH_EXCEPTIONS, "int32")] if lanes == 16 else []
    name = f"llvm.x86.{_INSTRUCTIONS[lanes]}"
    return compat.llvm_intrinsic(vector_type("float32", lanes), name, a, b, *options)
