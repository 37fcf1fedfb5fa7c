"""The op that the pipeline makes of ReLU, GELU and their kin."""

from typing import Any

from topi_ext.activation import compute, cpu

from ... import infer_shape
from ...infer_shape import FLOATS, Type
from ...op import define_op


@define_op("ext.activation", fusion="elementwise", keeps_rows=True)
def activation_op(data: Type, *, activation: tuple[Any, ...]) -> Type:
    """An activation, by its name and parameters. It keeps NaN, and is computed in vectors.

    Parameters
    ----------
    data : (Tensor) Floats.
    """
    infer_shape.expect_dtype(data, FLOATS)
    infer_shape.expect_choice(
        "activation", activation[0] if activation else "", tuple(compute.FORMULAS)
    )
    return data


activation_op.implement(compute.compute, cpu=cpu.schedule)
