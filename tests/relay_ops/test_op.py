"""Operators as a user defines them."""

import numpy as np
import pytest
import tvm
from tvm import relay, te, topi

from relay_ops import Type, Values, define_op, infer_shape
from relay_ops.ops.pool.windows import max_pool_op
from tests.executors import as_module, on_graph, on_vm
from topi_ext import DataCheck, get_block
from topi_ext.scalar import all_of, te_shape
from tvm_ext.testing import Sample, opcheck
from tvm_ext.testing.qemu import AARCH64, ARMV7

CUDA = "cuda -arch=sm_90"
X = np.random.default_rng(0).normal(size=(5, 12)).astype("float32")


def row_sums_op(name, **implementation):
    @define_op(name)
    def op(data: Type, *, scale: float = 1.0) -> Type:
        infer_shape.expect_rank(data, 2)
        infer_shape.require(data.shape[1] < 100, "rows of {} are too long", data.shape[1])
        return data.with_shape(data.shape[:1])

    def compute(data, scale):
        column = te.reduce_axis((0, data.shape[1]))
        return te.compute(data.shape[:1], lambda i: te.sum(data[i, column] * scale, column), "sums")

    op.implement(compute, **implementation)
    return op


def stages(schedule):
    """The op's own block, and those of whatever was fused behind it."""
    return schedule.get_child_blocks(get_block(schedule, "root"))


def on_cpu(schedule):
    for block in stages(schedule):
        for loop in schedule.get_loops(block)[:1]:
            schedule.parallel(loop)


def on_cuda(schedule):
    for block in stages(schedule):
        outer, inner = schedule.split(schedule.get_loops(block)[0], [None, 32])
        schedule.bind(outer, "blockIdx.x")
        schedule.bind(inner, "threadIdx.x")


def finite(data, **_):
    def holds(i):
        return all_of(data.element(i) > -1e30, data.element(i) < 1e30)

    return [DataCheck(data.shape[0] * data.shape[1], holds, "data must be finite")]


unscheduled = row_sums_op("user.unscheduled")
scheduled = row_sums_op("user.scheduled", cpu=on_cpu, cuda=on_cuda)
CHECKED = {
    "default": row_sums_op("user.checked", checks=finite),
    "primitives": row_sums_op("user.checked_scheduled", cpu=on_cpu, cuda=on_cuda, checks=finite),
}
ROW_SUMS = Sample(lambda x, scale: x.sum(1) * scale, X, scale=0.5)


