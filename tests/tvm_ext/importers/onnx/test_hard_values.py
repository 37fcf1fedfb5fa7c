"""Values, indices and shapes on which a plain translation is silently wrong."""

import collections

import numpy as np
import pytest
import tvm
from tvm import relay

import tvm_ext
from tests.executors import on_graph, on_vm
from tests.onnx_models import assert_same, floats, on_runtime, parse

NAN, INF = np.nan, np.inf


def test_nan_and_infinities():
    x = np.float32([[NAN, -1, 100], [-INF, -INF, -INF], [-200, 0, -2]])
    model = parse(
        """g (float[3, 3] x) => (a, b, c, d, e, f, g) {
        a = Relu (x)  b = Softplus (x)  c = ReduceMax <keepdims = 0> (x, one)  d = Min (x, zero)
        e = LogSoftmax (x)  f = Log1p (x)
        nothing = Slice (x, one, one, one)  g = ReduceMin <keepdims = 0> (nothing, one) }""",
        one=np.array([1]),
        zero=np.float32(0),
    )
    with np.errstate(all="ignore"):
        shares = x - np.logaddexp.reduce(x, 1, keepdims=True)
        want = [np.maximum(x, 0), np.logaddexp(x, 0), x.max(1), np.minimum(x, 0), shares]
        want += [np.log1p(x), np.full(3, INF, "float32")]
    assert_same(on_graph(*tvm_ext.from_onnx(model))({"x": x}), want)


def test_float16_statistics_at_a_large_mean():
    x = (1000 + 4 * floats(1, 2, 64)).astype("float16")
    text = "g (float16[1, 2, 64] x) => (y) { y = InstanceNormalization (x, one, zero) }"
    model = parse(text, one=np.ones(2, "float16"), zero=np.zeros(2, "float16"))
    wide = x.astype("float64")
    want = (wide - wide.mean(2, keepdims=True)) / wide.std(2, keepdims=True)
    assert_same(on_graph(*tvm_ext.from_onnx(model))({"x": x}), [want.astype("float16")], 2e-3, 1e-3)


@pytest.mark.parametrize(
    "line",
    [
        "y = Gather (x, i)",
        "y = GatherElements (x, i)",
        "y = GatherND (x, i)",
        "y = ScatterND (x, i, rows)",
        'y = ScatterElements <reduction = "add"> (x, i, cells)',
    ],
)
def test_an_index_counts_from_the_end_and_must_be_in_range(line):
    text = f"g (float[4, 3] x, int64[2, 1] i) => (y) {{ {line} }}"
    model, x = parse(text, rows=floats(2, 3), cells=floats(2, 1)), floats(4, 3)
    run, feeds = on_graph(*tvm_ext.from_onnx(model)), {"x": x, "i": np.array([[-4], [3]])}
    assert_same(run(feeds), on_runtime(model, feeds))
    for index in (4, -5, 2**32):
        with pytest.raises(tvm.TVMError, match="an index is out of range"):
            run({"x": x, "i": np.array([[0], [index]])})


def test_dynamic_extents_are_compared():
    text = "g (float[a, b] x, float[c, d] z) => (y) { y = Concat <axis = 0> (x, z) }"
    run, x = on_vm(*tvm_ext.from_onnx(parse(text))), floats(2, 3)
    assert_same(run({"x": x, "z": x[:1]}), [np.r_[x, x[:1]]])
    with pytest.raises(tvm.TVMError, match="its inputs differ off its axis"):
        run({"x": x, "z": floats(2, 2)})


def optimized_ops(model):
    found = collections.Counter()
    mod = tvm_ext.optimize(tvm_ext.from_onnx(model)[0], "llvm")
    relay.analysis.post_order_visit(
        mod["main"], lambda each: isinstance(each, relay.Call) and found.update([each.op.name])
    )
    return found


def test_shape_arithmetic_leaves_the_heads_static_and_no_op_behind():
    model = parse(
        """g (float[batch, length, 16] x) => (y) {
        s = Shape (x)  b = Gather (s, zero)  n = Gather (s, one)
        apart = Concat <axis = 0> (b, n, heads)  together = Concat <axis = 0> (b, n, rest)
        p = MatMul (x, w)  r = Reshape (p, apart)
        q = Transpose <perm = [0, 2, 1, 3]> (r)  k = Transpose <perm = [0, 2, 3, 1]> (r)
        scores = MatMul (q, k)  shares = Softmax (scores)  mixed = MatMul (shares, q)
        t = Transpose <perm = [0, 2, 1, 3]> (mixed)  m = Reshape (t, together)
        y = MatMul (m, w) }""",
        **{"zero": np.array([0]), "one": np.array([1]), "rest": np.array([-1])},
        heads=np.array([2, 8]),
        w=floats(16, 16),
    )
    assert optimized_ops(model) == {"ext.packed_matmul": 2, "ext.attention": 1}


def test_onnxs_own_layers_reach_the_plugins_ops():
    model = parse(
        """g (float[batch, length, 16] x) => (y) {
        n = LayerNormalization (x, w, w)
        a = Attention <q_num_heads = 2, kv_num_heads = 2> (n, n, n)
        r = RMSNormalization (a, w)  g = Gelu (r)  y = Softmax (g) }""",
        23,
        w=floats(16),
    )
    kinds = {"ext.norm": 2, "ext.attention": 1, "ext.activation": 1, "ext.softmax": 1}
    assert optimized_ops(model) == kinds
