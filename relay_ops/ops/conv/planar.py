"""What the pipeline makes of a convolution too light to repay a change of layout."""

from typing import Any

from topi_ext.conv import compute
from topi_ext.conv.cpu import planar
from topi_ext.conv.layers import Layer
from topi_ext.scalar import Int, product

from ... import infer_shape
from ...infer_shape import Type, require
from ...op import define_op


@define_op("ext.planar_conv", known_as="conv")
def planar_conv_op(data: Type, weight: Type, bias: Type, *, layer: tuple[Any, ...]) -> Type:
    """One direct layer and its activation, channels first.

    Parameters
    ----------
    data : (Tensor) float32, shape [batch, channels, *spatial].
    weight : (Tensor) Shape [*kernel, channels / groups, outputs].
    bias : (Tensor) Shape [outputs].
    """
    found = Layer(*layer)
    plain = (
        found.method == "direct"
        and found.kernel
        and not (found.quantized_input or found.quantized_output)
    )
    require(bool(plain), "the layer must be a direct convolution of floats")
    for each in (data, weight, bias):
        infer_shape.expect_dtype(each, ["float32"])
    infer_shape.expect_rank(data, 2 + len(found.kernel))
    batch, _, *extents = data.shape
    infer_shape.expect_shape(data, [batch, found.inputs, *extents])
    infer_shape.expect_shape(weight, [*found.kernel, found.inputs // found.groups, found.outputs])
    infer_shape.expect_shape(bias, [found.outputs])
    return data.with_shape([batch, found.outputs, *found.output_extents(extents)])


def _flops(result: Type, _: Type, weight: Type, *__: Any, **___: Any) -> Int:
    return 2 * product(result.shape) * product(weight.shape[:-1])


planar_conv_op.implement(compute.planar_conv, cpu=planar.schedule)
planar_conv_op.flops(_flops)
planar_conv_op.mixed_precision(lambda *_, **__: "never")
