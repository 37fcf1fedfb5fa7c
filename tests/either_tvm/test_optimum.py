"""Attention is fused in what `optimum` exports, and a decoder's cache stays in place."""

import pathlib

import numpy as np
import onnx
import pytest

import tvm_ext
from tests.onnx_models import assert_same, on_runtime

FOLDER = pathlib.Path(__file__).parents[1] / "data" / "optimum"
IDS = np.random.default_rng(0).integers(2, 64, (3, 30))
#: With padding on the left, and a hole.
MASK = np.int64([[1] * 30, [0] * 9 + [1] * 21, [1] * 4 + [0] + [1] * 25])


def ops_of(model):
    return [op for each in model._runner.manifest.kernels.values() for op in each.ops]


@pytest.mark.parametrize(
    ("name", "op"),
    [
        ("bert", "ext.packed_attention"),
        ("distilbert", "ext.attention"),
        ("mpnet", "ext.attention"),
        ("deberta-v2", "ext.attention"),
    ],
)
def test_an_encoder(name, op):
    model = tvm_ext.compile(path := FOLDER / f"{name}.onnx")
    given = {"input_ids": IDS, "attention_mask": MASK, "token_type_ids": IDS % 2}
    feeds = {each.name: given[each.name] for each in model.inputs}
    assert_same(model.run(feeds), on_runtime(path, feeds), atol=1e-4)
    assert op in ops_of(model) and "ext.softmax" not in ops_of(model)


@pytest.mark.parametrize(("name", "op"), [("llama", "ext.rotary"), ("gpt2", "ext.packed_rows")])
def test_a_decoder_on_a_batch_with_left_padding(name, op):
    proto = onnx.load(FOLDER / f"{name}.onnx")
    model = tvm_ext.compile(proto, slices={"logits": np.s_[:, -1]})
    context, places = model.context(), np.maximum(MASK.cumsum(1) - 1, 0)
    past = {x.name: np.zeros((3, x.shape[1], 0, 16), "f") for x in model.inputs if "past" in x.name}
    for start, stop in ((0, 20), (20, 21), (21, 30)):
        feeds = {"input_ids": IDS[:, start:stop], "position_ids": places[:, start:stop]}
        feeds["attention_mask"] = MASK[:, :stop]
        logits, *presents = on_runtime(proto, feeds | past)
        assert_same(context.run(feeds), [logits[:, -1]], atol=1e-4)
        past = dict(zip(past, presents, strict=True))
    assert op in ops_of(model) and "ext.softmax" not in ops_of(model)
    assert ["in place"] in model._runner.manifest.methods.values()
