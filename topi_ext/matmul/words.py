"""Products of narrow numbers, which the tile takes in words of 32 bits.

A word is four bytes where the target has a dot product of bytes, and two int16 elsewhere. Both
are exact, which the byte product of plain AVX2 is not: it saturates. Two bfloat16 make a word too,
and are summed in float32.
"""

from collections.abc import Sequence

import numpy as np

from .. import compat
from ..builder.nest import Nest, Variable
from ..builder.polynomials import fma
from ..compat import Expr, tir
from ..scalar import Int, as_expr
from ..targets.cpu import Cpu
from ..vectors import (
    bitcast,
    bits_of,
    convert,
    element_of,
    lanes_of,
    like,
    shuffle,
    splat,
    vector_type,
)

_PAIRS = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}
#: The dtype that holds the bits of a bfloat16. TVM's own would be emulated.
BFLOAT16 = "uint16"
_BFLOAT16_DOTS = {
    "x86": "x86.avx512bf16.dpbf16ps.{bits}",
    "aarch64": "aarch64.neon.bfdot.v4f32.v8bf16",
}


def per_word(dtype: str) -> int:
    """How many elements of `dtype` a word has."""
    return 32 // bits_of(dtype)


def input_type(cpu: Cpu, weights: np.ndarray) -> str:
    """The dtype in which rows meet `weights`, which are less their zero point."""
    fit = weights.min() >= -128 and weights.max() <= 127
    return cpu.dot_bytes if fit and cpu.dot_bytes else "int16"


def weight_type(inputs: str) -> str:
    """The dtype of the weights that go with a dtype of the inputs."""
    return inputs.removeprefix("u")


def pack(runs: np.ndarray, inputs: str) -> np.ndarray:
    """Weights [runs, length, columns] as int32 [words, columns]. Zeros fill up each run."""
    size, columns = per_word(inputs), runs.shape[-1]
    filled = np.pad(runs.astype(weight_type(inputs)), [(0, 0), (0, -runs.shape[1] % size), (0, 0)])
    words = np.ascontiguousarray(filled.reshape(-1, size, columns).swapaxes(1, 2))
    return words.view("<i4")[..., 0]


def recast(value: Expr, element: str) -> Expr:
    """The bits of `value`, cut into lanes of another width."""
    lanes = lanes_of(value) * bits_of(element_of(value)) // bits_of(element)
    return tir.reinterpret(vector_type(element, lanes), value)


def dot(cpu: Cpu, inputs: str, x: Expr, weights: Expr, total: Expr) -> Expr:
    """`total`, plus in each lane the products of a word of `x` and a word of `weights`."""
    lanes, size, dtype = lanes_of(total), per_word(inputs), compat.dtype_of(total)
    a, b = recast(x, inputs), recast(weights, weight_type(inputs))
    native = 16 <= 4 * lanes <= cpu.narrow_vector_bytes
    if native and inputs == cpu.dot_bytes == "int8":
        return compat.llvm_intrinsic(dtype, "llvm.aarch64.neon.sdot", total, b, a)
    if native and inputs == cpu.dot_bytes:
        operands = (a, b) if compat.LLVM_VERSION >= 22 else (x, recast(weights, "int32"))
        return compat.llvm_intrinsic(
            dtype, f"llvm.x86.avx512.vpdpbusd.{32 * lanes}", total, *operands
        )
    if native and inputs == "int16" and cpu.has_sse:
        return total + compat.llvm_intrinsic(dtype, f"llvm.x86.{_PAIRS[lanes]}", a, b)
    for at in range(size):
        left, right = (shuffle([each], range(at, size * lanes, size)) for each in (a, b))
        total = total + convert(left, "int32") * convert(right, "int32")
    return total


