"""Random graphs against ONNX Runtime. For a long run, set TVM_EXT_SEEDS=0:3000."""

import os

import numpy as np
import pytest

import tvm_ext
from tests.onnx_models import on_runtime
from tests.random_graphs import Maker
from topi_ext.compat import HAS_RELAY

SEEDS = range(
    *map(int, os.environ.get("TVM_EXT_SEEDS", "0:24" if HAS_RELAY else "24:48").split(":"))
)
#: Seeds that found a fault: a difference of NaN, and a division by a size that TVM knew to be 0.
REGRESSIONS = (183, 2495)
AVX2 = {"kind": "llvm", "mcpu": "haswell"}


@pytest.mark.parametrize("seed", [*SEEDS, *REGRESSIONS])
def test_random_graph(seed, tmp_path):
    made = Maker(seed)
    tvm_ext.compile(proto := made.model(), AVX2 if seed % 2 else None).save(tmp_path / "model.so")
    wanted = on_runtime(proto, made.feeds, optimized=False)
    for count in (1, 3):
        results = tvm_ext.load(tmp_path / "model.so", threads=count).run(made.feeds)
        for value, got, want in zip(made.outputs, results, wanted, strict=True):
            assert got.shape == want.shape == value.shape
            if value.exact:
                np.testing.assert_array_equal(got, want)
                continue
            # The order of a sum decides between inf and NaN.
            np.testing.assert_array_equal(np.isfinite(got), finite := np.isfinite(want))
            scale = abs(want[finite]).max(initial=1)
            np.testing.assert_allclose(got[finite], want[finite], 1e-3, 1e-3 * scale)
