"""``precision="bfloat16"``, on CPUs with a dot product of it and without."""

import dataclasses

import ml_dtypes
import numpy as np
import pytest

import tvm_ext
from tests.onnx_models import floats, on_runtime, parse
from topi_ext.matmul import words
from topi_ext.targets.cpu import Cpu
from tvm_ext.cli import main
from tvm_ext.toolchain import targets

PRODUCT = "g (float[n,600] x) => (y) { y = MatMul (x, w) }"
WEIGHT = floats(600, 200)


def rounded(values):
    return values.astype(ml_dtypes.bfloat16).astype("float32")


def as_if(monkeypatch, tmp_path, has_dots):
    """This CPU with the instruction or without. One that lacks it spells its arithmetic out."""
    real, dot = Cpu.of(targets.resolve(None)), words.float_dot
    monkeypatch.setenv("TVM_EXT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(Cpu, "of", lambda _: dataclasses.replace(real, dot_bfloat16=has_dots))
    monkeypatch.setattr(words, "float_dot", lambda nest, _, *others: dot(nest, real, *others))
    return rounded if has_dots else np.asarray


@pytest.mark.parametrize("has_dots", [False, True])
def test_a_product_rounds_its_operands_and_no_sum(has_dots, monkeypatch, tmp_path):
    prepare, path = as_if(monkeypatch, tmp_path, has_dots), tmp_path / "model.so"
    tvm_ext.compile(parse(PRODUCT, w=WEIGHT), precision="bfloat16").save(path)
    model = tvm_ext.load(path, threads=3)
    assert model.precision == "bfloat16" and path.stat().st_size < 0.6 * WEIGHT.nbytes + 100_000
    for rows in (1, 37):
        x = floats(rows, 600)
        x[0, :2] = 1 + 2.0**-8, 1 + 3 * 2.0**-8  # ties
        if rows > 1:
            x[3, 5], x[7, 598] = np.uint32(0x7F800001).view("float32"), -np.inf
        with np.errstate(invalid="ignore"):
            want = prepare(x).astype("float64") @ rounded(WEIGHT)
        np.testing.assert_allclose(model(x), want, 0, 2e-4)


def test_a_convolution_rounds_its_operands(monkeypatch, tmp_path):
    as_if(monkeypatch, tmp_path, has_dots=True)
    text = """g (float[2,50,13,12] x) => (y) {
        c = Conv <strides = [2,1], pads = [1,0,1,2]> (x, w)  y = Conv <group = 80> (c, d) }"""
    weight, depthwise, x = floats(80, 50, 3, 2), floats(80, 1, 3, 3), floats(2, 50, 13, 12)
    model = tvm_ext.compile(parse(text, w=weight, d=depthwise), precision="bfloat16")
    assert "direct-bfloat16+depthwise" in [row.method for row in model.profile({"x": x}, 1).rows]
    (want,) = on_runtime(parse(text, w=rounded(weight), d=depthwise), {"x": rounded(x)})
    np.testing.assert_allclose(model(x), want, 0, 1e-5 * abs(want).max())


@pytest.mark.parametrize(
    ("cpu", "precision", "dots"),
    [
        ("znver4", "bfloat16", True),
        ("znver4", "float32", False),
        ("sapphirerapids", "bfloat16", False),
    ],
)
def test_only_a_core_that_gains_takes_the_instruction(cpu, precision, dots, tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(parse(PRODUCT, w=WEIGHT).SerializeToString())
    options = ["--target", f"llvm -mcpu={cpu}", "--precision", precision, "--dump", str(tmp_path)]
    assert main(["build", str(path), "-o", str(tmp_path / "model.so"), "-q", *options]) == 0
    (text,) = (each.read_text() for each in tmp_path.rglob("*packed_matmul*.s"))
    assert ("vdpbf16ps" in text) == dots and "dot_bfloat16" not in text


def test_another_precision_is_refused():
    with pytest.raises(ValueError, match=r"precision must be one of .*, not 'float16'"):
        tvm_ext.compile(parse(PRODUCT, w=WEIGHT), precision="float16")


def test_a_tied_embedding_is_not_rounded(monkeypatch, tmp_path):
    as_if(monkeypatch, tmp_path, has_dots=False)
    text = "g (int64[3] i) => (e, y) { e = Gather (w, i)  t = Transpose (w)  y = MatMul (e, t) }"
    rows, _ = tvm_ext.compile(parse(text, w=WEIGHT), precision="bfloat16")(np.int64([5, 0, 599]))
    np.testing.assert_array_equal(rows, WEIGHT[[5, 0, 599]])
