"""Weights of a few bits with a scale for each block of a row, and inputs rounded in blocks."""

from collections.abc import Callable, Sequence
from typing import Any

from tvm import te

from ..builder.nest import Nest
from ..builder.polynomials import nearest
from ..builder.views import View
from ..compat import Expr, Tensor, tir
from ..reduce.reductions import working_type
from ..scalar import (
    Int,
    as_expr,
    ceil_div,
    dims,
    minimum,
    quotient,
    remainder,
    select,
    te_shape,
    wide,
)
from ..vectors import bitcast, constant, convert, fold_lanes, lanes_of, like, splat

#: The reciprocal of a smaller magnitude would overflow, so its block becomes zeros.
_LEAST = 1e-36


def _magnitude(value: Expr) -> Expr:
    """Bits that sort like the size of a float32, with NaN on top."""
    bits = bitcast(value, "int32")
    return bits & like(bits, 2**31 - 1)


def _factors(magnitude: Expr) -> tuple[Expr, Expr]:
    """The scale of a block with a largest `magnitude`, and the factor that takes it to integers."""
    largest = bitcast(magnitude, "float32")
    inverse = tir.Select(
        largest > like(largest, _LEAST), like(largest, 127) / largest, like(largest, 0)
    )
    return largest * like(largest, 1 / 127), inverse


def rounding(
    nest: Nest, load: Callable[[Int, int], Expr], count: Int, lanes: int
) -> tuple[Expr, Callable[[Expr], Expr]]:
    """The scale of a block of `count` floats, and the function that makes int32 of a vector."""
    largest = nest.variable(constant(0, "int32", lanes))
    for step in nest.range(ceil_div(count, lanes)):
        value = load(minimum(step * lanes, count - lanes), lanes)
        largest.set(tir.Max(largest.value, _magnitude(value)))
    scale, inverse = map(nest.keep, _factors(fold_lanes(nest.keep, largest.value, tir.Max)))
    return scale, lambda x: nearest(x * splat(inverse, lanes_of(x)))


def round_blocks(data: Tensor, *, block_size: int) -> Tensor:
    """Each element as the nearest multiple of a 127th of the largest in its block."""
    *rows, depth = dims(data)
    inner = te.reduce_axis((0, block_size), "inner")

    def largest(*at: Expr) -> Expr:
        value = data(*at[:-1], minimum(wide(at[-1]) * block_size + inner.var, depth - 1))
        return te.max(_magnitude(value), axis=inner)

    sizes = te.compute(te_shape([*rows, ceil_div(depth, block_size)]), largest, name="largest")

    def element(*at: Expr) -> Expr:
        scale, inverse = _factors(sizes(*at[:-1], quotient(at[-1], block_size)))
        return convert(nearest(data(*at) * inverse), "float32") * scale

    return te.compute(data.shape, element, name="rounded")


def _at(source: Tensor | View, *index: Int) -> Expr:
    return source[index] if isinstance(source, View) else source(*index)


def real(
    weight: Any, scales: Any, zeros: Any, row: Int, depth: Int, bits: int, block_size: int
) -> Expr:
    """One weight in its working type, from tensors or views."""
    steps, block = (
        convert(_at(weight, row, quotient(depth, 8 // bits)), "int32"),
        quotient(depth, block_size),
    )
    if bits < 8:
        steps = (steps >> as_expr(remainder(depth, 8 // bits) * bits, "int32")) & (2**bits - 1)
    zero = 2 ** (bits - 1) if zeros is None else convert(_at(zeros, row, block), "int32")
    dtype = working_type(str(scales.dtype))
    return convert(steps - zero, dtype) * convert(_at(scales, row, block), dtype)


def quantized_matmul(
    data: Tensor,
    weight: Tensor,
    scales: Tensor,
    zeros: Tensor | None,
    *,
    bits: int,
    block_size: int,
    shapes: Sequence[Sequence[Int]],
) -> Tensor:
    """`data` times the transposed weights."""
    depth, dtype = te.reduce_axis((0, *te_shape(dims(data)[-1:])), "depth"), str(data.dtype)

    def total(*at: Expr) -> Expr:
        factor = real(weight, scales, zeros, at[-1], wide(depth.var), bits, block_size)
        return te.sum(convert(data(*at[:-1], depth.var), working_type(dtype)) * factor, axis=depth)

    sums = te.compute(te_shape(shapes[0]), total, name="sums")
    if working_type(dtype) == dtype:
        return sums
    return te.compute(sums.shape, lambda *at: convert(sums(*at), dtype), name="product")


def row_at(ids: Tensor, at: Sequence[Expr], count: Int) -> Int:
    """The row of a table that an id names. A negative one counts from the end."""
    row = wide(ids(*at))
    return select(row < 0, row + count, row)


def quantized_rows(
    ids: Tensor,
    weight: Tensor,
    scales: Tensor,
    zeros: Tensor | None,
    *,
    bits: int,
    block_size: int,
    shapes: Sequence[Sequence[Int]],
) -> Tensor:
    """The rows of the weights that `ids` pick."""

    def element(*at: Expr) -> Expr:
        row = row_at(ids, at[:-1], dims(weight)[0])
        return convert(
            real(weight, scales, zeros, row, wide(at[-1]), bits, block_size), str(scales.dtype)
        )

    return te.compute(te_shape(shapes[0]), element, name="rows")
