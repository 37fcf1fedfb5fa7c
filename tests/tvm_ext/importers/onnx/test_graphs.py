"""The graphs on which importers have gone wrong, through Relay's own build."""

import pytest

import tvm_ext
from tests import graph_cases
from tests.executors import on_vm

#: Stock's simplifier changed their values, so they are also built without `enabled`.
SIMPLIFIED = (
    "cast_signed",
    "constants_regrouped",
    "differences",
    "divide_by",
    "quadratic",
    "long_affine",
    "curve",
)


@pytest.mark.parametrize("path", graph_cases.PATHS, ids=lambda path: path.stem)
def test_graph(path):
    with tvm_ext.enabled():
        graph_cases.check(path, lambda model: on_vm(*tvm_ext.from_onnx(model)))
    if path.stem.startswith(SIMPLIFIED):
        graph_cases.check(path, lambda model: on_vm(*tvm_ext.from_onnx(model)))
