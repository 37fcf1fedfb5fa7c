"""Winograd's transforms, against a plain correlation; and the records of cores."""

import numpy as np
import pytest

from topi_ext.conv.transforms import PAIRS, Transform
from topi_ext.targets.cpu import Cpu
from tvm_ext.toolchain import targets


@pytest.mark.parametrize(("points", "taps"), [(n, r) for n in PAIRS for r in range(2, n)])
def test_a_transform_correlates(points, taps):
    random, transform = np.random.default_rng(0), Transform(points + 1 - taps, taps)
    (inputs, weights, outputs), x = transform.matrices(), random.normal(size=points)
    w = random.normal(size=taps)
    np.testing.assert_allclose(outputs @ ((inputs @ x) * (weights @ w)), np.correlate(x, w))
    np.testing.assert_allclose(transform.recovery @ weights @ w, w)


def test_the_points_of_saved_modules_keep_their_scales():
    np.testing.assert_array_equal(Transform(2, 3).matrices()[1][1:3] * 2, [[1, 1, 1], [1, -1, 1]])
    inner = np.array([[-27, -18, -12], [-27, 18, -12], [12, 18, 27], [12, -18, 27]]) / 65
    np.testing.assert_allclose(Transform(4, 3).matrices()[1][1:5], inner)


@pytest.mark.parametrize(
    ("target", "family"),
    [
        ("-mcpu=znver3", "Zen 1 to 3"),
        ("-mcpu=znver4", "Zen 4 and later"),
        ("-mcpu=cascadelake", "Skylake server"),
        ("-mcpu=icelake-server", "Ice Lake server"),
        ("-mcpu=emeraldrapids", "Sapphire Rapids and later"),
        ("-mcpu=tigerlake", "any x86 with AVX-512"),
        ("-mcpu=skylake", "any x86"),
        ("-mtriple=aarch64-linux-gnu -mcpu=neoverse-v2", "Neoverse"),
        ("-mtriple=aarch64-linux-gnu", "any other"),
    ],
)
def test_each_cpu_has_the_record_of_its_family(target, family):
    assert Cpu.of(targets.resolve(f"llvm {target}")).core.family == family
