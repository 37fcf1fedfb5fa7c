"""exp, erf, tanh and their kin on float32 vectors, which LLVM would hand to libm lane by lane.

Each is one call until just before code generation, and a polynomial from there on. The
coefficients are minimax fits. All stay within 4 ulp or 1e-7, `gelu` within 3e-7, and NaN
passes through each clamp.
"""

import functools
import math
from collections.abc import Callable, Sequence

from .. import compat
from ..compat import Expr, dtype_of, tir
from ..scalar import Keep
from ..vectors import bitcast, constant, lanes_of, like, polynomial, shuffle

_Function = Callable[[Expr], Expr]

#: (e^r - 1 - r) / r^2 for |r| <= ln 2 / 2: to the accuracy that e^r needs, and that e^r - 1 does.
_EXP = (0.499992281, 0.166671157, 0.0418905504, 0.00831247773)
_EXPM1 = (0.49999997, 0.166665435, 0.0416672006, 0.00836658012, 0.00138825097)
#: (2^r - 1) / r for |r| <= 1 / 2.
_EXP2M1 = (0.693147182, 0.240226492, 0.0555035733, 0.00961823761, 0.00133907353, 0.000154035122)
#: 2^r for |r| <= 1 / 2.
_EXP2 = (1, 0.693146978, 0.24022242, 0.0555073375, 0.00967151667, 0.00132647387)
#: The normal distribution's tail beyond x >= 0, to the power of -1/8.
_TAIL_ROOT = (
    *(1.09050775, 0.108760409, 0.0488338321, 0.00939008407, 0.00104446232),
    *(0.000137848503, 0.000100409132, -1.71225529e-05, 3.11054237e-06),
)
#: log2(erfc x) / x for x in [0, 4].
_LOG2_ERFC = (
    *(-1.62790763, -0.918433011, -0.148390517, 0.0280306134),
    *(-0.000497167464, -0.00167076732, 0.000504502503, -5.28541204e-05),
)
#: ln 2 in two parts. The first is so short that its products with an exponent are exact.
_LN2 = (0.693359375, -2.12194440e-4)
_LOG2_E = math.log2(math.e)
#: Adding this rounds a small float to an integer, and leaves that in the low bits.
_ROUNDER, _ROUNDER_BITS = 1.5 * 2**23, 0x4B400000


def fma(a: Expr, b: Expr, c: Expr) -> Expr:
    """a * b + c, in the form that TVM fuses."""
    return tir.Add(tir.Mul(a, b), c)


def nearest(x: Expr) -> Expr:
    """The int32 nearest to a float32 below 2^22 in size, with ties to even."""
    bits = bitcast(x + like(x, _ROUNDER), "int32")
    return bits - like(bits, _ROUNDER_BITS)


def _horner(x: Expr, coefficients: Sequence[float]) -> Expr:
    terms = [like(x, each) for each in reversed(coefficients)]
    return functools.reduce(lambda total, term: fma(total, x, term), terms)


def _estrin(keep: Keep, x: Expr, coefficients: Sequence[float]) -> Expr:
    """One product more than `_horner`, for a chain of two thirds its length."""
    square = keep(x * x)
    lines = [_horner(x, coefficients[at : at + 2]) for at in range(0, len(coefficients), 2)]
    return functools.reduce(lambda total, line: fma(total, square, line), reversed(lines))


def _clamped(x: Expr, low: float, high: float) -> Expr:
    return tir.Min(like(x, high), tir.Max(like(x, low), x))


def _power_of_two(keep: Keep, x: Expr, factor: float, less: int = 0) -> tuple[Expr, Expr]:
    """n, the integer nearest to x * factor, and 2^(n - less)."""
    bias = 127 - less
    bits = keep(bitcast(fma(x, like(x, factor), like(x, _ROUNDER + bias)), "int32"))
    n = bitcast(bits, "float32") - like(x, _ROUNDER + bias)
    return keep(n), keep(bitcast(bits << like(bits, 23), "float32"))


def _reduced(keep: Keep, x: Expr, less: int = 0) -> tuple[Expr, Expr]:
    """r and s such that e^x is e^r * s * 2^less."""
    n, scale = _power_of_two(keep, x, _LOG2_E, less)
    return keep(fma(n, like(x, -_LN2[1]), fma(n, like(x, -_LN2[0]), x))), scale


def _exp(keep: Keep, x: Expr) -> Expr:
    # Half the scale, so that it is finite for every finite result, and 0 and inf at the clamps.
    r, half = _reduced(keep, keep(_clamped(x, -87.5, 89.4)), less=1)
    return _horner(r, [2 * each for each in (1, 1, *_EXP)]) * half


