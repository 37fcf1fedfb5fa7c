"""Partial results of a reduction in the registers of one GPU thread."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..builder.nest import Variable
from ..compat import Expr, tir
from ..scalar import Bool, Int, known, maximum
from ..targets.grid import Grid
from ..vectors import convert, is_float
from .reductions import Max, Mean, Reduction

#: One partial result per lane.
Lanes = Sequence[Expr]

# No CUDA function gives the instruction that keeps NaN; a compare and select takes three.
_EXTREMUM = """
template <class T>
__device__ __forceinline__ T tvm_ext_{name}(T a, T b) {{ return b {beats} a || b != b ? b : a; }}
#if defined(__CUDACC__) && __CUDA_ARCH__ >= 800
__device__ __forceinline__ float tvm_ext_{name}(float a, float b) {{
  asm("{name}.NaN.f32 %0, %1, %2;" : "=f"(a) : "f"(a), "f"(b));
  return a;
}}
#endif
"""


@dataclass(frozen=True)
class _NativeMax(Max):
    """The maximum or minimum of floats, by a function that `define` defines."""

    @property
    def name(self) -> str:
        return "min" if self.flip else "max"

    def define(self, grid: Grid) -> None:
        source = _EXTREMUM.format(name=self.name, beats="<" if self.flip else ">")
        grid.define(f"tvm_ext_{self.name}", source)

    def combine(self, parts: Sequence[Expr]) -> Expr:
        best = parts[0]
        for part in parts[1:]:
            best = tir.call_pure_extern(self.dtype, f"tvm_ext_{self.name}", best, part)
        return best


@dataclass(frozen=True)
class _QuickMean(Mean):
    """Takes the reciprocal of a count, which is quicker than a division."""

    def scale(self, count: Int, lanes: int) -> Expr:
        if known(count):
            return super().scale(count, lanes)
        size = convert(maximum(count, 1), "float32")
        return tir.call_pure_extern("float32", "__frcp_rn", size)


def refine(reduction: Reduction) -> Reduction:
    """The quickest form of `reduction` in CUDA."""
    if isinstance(reduction, Max) and is_float(reduction.source):
        return _NativeMax(reduction.source, flip=reduction.flip)
    if isinstance(reduction, Mean) and reduction.dtype == "float32" and not reduction.root:
        return _QuickMean(reduction.source)
    return reduction


class Totals:
    """`reduction`, applied lane by lane in the kernel that `grid` is building."""

    def __init__(self, grid: Grid, reduction: Reduction) -> None:
        self.grid, self.reduction = grid, reduction
        if isinstance(reduction, _NativeMax):
            reduction.define(grid)

    def combine(self, vectors: Sequence[Lanes]) -> Lanes:
        """The partial results of several vectors of them."""
        columns = zip(*vectors, strict=True)
        if len(vectors) == 1:
            return vectors[0]
        return [self.grid.keep(self.reduction.combine(parts)) for parts in columns]

    def masked(self, condition: Bool, vector: Lanes) -> Lanes:
        """`vector` if `condition` holds, else the partial results of nothing."""
        return self.grid.choose(condition, vector, self.reduction.identity())

    def start(self, lanes: int) -> list[Variable]:
        """Running totals of nothing."""
        return [self.grid.variable(self.reduction.identity()) for _ in range(lanes)]

    def add(self, running: Sequence[Variable], *vectors: Lanes) -> None:
        """Take `vectors` into running totals."""
        for total, *parts in zip(running, *vectors, strict=True):
            total.set(self.reduction.combine([total.value, *parts]))

    def over(self, start: Int, stop: Int, lanes: int, read: Callable[[Int], Lanes]) -> Lanes:
        """The total of `read(i)` over [start, stop), as a loop, which nvcc unrolls."""
        running = self.start(lanes)
        for index in self.grid.range(self.grid.index(start), self.grid.index(stop)):
            self.add(running, read(index))
        return [total.value for total in running]
