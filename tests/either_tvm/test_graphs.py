"""Small graphs on which importers and rewrites have gone wrong, against ONNX Runtime."""

import pytest

import tvm_ext
from tests import graph_cases


@pytest.mark.parametrize("path", graph_cases.PATHS, ids=lambda path: path.stem)
def test_graph(path):
    graph_cases.check(path, lambda model: tvm_ext.compile(model).run)
