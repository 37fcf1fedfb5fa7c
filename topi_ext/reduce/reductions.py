"""How values are combined in a window or a sequence, for every dtype and vector width.

A kernel calls `enter` on what it loads, `combine` on the results, and `leave` on the total. The
same objects serve the TE computes (one lane, no registers) and all schedules.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from tvm import te

from ..compat import Expr, llvm_intrinsic, tir
from ..scalar import Int, Keep, known, maximum
from ..vectors import (
    bit_mask,
    bitcast,
    bits_of,
    constant,
    convert,
    element_of,
    fold_lanes,
    is_float,
    lanes_of,
    like,
    vector_type,
)

_MANTISSA_BITS = {"float16": 10, "bfloat16": 7, "float32": 23, "float64": 52}


def working_type(dtype: str) -> str:
    """The type that arithmetic on `dtype` is done in: at least float32 for floats."""
    return "float32" if dtype in ("float16", "bfloat16") else dtype


def lowest(dtype: str) -> float:
    """The lowest finite value of `dtype`."""
    return float(ml_dtypes.finfo(dtype).min) if is_float(dtype) else int(np.iinfo(dtype).min)


def nan_mask(values: Sequence[Expr]) -> Expr:
    """A `bit_mask` of the lanes where any of `values` is NaN. One compare serves two of them."""
    nans = [tir.isnan(value) for value in values]
    pairs = [functools.reduce(tir.Or, nans[i : i + 2]) for i in range(0, len(nans), 2)]
    return bit_mask(functools.reduce(tir.Or, pairs), element_of(values[0]))


@dataclass(frozen=True)
class Reduction:
    """A way to reduce elements of type `source`."""

    source: str
    #: Whether seeing an element twice changes nothing. If not, `identity` is all zero bits.
    idempotent = False
    #: Whether `enter` needs to know where its elements lie.
    positional = False
    #: Whether `leave` needs a `scale`.
    counts = False

    @property
    def dtype(self) -> str:
        """The type of partial results."""
        return self.source

    def identity(self, lanes: int = 1) -> Expr:
        """The partial result of no elements."""
        return constant(0, self.dtype, lanes)

    def enter(self, keep: Keep, value: Expr, position: Expr = None) -> Expr:
        """The partial result of one element."""
        return convert(value, self.dtype)

    def combine(self, parts: Sequence[Expr]) -> Expr:
        """The partial result of several partial results, each of which is cheap to use."""
        return functools.reduce(tir.Add, parts)

    def fold(self, keep: Keep, total: Expr, lanes: int = 1) -> Expr:
        """Combine the lanes of a partial result until `lanes` are left."""
        return fold_lanes(keep, total, lambda *pair: self.combine(pair), lanes)

    def scale(self, count: Int, lanes: int) -> Expr:
        """What `leave` needs to know about a count: an int, or an int32 in each lane."""

    def leave(self, keep: Keep, total: Expr, scale: Expr = None) -> Expr:
        """The final result."""
        return convert(total, self.source)


@dataclass(frozen=True)
class Max(Reduction):
    """The maximum, or with `flip` the minimum. NaN wins.

    `method` says how floats are compared:

    - ``select``: compare and select; any target can do it.
    - ``mask``: x86's max, which drops NaN, with NaN ORed back in once per pair of operands.
    - ``native``: an instruction that keeps NaN, as ARM has.
    """

    method: str = "select"
    flip: bool = False
    idempotent = True

    @property
    def dtype(self) -> str:
        return self.source if self.method == "native" else working_type(self.source)

    def identity(self, lanes: int = 1) -> Expr:
        if is_float(self.source):
            return constant(np.inf if self.flip else -np.inf, self.dtype, lanes)
        limits = np.iinfo(self.source)
        return constant(int(limits.max if self.flip else limits.min), self.dtype, lanes)

    def combine(self, parts: Sequence[Expr]) -> Expr:
        pick = tir.Min if self.flip else tir.Max
        if len(parts) == 1 or not is_float(self.source):
            return functools.reduce(pick, parts)
        if self.method == "native":
            dtype = vector_type(self.dtype, lanes_of(parts[0]))
            name = "llvm.minimum" if self.flip else "llvm.maximum"
            return functools.reduce(lambda a, b: llvm_intrinsic(dtype, name, a, b), parts)
        if self.method == "select":
            beats = tir.LT if self.flip else tir.GT
            best = parts[0]
            for part in parts[1:]:  # `best` appears twice, so callers pass few parts
                best = tir.Select(tir.Or(beats(part, best), tir.isnan(part)), part, best)
            return best
        mask = nan_mask(parts[:-1])  # the chain keeps a NaN in its last operand
        best = bitcast(functools.reduce(pick, parts), element_of(mask))
        return bitcast(best | mask, self.dtype)


@dataclass(frozen=True)
class OrderedMax(Reduction):
    """The maximum of floats, taken on integers that sort the same way, with NaN on top.

    Mapping costs four instructions each way, after which a comparison is one, and 16-bit floats
    need no conversion.
    """

    idempotent = True

    @property
    def dtype(self) -> str:
        return f"int{bits_of(self.source)}"

    def identity(self, lanes: int = 1) -> Expr:
        return constant(int(np.iinfo(self.dtype).min), self.dtype, lanes)

    def enter(self, keep: Keep, value: Expr, position: Expr = None) -> Expr:
        # Negative NaNs sort below -inf; the subtraction wraps exactly those around to the top.
        return self._shifted(self._mirrored(keep(bitcast(value, self.dtype))), tir.Sub)

    def combine(self, parts: Sequence[Expr]) -> Expr:
        return functools.reduce(tir.Max, parts)

    def leave(self, keep: Keep, total: Expr, scale: Expr = None) -> Expr:
        return bitcast(self._mirrored(keep(self._shifted(total, tir.Add))), self.source)

    def _mirrored(self, bits: Expr) -> Expr:
        """Reverse the order of the negative values. It is its own inverse."""
        sign = bits >> like(bits, bits_of(self.source) - 1)
        return bits ^ (sign & like(bits, int(np.iinfo(self.dtype).max)))

    def _shifted(self, bits: Expr, operation: Callable[[Expr, Expr], Expr]) -> Expr:
        unsigned = bitcast(bits, f"u{self.dtype}")  # only unsigned arithmetic may wrap
        nans = like(unsigned, 2 ** _MANTISSA_BITS[self.source] - 1)
        return bitcast(operation(unsigned, nans), self.dtype)


@dataclass(frozen=True)
class ArgMax(Reduction):
    """The position of the first maximum, for types of at most 32 bits; -1 for no elements.

    A partial result is the value's rank above the complement of its position, so that a plain
    integer maximum finds both.
    """

    idempotent = True
    positional = True

    @property
    def dtype(self) -> str:
        return "int64"

    def identity(self, lanes: int = 1) -> Expr:
        return constant(-(2**63), "int64", lanes)

    def enter(self, keep: Keep, value: Expr, position: Expr = None) -> Expr:
        if is_float(self.source):
            # Sign and magnitude become two's complement: both zeros tie, and so do all NaNs.
            bits = keep(bitcast(convert(value, "float32"), "int32"))
            size = keep(bits & like(bits, 2**31 - 1))
            signed = tir.Select(bits < like(bits, 0), like(bits, 0) - size, size)
            value = tir.Select(size > like(bits, 0x7F800000), like(bits, 2**31 - 1), signed)
        elif self.source == "uint32":
            value = bitcast(value ^ like(value, 2**31), "int32")
        rank = convert(value, "int64")
        return (rank << like(rank, 32)) | (like(rank, 2**32 - 1) - convert(position, "int64"))

    def combine(self, parts: Sequence[Expr]) -> Expr:
        return functools.reduce(tir.Max, parts)

    def leave(self, keep: Keep, total: Expr, scale: Expr = None) -> Expr:
        return convert(convert(~total, "int32"), "int64")


@dataclass(frozen=True)
class Sum(Reduction):
    """The sum of at most `most` elements, in a type where it does not overflow."""

    most: int = 2**31

    @property
    def dtype(self) -> str:
        if is_float(self.source):
            return working_type(self.source)
        largest = self.most << (bits_of(self.source) - self.source.startswith("int"))
        return next((f"int{bits}" for bits in (16, 32) if largest < 2 ** (bits - 1)), "int64")


@dataclass(frozen=True)
class Mean(Sum):
    """The sum divided by a count, or with `root` by its square root. Integers round toward zero."""

    root: bool = False
    counts = True

    def scale(self, count: Int, lanes: int) -> Expr:
        count = maximum(count, 1) if known(count) else tir.Max(count, like(count, 1))
        if is_float(self.source):
            if known(count):
                return constant(count ** (-0.5 if self.root else -1), self.dtype, lanes)
            count = convert(count, self.dtype)
            return tir.Div(like(count, 1), tir.sqrt(count) if self.root else count)
        if known(count):  # compilers multiply instead
            return constant(count, self.dtype if count <= self.most else "int64", lanes)
        # No CPU divides integer vectors. A reciprocal that errs upward, by less than one part in
        # the largest sum, gives a product that truncates to the exact quotient.
        for dtype, bits in (("float32", 20), ("float64", 48)):
            if self.most << bits_of(self.source) < 2**bits:
                return tir.Div(
                    constant(1 + 2.0 ** -(bits + 1), dtype, lanes), convert(count, dtype)
                )
        return convert(count, "int64")

    def leave(self, keep: Keep, total: Expr, scale: Expr = None) -> Expr:
        total = convert(total, element_of(scale))
        if not is_float(element_of(scale)):
            return convert(tir.Div(total, scale), self.source)
        whole = "int32" if bits_of(self.source) < 32 else "int64"
        mean = total * scale
        return convert(mean if is_float(self.source) else convert(mean, whole), self.source)


@dataclass(frozen=True)
class Norm(Sum):
    """The Lp norm."""

    p: float = 2.0

    def enter(self, keep: Keep, value: Expr, position: Expr = None) -> Expr:
        value = convert(value, self.dtype)
        if self.p not in (1, 2, 3, 4):
            return tir.power(tir.abs(value), like(value, self.p))
        size = keep(tir.abs(value) if self.p % 2 else value)
        return functools.reduce(tir.Mul, [size] * int(self.p))

    def leave(self, keep: Keep, total: Expr, scale: Expr = None) -> Expr:
        if self.p != 1:
            total = tir.sqrt(total) if self.p == 2 else tir.power(total, like(total, 1 / self.p))
        return convert(total, self.source)


def reducer(reduction: Reduction) -> Callable[..., Expr]:
    """`reduction` as a TE reducer."""

    def combine(a: Expr, b: Expr) -> Expr:
        both = reduction.combine([a, b])
        if isinstance(both, tir.Select):  # auto_scheduler takes that for an argmax, and crashes
            return tir.if_then_else(both.condition, both.true_value, both.false_value)
        return both

    return te.comm_reducer(combine, lambda _: reduction.identity())
