"""Between floats and integers: ``real = (integer - zero_point) * scale``."""

from topi_ext.quantize import cpu, linear
from topi_ext.scalar import ceil_div

from ... import infer_shape
from ...infer_shape import FLOATS, Type, require
from ...op import define_op

_NARROW = ("int8", "uint8", "int16", "uint16")


def _expect_parameters(
    data: Type, scale: Type, zero_point: Type, axis: int, block_size: int
) -> None:
    infer_shape.expect_dtype(scale, FLOATS)
    infer_shape.expect_same_shape(zero_point, scale)
    require(block_size >= 0, "block_size {} must not be negative", block_size)
    if block_size or scale.rank:
        require(0 <= axis < data.rank, "axis {} is outside data of rank {}", axis, data.rank)
        blocks = data.with_extent(axis, ceil_div(data.shape[axis], max(block_size, 1)))
        infer_shape.expect_shape(scale, blocks.shape if block_size else [data.shape[axis]])


@define_op("ext.quantize", fusion="elementwise", keeps_rows=True)
def quantize_op(
    data: Type, scale: Type, zero_point: Type, *, axis: int = 0, block_size: int = 0
) -> Type:
    """`data / scale`, rounded with ties to even, plus `zero_point`, saturated to its dtype.

    Parameters
    ----------
    data : (Tensor) Floats.
    scale : (Tensor) Floats: a scalar, one per index of `axis`, or with a `block_size` one per block
        of so many elements along it.
    zero_point : (Tensor) Integers of 8 or 16 bits, with the shape of `scale`.
    """
    infer_shape.expect_dtype(data, FLOATS)
    infer_shape.expect_dtype(zero_point, _NARROW)
    _expect_parameters(data, scale, zero_point, axis, block_size)
    return data.with_dtype(zero_point.dtype)


quantize_op.implement(linear.quantize)


@define_op("ext.dequantize", fusion="elementwise", keeps_rows=True)
def dequantize_op(
    data: Type, scale: Type, zero_point: Type, *, axis: int = 0, block_size: int = 0
) -> Type:
    """`(data - zero_point) * scale`.

    Parameters
    ----------
    data : (Tensor) Integers of 8 or 16 bits, or int32.
    scale : (Tensor) Floats, shaped as for `ext.quantize`.
    zero_point : (Tensor) With the dtype of `data` and the shape of `scale`.
    """
    infer_shape.expect_dtype(data, (*_NARROW, "int32"))
    infer_shape.expect_same_dtype(zero_point, data)
    _expect_parameters(data, scale, zero_point, axis, block_size)
    return data.with_dtype(scale.dtype)


dequantize_op.implement(linear.dequantize)


@define_op("ext.dynamic_quantize", fusion="none")
def dynamic_quantize_op(data: Type) -> list[Type]:
    """`data` as uint8, and the scale and zero point that spread its range and 0 over those.

    Parameters
    ----------
    data : (Tensor) float32.
    """
    infer_shape.expect_dtype(data, ["float32"])
    return [data.with_dtype("uint8"), Type((), "float32"), Type((), "uint8")]


dynamic_quantize_op.implement(linear.dynamic_quantize, cpu=cpu.dynamic_quantize)
