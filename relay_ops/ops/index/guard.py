"""A condition on data, for what no other op checks by itself."""

from typing import Any

import numpy as np

from topi_ext.builder.checks import DataCheck
from topi_ext.builder.views import View
from topi_ext.copy import compute
from topi_ext.scalar import product

from ... import infer_shape
from ...infer_shape import Type
from ...op import define_op


@define_op("ext.guard", keeps_rows=True)
def guard_op(data: Type, condition: Type, *, message: str) -> Type:
    """`data`, if all of `condition` is true; otherwise a run-time error that says `message`.

    Parameters
    ----------
    data : (Tensor) Any dtype.
    condition : (Tensor) Booleans, of any shape.
    """
    infer_shape.expect_dtype(condition, ["bool"])
    return data


def _checks(_: View, condition: View, *, message: str) -> list[DataCheck]:
    return [DataCheck(product(condition.shape), condition.element, message)]


guard_op.implement(compute.identity, checks=_checks)


@guard_op.sample_inputs
def _all_true(_: Any, __: Type, condition: Type, **___: Any) -> dict[str, Any]:
    return {"condition": np.ones(condition.shape, "bool")}
