"""For CUDA, TVM prints the hardware's approximations, such as `__sinf`, which fail far from 0."""

import functools

import tvm

from .. import compat
from ..compat import Expr, tir
from ..vectors import convert, element_of

_FUNCTIONS = ("exp", "exp10", "log", "log2", "log10", "sin", "cos")
#: Above that of TVM's own rules.
_LEVEL = 20


def install() -> None:
    """Let all CUDA kernels call the library's functions, in at least float32."""
    for name in _FUNCTIONS if compat.HAS_COMPILER else ():
        rule = functools.partial(_precise, name)
        tvm.ir.register_op_attr(compat.intrinsic_name(name), "cuda.FLowerIntrinsic", rule, _LEVEL)


def _precise(name: str, call: Expr) -> Expr:
    dtype = element_of(call)
    name, wide = (name, dtype) if dtype == "float64" else (f"{name}f", "float32")
    argument = convert(call.args[0], wide)
    return convert(tir.call_pure_extern(compat.dtype_of(argument), name, argument), dtype)
