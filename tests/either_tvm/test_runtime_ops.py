"""The ops that ONNX Runtime's optimizer and model builder write, against that runtime."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import tvm_ext
from tests.onnx_models import assert_same, floats, on_runtime

rng = np.random.default_rng(0)


def check(op, inputs, outputs=1, fed=(0,), tolerance=1e-4, **attributes):
    """The inputs in `fed` are the model's, with a dynamic first axis. The others are weights."""
    names = ["" if x is None else f"x{at}" for at, x in enumerate(inputs)]
    feeds = {names[at]: inputs[at] for at in fed if names[at]}
    weights = [
        x if isinstance(x, TensorProto) else numpy_helper.from_array(x, name)
        for name, x in zip(names, inputs, strict=True)
        if name and name not in feeds
    ]
    declared = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(x.dtype),
            [f"n{len(x)}", *x.shape[1:]] if x.ndim and len(x) > 1 else x.shape,
        )
        for name, x in feeds.items()
    ]
    results = [f"y{at}" for at in range(outputs)]
    node = helper.make_node(op, names, results, domain="com.microsoft", **attributes)
    graph = helper.make_graph(
        [node], op, declared, list(map(helper.make_empty_tensor_value_info, results)), weights
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    want = on_runtime(model, feeds, optimized=False)
    assert_same(tvm_ext.compile(model).run(feeds), want, 1e-3, tolerance)


def octets(*shape, dtype="uint8"):
    return rng.integers(256, size=shape).astype(dtype)


MASKS = {
    "ends": np.int32([5, 2]),
    "ends and starts": np.int32([5, 4, 0, 2]),
    "keys": np.int32([[1, 1, 1, 0, 0], [0, 1, 1, 1, 1]]),
    "no key": np.int32([[1, 1, 1, 0, 0], [0, 0, 0, 0, 0]]),
    "pairs": rng.integers(2, size=(2, 5, 5), dtype="int32"),
}


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize(("low", "causal"), [(-1e4, 0), (-3.4e38, 0), (-2.0, 1), (-3.4e38, 1)])
def test_attention(mask, low, causal):
    inputs = floats(2, 5, 8), floats(8, 24) / 3, floats(24), MASKS[mask]
    options = {"mask_filter_value": low, "unidirectional": causal, "num_heads": 2}
    check("Attention", inputs, fed=(0, 3), tolerance=2e-3, **options)


def test_attention_with_a_past_and_a_bias():
    inputs = floats(3, 2, 8), floats(8, 24) / 3, floats(24), None, floats(2, 3, 2, 4, 4)
    check("Attention", inputs, 2, num_heads=2, unidirectional=1)
    check("Attention", [*inputs[:4], None, floats(1, 2, 2, 2)], num_heads=2, scale=0.2)


@pytest.mark.parametrize("mask", ["ends", "keys", "pairs"])
def test_multi_head_attention(mask):
    inputs = floats(2, 5, 8), -floats(2, 5, 8), floats(2, 5, 12), floats(28), MASKS[mask]
    check("MultiHeadAttention", inputs, fed=(0, 1, 2, 4), tolerance=2e-3, num_heads=2)


@pytest.mark.parametrize(
    ("count", "lasts", "total", "room", "options"),
    [
        (4, [3, 3], 4, 0, {}),
        (4, [3, 3], 4, 9, {"do_rotary": 1, "local_window_size": 2}),
        (1, [5, 2], 6, 5, {"do_rotary": 1, "rotary_interleaved": 1}),
        (1, [3, 6], 7, 9, {"local_window_size": 3, "scale": 0.1}),
        (3, [6], 7, 4, {"do_rotary": 1}),
    ],
)
@pytest.mark.parametrize("packed", [False, True])
def test_grouped_attention(count, lasts, total, room, options, packed):
    batch = len(lasts)
    operands = np.split(floats(batch, count, 128), [64, 96], 2)
    operands = [np.concatenate(operands, 2), None, None] if packed else operands
    pasts = floats(batch, 2, room, 16), -floats(batch, 2, room, 16)
    tables = [floats(12, 8), -floats(12, 8)] if "do_rotary" in options else []
    inputs = [*operands, *pasts, np.int32(lasts), np.array(total, "int32"), *tables]
    check("GroupQueryAttention", inputs, 3, range(7), num_heads=4, kv_num_heads=2, **options)


@pytest.mark.parametrize(
    ("shape", "places", "options"),
    [
        ((2, 3, 16), [[0, 1, 2], [5, 4, 0]], {"interleaved": 1}),
        ((2, 2, 3, 8), [2], {}),
        ((2, 3, 24), [[0, 1, 2], [5, 4, 0]], {"num_heads": 2, "rotary_embedding_dim": 8}),
    ],
)
def test_rotary(shape, places, options):
    inputs = floats(*shape), np.int64(places), floats(6, 4), floats(4, 6).T
    check("RotaryEmbedding", inputs, fed=(0, 1), **options)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("zeros", [False, True])
def test_matmul_of_few_bits(bits, zeros):
    """The last of three blocks is short."""
    points = octets(5 * ((3 * bits + 7) // 8)) if zeros else None
    inputs = floats(2, 3, 40), octets(5, 3, 2 * bits), floats(15) / 9, points, None, floats(5)
    options = {"K": 40, "N": 5, "bits": bits, "block_size": 16, "accuracy_level": 1}
    check("MatMulNBits", inputs, tolerance=0.05 if bits == 8 else 1e-4, **options)


@pytest.mark.parametrize("kind", [TensorProto.INT4, TensorProto.UINT4])
@pytest.mark.parametrize(("picked", "axis"), [(0, 1), (1, 1), (1, 0)])
def test_table_of_four_bits(kind, picked, axis):
    def nibbles(name, *shape):
        return helper.make_tensor(name, kind, shape, octets(np.prod(shape) // 2).tobytes(), True)

    blocks = (2, 32) if axis == 0 else (32, 2)
    inputs = (
        nibbles("x0", 32, 32),
        np.int64([[3, -1], [17, 0]]),
        floats(*blocks),
        nibbles("x3", *blocks),
    )
    options = {"gather_axis": picked, "quantize_axis": axis, "block_size": 16}
    check("GatherBlockQuantized", inputs, fed=(1,), **options)


def test_table_of_bytes():
    inputs = octets(6, 16), np.int64([3, 0]), floats(6, 2), octets(6, 1)
    check("GatherBlockQuantized", inputs, fed=(1,), block_size=16)


@pytest.mark.parametrize(
    ("op", "inputs", "options"),
    [
        (
            "FusedMatMul",
            [floats(2, 4, 3), floats(2, 5, 4)],
            {"transA": 1, "transB": 1, "alpha": 0.5},
        ),
        (
            "FusedMatMul",
            [floats(3, 2, 4), floats(5, 2, 4)],
            {"transBatchA": 1, "transBatchB": 1, "transB": 1},
        ),
        (
            "FusedGemm",
            [floats(3, 4), floats(4, 5), floats(5)],
            {"activation": "LeakyRelu", "activation_alpha": 0.2},
        ),
        (
            "FusedConv",
            [floats(2, 3, 5, 5), floats(4, 3, 3, 3)],
            {"activation": "Clip", "activation_params": [0.0, 2.0]},
        ),
        ("QuickGelu", [floats(3, 9)], {"alpha": 1.3}),
        ("BiasGelu", [floats(3, 9), floats(9)], {}),
        ("FastGelu", [floats(3, 9), floats(9)], {}),
        (
            "SkipSimplifiedLayerNormalization",
            [floats(2, 3, 8), floats(1, 3, 8), floats(8), -floats(8)],
            {},
        ),
        (
            "DynamicQuantizeMatMul",
            [floats(3, 8), octets(8, 4), abs(floats(4)) / 99, octets(4), floats(4)],
            {},
        ),
        (
            "MatMulIntegerToFloat",
            [
                octets(3, 8),
                octets(8, 4),
                np.float32([0.1]),
                abs(floats(4)) / 99,
                octets(1),
                octets(4),
            ],
            {},
        ),
    ],
)
def test_fused_op(op, inputs, options):
    check(op, inputs, **options)


def test_quantized_lstm_in_both_directions():
    weights = [octets(2, n, 12) // 2 for n in (4, 3)]
    sizes = [abs(floats(2, 12)) / 99, octets(2, 12) * 0 + 64]
    inputs = [floats(6, 2, 4), *weights, floats(2, 24), None, None, None, None, *sizes, *sizes]
    check(
        "DynamicQuantizeLSTM", inputs, 3, tolerance=2e-3, hidden_size=3, direction="bidirectional"
    )
