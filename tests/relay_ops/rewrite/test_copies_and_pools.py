"""Each rewrite fires where it should, and no result changes."""

import itertools

import numpy as np
import pytest
import tvm
from tvm import relay
from tvm.contrib import graph_executor
from tvm.relay import nn

import relay_ops
import tvm_ext
from relay_ops.hosts.relay import attrs
from relay_ops.hosts.relay.optimize import simplify
from relay_ops.op import registered_ops

SHAPE = (1, 8, 12, 12)
PAD = [(0, 0), (0, 0), (1, 0), (1, 2)]


def module(make, shape=SHAPE):
    x = relay.var("x", shape=shape)
    return tvm.IRModule.from_expr(relay.Function([x], make(x)))


def ops_in(mod):
    found = []
    relay.analysis.post_order_visit(
        mod["main"], lambda e: isinstance(e, relay.Call) and found.append(getattr(e.op, "name", ""))
    )
    return [name for name in found if name]


def run(mod, x, **options):
    with tvm.transform.PassContext(opt_level=3):
        lib = relay.build(mod, "llvm", **options)
    executor = graph_executor.GraphModule(lib["default"](tvm.cpu()))
    executor.run(x=x)
    return [executor.get_output(i).numpy() for i in range(executor.get_num_outputs())]


