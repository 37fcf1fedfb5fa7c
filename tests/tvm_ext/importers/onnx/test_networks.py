"""The networks that the onnx package ships, against ONNX Runtime."""

import math
import pathlib

import numpy as np
import onnx
import onnx.backend.test
import pytest

import tvm_ext
from tests.executors import on_graph
from tests.onnx_models import assert_same, floats, on_runtime


def network(name):
    """As shipped, all weights are equal and so are all scores: use random ones, and no softmax."""
    model = onnx.load(pathlib.Path(onnx.backend.test.__file__).parent / f"data/light/{name}.onnx")
    graph, random = model.graph, np.random.default_rng(0)
    shapes = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
    for node in graph.node:
        if node.op_type == "ConstantOfShape":
            shape = shapes[node.input[0]]
            weight = random.normal(scale=math.sqrt(2 / math.prod(shape[1:])), size=shape)
            weight = weight if len(shape) > 1 else random.uniform(0.5, 1, shape)
            value = onnx.numpy_helper.from_array(weight.astype("float32"))
            node.CopyFrom(onnx.helper.make_node("Constant", [], node.output, value=value))
        elif node.op_type == "Softmax":
            node.CopyFrom(onnx.helper.make_node("Identity", node.input, node.output))
    return model


@pytest.mark.slow
def test_squeezenet():
    model, feeds = network("light_squeezenet"), {"data_0": floats(1, 3, 224, 224)}
    want = on_runtime(model, feeds)
    assert want[0].std() > 0.1
    assert_same(on_graph(*tvm_ext.from_onnx(model))(feeds), want, atol=1e-3)
