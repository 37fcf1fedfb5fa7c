"""What a call of an imported model checks, and what it keeps from call to call."""

import numpy as np
import pytest

import tvm_ext
from tests.onnx_models import assert_same, floats, on_runtime, parse


def test_a_name_is_checked_only_where_the_graph_relies_on_it(tmp_path):
    text = """g (float[n,w] a, float[n,w] b, float[n,w] c) => (float[?,?] y)
    { s = Add (a, b)  y = Concat <axis = 0> (s, c) }"""
    tvm_ext.compile(parse(text)).save(tmp_path / "model.so")
    model, a, c = tvm_ext.load(tmp_path / "model.so"), floats(2, 3), floats(5, 3)
    assert [each.shape for each in model.inputs] == [("n", "w")] * 3
    np.testing.assert_array_equal(model(a, a, c), np.concatenate([a + a, c]))
    with pytest.raises(ValueError, match="input c has 4 for the dimension w"):
        model(a, a, floats(5, 4))
    with pytest.raises(ValueError, match="input b has 5 for the dimension n, but input a has 2"):
        model(a, c, c)


def test_a_failed_broadcast_names_the_layer_and_both_shapes():
    proto = parse("g (float[m,4] a, float[n,4] b) => (float[?,4] y) { y = Add (a, b) }")
    proto.graph.node[0].name = "100% sure?"
    model = tvm_ext.compile(proto)
    with pytest.raises(ValueError, match=r"shapes \(3, 4\) and \(2, 4\) .* \(in 100% sure\?\)"):
        model(floats(3, 4), floats(2, 4))
    assert model(floats(3, 4), floats(1, 4)).shape == (3, 4)


def test_an_input_without_a_rank_needs_a_shape():
    proto = parse("g (float[] x) => (float[] y) { y = Relu (x) }")
    with pytest.raises(ValueError, match=r"input x declares no rank.*shapes"):
        tvm_ext.compile(proto)
    assert tvm_ext.compile(proto, shapes={"x": [None, 4]})(floats(3, 4)).shape == (3, 4)


def test_a_branch_that_does_not_fit_the_rest_is_refused_when_it_is_taken():
    text = """g (float[2,n] x) => (float[2] y) <int64[1] one = {1}> {
        n = Shape <start = 1> (x)  single = Equal (n, one)
        z = If (single) <then_branch = t () => (float[2] a) { a = Squeeze (x, one) },
                         else_branch = e () => (float[2,?] b) { b = Identity (x) }>
        y = Transpose <perm = [0]> (z) }"""
    model = tvm_ext.compile(parse(text))
    assert model(np.float32([[1], [2]])).tolist() == [1, 2]
    with pytest.raises(ValueError, match=r"does not fit Transpose|in Squeeze"):
        model(floats(2, 3))


def test_random_ops_draw_anew_and_a_seed_repeats_the_sequence():
    def build(seed):
        body = f"a = RandomNormalLike {seed} (x)  b = RandomUniformLike (x)"
        return tvm_ext.compile(
            parse(f"g (float[4096] x) => (float[4096] a, float[4096] b) {{ {body} }}")
        )

    x, seeded, again = floats(4096), build("<seed = 7.0>"), build("<seed = 7.0>")
    (first, uniform), (second, other) = seeded(x), seeded(x)
    assert abs(np.corrcoef([first, second, uniform, other]) - np.eye(4)).max() < 0.1
    assert abs(first.std() - 1) < 0.1 and abs(uniform.mean() - 0.5) < 0.05
    for wanted in (first, second):
        np.testing.assert_array_equal(again(x)[0], wanted)


@pytest.mark.parametrize("size", [56, 12])
def test_winograd_keeps_nan_and_inf_to_their_windows(size):
    text = f"g (float[1,64,{size},{size}] x) => (y) {{ y = Conv <pads = [1,1,1,1]> (x, w) }}"
    weight, x = floats(64, 64, 3, 3), floats(1, 64, size, size)
    model = tvm_ext.compile(parse(text, w=weight))
    assert any("winograd" in row.method for row in model.profile({"x": x}, 1).rows)
    want = model(x)
    x[0, 5, 2, 3], want[0, :, 1:4, 2:5] = np.nan, np.nan
    x[0, 9, 9, 6], want[0, :, 8:11, 5:8] = np.inf, weight[:, 9, ::-1, ::-1] * np.inf
    np.testing.assert_allclose(model(x), want, atol=2e-2)


def test_a_heavy_layer_chooses_its_method_by_the_image(tmp_path):
    text = "g (float[b,200,h,w] x) => (y) { y = Conv <pads = [1,1,1,1]> (x, k) }"
    model = tvm_ext.compile(proto := parse(text, k=(weight := floats(136, 200, 3, 3) / 40)))
    for shape in ((3, 200, 4, 5), (1, 200, 37, 30)):
        x = floats(*shape)
        x[-1, 7, 2, 3] = np.nan if shape[0] == 1 else 0
        assert_same(model.run({"x": x}), on_runtime(proto, {"x": x}), atol=1e-4)
        x[-1, 7, 2, 3] = 1
        assert_same(model.run({"x": x}), on_runtime(proto, {"x": x}), atol=1e-4)
    assert "adaptive" in [row.method for row in model.profile({"x": x}, 1).rows]
    model.save(tmp_path / "model.so")
    assert (tmp_path / "model.so").stat().st_size < 1.4 * weight.nbytes
