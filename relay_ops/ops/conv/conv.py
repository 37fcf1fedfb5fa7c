"""Convolutions and transposed convolutions. The ops are channels last."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from topi_ext.builder.checks import requirements_of
from topi_ext.conv import compute, cuda
from topi_ext.conv.cpu import schedules as cpu
from topi_ext.conv.layers import Layer
from topi_ext.layout import channels_last
from topi_ext.scalar import Int, dims, equal, known, product

from ... import host, infer_shape
from ...arguments import integer, integers
from ...host import Expr
from ...infer_shape import NUMBERS, Type, require
from ...nested import known_type, rows_of
from ...op import Op, define_op
from ..pool.arguments import Padding, PerAxis, sliding_window


def layer_of(
    op: Op,
    weight: Sequence[Int],
    *,
    kernel: Any,
    strides: Any,
    padding: Any,
    dilation: Any,
    groups: int,
) -> Layer:
    """The layer that a call of `op` on these shapes is."""
    inputs, outputs = weight[-2:]
    method = "direct" if op is conv_op else "transposed"
    return Layer(
        method, inputs * groups, outputs, tuple(kernel), strides, padding, dilation, groups
    )


def _convolved(op: Op, data: Type, weight: Type, bias: Type | None, **attributes: Any) -> Type:
    infer_shape.expect_rank(data, 3, 5)
    infer_shape.expect_dtype(data, NUMBERS)
    infer_shape.expect_rank(weight, data.rank)
    rank, groups, padding = data.rank - 2, attributes["groups"], attributes["padding"]
    for name in ("kernel", "strides", "dilation"):
        steps = attributes[name]
        require(
            len(steps) == rank and min(steps) > 0,
            "{} {} must be {} positive numbers",
            name,
            steps,
            rank,
        )
    require(
        isinstance(padding, str) or len(padding) == 2 * rank,
        "padding {} must have {} entries",
        padding,
        2 * rank,
    )
    inputs, outputs = weight.shape[-2:]
    infer_shape.expect_shape(weight, [*attributes["kernel"], inputs, outputs])
    require(
        groups > 0 and equal(outputs % max(groups, 1), 0),
        "{} groups do not divide {} outputs",
        groups,
        outputs,
    )
    message = "data has {} channels, but the weights take {} in each of {} groups"
    require(equal(data.shape[-1], inputs * groups), message, data.shape[-1], inputs, groups)
    for each in filter(None, (weight, bias)):
        infer_shape.expect_same_dtype(each, data)
    if bias is not None:
        infer_shape.expect_shape(bias, [outputs])
    layer = layer_of(op, weight.shape, **attributes)
    return data.with_shape([data.shape[0], *layer.output_extents(data.shape[1:-1]), outputs])


@define_op("ext.conv", keeps_rows=True)
def conv_op(
    data: Type,
    weight: Type,
    bias: Type | None = None,
    *,
    kernel: tuple[int, ...],
    strides: tuple[int, ...],
    padding: tuple[int, ...] | str,
    dilation: tuple[int, ...],
    groups: int = 1,
) -> Type:
    """A convolution over 1 to 3 axes.

    Parameters
    ----------
    data : (Tensor) Numbers, shape [batch, *spatial, channels].
    weight : (Tensor) Shape [*kernel, channels / groups, outputs].
    bias : (Tensor) Shape [outputs].
    """
    return _convolved(
        conv_op,
        data,
        weight,
        bias,
        kernel=kernel,
        strides=strides,
        padding=padding,
        dilation=dilation,
        groups=groups,
    )


@define_op("ext.conv_transpose", keeps_rows=True)
def conv_transpose_op(
    data: Type,
    weight: Type,
    bias: Type | None = None,
    *,
    kernel: tuple[int, ...],
    strides: tuple[int, ...],
    padding: tuple[int, ...],
    dilation: tuple[int, ...],
    groups: int = 1,
) -> Type:
    """A transposed convolution. `padding` is cut off the result; a negative one adds to it.

    Parameters
    ----------
    data : (Tensor) Numbers, shape [batch, *spatial, channels].
    weight : (Tensor) Shape [*kernel, channels / groups, outputs].
    bias : (Tensor) Shape [outputs].
    """
    require(not isinstance(padding, str), "padding must be given as numbers, not {}", repr(padding))
    return _convolved(
        conv_transpose_op,
        data,
        weight,
        bias,
        kernel=kernel,
        strides=strides,
        padding=padding,
        dilation=dilation,
        groups=groups,
    )


def _implement(op: Op) -> None:
    def describe(data: Any, weight: Any, **attributes: Any) -> Layer:
        return layer_of(op, dims(weight), **attributes)

    def define(data: Any, weight: Any, bias: Any, **attributes: Any) -> Any:
        return compute.conv(data, weight, bias, describe(data, weight, **attributes))

    def flops(result: Type, data: Type, weight: Type, *_: Any, **__: Any) -> Int:
        return 2 * product((result if op is conv_op else data).shape[:-1]) * product(weight.shape)

    op.implement(define, cpu=cpu.unpacked(describe), cuda=cuda.schedule(describe))
    op.flops(flops)
    op.mixed_precision(lambda *_, **__: "always")


_implement(conv_op)
_implement(conv_transpose_op)


def _permuted(data: Expr, axes: Sequence[int]) -> Expr:
    return (
        data if list(axes) == sorted(axes) else host.current().stock("transpose", data, list(axes))
    )


def _in_layout(
    op: Op, data: Expr, weight: Expr, bias: Expr | None, layout: str | None, **attributes: Any
) -> Expr:
    """`op`, on data in another layout."""
    rank = len(attributes["strides"])
    last, first = channels_last(rank), f"NC{'DHW'[-rank:]}"
    if sorted(layout := layout or first) != sorted(last):
        raise ValueError(f"{op.label}: layout {layout!r} must have the axes of {first}")
    with requirements_of(op.label):
        infer_shape.expect_rank(
            dataclasses.replace(known_type(op.label, data), name="data"), rank + 2
        )
    result = op(_permuted(rows_of(data), list(map(layout.index, last))), weight, bias, **attributes)
    return _permuted(result, list(map(last.index, layout)))


def _kernel(op: str, weight: Expr) -> Sequence[int]:
    found = known_type(op, weight)
    if not (3 <= found.rank <= 5 and known(*found.shape)):
        raise ValueError(f"{op}: weight must have a static shape of rank 3 to 5")
    return found.shape[2:]


def conv(
    data: Expr,
    weight: Expr,
    bias: Expr | None = None,
    strides: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    layout: str | None = None,
) -> Expr:
    """A convolution over 1 to 3 axes, as in PyTorch.

    Parameters
    ----------
    data : (Tensor) Numbers, by default of shape [batch, channels, *spatial].
    weight : (Tensor) Shape [outputs, channels / groups, *kernel]. The pipeline packs a constant.
    bias : (Tensor) Shape [outputs].
    strides, padding, dilation : As for `max_pool`.
    groups : How many groups of channels each have outputs of their own.
    layout : Such as "NHWC", of the data and the result.
    """
    window = sliding_window(
        "conv", data, _kernel("conv", weight), strides, padding, dilation, False, None
    )
    rank = window.rank
    return _in_layout(
        conv_op,
        data,
        _permuted(weight, [*range(2, rank + 2), 1, 0]),
        bias,
        layout,
        kernel=window.kernel,
        strides=window.strides or (1,) * rank,
        padding=window.padding or (0,) * 2 * rank,
        dilation=window.dilation or (1,) * rank,
        groups=integer("conv", "groups", groups),
    )


def conv_transpose(
    data: Expr,
    weight: Expr,
    bias: Expr | None = None,
    strides: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    output_padding: PerAxis = 0,
    layout: str | None = None,
) -> Expr:
    """A transposed convolution over 1 to 3 axes, as in PyTorch.

    Parameters
    ----------
    data : (Tensor) Numbers, by default of shape [batch, channels, *spatial].
    weight : (Tensor) Shape [channels, outputs / groups, *kernel]. The pipeline packs a constant.
    bias : (Tensor) Shape [outputs].
    strides, dilation, groups, layout : As for `conv`.
    padding : What is cut off the result: an int, one per axis, or all the starts then all the ends.
    output_padding : What is added at the end of each axis.
    """
    op, stock, groups = (
        "conv_transpose",
        host.current().stock,
        integer("conv_transpose", "groups", groups),
    )
    rank = len(kernel := _kernel(op, weight))
    given = {
        "strides": strides,
        "padding": padding,
        "dilation": dilation,
        "output_padding": output_padding,
    }
    strides, pads, dilation, extra = (
        integers(op, name, each, rank) for name, each in given.items()
    )
    pads, (inputs, outputs) = (
        pads * 2 if len(pads) == rank else pads,
        known_type(op, weight).shape[:2],
    )
    if (len(pads), len(extra), len(strides)) != (2 * rank, rank, rank):
        raise ValueError(f"{op}: strides, padding and output_padding must fit {rank} axes")
    if groups <= 0 or inputs % groups:
        raise ValueError(f"{op}: {groups} groups do not divide {inputs} channels")
    grouped = stock("reshape", weight, [groups, inputs // groups, outputs, *kernel])
    weight = stock(
        "reshape",
        _permuted(grouped, [*range(3, rank + 3), 1, 0, 2]),
        [*kernel, inputs // groups, groups * outputs],
    )
    pads = (*pads[:rank], *(end - more for end, more in zip(pads[rank:], extra, strict=True)))
    return _in_layout(
        conv_transpose_op,
        data,
        weight,
        bias,
        layout,
        kernel=tuple(kernel),
        strides=strides,
        padding=pads,
        dilation=dilation,
        groups=groups,
    )
