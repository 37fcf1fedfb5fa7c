"""Exact int32 products of 8-bit integers, each less its zero point."""

from collections.abc import Sequence

from topi_ext.quantize import cpu, cuda, products
from topi_ext.scalar import Int, equal, remainder
from topi_ext.window import Window

from ... import infer_shape
from ...infer_shape import MAX_RANK, Type, require
from ...op import define_op


def _expect_operand(operand: Type, zero_point: Type, shape: Sequence[Int]) -> None:
    infer_shape.expect_dtype(operand, ("int8", "uint8"))
    infer_shape.expect_same_dtype(zero_point, operand)
    if zero_point.rank:
        infer_shape.expect_shape(zero_point, shape)


@define_op("ext.integer_matmul")
def integer_matmul_op(a: Type, b: Type, a_zero_point: Type, b_zero_point: Type) -> Type:
    """`(a - a_zero_point) @ (b - b_zero_point)`, in int32.

    Parameters
    ----------
    a : (Tensor) int8 or uint8, shape [..., rows, depth].
    b : (Tensor) int8 or uint8, shape [depth, columns] or [..., depth, columns].
    a_zero_point : (Tensor) A scalar, or one per row: shape [..., rows].
    b_zero_point : (Tensor) A scalar, or one per column of each matrix in `b`.
    """
    infer_shape.expect_rank(a, 1, MAX_RANK)
    infer_shape.expect_rank(b, 2, MAX_RANK)
    batch = a.shape[:-2] if b.rank > 2 else ()
    infer_shape.expect_shape(b, [*batch, a.shape[-1], b.shape[-1]])
    _expect_operand(a, a_zero_point, a.shape[:-1])
    _expect_operand(b, b_zero_point, [*batch, b.shape[-1]])
    return Type((*a.shape[:-1], b.shape[-1]), "int32")


integer_matmul_op.implement(
    products.integer_matmul, cpu=cpu.integer_matmul, cuda=cuda.integer_matmul
)


@define_op("ext.integer_conv")
def integer_conv_op(
    data: Type,
    weight: Type,
    data_zero_point: Type,
    weight_zero_point: Type,
    *,
    window: Window,
    groups: int = 1,
) -> Type:
    """The convolution of `data - data_zero_point` with `weight - weight_zero_point`, in int32.

    Parameters
    ----------
    data : (Tensor) int8 or uint8, shape [batch, channels, ...], with 1 to 3 more axes.
    weight : (Tensor) int8 or uint8, shape [filters, channels / groups, *kernel].
    data_zero_point : (Tensor) A scalar.
    weight_zero_point : (Tensor) A scalar, or one per filter.
    """
    require(bool(window.kernel) and not window.layout, "needs a kernel, and channels first")
    infer_shape.expect_rank(data, window.rank + 2)
    infer_shape.expect_rank(weight, window.rank + 2)
    filters, depth = weight.shape[:2]
    infer_shape.expect_shape(weight, [filters, depth, *window.kernel])
    divides = groups > 0 and equal(remainder(filters, groups), 0)
    require(divides, "{} filters do not form {} groups", filters, groups)
    message = "data has {} channels, but {} groups of the weight have {} each"
    require(equal(data.shape[1], depth * groups), message, data.shape[1], groups, depth)
    _expect_operand(data, data_zero_point, [])
    _expect_operand(weight, weight_zero_point, [filters])
    return Type((data.shape[0], filters, *window.output_shape(data.shape)[2:]), "int32")


integer_conv_op.implement(products.integer_conv, cuda=cuda.integer_conv)
