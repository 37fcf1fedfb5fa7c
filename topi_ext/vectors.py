"""Expressions on SIMD values. A scalar is a vector of one lane."""

import functools
from collections.abc import Callable, Sequence

import tvm

from .compat import Expr, dtype_of, intrinsic_name, tir

__all__ = [
    "bit_mask",
    "bitcast",
    "bits_of",
    "constant",
    "convert",
    "element_of",
    "erf",
    "exp",
    "fitting_lanes",
    "fold_lanes",
    "is_float",
    "lanes_from",
    "lanes_of",
    "like",
    "masked",
    "ramp",
    "shuffle",
    "sigmoid",
    "splat",
    "tanh",
    "vector_type",
]


@functools.cache
def bits_of(dtype: str) -> int:
    """The width in memory of one element of `dtype`."""
    return 8 if dtype == "bool" else int(tvm.DataType(dtype).bits)


def is_float(dtype: str) -> bool:
    """Whether `dtype` is a floating-point type."""
    return "float" in dtype


def element_of(value: Expr) -> str:
    """The type of one lane of `value`."""
    return dtype_of(value).partition("x")[0]


def lanes_of(value: Expr) -> int:
    """The number of lanes in `value`."""
    return int(dtype_of(value).partition("x")[2] or 1)


def vector_type(element: str, lanes: int) -> str:
    """The type with `lanes` lanes of `element`."""
    return element if lanes == 1 else f"{element}x{lanes}"


def fitting_lanes(lanes: int, extent: int) -> int:
    """The largest power of two that exceeds neither `lanes` nor `extent`."""
    return 1 << (max(min(lanes, extent), 1).bit_length() - 1)


def holding_lanes(extent: int) -> int:
    """The least power of two that is no less than `extent`."""
    return 1 << (extent - 1).bit_length()


def splat(value: Expr, lanes: int) -> Expr:
    """The scalar `value` in every lane."""
    return value if lanes == 1 else tir.Broadcast(value, lanes)


@functools.lru_cache(maxsize=4096, typed=True)
def constant(value: float, element: str, lanes: int = 1) -> Expr:
    """A constant in every lane."""
    return splat(tir.const(value, element), lanes)


def like(value: Expr, number: float) -> Expr:
    """A constant of the same type as `value`."""
    return constant(number, element_of(value), lanes_of(value))


def ramp(base: Expr, lanes: int, step: int = 1) -> Expr:
    """base, base + step, ... in successive lanes."""
    return base if lanes == 1 else tir.Ramp(base, constant(step, dtype_of(base)), lanes)


def convert(value: Expr, element: str) -> Expr:
    """`value` converted lane by lane."""
    if element_of(value) == element:
        return value
    return tir.Cast(vector_type(element, lanes_of(value)), value)


def bitcast(value: Expr, element: str) -> Expr:
    """The bits of `value`, read as another type of the same width."""
    if element_of(value) == element:
        return value
    return tir.reinterpret(vector_type(element, lanes_of(value)), value)


def shuffle(sources: Sequence[Expr], picks: Sequence[int]) -> Expr:
    """The lanes `picks` out of `sources` laid end to end."""
    if len(sources) == 1 and list(picks) == list(range(lanes_of(sources[0]))):
        return sources[0]
    if len(picks) == 1 and lanes_of(sources[0]) == 1:
        return sources[picks[0]]
    width = lanes_of(sources[0])
    if len(sources) == 1 and len(picks) > width:  # TIR takes no more lanes than it is given
        if width == 1:
            return splat(sources[0], len(picks))
        return shuffle(
            [tir.Shuffle([*sources] * 2, [constant(i, "int32") for i in range(2 * width)])], picks
        )
    if len(sources) > 2 and 1 < len(picks) <= width:  # LLVM would move these lane by lane
        last = (len(sources) - 1) * width
        early = [pick if pick < last else 0 for pick in picks] + [0] * (width - len(picks))
        final = [lane if pick < last else pick - last + width for lane, pick in enumerate(picks)]
        return shuffle([shuffle(sources[:-1], early), sources[-1]], final)
    return tir.Shuffle(list(sources), [constant(pick, "int32") for pick in picks])


def bit_mask(condition: Expr, element: str) -> Expr:
    """All bits of an integer as wide as `element` where `condition` holds, else none."""
    dtype, lanes = f"int{bits_of(element)}", lanes_of(condition)
    return tir.Select(condition, constant(-1, dtype, lanes), constant(0, dtype, lanes))


def masked(value: Expr, mask: Expr) -> Expr:
    """`value` where a `bit_mask` is set, else all zero bits."""
    return bitcast(bitcast(value, element_of(mask)) & mask, element_of(value))


def lanes_from(first: Expr, lanes: int, element: str) -> Expr:
    """The `bit_mask` of the lanes from the int32 `first` on, for values of `element`."""
    return bit_mask(ramp(constant(0, "int32"), lanes) >= splat(first, lanes), element)


def fold_lanes(
    keep: Callable[[Expr], Expr], value: Expr, combine: Callable[[Expr, Expr], Expr], lanes: int = 1
) -> Expr:
    """Combine the halves of `value` until `lanes` lanes are left. `keep` is `Nest.keep`."""
    value = keep(value)
    while (half := lanes_of(value) // 2) >= lanes:
        value = keep(combine(*(keep(shuffle([value], range(at, at + half))) for at in (0, half))))
    return value


def polynomial(name: str, stock: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    """A function that `builder.polynomials` spells out for float32, and that is else `stock`."""
    full = intrinsic_name(f"vector_{name}")
    return lambda x: (
        tir.call_intrin(dtype_of(x), full, x) if element_of(x) == "float32" else stock(x)
    )


exp, sigmoid = polynomial("exp", tir.exp), polynomial("sigmoid", tir.sigmoid)
tanh, erf = polynomial("tanh", tir.tanh), polynomial("erf", tir.erf)
