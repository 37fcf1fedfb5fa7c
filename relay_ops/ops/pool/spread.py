"""The ops that carry a gradient back through a pool."""

from topi_ext.pool import compute
from topi_ext.window import Window

from ... import infer_shape
from ...infer_shape import FLOATS, Type
from ...op import define_op


def _spread(gradient: Type, data: Type, window: Window) -> Type:
    infer_shape.expect_dtype(gradient, FLOATS)
    infer_shape.expect_shape(gradient, window.output_shape(data.shape))
    return gradient.with_shape(data.shape)


@define_op("ext.pool_spread")
def pool_spread_op(gradient: Type, data: Type, *, window: Window) -> Type:
    """For gradients: each cell gets the sum of `gradient` over the windows that hold it.

    Parameters
    ----------
    gradient : (Tensor) One float per window.
    data : (Tensor) What was pooled; only its shape is used.
    """
    return _spread(gradient, data, window)


pool_spread_op.implement(compute.pool_spread)


@define_op("ext.max_pool_spread")
def max_pool_spread_op(gradient: Type, data: Type, indices: Type, *, window: Window) -> Type:
    """For gradients: as `pool_spread`, with each window counting for its maximum only.

    Parameters
    ----------
    gradient : (Tensor) One float per window.
    data : (Tensor) What was pooled; only its shape is used.
    indices : (Tensor) The index of each maximum within its plane.
    """
    infer_shape.expect_same_shape(indices, gradient)
    return _spread(gradient, data, window)


max_pool_spread_op.implement(compute.pool_spread)


@define_op("ext.pool_scale")
def pool_scale_op(
    gradient: Type, data: Type, *, window: Window, count_include_pad: bool = False, divisor: int = 0
) -> Type:
    """For gradients: each element over the divisor of its window.

    Parameters
    ----------
    gradient : (Tensor) One float per window.
    data : (Tensor) What was pooled; only its shape is used.
    """
    _spread(gradient, data, window)
    return gradient


pool_scale_op.implement(compute.pool_scale)


for _op in (pool_spread_op, max_pool_spread_op):  # they add up
    _op.mixed_precision(lambda *_, **__: "never")
pool_scale_op.mixed_precision(lambda _, divisor, **__: "never" if divisor else "follow")