def centred(x, size):
    return nn.max_pool2d(x, size, padding=size // 2)


def rejoin(parts, order, axis):
    return relay.concatenate([parts[i] for i in order], axis)


CASES = {
    "whole slice": (lambda x: relay.exp(relay.strided_slice(x, [0, 0], [9, 99])), ["exp"]),
    "unit pool": (lambda x: relay.exp(nn.avg_pool2d(x, 1)), ["exp"]),
    "strided unit pool": (lambda x: nn.max_pool2d(x, 1, 2), ["ext.max_pool"]),
    "one part": (lambda x: relay.exp(relay.split(x, 1)[0]), ["exp"]),
    "slices": (
        lambda x: relay.strided_slice(
            relay.strided_slice(x, [10, 1], [-99, 11], [-2, 1], [2, 3]),
            [1, 8],
            [9, 1],
            [2, -3],
            [2, 3],
        ),
        ["ext.slice"],
    ),
    "reversed twice": (
        lambda x: relay.exp(
            relay.strided_slice(
                relay.strided_slice(x, [99], [-99], [-1], [3]), [99], [-99], [-1], [3]
            )
        ),
        ["exp"],
    ),
    "rejoined": (lambda x: relay.exp(rejoin(relay.split(x, [3, 5], 1), [0, 1, 2], -3)), ["exp"]),
    "swapped": (lambda x: rejoin(relay.split(x, 2, 1), [1, 0], 1), ["ext.split", "concatenate"]),
    "other axis": (lambda x: rejoin(relay.split(x, 2, 1), [0, 1], 2), ["ext.split", "concatenate"]),
    "mean": (lambda x: relay.mean(x, [2, 3], keepdims=True), ["ext.avg_pool"]),
    "max last": (lambda x: relay.max(x, [0, 3], exclude=True), ["ext.max_pool", "squeeze"]),
    "mean of a width": (lambda x: relay.mean(relay.squeeze(x), -1), ["squeeze", "mean"]),
    "mean of channels": (lambda x: relay.mean(x, 1), ["mean"]),
    "zeros, mean": (
        lambda x: nn.avg_pool2d(nn.pad(x, PAD), 3, 2, ceil_mode=True),
        ["ext.avg_pool"],
    ),
    "zeros, uncounted": (
        lambda x: nn.avg_pool2d(nn.pad(x, PAD), 3, padding=1),
        ["nn.pad", "ext.avg_pool"],
    ),
    "-inf, max": (lambda x: nn.max_pool2d(nn.pad(x, PAD, -np.inf), 3, 2), ["ext.max_pool"]),
    "zeros, max": (lambda x: nn.max_pool2d(nn.pad(x, PAD), 3), ["nn.pad", "ext.max_pool"]),
    "relu, zeros, max": (
        lambda x: nn.max_pool2d(nn.pad(nn.relu(x), PAD), 3),
        ["nn.relu", "ext.max_pool"],
    ),
    "window of padding": (
        lambda x: nn.max_pool2d(nn.pad(nn.relu(x), PAD), 2),
        ["nn.relu", "nn.pad", "ext.max_pool"],
    ),
    "pyramid": (
        lambda x: relay.concatenate([centred(x, 13), centred(x, 9), centred(x, 5)], 1),
        ["ext.max_pool", "ext.max_pool", "ext.max_pool", "concatenate"],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_which_ops_remain(name):
    make, remaining = CASES[name]
    assert ops_in(simplify(module(make))) == remaining


def test_results_are_those_of_stock():
    mod = module(
        lambda x: relay.Tuple(
            [make(x) + relay.const(float(i)) for i, (make, _) in enumerate(CASES.values())]
        )
    )
    x = np.random.default_rng(0).standard_normal(SHAPE, "float32")
    # Without stock's own FoldExplicitPadding, which is not exact under ceil_mode.
    with tvm.transform.PassContext(opt_level=0):
        want = relay.create_executor("graph", mod, target="llvm").evaluate()(x)
    with tvm_ext.enabled():
        got = run(mod, x)
    for name, ours, theirs in zip(CASES, got, want, strict=True):
        np.testing.assert_allclose(ours, theirs.numpy(), rtol=1e-5, atol=1e-5, err_msg=name)


def test_the_given_module_is_not_changed():
    mod = relay.transform.InferType()(module(CASES["whole slice"][0]))
    simplify(mod)
    assert ops_in(mod) == ["strided_slice", "exp"]


def test_a_slice_of_a_dynamic_axis_stays():
    mod = module(lambda x: relay.strided_slice(x, [0], [8]), (relay.Any(), 3))
    assert ops_in(simplify(mod)) == ["ext.slice"]


def test_outputs_that_become_equal_stay_apart():
    def make(x):
        y = relay.exp(x)
        return relay.Tuple([y, relay.strided_slice(y, [0], [9]), nn.max_pool2d(y, 1)])

    assert ops_in(simplify(module(make))) == ["exp", "ext.output", "ext.output"]


def test_a_deep_graph_needs_no_deep_recursion():
    def make(x):
        x = nn.max_pool2d(x, 1)
        for _ in range(1200):
            x = nn.relu(x)
        return x

    assert ops_in(simplify(module(make))) == ["nn.relu"] * 1200


@pytest.mark.parametrize(
    ("gather", "rows"),
    [
        (lambda w, i: relay.take(w, i, 0), [0, 4, 4, 2, 0]),
        (lambda w, i: relay.take(w, i, 0, mode="wrap"), [4, 2, 4, 2, 0]),
        (lambda w, i: relay_ops.embedding(w, relay.clip(i, 0, 4)), [0, 4, 4, 2, 0]),
    ],
)
def test_a_gather_joins_its_sequence_pool(gather, rows):
    table = np.random.default_rng(0).standard_normal((5, 6), "float32")
    ids = relay.var("x", shape=(5,), dtype="int64")
    pooled = relay_ops.sequence_pool(
        gather(relay.const(table), ids), relay.const([0, 2, 5], "int64"), "max"
    )
    mod = tvm.IRModule.from_expr(pooled)
    assert set(ops_in(relay.optimize(mod, "llvm")[0])) - {"clip"} == {"ext.embedding_bag"}
    (got,) = run(mod, np.array([-1, 7, 4, 2, 0]))
    np.testing.assert_array_equal(got, [table[rows[:2]].max(0), table[rows[2:]].max(0)])


@pytest.mark.parametrize(("sizes", "kernels"), [((5, 9, 13), [5, 5, 5]), ((5, 7), [5, 3])])
def test_each_pool_of_a_pyramid_reads_the_one_before(sizes, kernels):
    x = relay.var("x", shape=(1, 2, 9, 9))
    pools = relay.Tuple([nn.max_pool2d(x, size, padding=size // 2) for size in sizes])
    calls = list(simplify(tvm.IRModule.from_expr(pools))["main"].body.fields)
    assert [
        attrs.decode(registered_ops()["ext.max_pool"], call.attrs)["window"].kernel[0]
        for call in calls
    ] == kernels
    assert all(later.args[0].same_as(call) for call, later in itertools.pairwise(calls))