@define_op("user.halves")
def halves(data: Type) -> list[Type]:
    half = data.with_extent(0, data.shape[0] // 2)
    return [half, half.with_dtype("bool")]


halves.implement(
    lambda data, shapes: [
        te.compute(te_shape(shapes[0]), lambda i: data[2 * i]),
        te.compute(te_shape(shapes[1]), lambda i: data[2 * i + 1] > 0),
    ]
)


@define_op("user.head")
def head(data: Type, count: Values) -> Type:
    [rows] = infer_shape.expect_list(count)
    infer_shape.require(all_of(rows >= 0, rows <= data.shape[0]), "count is out of range")
    return data.with_extent(0, rows)


head.implement(lambda data, count, shapes: te.compute(te_shape(shapes[0]), lambda i, j: data[i, j]))


@pytest.mark.parametrize("target", ["llvm", AARCH64, ARMV7, CUDA])
def test_an_op_with_no_schedule_runs_on_every_target(target):
    assert opcheck(unscheduled, ROW_SUMS, target)["epilogue"] == 1


@pytest.mark.parametrize("target", ["llvm", CUDA])
def test_a_schedule_of_primitives(target):
    checks = ["types", "bounds", "sentinel", "values", "epilogue", "dynamic"]
    assert opcheck(scheduled, ROW_SUMS, target, checks=checks) == dict.fromkeys(checks, 1)


def test_a_schedule_of_primitives_reaches_the_built_code():
    def launches_threads(op):
        library = relay.build(as_module([op(relay.var("x", shape=X.shape))]), "llvm")
        return "ParallelLaunch" in library.lib.get_source()

    assert launches_threads(scheduled) and not launches_threads(unscheduled)


@pytest.mark.parametrize("target", ["llvm", CUDA])
def test_several_outputs(target):
    sample = Sample(lambda x: [x[:-1:2], x[1::2] > 0], X[0, :11])
    assert opcheck(halves, sample, target)["values"] == 1


@pytest.mark.parametrize("target", ["llvm", CUDA])
def test_a_shape_that_depends_on_data(target):
    samples = [Sample(lambda x, n: x[: n[0]], X, [3]), Sample.refused(X, [6])]
    assert opcheck(head, samples, target)["refusal"] == 1


def test_a_shape_that_depends_on_data_on_the_vm():
    x, count = relay.var("x", shape=X.shape), relay.var("n", shape=(1,), dtype="int32")
    run = on_vm(as_module([relay.nn.relu(head(x, count))]))
    with pytest.raises(tvm.TVMError, match=r"user\.head: count is out of range"):
        run({"x": X, "n": np.int32([-1])})
    for rows in 0, 4:
        [found] = run({"x": X, "n": np.int32([rows])})
        np.testing.assert_array_equal(found, np.maximum(X[:rows], 0))


@pytest.mark.parametrize("schedule", CHECKED)
def test_data_checks_raise_and_the_executor_goes_on(schedule):
    run = on_graph(as_module([-CHECKED[schedule](relay.var("x", shape=X.shape))]))
    with pytest.raises(tvm.TVMError, match=r"user\.checked\w*: data must be finite"):
        run({"x": X * np.inf})
    np.testing.assert_allclose(run({"x": X})[0], -X.sum(1), rtol=1e-5)


@pytest.mark.parametrize("schedule", CHECKED)
def test_data_checks_on_cuda(schedule):
    samples = [ROW_SUMS, Sample.refused(X * np.inf, scale=0.5)]
    passed = opcheck(CHECKED[schedule], samples, CUDA, checks=["values", "refusal"])
    assert passed == {"values": 1, "refusal": 1}


@pytest.mark.parametrize("op", [unscheduled, scheduled], ids=["default", "primitives"])
def test_a_condition_on_dynamic_shapes_is_checked_though_the_output_is_static(op):
    run = on_vm(as_module([op(relay.var("x", shape=(2, relay.Any())))]))
    with pytest.raises(tvm.TVMError, match=r"rows of \? are too long"):
        run({"x": np.ones((2, 100), "float32")})
    assert run({"x": np.ones((2, 99), "float32")})[0].tolist() == [99, 99]


def test_a_call_on_an_untyped_value_is_checked_in_type_inference():
    x = relay.var("x")
    call = relay.Call(relay.Function([x], unscheduled(x)), [relay.var("y", shape=(3,))])
    with pytest.raises(ValueError, match=r"user\.unscheduled: data must have rank 2, not shape"):
        relay.transform.InferType()(tvm.IRModule.from_expr(call))


def built(name, compute, **schedules):
    op = define_op(name)(lambda data, *, k=1: data)
    op.implement(compute, **schedules)
    return on_graph(as_module([op(relay.var("x", shape=X.shape))]))


def test_a_compute_may_return_its_input():
    np.testing.assert_array_equal(built("user.same", lambda data, k: data)({"x": X})[0], X)


def test_an_extern_compute_runs_with_a_schedule():
    run = built("user.scan", lambda data, k: topi.cumsum(data, k), cpu=lambda schedule: None)
    np.testing.assert_allclose(run({"x": X})[0], X.cumsum(1), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "compute", "error", "words"),
    [
        ("shape", lambda x, k: topi.transpose(x), ValueError, r"shape: .*\(5, 12\).*\(12, 5\)"),
        ("rank", lambda x, k: topi.sum(x, 1), ValueError, r"rank: .*\(5, 12\).*\(5\)"),
        ("dtype", lambda x, k: topi.cast(x, "int8"), ValueError, "dtype: .*float32.*int8"),
        ("count", lambda x, k: [x, x], ValueError, "count: .*count of 1 but its compute has 2"),
        ("none", lambda x, k: None, TypeError, "none: its compute must return tensors, not None"),
        ("attribute", lambda x: x, TypeError, "attribute: its compute must take .*'k'"),
        ("extern", lambda x, k: topi.cumsum(x, 1), TypeError, "cumsum.* needs a schedule"),
    ],
)
def test_a_compute_that_does_not_fit_its_rule(name, compute, error, words):
    with pytest.raises(error, match=words):
        built(f"user.wrong_{name}", compute)


def implemented(name, rule):
    op = define_op(name)(rule)
    op.implement(lambda data: data)
    return op


def typed_as_int(data: Type, axis: int) -> Type:
    return data


V = relay.var("v", shape=X.shape)


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda: define_op(typed_as_int), ValueError, "needs a name"),
        (lambda: define_op("user.my-op"), ValueError, "not 'user.my-op'"),
        (lambda: define_op("user.head")(lambda x: x), ValueError, "already defined"),
        (lambda: implemented("nn.relu", lambda x: x), ValueError, "already a Relay op"),
        (lambda: define_op("user.a", fusion="all")(lambda x: x), ValueError, "fusion 'all'"),
        (lambda: define_op("user.a", rows_from="y")(lambda x: x), ValueError, "rows_from 'y'"),
        (lambda: define_op("user.a")(lambda: None), TypeError, "must name its inputs"),
        (lambda: define_op("user.a")(lambda x, **y: x), TypeError, "must name its inputs"),
        (lambda: define_op("user.a")(typed_as_int), TypeError, "input axis must be a Type"),
        (lambda: define_op("user.b")(lambda x: x)(V), RuntimeError, "user.b: it has no compute"),
        (lambda: max_pool_op.implement(print), ValueError, "max_pool: it is already implemented"),
        (lambda: implemented("user.c", lambda x: x.shape)(V), TypeError, "must return Types"),
        (
            lambda: implemented("user.d", lambda x: x.with_extent(0, -1))(V),
            ValueError,
            r"user.d: the output would have shape \(-1, 12\)",
        ),
        (lambda: head(V), TypeError, "user.head: missing a required argument: 'count'"),
        (lambda: unscheduled(X), TypeError, "user.unscheduled: data must be an expression"),
        (lambda: unscheduled(V, size=1), TypeError, "unexpected keyword argument 'size'"),
        (lambda: unscheduled(V, scale={}), TypeError, "attribute scale cannot hold {}"),
    ],
)
def test_mistakes(mistake, error, words):
    with pytest.raises(error, match=words):
        mistake()