def rounded(value: Expr) -> Expr:
    """The bits of the nearest bfloat16, with ties to even. A NaN stays one."""
    bits = bitcast(value, "uint32")
    upper = bits >> like(bits, 16)
    nearest = (bits + ((upper & like(bits, 1)) + like(bits, 0x7FFF))) >> like(bits, 16)
    return convert(tir.Select(tir.isnan(value), upper | like(bits, 0x40), nearest), BFLOAT16)


def half_of(word: Expr, upper: Int) -> Expr:
    """One of the two bfloat16 in a word, as a float32."""
    bits = bitcast(word, "uint32")
    moved = bits << splat(as_expr(16 - 16 * upper, "uint32"), lanes_of(bits))
    return bitcast(moved & like(bits, 0xFFFF0000), "float32")


def float_dot(nest: Nest, cpu: Cpu, x: Expr, weights: Expr, total: Expr) -> Expr:
    """As `dot`, for bfloat16. TVM cannot name the instruction's types, but LLVM's text can."""
    lanes = lanes_of(total)
    if not (cpu.dot_bfloat16 and 16 <= 4 * lanes <= cpu.vector_bytes):
        for upper in (0, 1):
            total = fma(half_of(x, upper), half_of(weights, upper), total)
        return total
    name, sums, pairs = f"dot_bfloat16_{lanes}", f"<{lanes} x float>", f"<{2 * lanes} x bfloat>"
    instruction = "@llvm." + _BFLOAT16_DOTS[cpu.arch].format(bits=32 * lanes)
    nest.imports[name] = f"""
        declare {sums} {instruction}({sums}, {pairs}, {pairs})
        define {sums} @{name}({sums} %total, {sums} %x, {sums} %weights) {{
          %a = bitcast {sums} %x to {pairs}
          %b = bitcast {sums} %weights to {pairs}
          %sum = call {sums} {instruction}({sums} %total, {pairs} %a, {pairs} %b)
          ret {sums} %sum
        }}"""
    return tir.call_pure_extern(compat.dtype_of(total), name, total, x, weights)


def zipped(nest: Nest, first: Sequence[Expr], second: Sequence[Expr]) -> list[Expr]:
    """Two rows of words, as vectors that each have both words of two columns."""
    pairs = zip(first, second, strict=True)
    return [nest.keep(shuffle(x, [at, at + 4, at + 1, at + 5])) for x in pairs for at in (0, 2)]


class Squares:
    """A tile's `sums`, while each vector holds two rows by two columns, for ARM's i8mm."""

    def __init__(self, nest: Nest, sums: Sequence[Sequence[Variable]]) -> None:
        self.nest, self.sums = nest, sums
        self.squares = [
            [
                nest.variable(shuffle([a.value, b.value], [at, at + 1, at + 4, at + 5]))
                for a, b in zip(upper, lower, strict=True)
                for at in (0, 2)
            ]
            for upper, lower in zip(sums[::2], sums[1::2], strict=True)
        ]

    def add(self, rows: Sequence[Expr], lanes: tuple[int, int], columns: Sequence[Expr]) -> None:
        """Two `lanes` of the words of each row, times the `zipped` words of the columns."""
        keep, picks = self.nest.keep, [*lanes, *(4 + each for each in lanes)]
        weights = [keep(recast(each, "int8")) for each in columns]
        for pair, totals in zip(zip(rows[::2], rows[1::2], strict=True), self.squares, strict=True):
            x = keep(recast(shuffle(pair, picks), "int8"))
            for weight, total in zip(weights, totals, strict=True):
                total.set(
                    compat.llvm_intrinsic(
                        "int32x4", "llvm.aarch64.neon.smmla", total.value, x, weight
                    )
                )

    def finish(self) -> None:
        """Put the sums back by rows."""
        for number, row in enumerate(self.sums):
            squares, first = self.squares[number // 2], number % 2 * 2
            for total, a, b in zip(row, squares[::2], squares[1::2], strict=True):
                total.set(shuffle([a.value, b.value], [first, first + 1, first + 4, first + 5]))
