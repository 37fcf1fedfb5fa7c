"""Weights of a few bits, with a scale for each block of a row."""

from typing import Any

from topi_ext.index.picks import check_rows
from topi_ext.quantize import blocks, cpu, cuda
from topi_ext.scalar import Int, ceil_div, product

from ... import infer_shape
from ...arguments import flag, integer
from ...host import Expr
from ...infer_shape import INDICES, MAX_RANK, Type, require
from ...op import define_op

_FLOATS = ("float32", "float16", "bfloat16")


def _expect_blocks(
    weight: Type, scales: Type, zeros: Type | None, depth: Int, bits: int, block_size: int
) -> None:
    infer_shape.expect_choice("bits", bits, (2, 4, 8))
    require(block_size > 0, "block_size {} must be positive", block_size)
    infer_shape.expect_dtype(weight, ["uint8"])
    infer_shape.expect_rank(weight, 2)
    infer_shape.expect_dtype(scales, _FLOATS)
    message = "rows of {} bytes do not hold {} weights of {} bits"
    require(weight.shape[1] * (8 // bits) >= depth, message, weight.shape[1], depth, bits)
    infer_shape.expect_shape(scales, [weight.shape[0], ceil_div(depth, block_size)])
    if zeros is not None:
        infer_shape.expect_dtype(zeros, ["uint8"])
        infer_shape.expect_same_shape(zeros, scales)


@define_op("ext.quantized_matmul", keeps_rows=lambda data, **_: data.rank > 1)
def quantized_matmul_op(
    data: Type,
    weight: Type,
    scales: Type,
    zeros: Type | None = None,
    *,
    bits: int = 4,
    block_size: int = 32,
) -> Type:
    """``data @ ((weight - zeros) * scales).T``

    Parameters
    ----------
    data : (Tensor) Floats, shape [..., depth].
    weight : (Tensor) uint8, shape [outputs, bytes]; the lowest bits of a byte come first.
    scales, zeros : (Tensor) Shape [outputs, blocks]. Zero points are uint8, by default the middle.
    """
    infer_shape.expect_rank(data, 1, MAX_RANK)
    infer_shape.expect_same_dtype(scales, data)
    _expect_blocks(weight, scales, zeros, data.shape[-1], bits, block_size)
    return data.with_extent(-1, weight.shape[0])


quantized_matmul_op.implement(
    blocks.quantized_matmul, cpu=cpu.quantized_matmul, cuda=cuda.quantized_matmul
)
quantized_matmul_op.flops(lambda result, data, *_, **__: 2 * product(result.shape) * data.shape[-1])
quantized_matmul_op.mixed_precision(lambda *_, **__: "never")


@define_op(
    "ext.round_blocks", keeps_rows=lambda data, **_: data.rank > 1, known_as="quantized_matmul"
)
def round_blocks_op(data: Type, *, block_size: int) -> Type:
    """Each element as the nearest multiple of a 127th of the largest in its block of a row.

    Parameters
    ----------
    data : (Tensor) float32.
    """
    infer_shape.expect_dtype(data, ["float32"])
    infer_shape.expect_rank(data, 1, MAX_RANK)
    require(block_size > 0, "block_size {} must be positive", block_size)
    return data


round_blocks_op.implement(blocks.round_blocks, cpu=cpu.round_blocks)
round_blocks_op.mixed_precision(lambda *_, **__: "never")


@define_op("ext.quantized_rows", keeps_rows=lambda ids, **_: ids.rank > 0, known_as="gather")
def quantized_rows_op(
    ids: Type,
    weight: Type,
    scales: Type,
    zeros: Type | None = None,
    *,
    bits: int = 4,
    block_size: int = 32,
) -> Type:
    """The rows of ``(weight - zeros) * scales`` that `ids` pick. Negative ones count from the end.

    Parameters
    ----------
    ids : (Tensor) int32 or int64.
    weight, scales, zeros : (Tensor) As for `ext.quantized_matmul`.
    """
    infer_shape.expect_dtype(ids, INDICES)
    infer_shape.expect_choice("bits", bits, (2, 4, 8))
    infer_shape.expect_rank(weight, 2)
    depth = weight.shape[1] * (8 // bits)
    _expect_blocks(weight, scales, zeros, depth, bits, block_size)
    return scales.with_shape([*ids.shape, depth])


quantized_rows_op.implement(
    blocks.quantized_rows, checks=lambda ids, weight, *_, **__: check_rows(ids, weight.shape[0])
)


@quantized_rows_op.sample_inputs
def _valid_ids(random: Any, ids: Type, weight: Type, *_: Any, **__: Any) -> dict[str, Any]:
    return {"ids": random.integers(max(weight.shape[0], 1), size=ids.shape)}


def quantized_matmul(
    data: Expr,
    weight: Expr,
    scales: Expr,
    zeros: Expr | None = None,
    *,
    bits: int = 4,
    block_size: int = 32,
    round_inputs: bool = False,
) -> Expr:
    """``data @ ((weight - zeros) * scales).T``. The weights stay narrow in memory.

    Parameters
    ----------
    data : (Tensor) Floats, shape [..., depth]; or a Ragged.
    weight : (Tensor) uint8, shape [outputs, bytes]. Each row has `depth` fields of 2, 4 or 8
        `bits`, the lowest of a byte first, and may have bytes to spare.
    scales : (Tensor) With the dtype of `data`, shape [outputs, blocks]: one for each `block_size`
        weights of a row.
    zeros : (Tensor) uint8, with the shape of `scales`. By default ``2 ** (bits - 1)``.
    round_inputs : Round each block of `data`, which must be float32, to 255 levels first. A CPU
        then multiplies integers, which is several times as fast.
    """
    bits, size = (
        integer("quantized_matmul", k, x) for k, x in (("bits", bits), ("block_size", block_size))
    )
    if flag("quantized_matmul", "round_inputs", round_inputs):
        data = round_blocks_op(data, block_size=size)
    return quantized_matmul_op(data, weight, scales, zeros, bits=bits, block_size=size)
