"""Weights that stay narrow, for one row and for many, with and without a dot product of bytes."""

import ml_dtypes
import numpy as np
import pytest

import tvm_ext
from tests.decoders import blocks, with_microsoft
from tests.onnx_models import floats, on_runtime, parse
from tvm_ext.testing.decoder_samples import real_weights, round_blocks

AVX2 = {"kind": "llvm", "mcpu": "haswell"}
ROWS = (1, 2, 31)


def assert_narrow(proto, weight, tmp_path, bytes_each, target=None, prepare=lambda x: x):
    """The model multiplies by `weight`, and its library has about so many bytes for each."""
    model = tvm_ext.compile(proto, target, threads=3)
    for rows in ROWS:
        x = floats(rows, len(weight))
        np.testing.assert_allclose(
            model(x),
            prepare(x) @ weight.astype("float64"),
            0,
            3e-5 * abs(weight).max() * len(weight) ** 0.5,
        )
    assert [row.ops[0] for row in model.profile({"x": x}, 1).rows if row.gflops] == [
        "ext.packed_matmul"
    ]
    model.save(tmp_path / "model.so")
    assert (tmp_path / "model.so").stat().st_size < weight.size * bytes_each + 100_000


@pytest.mark.parametrize(
    ("bits", "size", "depth", "has_zeros", "level", "target"),
    [
        (4, 32, 1056, False, 4, None),
        (4, 128, 576, True, 4, AVX2),
        (8, 16, 592, True, 4, AVX2),
        (8, 64, 576, False, 4, None),
        (2, 32, 576, True, 4, "llvm"),
        (4, 64, 4160, True, 0, None),
        (8, 32, 576, False, 1, AVX2),
    ],
)
def test_blocks(bits, size, depth, has_zeros, level, target, tmp_path):
    weight, scales, zeros = blocks(outputs := 331, depth, bits, size)
    form = (
        f"K = {depth}, N = {outputs}, bits = {bits}, block_size = {size}, accuracy_level = {level}"
    )
    given = {"w": weight, "s": scales} | ({"z": zeros} if has_zeros else {})
    text = f"""g (float[n,{depth}] x) => (y)
    {{ y = com.microsoft.MatMulNBits <{form}> (x, {", ".join(given)}) }}"""
    proto = with_microsoft(parse(text, **given))
    unit = np.ones((outputs, 1))
    points = (
        real_weights(zeros, unit, unit * 0, bits, 10**6)[:, : scales.shape[1]]
        if has_zeros
        else None
    )
    real = real_weights(weight.reshape(outputs, -1), scales, points, bits, size)[:, :depth].T
    prepare = (lambda x: round_blocks(x, size)) if level == 4 else lambda x: x
    assert_narrow(proto, real, tmp_path, max(bits, 4) / 8 * 1.45, target, prepare)
    if not level:
        x = floats(2, depth)
        np.testing.assert_allclose(on_runtime(proto, {"x": x})[0], x @ real, atol=1e-4)


def test_a_nan_keeps_to_its_row_when_inputs_are_rounded():
    weight, scales, _ = blocks(32, 64)
    form = "K = 64, N = 32, bits = 4, block_size = 32, accuracy_level = 4"
    text = f"g (float[4,64] x) => (y) {{ y = com.microsoft.MatMulNBits <{form}> (x, w, s) }}"
    x = floats(4, 64)
    x[0, 40], x[1, 3], x[2] = np.nan, np.inf, 1e-40
    y = tvm_ext.compile(with_microsoft(parse(text, w=weight, s=scales)))(x)
    assert np.isfinite(y).sum(1).tolist() == [0, 0, 32, 32]


@pytest.mark.parametrize(("dtype", "target"), [("float16", None), (ml_dtypes.bfloat16, AVX2)])
def test_floats_that_fit_16_bits(dtype, target, tmp_path):
    weight = floats(1100, 203).astype(dtype).astype("float32")
    proto = parse("g (float[n,1100] x) => (y) { y = MatMul (x, w) }", w=weight)
    assert_narrow(proto, weight, tmp_path, 2.4, target)


@pytest.mark.parametrize(
    ("form", "scales", "low", "bytes_each"),
    [("axis = 0, block_size = 32", (18, 331), -8, 0.8), ("axis = 1", (331,), -128, 1.2)],
)
def test_dequantized_weights(form, scales, low, bytes_each, tmp_path):
    steps = np.random.default_rng(0).integers(low, -low, (576, 331), "int8")
    text = (
        f"g (float[n,576] x) => (y) {{ w = DequantizeLinear <{form}> (q, s)  y = MatMul (x, w) }}"
    )
    real = steps * (floats(*scales).repeat(32, 0) if scales[1:] else floats(*scales))
    assert_narrow(parse(text, 21, q=steps, s=floats(*scales)), real, tmp_path, bytes_each)


def test_a_float16_model_runs_in_float32_on_narrow_weights(tmp_path):
    text = """g (float16[n,512] x) => (float16[n,512] y) {
        m = MatMul (x, w)  d = Div (m, root)  e = Erf (d)  p = Add (e, one)  h = Mul (m, half)
        a = Mul (h, p)  y = Add (a, x) }"""
    numbers = {"w": floats(512, 512) / 22, "root": 2**0.5, "one": 1, "half": 0.5}
    proto = parse(text, **{k: np.array(x, "float16") for k, x in numbers.items()})
    model, feeds = tvm_ext.compile(proto), {"x": floats(9, 512).astype("float16")}
    np.testing.assert_allclose(model.run(feeds)[0], on_runtime(proto, feeds)[0], 2e-3, 1e-3)
    assert not any("divide" in row.ops for row in model.profile(feeds, 1).rows)
    model.save(tmp_path / "model.so")
    assert (tmp_path / "model.so").stat().st_size < 512 * 512 * 2.6


def test_a_long_sum_of_one_row_is_made_of_parts():
    """In one chain its error would be 2e-6."""
    x, weight = floats(1, 16000), floats(16000, 128)
    model = tvm_ext.compile(parse("g (float[1,16000] x) => (y) { y = MatMul (x, w) }", w=weight))
    want = x.astype("float64") @ weight
    assert np.linalg.norm(model(x) - want) < 8e-7 * np.linalg.norm(want)
