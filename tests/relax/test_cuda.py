"""The official TVM builds the same CUDA kernels. Without a toolkit they stay source."""

import re

import pytest
import tvm

import tvm_ext
from tests import decoders
from tests.small_networks import convolutional, encoder
from topi_ext import compat


@pytest.mark.parametrize(
    ("proto", "marks"),
    [
        (convolutional("float32"), ["cp.async"]),
        (encoder("float16"), ["mma.sync", "ldmatrix", "attention"]),
        (decoders.genai(layers=1), ["tvm_ext_word", "append"]),
    ],
    ids=["convolutional", "encoder", "decoder"],
)
def test_a_whole_model(proto, marks, monkeypatch):
    modules, build = [], compat.build
    monkeypatch.setattr(compat, "build", lambda *x: modules.append(build(*x)) or modules[-1])
    tvm_ext.compile(proto, tvm.target.Target({"kind": "cuda", "arch": "sm_90"}, host="llvm"))
    (source,) = (each.inspect_source("cuda") for module in modules for each in module.imports)
    assert all(mark in source for mark in marks) and not re.search(r"__(exp|log)f", source)