def _exp2(keep: Keep, x: Expr) -> tuple[Expr, Expr]:
    """Two factors of 2^x, for x in [-127, 128]. At the ends one is 0 or inf."""
    n, scale = _power_of_two(keep, x, 1)
    return _estrin(keep, keep(x - n), _EXP2), scale


def _decay(keep: Keep, x: Expr) -> Expr:
    fraction, scale = _exp2(keep, keep(tir.Max(like(x, -127), x * like(x, _LOG2_E))))
    return fraction * scale


def _gelu(keep: Keep, x: Expr) -> Expr:
    """The positive part, less |x| times the tail beyond it."""
    size = keep(tir.Min(like(x, 8), tir.abs(x)))
    inverse = keep(_estrin(keep, size, _TAIL_ROOT))
    for _ in range(3):
        inverse = keep(inverse * inverse)
    return tir.Max(like(x, 0), x) - size / inverse


def _plain_gelu(x: Expr) -> Expr:
    return x * fma(tir.erf(x * like(x, math.sqrt(0.5))), like(x, 0.5), like(x, 0.5))


def _logistic(keep: Keep, exponent: Expr) -> Expr:
    return fma(*_exp2(keep, keep(_clamped(exponent, -127, 128))), like(exponent, 1))


def _sigmoid(keep: Keep, x: Expr) -> Expr:
    return like(x, 1) / _logistic(keep, x * like(x, -_LOG2_E))


def _tanh(keep: Keep, x: Expr) -> Expr:
    r, scale = _reduced(keep, keep(_clamped(x + x, -20, 20)))
    expm1 = keep(fma(fma(r * r, _horner(r, _EXPM1), r), scale, scale - like(x, 1)))
    return expm1 / (expm1 + like(x, 2))


def _erf(keep: Keep, x: Expr) -> Expr:
    size = keep(tir.Min(like(x, 4), tir.abs(x)))
    exponent = keep(_horner(size, _LOG2_ERFC) * size)
    n, scale = _power_of_two(keep, exponent, 1)
    r = keep(exponent - n)
    result = fma(_horner(r, [-each for each in _EXP2M1]) * r, scale, like(x, 1) - scale)
    sign = bitcast(x, "uint32") & constant(2**31, "uint32", lanes_of(x))
    return bitcast(bitcast(result, "uint32") | sign, "float32")


def _spelled(formula: Callable[[Keep, Expr], Expr], x: Expr) -> Expr:
    lets = []

    def keep(value: Expr) -> Expr:
        lets.append((tir.Var("value", dtype_of(value)), value))
        return lets[-1][0]

    result = formula(keep, keep(x))
    for variable, value in reversed(lets):
        result = tir.Let(variable, value, result)
    return result


def _define(name: str, formula: Callable[[Keep, Expr], Expr], stock: _Function) -> _Function:
    compat.define_intrinsic(f"vector_{name}", functools.partial(_spelled, formula), stock)
    return polynomial(name, stock)


exp, sigmoid = _define("exp", _exp, tir.exp), _define("sigmoid", _sigmoid, tir.sigmoid)
tanh, erf = _define("tanh", _tanh, tir.tanh), _define("erf", _erf, tir.erf)
gelu = _define("gelu", _gelu, _plain_gelu)
#: A quicker `exp` for a softmax: of x <= 0 only, and within 2e-7 absolute.
decay = _define("decay", _decay, tir.exp)
_one_plus_exp2 = _define("logistic", _logistic, lambda x: tir.exp2(x) + like(x, 1))
_FUNCTIONS = {"exp": exp, "sigmoid": sigmoid, "tanh": tanh, "erf": erf}


def gated(x: Expr, gate: Expr, slope: float) -> Expr:
    """x * sigmoid(gate * slope), in one division."""
    return x / _one_plus_exp2(gate * like(x, -slope * _LOG2_E))


def vectorizable(expr: Expr) -> Expr:
    """`expr` with these functions in the place of TVM's."""
    return compat.replace_calls(
        expr, lambda name, call: _FUNCTIONS[name](call.args[0]) if name in _FUNCTIONS else None
    )


def interleaved(keep: Keep, function: _Function, values: Sequence[Expr]) -> list[Expr]:
    """`function` of each vector. A polynomial is one long chain, so several are run in step."""
    results, rest = [], list(values)
    while rest:
        count = next(n for n in (4, 2, 1) if n <= len(rest))
        group, rest, lanes = rest[:count], rest[count:], lanes_of(rest[0])
        if lanes == 1:
            results += [keep(function(each)) for each in group]
            continue
        whole = keep(function(keep(shuffle(group, range(count * lanes)))))
        results += [shuffle([whole], range(i * lanes, (i + 1) * lanes)) for i in range(count)]
    return results
