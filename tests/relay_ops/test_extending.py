"""What a user's op can do, by public names alone."""

import contextlib

import numpy as np
import onnx.parser
import pytest
import torch
import tvm
from tvm import relay, te

import relay_ops
import tvm_ext
from relay_ops import Type, Values, define_op, infer_shape, patterns
from tests.executors import as_module, on_graph, on_vm
from topi_ext import loop_nest, reduce_row, vectors
from topi_ext.scalar import te_shape
from tvm_ext.importers.onnx import converter
from tvm_ext.testing import OpCheckError, Sample, opcheck

X = np.random.default_rng(0).standard_normal((3, 21), "float32")


def names_in(mod):
    found = []
    relay.analysis.post_order_visit(mod["main"], found.append)
    return [each.op.name for each in found if isinstance(each, relay.Call)]


@define_op("user.blend")
def blend(data: Type, scale: Type | None = None, shift: Type | None = None, *terms: Type) -> Type:
    for each in filter(None, (scale, shift, *terms)):
        infer_shape.expect_same_shape(each, data)
    return data


def blended(data, scale=None, shift=None, *terms):
    return data * (1 if scale is None else scale) + (0 if shift is None else shift) + sum(terms)


blend.implement(
    lambda *xs: te.compute(xs[0].shape, lambda *i: blended(*(x if x is None else x[i] for x in xs)))
)


@pytest.mark.parametrize("target", ["llvm", "cuda -arch=sm_90"])
def test_optional_and_variadic_inputs(target):
    forms = [(X,), (X, None, X + 1), (X, X - 1, None, X * 2, X * 3)]
    samples = [*(Sample(blended, *each) for each in forms), Sample.refused(X, None, None, X[1:])]
    passed = opcheck(blend, samples, target)
    assert (passed["dynamic"], passed["epilogue"], passed["refusal"]) == (3, 3, 1)


@pytest.mark.parametrize(("run", "rows"), [(on_graph, 3), (on_vm, relay.Any())])
def test_they_run_in_a_model(run, rows):
    x = relay.var("x", shape=(rows, 21))
    (found,) = run(as_module([relay.exp(blend(x, None, relay.const(X), x, x))]))({"x": X})
    np.testing.assert_allclose(found, np.exp(4 * X), 1e-5)


def test_an_optional_input_may_decide_the_shape():
    @define_op("user.first_rows")
    def first_rows(data: Type, count: Values | None = None) -> Type:
        return data.with_extent(0, infer_shape.minimum(count[0] if count else 1, data.shape[0]))

    first_rows.implement(lambda x, _, shapes: te.compute(te_shape(shapes[0]), lambda *i: x[i]))
    samples = [Sample(lambda x, n: x[: n[0]], X, [2]), Sample(lambda x: x[:1], X)]
    assert opcheck(first_rows, samples, checks=["values", "dynamic"])["dynamic"] == 2


@define_op("user.flip")
def flip(data: Type, *, axis: int) -> Type:
    return data


flip.implement(lambda data, axis: tvm.topi.flip(data, axis))
flip.gradient(lambda seed, result, data, axis: flip(seed, axis=axis))
flip.layout(lambda data, old, new, axis: {"axis": new.index(old[axis])})
flip.mixed_precision(lambda dtype, axis: "never" if axis else "always")
flip.legalize(lambda data, axis: data if data.checked_type.shape[axis] == 1 else None)


def test_a_gradient_hook():
    x = relay.var("x", shape=X.shape)
    function = relay.Function([x], flip(x, axis=1) * relay.const(X))
    typed = relay.transform.InferType()(tvm.IRModule.from_expr(function))["main"]
    mod = tvm.IRModule.from_expr(relay.transform.gradient(typed, mode="first_order"))
    _, (found,) = relay.create_executor("graph", mod).evaluate()(X)
    np.testing.assert_array_equal(found.numpy(), X[:, ::-1])


