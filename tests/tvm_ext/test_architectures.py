"""Attention is fused in the networks of `transformers`, by either of PyTorch's exporters."""

import io

import numpy as np
import onnx
import pytest
import torch
import transformers

import tvm_ext

SIZES = {"hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 1, "vocab_size": 64}


class Encoder(torch.nn.Module):
    def __init__(self, name, attention):
        super().__init__()
        sizes = SIZES | {"intermediate_size": 16, "num_key_value_heads": 1, "use_cache": False}
        config = transformers.AutoConfig.for_model(name, **sizes)
        self.is_pooled = name == "bert"
        kind = transformers.AutoModelForTextEncoding if name == "t5" else transformers.AutoModel
        self.model = kind.from_config(config, attn_implementation=attention)

    def forward(self, ids, mask):
        rows = self.model(input_ids=ids, attention_mask=mask)[0]
        return (rows * mask[..., None]).sum(1) if self.is_pooled else rows


def inputs(batch, length):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[-1, length // 2 :] = 0
    return torch.randint(2, 64, (batch, length)), mask


@pytest.mark.parametrize(
    ("name", "attention", "dynamo"),
    [
        ("bert", "sdpa", True),
        ("bert", "sdpa", False),
        ("roberta", "eager", False),
        ("t5", "eager", True),
        ("llama", "sdpa", True),
        ("qwen2", "eager", False),
    ],
)
def test_attention_is_fused(name, attention, dynamo):
    torch.manual_seed(0)
    module, axes = (
        Encoder(name, attention).eval(),
        {name: {0: "b", 1: "n"} for name in ("ids", "mask")},
    )
    if dynamo:
        proto = torch.onnx.export(module, inputs(2, 5), dynamic_shapes=axes).model_proto
    else:
        options = {"input_names": list(axes), "dynamic_axes": axes, "dynamo": False}
        torch.onnx.export(module, inputs(2, 5), file := io.BytesIO(), **options)
        proto = onnx.load_from_string(file.getvalue())
    model, (ids, mask) = tvm_ext.compile(proto), inputs(3, 21)
    np.testing.assert_allclose(model(ids, mask), module(ids, mask).detach(), atol=1e-4)
    ops = [op for row in model.profile({"ids": ids, "mask": mask}, 1).rows for op in row.ops]
    assert ("ext.packed_attention" if module.is_pooled else "ext.attention") in ops
    assert "ext.softmax" not in ops
