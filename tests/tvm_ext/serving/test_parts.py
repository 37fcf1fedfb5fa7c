"""Shapes, conversions, errors and files, which need no build."""

import math

import numpy as np
import onnx
import pytest

from tests.onnx_models import parse
from tvm_ext.build.sources import open_source
from tvm_ext.errors import cause_of
from tvm_ext.files import replacing
from tvm_ext.importers import onnx_file
from tvm_ext.serving import Spec, feeds, signature
from tvm_ext.toolchain import targets

DECLARED = [Spec("a", "float32", ("batch", 3, "?")), Spec("b", "int32", ("batch",))]


@pytest.mark.parametrize(
    ("shapes", "dimensions", "want"),
    [
        ({}, {}, [("batch", 3, None), ("batch",)]),
        ({}, {"batch": 4}, [(4, 3, None), (4,)]),
        ({"a": np.array([2, 3, 5])}, {}, [(2, 3, 5), (2,)]),
        ({"a": (-1, None, "length")}, {}, [("batch", 3, "length"), ("batch",)]),
    ],
)
def test_fix(shapes, dimensions, want):
    assert [each.shape for each in signature.fix(DECLARED, shapes, dimensions)] == want


def test_an_input_without_a_declared_shape_takes_any():
    source = open_source(parse("g (float[] x) => (y) { y = Relu (x) }"))
    assert signature.fix(source.inputs, {"x": (2, None)})[0].shape == (2, None)


@pytest.mark.parametrize("text", ["llvm -mcpu=haswell", "llvm -num-cores 2 -mcpu haswell"])
def test_a_target_tells_its_instruction_sets(text):
    found = targets.instruction_sets(targets.resolve(f"{text} -mtriple=x86_64-linux-gnu"))
    assert {"avx2", "fma", "bmi2"} <= set(found) and not {"avx512f", "invpcid"} & set(found)


@pytest.mark.parametrize(
    ("given", "dtype", "fits"),
    [
        (np.int64([0, 255]), "uint8", True),
        (np.int64([256]), "uint8", False),
        (np.int64([-1]), "uint64", False),
        (np.uint64([2**63]), "int64", False),
        (np.int64([2**24]), "float32", True),
        (np.int64([2**24 + 1]), "float32", False),
        (np.int64([2**63 - 1]), "float64", False),
        (np.float64([0.5, math.nan, -math.inf]), "float16", True),
        (np.float64([1e300]), "float32", False),
        (np.float32([math.nan]), "int32", False),
        (np.float32([3]), "int8", True),
        (np.float32([1.5]), "bfloat16", True),
        (np.int8([0, 1]), "bool", True),
        (np.int8([2]), "bool", False),
        (np.array(True), "float32", True),
        (np.array(0.5), "int64", False),
        (np.complex64([1]), "float32", False),
    ],
)
def test_only_a_conversion_that_loses_nothing_is_made(given, dtype, fits):
    spec = Spec("x", dtype, given.shape)
    if fits:
        result = feeds.converted(spec, given)
        assert result.dtype == spec.dtype
        np.testing.assert_array_equal(result.astype("float64"), given)
    else:
        with pytest.raises(TypeError, match=f"input x takes {dtype}"):
            feeds.converted(spec, given)


TRACE = 'Traceback (most recent call last):\n  1: tvm::Build(x)\n  File "a.cc", line 3\n'
RULE = "-" * 63 + "\n"


@pytest.mark.parametrize(
    ("text", "want"),
    [
        (f"{TRACE}TVMError: Assert fail: T.max(a[0, 1], 2) < 1, op: one, two", "op: one, two"),
        (
            f"{TRACE}TVMError: no good:\nbad record\nptr @lambda\n",
            "no good: bad record ptr @lambda",
        ),
        (f"{TRACE}TVMError: \n{RULE}See the manual\n{RULE}\n  Check failed: x", "Check failed: x"),
        (f"node 'a': {TRACE}InternalError: odd", "node 'a': odd"),
        (TRACE + "TVMError: 1\n2\n3\n4\n5\n6", "1 2 3 4 ..."),
    ],
)
def test_an_error_shows_its_cause(text, want):
    assert cause_of(RuntimeError(text)) == want


def test_a_file_is_replaced_whole_or_not_at_all(tmp_path):
    (real := tmp_path / "real").write_text("old")
    (link := tmp_path / "link").symlink_to(real)
    with pytest.raises(ZeroDivisionError), replacing(link) as temporary:
        temporary.write_text(str(temporary.write_text("half") / 0))
    assert real.read_text() == "old"
    with replacing(link) as temporary:
        temporary.write_text("new")
    assert real.read_text() == "new" and sorted(tmp_path.iterdir()) == [link, real]


def cached_model(root, weights, location="w.data"):
    """A model laid out as Hugging Face's cache does, with its weights at `weights`."""
    model = parse("g (float[2] x) => (y) { y = Add (x, w) }", w=np.float32([1, 2]))
    tensor = model.graph.initializer[0]
    for path in (root / weights, root / "repo/blobs/m", root / "repo/snapshots/a/m.onnx"):
        path.parent.mkdir(parents=True, exist_ok=True)
    (root / weights).write_bytes(b"pad" + tensor.raw_data)
    onnx.external_data_helper.set_external_data(tensor, location, 3, 8)
    tensor.ClearField("raw_data")
    (root / "repo/blobs/m").write_bytes(model.SerializeToString())
    path.symlink_to("../../blobs/m")
    path.with_name("w.data").symlink_to(root / weights)
    return path


@pytest.mark.parametrize("weights", ["repo/blobs/w", "blobs/3f/w"])
def test_external_weights_behind_links(weights, tmp_path):
    read = []
    model = onnx_file.load(cached_model(tmp_path, weights), reading=read.append)
    assert onnx.numpy_helper.to_array(model.graph.initializer[0]).tolist() == [1, 2]
    assert read == [tmp_path / weights]
    (tmp_path / weights).write_bytes(b"short")
    with pytest.raises(ValueError, match="too short to hold w"):
        onnx_file.load(tmp_path / "repo/snapshots/a/m.onnx")


@pytest.mark.parametrize(
    ("location", "message"),
    [("w.data", "a link that leads out of"), ("../../../other/w", "outside the model's folder")],
)
def test_external_weights_elsewhere_are_refused(location, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        onnx_file.load(cached_model(tmp_path, "other/w", location))
