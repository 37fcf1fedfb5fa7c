"""Small graphs on which importers and rewrites have gone wrong, against ONNX Runtime."""

import pytest

import tvm_ext
from tests import graph_cases


@pytest.mark.parametrize("path", graph_cases.PATHS, ids=lambda path: path.stem)
def test_graph(path):
    graph_cases.check(path, lambda model: tvm_ext.compile(model).run)


@pytest.mark.parametrize("name", ["empty_results_and_constants", "keras_masked_loop_tensor_list"])
def test_a_model_that_was_built_without_a_linker_saves_later(name, tmp_path, monkeypatch):
    def build(model):
        with monkeypatch.context() as patch:
            patch.setenv("CXX", "no-such-compiler")
            compiled = tvm_ext.compile(model)
        compiled.save(tmp_path / "model.so")
        return tvm_ext.load(tmp_path / "model.so").run

    graph_cases.check(graph_cases.named(name), build)
