"""Whole models on CUDA: right on the emulator, and fit for a GPU under nvcc."""

import itertools
import math
import re

import numpy as np
import pytest
import tvm

import tvm_ext
from tests import decoders
from tests.onnx_models import floats, on_runtime, parse
from tests.small_networks import convolutional, encoder
from tvm_ext.testing.cuda_emulator import counted_traffic, emulated_cuda
from tvm_ext.toolchain import nvidia

TARGET = "cuda -arch=sm_80"


@pytest.fixture(autouse=True)
def sources():
    """Each CUDA source that is built."""
    texts, name = [], "tvm_callback_cuda_postproc"
    tvm.register_func(name, lambda text, _: texts.append(str(text)) or text)
    with emulated_cuda():
        yield texts
    tvm._ffi.registry.remove_global_func(name)


@pytest.mark.parametrize(
    ("network", "dtype", "shape", "methods"),
    [
        (convolutional, "float32", (2, 3, 16, 16), {"tiles", "depthwise"}),
        (convolutional, "float16", (2, 3, 16, 16), {"tensor cores", "depthwise"}),
        (encoder, "float32", (2, 24, 32), {"tiles", "blocks"}),
        (encoder, "float16", (2, 24, 32), {"tensor cores"}),
    ],
)
def test_a_network_runs_on_our_kernels(network, dtype, shape, methods):
    proto, feeds = network(dtype), {"x": floats(*shape).astype(dtype)}
    shapes = {"b": 2} if dtype == "float16" else {}
    model, (right,) = tvm_ext.compile(proto, TARGET, shapes=shapes), on_runtime(proto, feeds)
    error = (1e-5 if dtype == "float32" else 4e-3) * np.abs(right).max()
    np.testing.assert_allclose(model.run(feeds)[0], right, atol=error)
    rows = model.profile(feeds, 1).rows
    assert methods <= {row.method for row in rows}
    assert dtype == "float32" or not any("tiles" in row.method for row in rows)
    ops = [op for row in rows for op in row.ops]
    assert "ext.softmax" not in ops and ops.count("transpose") <= (network is convolutional)


def test_a_context_steps_in_place_on_the_device():
    proto, ids = decoders.genai(layers=1), np.arange(18).reshape(2, 9) * 5
    model = tvm_ext.compile(proto, TARGET)
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    right, context = on_runtime(proto, feeds | decoders.empty_past(model, 2))[0], model.context()
    appended = []
    for start, stop in (0, 5), (5, 6), (6, 7), (7, 8), (8, 9):
        with counted_traffic() as launches:
            logits = context(ids[:, start:stop], np.ones((2, stop), "int64"))
        np.testing.assert_allclose(logits, right[:, start:stop], atol=2e-4)
        appended.append({each.kernel for each in launches if "append" in each.kernel})
    assert appended[0] != appended[1] == appended[-1]  # only the first call moves the cache


def test_the_state_of_a_static_model_passes_on_the_device():
    text = "g (float[4] x, float[4] old) => (float[4] y, new) { new = Add (old, x) y = Neg (new) }"
    context = tvm_ext.compile(parse(text), TARGET, state={"old": "new"}).context()
    x = floats(4)
    np.testing.assert_array_equal([context(x), context(x)], [-x, -2 * x])


@pytest.mark.parametrize(
    "proto",
    [convolutional("float32"), encoder("float16"), decoders.genai(layers=1)],
    ids=["convolutional", "encoder", "decoder"],
)
def test_every_kernel_fits_a_gpu(proto, sources):
    """nvcc itself refuses too much shared memory, and only a grid's x has no limit to speak of."""
    for batch in (1, 256):
        tvm_ext.compile(proto, TARGET, shapes={"b": batch})
    assert len(sources) == 2
    for source, arch in itertools.product(sources, ("sm_80", "sm_90")):
        usage = nvidia.resource_usage(source, arch)
        assert usage and not [name for name, x in usage.items() if x.spill_bytes or x.stack_bytes]
        sizes = re.findall(r"__global__ void (?:__launch_bounds__\((\d+)\))?", source)
        assert sizes and all(each and int(each) >= 32 for each in sizes)
        assert not re.search(r"(block|thread)Idx\.[yz]", source)


def test_no_function_is_approximate_and_no_constant_cut(sources):
    text = """g (float[8] x, double[8] d) => (float[8] y, double[8] m) {
        s = Sin (x)  c = Cos (s)  e = Sigmoid (c)  y = Softplus (e)  m = Gelu (d) }"""
    x, d = floats(8), floats(8).astype("float64")
    _, m = tvm_ext.compile(parse(text), TARGET)(x, d)
    assert "sinf" in sources[0] and not re.search(r"__(sin|cos|log|exp)f|__fdividef", sources[0])
    np.testing.assert_allclose(m, [each * (1 + math.erf(each / 2**0.5)) / 2 for each in d], 1e-12)


class Pending:
    """Another library's tensor, which is written only once a stream is told to wait for it."""

    def __init__(self, values):
        self.values, self.tensor = values, tvm.nd.empty(values.shape, "float32", tvm.cuda())

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream=None):
        if stream == 1:
            self.tensor.copyfrom(self.values)
        return self.tensor.to_dlpack()


@pytest.mark.parametrize("extent", ["8", "n"])
def test_tensors_come_from_the_device_and_stay_there(extent):
    model = tvm_ext.compile(parse(f"g (float[{extent}] x) => (y) {{ y = Neg (x) }}"), TARGET)
    (first,) = model.run({"x": Pending(x := floats(8))}, to_host=False)
    (second,) = model.run({"x": first}, to_host=False)
    assert first.device == second.device == tvm.cuda()
    np.testing.assert_array_equal([first.numpy(), second.numpy()], [-x, x])
