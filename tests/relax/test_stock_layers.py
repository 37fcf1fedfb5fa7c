"""Relax's layers on the plugin's kernels, against stock Relax and ONNX Runtime."""

import numpy as np
import pytest
from tvm import relax
from tvm.relax import op as R

import tvm_ext
from tests.onnx_models import floats, on_runtime, parse
from tests.relax.graphs import HOST, calls, compiled, module, numbers
from tvm_ext.cli.stock import imported_by_stock
from tvm_ext.relax import Legalize

IMAGE, ROWS, HEADS = numbers(2, 4, 6, 7), numbers(2, 5, 8), numbers(2, 5, 3, 8)
#: The same with names, and other inputs that fit these.
SYMBOLIC = {
    id(IMAGE): (("n", 4, "h", "w"), numbers(1, 4, 9, 5)),
    id(ROWS): (("n", "rows", 8), numbers(3, 2, 8)),
    id(HEADS): (("n", "rows", 3, 8), numbers(1, 9, 3, 8)),
}


def weights(*shape):
    return relax.const(numbers(*shape) / 2)


def block(x):
    y = R.nn.pad(R.nn.relu(R.nn.conv2d(x, weights(5, 4, 1, 1))), [0, 0, 0, 0, 1, 0, 2, 1])
    y = R.nn.conv2d(y, weights(6, 5, 3, 3), 2, 1)
    spread = relax.const(np.linspace(1, 2, 6, dtype="float32"))
    y = R.nn.batch_norm(y, weights(6), spread, weights(6), spread, 1, training=False)[0]
    y = R.nn.conv2d(R.clip(y, 0, 6), weights(6, 1, 3, 3), padding=1, groups=6)
    return R.nn.silu(y)


def feed_forward(x):
    y = R.matmul(R.nn.gelu(R.linear(x, weights(12, 8), weights(12))), weights(12, 8))
    return R.nn.layer_norm(y + x, weights(8), weights(8), -1)


def spelled_attention(x):
    heads = R.permute_dims(x, [0, 2, 1, 3])
    scores = R.matmul(heads, R.permute_dims(heads, [0, 1, 3, 2])) * relax.const(0.3)
    return R.permute_dims(R.matmul(R.nn.softmax(scores), heads), [0, 2, 1, 3])


def grouped(x):
    return R.nn.group_norm(x, weights(4), weights(4), 2, 1, [2, 3])


LAYERS = {
    "block": (block, IMAGE, {"packed_conv"}),
    "feed forward": (feed_forward, ROWS, {"packed_matmul", "norm"}),
    "spelled attention": (spelled_attention, HEADS, {"attention"}),
    "attention": (lambda x: R.nn.attention(x, x, x, causal_mask="TopLeft"), HEADS, {"attention"}),
    "spread": (
        lambda x: R.nn.conv2d_transpose(x, weights(4, 3, 3, 3), 2, 1, 1),
        IMAGE,
        {"packed_conv"},
    ),
    "rms": (lambda x: R.nn.gelu_tanh(R.nn.rms_norm(x, weights(8))), ROWS, {"norm"}),
    "groups": (grouped, IMAGE, {"norm", "multiply", "add"}),
    "resize": (lambda x: R.image.resize2d(x, (9, 14)), IMAGE, {"resize"}),
}


def kernels(mod):
    names = {name.removeprefix("ext_").removeprefix("relax.") for name in calls(mod)}
    return names - {"reshape", "transpose", "permute_dims"}


@pytest.mark.parametrize(
    ("name", "symbolic"),
    [(name, False) for name in LAYERS] + [(name, True) for name in [*LAYERS][:4]],
)
def test_layers_agree_with_stock(name, symbolic):
    body, x, wanted = LAYERS[name]
    shape, other = SYMBOLIC[id(x)]
    mod = module(body, (shape, "float32") if symbolic else x)
    legal = Legalize(HOST)(mod)
    assert kernels(legal) == wanted
    ours, stock = compiled(legal), compiled(mod)
    for each in [x, other] if symbolic else [x]:
        np.testing.assert_allclose(ours(each), stock(each), 1e-4, 1e-4)


@pytest.mark.parametrize(
    ("body", "name"),
    [
        (lambda x: R.nn.layer_norm(x, weights(4), weights(4), 1), "nn.layer_norm"),
        (lambda x: R.nn.batch_norm(x, *[weights(4)] * 4, 1, training=True)[0], "nn.batch_norm"),
        (lambda x: R.nn.pad(x, [0, 0, 0, 0, 1, 1, 1, 1], "reflect"), "nn.pad"),
        (lambda x: R.nn.conv2d(x, weights(2, 4, 1, 1), out_dtype="float64"), "nn.conv2d"),
    ],
)
def test_what_the_kernels_do_not_compute_stays(body, name):
    assert kernels(Legalize(HOST)(module(body, IMAGE))) == {name}


def test_the_tir_that_the_onnx_importer_makes_of_pad_and_clip_is_read():
    model = parse(
        """g (float[1, 2, 5, 5] x) => (float[1, 2, 6, 3] y)
        <int64[8] pads = {0, 0, 1, 0, 0, 0, 2, 0}, float low = {0}, float high = {0.5}> {
        first = Conv (x, w)
        padded = Pad (first, pads)
        sums = Conv (padded, w)
        y = Clip (sums, low, high) }""",
        w=floats(2, 2, 2, 2),
    )
    legal, x = Legalize(HOST)(imported_by_stock(model, {})), floats(1, 2, 5, 5)
    assert kernels(legal) == {"planar_conv"}
    np.testing.assert_allclose(compiled(legal)(x), on_runtime(model, {"x": x}), 1e-5, 1e-5)


def test_an_id_outside_its_table_is_an_error():
    model = tvm_ext.compile(
        parse(
            """g (int64[n, 2] ids) => (float[n, 2, 1] y) <float[3, 1] table = {10, 11, 12}> {
            y = Gather (table, ids) }"""
        )
    )
    assert model([[-1, 1]]).tolist() == [[[12], [11]]]
    with pytest.raises(ValueError, match="an index is out of range"):
        model([[0, 10**9]])
