"""Whole graphs of pools, slices and splits, on each of Relay's executors."""

import numpy as np
import pytest
import tvm
from tvm import relay
from tvm.relay.backend import Executor
from tvm.runtime.executor import AotModule

import relay_ops as ops
import tvm_ext
from tests.executors import as_module, on_graph, on_vm

ANY = relay.Any()
X = np.random.default_rng(0).normal(size=(2, 3, 4, 6)).astype("float32")


def on_aot(module, folder):
    with tvm.transform.PassContext(opt_level=3):
        library = relay.build(module, "llvm", executor=Executor("aot"))
    library.export_library(folder / "model.so")
    executor = AotModule(tvm.runtime.load_module(folder / "model.so")["default"](tvm.cpu()))

    def run(feeds):
        executor.set_input(**feeds)
        executor.run()
        return [executor.get_output(i).numpy() for i in range(executor.get_num_outputs())]

    return run


@pytest.fixture(params=["graph", "vm", "aot"])
def build(request, tmp_path):
    return {"graph": on_graph, "vm": on_vm, "aot": lambda m: on_aot(m, tmp_path)}[request.param]


def assert_table(run, feeds, table):
    for found, (_, right) in zip(run(feeds), table, strict=True):
        np.testing.assert_allclose(found, right, atol=1e-6, strict=True)


def test_executors_agree_with_numpy(build):
    x = relay.var("x", shape=X.shape)
    flags, nothing = x > relay.const(0.0), ops.slice(x, 2, 0)
    tiles = X.reshape(2, 3, 2, 2, 3, 2)
    largest = tiles.max((3, 5), keepdims=True)
    values, indices = ops.max_pool(x, 2, 2, return_indices=True)
    table = [
        (relay.nn.relu(values), np.maximum(tiles.max((3, 5)), 0)),
        (ops.max_unpool(values, indices, 2, 2), (tiles * (tiles == largest)).reshape(X.shape)),
        (ops.adaptive_avg_pool(x, 1), X.mean((2, 3), keepdims=True)),
        (ops.slice(flags, None, None, -2, 3), (X > 0)[..., ::-2]),
        *zip(ops.split(flags, [1, 0, 2], 1), np.split(X > 0, [1, 1], 1), strict=True),
        (ops.avg_pool(nothing, 2, 2), np.zeros((0, 3, 2, 3), "float32")),
        (relay.concatenate([nothing, ops.split(x, 2)[1]], 0), X[1:]),
    ]
    assert_table(build(as_module(expr for expr, _ in table)), {"x": X}, table)


def test_an_output_and_a_slice_of_all_of_it(build):
    y = ops.max_pool(relay.var("x", shape=X.shape), (1, 6))
    right = X.max(3, keepdims=True)
    table = [(y, right), (ops.slice(y, 0, 9), right)]
    with tvm_ext.enabled():  # on its own, the AOT executor fills only one of two equal outputs
        run = build(as_module(expr for expr, _ in table))
    assert_table(run, {"x": X}, table)


@pytest.mark.parametrize(
    ("shape", "bounds", "whole"),
    [
        ((4, 5), (None, None), True),
        ((4, 5), ([0, -5], [4, 99]), True),
        ((4, 5), ([], []), True),
        ((1, 5), (None, None, -1), True),
        ((0, 5), (0, 0), True),
        ((ANY, 5), ([0, 0], [2**63 - 1, 5]), True),
        ((4, 5), (0, -1), False),
        ((4, 5), (None, None, -1), False),
        ((ANY, 5), (0, 1000), False),
    ],
)
def test_a_slice_of_everything_is_its_input(shape, bounds, whole):
    x = relay.var("x", shape=shape)
    assert ops.slice(x, *bounds).same_as(x) == whole


@pytest.mark.parametrize(
    ("shape", "keepdims", "right"),
    [((2, 3), False, False), ((), False, False), ((2, 0), True, [True]), ((ANY, 0), False, True)],
)
def test_is_empty_is_a_constant_if_it_can_be(shape, keepdims, right):
    assert ops.is_empty(relay.var("x", shape=shape), keepdims).data.numpy().tolist() == right


def test_is_empty_drives_a_branch():
    x = relay.var("x", shape=(ANY, ANY))
    tail = ops.slice(x, 1, None, axes=1)
    # The pool would refuse an empty axis.
    pooled = relay.sum(ops.adaptive_max_pool(tail, [1]))
    run = on_vm(as_module([relay.If(ops.is_empty(tail), relay.const(-1.0), pooled)]))
    for shape, right in {(2, 3): 2, (2, 1): -1, (0, 3): -1, (0, 0): -1}.items():
        assert run({"x": np.ones(shape, "float32")}) == [right]


def test_computed_extents_beside_dynamic_ones_in_a_kernel_of_stocks():
    x, data = relay.var("x", shape=(relay.Any(), relay.Any())), np.float32([[1, 4, 9], [0, 2, 3]])
    later, earlier = ops.slice(x, 1, None, axes=1), ops.slice(x, 0, -1, axes=1)
    [steps] = on_vm(as_module([relay.transpose(later - earlier)]))({"x": data})
    np.testing.assert_array_equal(steps, np.diff(data).T)
