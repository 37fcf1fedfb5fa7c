"""What the CPU schedules read from a target. x86 and ARM differ in nothing else."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tvm.target.codegen import llvm_get_system_triple, target_has_features

from .. import compat
from ..builder import loops
from ..builder.checks import DataCheck
from ..builder.nest import Array, Nest
from ..builder.views import Output, View
from ..compat import Target, Tensor, target_option
from ..reduce.reductions import Max, OrderedMax, Reduction
from ..scalar import (
    Int,
    as_expr,
    ceil_div,
    estimate,
    known,
    maximum,
    minimum,
    negate,
    product,
    select,
    unravel,
)
from ..vectors import bits_of, constant, convert, is_float
from . import cores

LINE_BYTES = 64
#: A tensor of this size is not in the core's own caches, and a stream through it is led this far.
_LARGE_BYTES, _LEAD_BYTES = 2**20, 2048
#: Below this much traffic, waking other threads costs more than it saves.
_PARALLEL_BYTES = 96 * 1024
#: The least traffic of one task, so that setting up its scratch memory does not show.
_TASK_BYTES = 32 * 1024
#: Below this many cycles of work, the same.
_PARALLEL_CYCLES = 12_000


@dataclass(frozen=True)
class Cpu:
    """A CPU: its architecture (x86, aarch64, arm or other) and its vector unit."""

    arch: str
    vector_bytes: int
    #: AVX has 256-bit floats but 128-bit integers; AVX-512F lacks 512-bit bytes and words.
    narrow_vector_bytes: int
    registers: int
    native_float16: bool = False
    index_type: str = "int64"
    has_sse: bool = False
    core: cores.Core = cores.OTHER
    #: The dtype of the bytes that one instruction multiplies by int8 and sums in fours, if any.
    dot_bytes: str = ""
    #: Whether one instruction makes a vector of float32 from float16.
    widens_float16: bool = False
    #: Whether one instruction multiplies two rows of eight bytes by two columns: ARM's i8mm.
    has_byte_matrices: bool = False
    #: Whether one instruction multiplies pairs of bfloat16, and that is quicker than float32.
    dot_bfloat16: bool = False
    is_host = True

    @classmethod
    @functools.lru_cache(16)
    def of(cls, target: Target) -> "Cpu":
        """The CPU that an ``llvm`` target describes."""

        def has(feature: str) -> bool:
            return bool(target_has_features(feature, target))

        arch, name = architecture(target), str(target_option(target, "mcpu"))
        if arch == "x86":
            width = 64 if has("avx512f") else 32 if has("avx") else 16
            narrow = 64 if has("avx512bw") else 32 if has("avx2") else 16
            core = cores.family_of(name, cores.OTHER_AVX512 if width == 64 else cores.OTHER_X86)
            registers = 32 if width == 64 else 16
            dot = "uint8" * (
                has("avx512vnni") and has("avx512vl") if width == 64 else has("avxvnni")
            )
            return cls(
                *(arch, width, narrow, registers),
                has_sse=has("sse2"),
                core=core,
                dot_bfloat16=has("avx512bf16") and core.gains_by_bfloat16,
                dot_bytes=dot,
                widens_float16=has("f16c"),
            )
        if arch == "aarch64":
            core = cores.family_of(name, cores.OTHER)
            return cls(
                arch,
                16,
                16,
                32,
                has("fullfp16"),
                core=core,
                dot_bfloat16=has("bf16") and core.gains_by_bfloat16,
                dot_bytes="int8" * has("dotprod"),
                widens_float16=True,
                has_byte_matrices=has("i8mm"),
            )
        return cls(arch, 16, 16, 16)

    @property
    def cache_bytes(self) -> int:
        """The size of the largest cache that a core has to itself."""
        return self.core.cache_kib * 1024

    def lanes(self, dtype: str) -> int:
        """How many elements of `dtype` fill a vector register."""
        bits = bits_of(dtype)
        return (self.vector_bytes if bits >= 32 else self.narrow_vector_bytes) * 8 // bits

    def refine(self, reduction: Reduction, reused: bool = False) -> Reduction:
        """The quickest form of `reduction`. `reused` says that elements are compared often."""
        source = reduction.source
        if not isinstance(reduction, Max) or not is_float(source):
            return reduction
        native = {
            "aarch64": ("float32", "float64", *["float16"] * self.native_float16),
            "arm": ("float32",),
        }
        if source in native.get(self.arch, ()):
            return Max(source, "native", reduction.flip)
        if not reduction.flip and (bits_of(source) == 16 or (reused and source == "float32")):
            return OrderedMax(source)
        return Max(source, "mask", reduction.flip)

    def prefetch(self, nest: Nest, view: View | Array, position: Int, level: int = 1) -> None:
        """Start loading the cache line of `position`, which may lie outside `view`."""
        # TVM's bfloat16 passes fail on the address of an element.
        if self.arch != "other" and view.dtype != "bfloat16":
            nest.emit(compat.prefetch(view.load(position), level))

    def rolled(self, nest: Nest, count: Int) -> Iterator[Int]:
        """A loop that LLVM does not unroll on x86, because it cannot count its steps."""
        if self.arch != "x86":
            yield from nest.range(count)
            return
        hidden = compat.llvm_intrinsic("float32", "llvm.arithmetic.fence", constant(0.5, "float32"))
        zero, step = nest.keep(convert(hidden, "int64")), nest.variable(constant(0, "int64"))
        for _ in nest.repeat_while((step.value | zero) < count):
            yield step.value
            step.set(step.value + 1)

    def streams(self, view: View, least_bytes: int = _LARGE_BYTES) -> bool:
        """Whether prefetching pays on `view`.

        x86's own prefetchers stop at each page. ARM's skip lines that are written whole.
        """
        size = estimate(product(view.shape), _LARGE_BYTES) * bits_of(view.dtype) // 8
        return self.arch == "x86" and size >= least_bytes

    def lead(self, nest: Nest, view: View, position: Int, ahead: int = 0) -> None:
        """Prefetch at least `ahead` elements ahead of a walk through `view`, where that pays."""
        if self.streams(view) and not self.core.follows_walks:
            self.prefetch(nest, view, position + max(ahead, _LEAD_BYTES * 8 // bits_of(view.dtype)))

    def share(
        self, nest: Nest, count: Int, bytes_each: Int, setup: int = 1
    ) -> Iterator[tuple[Int, Int]]:
        """Divide [0, count) among threads; yields the range of one task.

        Tasks that cost more to `setup` are made as many times longer.
        """
        each = max(estimate(bytes_each, _TASK_BYTES // 8), 1)
        if known(count, bytes_each) and count * each < _PARALLEL_BYTES:
            yield from ((0, count) for _ in self.tasks(nest, 1))
            return
        grain = min(ceil_div(_TASK_BYTES * setup, each), ceil_div(estimate(count, 2**31), 2))
        whole = grain == 1 or (known(count) and count % grain == 0)
        for task in self.tasks(nest, ceil_div(count, grain)):
            yield task * grain, (task + 1) * grain if whole else minimum((task + 1) * grain, count)

    def spread(self, nest: Nest, cycles: Int) -> Iterator[tuple[Int, Int]]:
        """One task for each thread, if about `cycles` of work are worth it; yields (task, tasks).

        Unlike `share`, it leaves the division to the kernel, which may then set up only once.
        """
        if known(cycles) and cycles < _PARALLEL_CYCLES:
            yield 0, 1
            return
        threads = as_expr(nest.keep(compat.thread_count()))
        count = nest.keep(select(cycles < _PARALLEL_CYCLES, 1, threads))
        for task in self.tasks(nest, count):
            yield task, nest.keep(count)

    def tasks(self, nest: Nest, count: Int) -> Iterator[Int]:
        """A loop whose steps the threads share. A single one runs on the calling thread."""
        return nest.range(count, kind="PARALLEL")

    def verify(self, nest: Nest, checks: Sequence[DataCheck]) -> None:
        """Raise at run time if a check fails. The loops have no exit, so LLVM vectorizes them."""
        for check in checks:
            failures = nest.variable(constant(0, "int64"))
            for index in nest.range(check.count):
                failures.set(failures.value | as_expr(as_expr(negate(check.holds(index)), "bool")))
            nest.require(failures.value < 1, check.message)

    def fill(
        self, nest: Nest, output: Output, tensor: Tensor, views: Mapping[Tensor, View]
    ) -> None:
        """The default schedule: threads share the rows, and LLVM vectorizes along each."""
        *rows, width = output.shape or (1,)
        piece = minimum(width, _TASK_BYTES // 8)
        pieces = ceil_div(width, maximum(piece, 1))
        for begin, end in self.share(nest, product([*rows, pieces]), piece * 8):
            for item in nest.range(begin, end):
                row, part = unravel(item, [product(rows), pieces])
                indices = [nest.keep(index) for index in unravel(row, rows)]
                for column in nest.range(part * piece, minimum((part + 1) * piece, width)):
                    at = [*indices, column][: len(output.shape)]
                    output.store(row * width + column, loops.evaluate(nest, tensor, at, views))


def architecture(target: Target) -> str:
    """x86, aarch64, arm or other."""
    if target.kind.name != "llvm":
        return "other"
    triple = str(target_option(target, "mtriple") or llvm_get_system_triple())
    prefixes = {"x86": "x86", "i686": "x86", "aarch64": "aarch64", "arm64": "aarch64", "arm": "arm"}
    return next((arch for prefix, arch in prefixes.items() if triple.startswith(prefix)), "other")
