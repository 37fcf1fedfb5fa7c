"""The graphs on which importers have gone wrong, through Relay's own build."""

import pytest
from tvm import relay

import tvm_ext
from tests import graph_cases
from tests.executors import on_graph, on_vm
from tests.onnx_models import parse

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


def test_a_library_with_empty_tensors_loads(tmp_path):
    def build(model):
        relay.build(tvm_ext.from_onnx(model)[0], "llvm").export_library(tmp_path / "model.so")
        return tvm_ext.load(tmp_path / "model.so").run

    graph_cases.check(graph_cases.named("empty_results_and_constants"), build)


def test_random_ops_draw_anew():
    model = parse("g (float[9] x) => (float[9] y) { y = RandomUniformLike <seed = 1.0> (x) }")
    first, again = (on_graph(*tvm_ext.from_onnx(model)) for _ in range(2))
    draws = [run({})[0].tolist() for run in (first, first, again, again)]
    assert draws[:2] == draws[2:] and draws[0] != draws[1]
