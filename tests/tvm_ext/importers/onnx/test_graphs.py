"""Small graphs on which importers have gone wrong, against ONNX Runtime."""

import pathlib

import numpy as np
import onnx.parser
import pytest

import tvm_ext
from tests.executors import on_vm
from tests.onnx_models import assert_same, on_runtime

GRAPHS = sorted((pathlib.Path(__file__).parents[3] / "data/onnx_graphs").glob("*.onnxtxt"))


def feeds_of(model):
    rng, feeds = np.random.default_rng(0), {}
    for info in model.graph.input:
        kind = info.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        shape = [5 if each.dim_param else each.dim_value for each in kind.shape.dim]
        whole = rng.integers(2 if dtype.kind == "b" else 8, size=shape)
        feeds[info.name] = np.asarray(rng.normal(size=shape) if dtype.kind == "f" else whole, dtype)
    return feeds


@pytest.mark.parametrize("path", GRAPHS, ids=lambda path: path.stem)
def test_graph(path):
    model = onnx.parser.parse_model(path.read_text())
    feeds = feeds_of(model)
    assert_same(on_vm(*tvm_ext.from_onnx(model))(feeds), on_runtime(model, feeds), 1e-3, 1e-4)
