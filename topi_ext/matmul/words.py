"""Exact products of small integers, which the tile takes in words of 32 bits.

A word is four bytes where the target has a dot product of bytes, and two int16 elsewhere. The
byte products of plain AVX2 would saturate on whole bytes.
"""

import numpy as np

from .. import compat
from ..compat import Expr, tir
from ..targets.cpu import Cpu
from ..vectors import bits_of, convert, element_of, lanes_of, shuffle, vector_type

_PAIRS = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}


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
