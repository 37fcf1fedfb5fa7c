"""Stock ops inside `enabled()`: stock's shapes and values, on the plugin's kernels."""

import numpy as np
import pytest
import torch
import tvm
from tvm import relay
from tvm.relay import nn

import tvm_ext
from relay_ops.hosts.relay.expressions import nodes_of, op_name
from tests.onnx_models import floats, parse

RNG = np.random.default_rng(0)


def evaluate(make, x, kind="graph", shape=None):
    var = relay.var("x", shape=shape or x.shape, dtype=str(x.dtype))
    mod = tvm.IRModule.from_expr(relay.Function([var], relay.Tuple(list(make(var)))))
    return [each.numpy() for each in relay.create_executor(kind, mod, target="llvm").evaluate()(x)]


def uses_the_plugin():
    """Stock's max pool drops a leading NaN."""
    x = np.array([[[np.nan, 1, 2]]], "float32")
    return bool(np.isnan(evaluate(lambda v: [nn.max_pool1d(v, 3)], x)[0]).all())


def registrations():
    return relay.build_module.BuildModule.build, relay.vm.VMCompiler.lower


def test_it_nests_and_restores_stock():
    before = registrations()
    assert not uses_the_plugin()
    with tvm_ext.enabled():
        with tvm_ext.enabled():
            assert uses_the_plugin()
        assert uses_the_plugin()
    with pytest.raises(KeyError), tvm_ext.enabled():
        raise KeyError
    assert not uses_the_plugin()
    assert registrations() == before


def stock_calls(x):
    volume, line = relay.expand_dims(x, 1), relay.reshape(x, (2, 8, -1))
    last, blocked = relay.transpose(x, (0, 2, 3, 1)), relay.layout_transform(x, "NCHW", "NCHW4c")
    return [
        nn.max_pool2d(x, 3, 2, padding=(0, 1, 2, 0), ceil_mode=True),
        nn.max_pool2d(x, 2, 4, padding=1, ceil_mode=True),  # the last window holds no input
        nn.avg_pool2d(x, 2, 4, padding=1, ceil_mode=True),
        nn.avg_pool2d(x, (3, 2), 2, padding=1, ceil_mode=True, count_include_pad=True),
        nn.avg_pool2d(last, 3, 1, dilation=2, padding=2, layout="NHWC"),
        nn.max_pool2d(blocked, 9, 1, padding=4, layout="NCHW4c"),
        nn.max_pool1d(line, 4, 3, padding=(1, 2)),
        nn.avg_pool3d(volume, (3, 2, 2), (2, 1, 2), padding=1),
        nn.global_avg_pool2d(x),
        nn.global_max_pool2d(last, "NHWC"),
        nn.adaptive_avg_pool2d(x, (4, 5)),
        nn.adaptive_max_pool1d(line, 7),
        nn.adaptive_max_pool3d(volume, (3, 2, 20)),
        *relay.split(x, [1, 4], 2),
        relay.strided_slice(x, [1, 9], [7, 0], [2, -3], axes=[1, 3]),
        relay.strided_slice(x, [0, 2, 1], [-1, 3, 4], slice_mode="size"),
        relay.strided_slice(x, [1], [2, 5]),
    ]


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_values_are_those_of_stock(dtype):
    x = (RNG.standard_normal((2, 8, 11, 14)) * 50).astype(dtype)
    want = evaluate(stock_calls, x)
    with tvm_ext.enabled():
        got = evaluate(stock_calls, x)
    for i, (ours, theirs) in enumerate(zip(got, want, strict=True)):
        np.testing.assert_allclose(
            ours, theirs, rtol=1e-5, atol=1e-4, err_msg=f"output {i}", strict=True
        )


def test_every_call_becomes_an_op_of_the_plugin():
    x = relay.var("x", shape=(2, 8, 11, 14))
    mod = tvm_ext.optimize(tvm.IRModule.from_expr(relay.Tuple(stock_calls(x))), "llvm")
    names = [op_name(each) for each in nodes_of(mod["main"].body)]
    assert sum(name.startswith(("ext.max", "ext.avg", "ext.s")) for name in names) == 17
    assert not [name for name in names if name.startswith(("nn.", "s"))]


def test_the_interpreter_uses_the_plugin_too():
    x = np.array([[[np.nan, 1, 2]]], "float32")
    with tvm_ext.enabled():
        assert np.isnan(evaluate(lambda v: [nn.max_pool1d(v, 3)], x, "debug")[0]).all()


def test_dynamic_shapes_that_stock_gets_wrong():
    x = RNG.standard_normal((2, 3, 10, 9), "float32")

    def make(v):
        return [nn.max_pool2d(v, 3, 2, 2, ceil_mode=True), nn.adaptive_avg_pool2d(v, (4, 4))]

    with tvm_ext.enabled():
        pooled, binned = evaluate(make, x, "vm", (relay.Any(), 3, relay.Any(), relay.Any()))
    functional, source = torch.nn.functional, torch.from_numpy(x)
    np.testing.assert_array_equal(pooled, functional.max_pool2d(source, 3, 2, 0, 2, True))
    np.testing.assert_allclose(binned, functional.adaptive_avg_pool2d(source, 4), atol=1e-6)


def test_an_elementwise_op_joins_the_pools_loop():
    x, bias = relay.var("x", shape=(1, 4, 64, 64)), relay.var("bias", shape=(4, 1, 1))
    mod = tvm.IRModule.from_expr(nn.relu(nn.max_pool2d(x, 3, 1, padding=1) + bias))
    with tvm_ext.enabled(), tvm.transform.PassContext(opt_level=3):
        lib = relay.build(mod, "llvm")
    (kernel,) = (info for name, info in lib.function_metadata.items() if "fused" in name)
    assert max(map(int, kernel.workspace_sizes.values())) < 64 * 64 * 4  # not even one plane


def test_a_tensor_too_large_to_index_is_refused():
    mod = tvm.IRModule.from_expr(nn.max_pool2d(relay.var("x", shape=(2, 2**15, 2**8, 2**8)), 2))
    with tvm_ext.enabled(), pytest.raises(ValueError, match=r"nn.max_pool2d: data .* 2\^31 - 1"):
        relay.build(mod, "llvm")


def test_stocks_own_onnx_importer_works_on_todays_onnx():
    weight, x = floats(4, 3), floats(2, 4)
    text = "g (float[2,4] x) => (y) { m = MatMul (x, w)  y = Cast <to = 11> (m) }"
    with tvm_ext.enabled():
        mod, params = relay.frontend.from_onnx(parse(text, 13, w=weight))
        result = relay.create_executor("graph", mod, params=params).evaluate()(x)
    np.testing.assert_allclose(result.numpy(), x @ weight, atol=1e-5)