def test_a_layout_hook():
    x, w = relay.var("x", shape=(1, 2, 5, 5)), relay.var("w", shape=(2, 2, 1, 1))
    mod = as_module([relay.nn.conv2d(flip(relay.nn.conv2d(x, w), axis=1), w)])
    with tvm.transform.PassContext(opt_level=3):
        mod = relay.transform.InferType()(mod)
        mod = relay.transform.ConvertLayout({"nn.conv2d": ["NHWC", "OIHW"]})(mod)
    assert names_in(mod)[1:4] == ["nn.conv2d", "user.flip", "nn.conv2d"]
    assert mod["main"].body.fields[0].args[0].args[0].attrs["axis"] == 3


@pytest.mark.parametrize(("axis", "dtype"), [(0, "float16"), (1, "float32")])
def test_a_mixed_precision_hook(axis, dtype):
    mod = relay.transform.InferType()(as_module([flip(relay.var("x", shape=X.shape), axis=axis)]))
    mod = relay.transform.InferType()(relay.transform.ToMixedPrecision()(mod))
    assert mod["main"].ret_type.fields[0].dtype == dtype


def test_a_legalize_hook():
    x = relay.var("x", shape=(1, 4))
    mod = relay.transform.InferType()(as_module([flip(x, axis=0), flip(x, axis=1)]))
    assert names_in(relay.transform.Legalize()(mod)) == ["copy", "user.flip"]


def test_a_rule_replaces_a_pattern_in_either_order():
    x, y = patterns.value("x"), patterns.value("y")

    @patterns.rewrite(x * y + 2 * x)
    def use_blend(node, x, y):
        return blend(x, y, x, x) if x.shape == y.shape else None

    a, b, two = relay.var("a", shape=X.shape), relay.var("b", shape=X.shape), relay.const(2.0)
    mod = as_module([a * two + b * a, a * b + two * relay.exp(a)])
    assert names_in(tvm_ext.optimize(mod, "llvm")).count("user.blend") == 1
    with tvm_ext.enabled():
        found = on_graph(mod)({"a": X, "b": X + 1})
    np.testing.assert_allclose(found[0], X * (X + 3), atol=1e-5)


def test_a_rule_overrides_a_stock_op_ahead_of_the_plugin():
    @patterns.rewrite("nn.max_pool1d")
    def first_of_each(node):
        every = relay_ops.slice(node.inputs[0], 0, -1, node.attributes["strides"][0], 2)
        return patterns.stock("nn.softmax", every, axis=0) * every

    mod = as_module([relay.nn.max_pool1d(relay.var("x", shape=(1, 3, 21)), 2, 2)])
    with tvm_ext.enabled():
        np.testing.assert_array_equal(on_graph(mod)({"x": X[None]})[0][0], X[:, :-1:2])


@pytest.mark.parametrize(
    ("replace", "error", "words"),
    [
        (lambda node: relay_ops.slice(node.inputs[0], 1, 2), TypeError, "rule <lambda> replaces"),
        (lambda node: 3, TypeError, "must give a node or None"),
        (lambda node: node.on(node.inputs[0] + 1), RuntimeError, "never stops applying"),
    ],
)
def test_a_wrong_rule_is_named(replace, error, words):
    patterns.rewrite("exp")(replace)
    with pytest.raises(error, match=words):
        tvm_ext.optimize(as_module([relay.exp(relay.var("x", shape=X.shape))]), "llvm")


FUNCTION = """<ir_version: 9, opset_import: ["": 20, "user": 1]>
g (float[3, 21] x) => (y, z) { y = user.Turn <axis = 1> (x)  z = user.Turn <axis = 0> (x) }
<domain: "user", opset_import: ["": 20]>
Turn <axis> (x) => (y) { e = Neg (x)  y = Softmax <axis: int = @axis> (e) }"""


def test_a_converter_takes_a_models_function_or_declines():
    @converter("Turn", domain="user")
    def turn(node):
        return flip(node.inputs[0], axis=1) if node.attributes["axis"] == 1 else None

    taken, declined = on_graph(tvm_ext.from_onnx(onnx.parser.parse_model(FUNCTION))[0])({"x": X})
    np.testing.assert_array_equal(taken, X[:, ::-1])
    np.testing.assert_allclose(declined, torch.softmax(-torch.tensor(X), 0), 1e-5)


