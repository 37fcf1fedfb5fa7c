"""Single-node models: the onnx package's own tests, and the project's edge cases."""

import importlib
import json
import pathlib

import numpy as np
import pytest
import tvm
from onnx import helper, numpy_helper
from onnx.backend.test.case import node
from tvm import relay

import tvm_ext
from tests.executors import on_graph, on_vm
from tests.onnx_models import DISPUTED, assert_same

CASES = json.loads((pathlib.Path(__file__).parents[3] / "data/onnx_cases.json").read_text())
NODE_OPS = [
    *("MaxPool", "AveragePool", "LpPool", "GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool"),
    *("MaxUnpool", "Slice", "Split"),
]


def run(model, feeds):
    mod, params = tvm_ext.from_onnx(model)
    dynamic = relay.ty.is_dynamic(mod["main"].checked_type.ret_type) or any(
        relay.ty.is_dynamic(each.checked_type) for each in mod["main"].params
    )
    return (on_vm if dynamic else on_graph)(mod, params)(feeds)


def node_tests():
    for op in NODE_OPS:  # importing an op's module generates its tests
        importlib.import_module(f"{node.__name__}.{op.lower()}")
    found = [each for each in node._NodeTestCases if each.model.graph.node[0].op_type in NODE_OPS]
    assert len(found) > 80
    cases = enumerate(each for each in found if each.name != DISPUTED)
    return [pytest.param(each, marks=[pytest.mark.slow] * (at % 3 > 0)) for at, each in cases]


@pytest.mark.parametrize("case", node_tests(), ids=lambda case: case.name)
def test_node_test_of_onnx(case):
    ((inputs, outputs),) = case.data_sets
    feeds = {
        info.name: np.asarray(x) for info, x in zip(case.model.graph.input, inputs, strict=True)
    }
    assert_same(run(case.model, feeds), list(map(np.asarray, outputs)), case.rtol, case.atol)


def array(spec):
    values = [float(each) if isinstance(each, str) else each for each in spec["values"]]
    return np.array(values, spec["dtype"]).reshape(spec["shape"])


def model_and_feeds(case):
    given = [spec for spec in case["inputs"] if spec]
    fed = [spec for spec in given if not spec["constant"]]
    outputs = [f"y{i}" for i in range(len(case.get("outputs", ())) or case.get("num_outputs", 1))]
    names = [spec["name"] if spec else "" for spec in case["inputs"]]
    graph = helper.make_graph(
        [helper.make_node(case["op"], names, outputs, **case["attrs"])],
        case["name"],
        [
            helper.make_tensor_value_info(
                spec["name"],
                helper.np_dtype_to_tensor_dtype(np.dtype(spec["dtype"])),
                spec.get("declared_shape", spec["shape"]),
            )
            for spec in fed
        ],
        list(map(helper.make_empty_tensor_value_info, outputs)),
        [numpy_helper.from_array(array(spec), spec["name"]) for spec in given if spec["constant"]],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", case["opset"])])
    return model, {spec["name"]: array(spec) for spec in fed}


@pytest.mark.parametrize("case", [c for c in CASES if "error" not in c], ids=lambda c: c["name"])
def test_edge_case(case):
    assert_same(run(*model_and_feeds(case)), list(map(array, case["outputs"])), 1e-3, 1e-7)


@pytest.mark.parametrize("case", [c for c in CASES if "error" in c], ids=lambda c: c["name"])
def test_bad_model_is_refused_with_the_op_named(case):
    with pytest.raises(
        (ValueError, tvm.TVMError), match=r"(?i)(pool|slice|split)( node|:)"
    ) as error:
        run(*model_and_feeds(case))
    assert not isinstance(error.value.__cause__ or error.value, tvm.error.InternalError)