def row_op(name, emit):
    @define_op(name)
    def rule(data: Type) -> Type:
        return data.with_shape(data.shape[:1])

    def compute(data):
        k = te.reduce_axis((0, data.shape[1]))
        return te.compute(data.shape[:1], lambda i: te.sum(data[i, k], k))

    rule.implement(compute, cpu=loop_nest()(emit))
    return rule


def by_reduce_row(nest, cpu, data, output):
    rows, width = data.shape
    for row in nest.range(rows):
        term = lambda at, lanes: data.load(row * width + at, lanes)  # noqa: E731
        output.store(row, reduce_row(nest, "sum", term, width, 8, data.dtype))


def by_cover(nest, cpu, data, output):
    rows, width = data.shape
    for row in nest.range(rows):
        total = nest.variable(vectors.constant(0, data.dtype))
        for at, lanes in nest.cover(width, 8):
            part = data.load(row * width + at, lanes)
            total.set(total.value + vectors.fold_lanes(nest.keep, part, tvm.tir.Add))
        output.store(row, total.value)


@pytest.mark.parametrize("emit", [by_reduce_row, by_cover])
def test_a_vector_sum_counts_each_element_once(emit):
    samples = [Sample(lambda x: x.sum(1), X[:, :width]) for width in (21, 15, 3)]
    checks = ["bounds", "values", "dynamic"]
    assert opcheck(row_op("user.total", emit), samples, checks=checks) == dict.fromkeys(checks, 3)


def test_a_mistake_in_a_schedule_shows_its_line():
    def emit(nest, cpu, data, output):
        output.store(0, data.lod(0))

    with pytest.raises(OpCheckError, match=r"(?s)fails lowering.*data\.lod\(0\)") as caught:
        opcheck(row_op("user.total", emit), Sample(lambda x: x.sum(1), X))
    assert isinstance(caught.value.__cause__, AttributeError)


def test_a_notebook_cell_runs_again():
    cell = """
@define_op("user.again")
def again({inputs}): return x
again.implement(lambda {inputs}: te.compute(x.shape, lambda *i: {value}))
"""
    notebook = {"__name__": "__main__", "define_op": define_op, "te": te}
    for inputs, value, right in [("x", "x[i] + 1", X + 1), ("x, y", "x[i] * y[i]", X * X)]:
        exec(cell.format(inputs=inputs, value=value), notebook)
        x = relay.var("x", shape=X.shape)
        mod = as_module([notebook["again"](*[x] * len(inputs.split()))])
        np.testing.assert_array_equal(on_graph(mod)({"x": X})[0], right)


@pytest.mark.parametrize("fusion", ["epilogue", "inline"])
def test_a_require_in_a_compute_is_checked(fusion):
    @define_op(f"user.picky_{fusion}", fusion=fusion)
    def picky(data: Type) -> Type:
        return data

    def compute(data):
        infer_shape.require(data.shape[0] < 3, "too many rows")
        infer_shape.require(data[0, 0] > 0, "starts too low")
        return te.compute(data.shape, lambda *i: data[i])

    picky.implement(compute)
    x = relay.var("x", shape=(relay.Any(), 21))
    run = on_vm(as_module([relay.negative(picky(relay.negative(x)))]))
    for rows, words in [(-abs(X), "too many rows"), (abs(X[:2]), "too low"), (-abs(X[:2]), "")]:
        with pytest.raises(tvm.TVMError, match=words) if words else contextlib.nullcontext():
            np.testing.assert_array_equal(run({"x": rows})[0], rows)


def test_a_refusal_does_not_pass_the_empty_check():
    @define_op("user.no_empties")
    def no_empties(data: Type) -> Type:
        infer_shape.require(infer_shape.product(data.shape) > 0, "it needs elements")
        return data

    no_empties.implement(lambda data: data)
    with pytest.warns(UserWarning, match="has not passed `empty`"):
        assert opcheck(no_empties, Sample(np.copy, X), checks=["empty"]) == {"empty": 0}
