"""Norms, GELU and attention are found however PyTorch's exporters spell them."""

import io
import math

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional

import tvm_ext


class Layer(nn.Module):
    def __init__(self, attend, gelu="none"):
        super().__init__()
        self.attend, self.gelu = attend, gelu
        self.linear = nn.ModuleList(nn.Linear(24, 24) for _ in range(5))
        self.norm = nn.LayerNorm(24)
        nn.init.normal_(self.norm.weight)

    def forward(self, x, mask):
        batch, length, _ = x.shape
        q, k, v = (f(x).view(batch, length, 3, 8).transpose(1, 2) for f in self.linear[:3])
        y = self.attend(q, k, v, mask[:, None, None]).transpose(1, 2).reshape(batch, length, 24)
        x = self.norm(x + self.linear[3](y))
        return functional.gelu(self.linear[4](x), approximate=self.gelu)


def spelled_out(q, k, v, mask):
    return (q @ k.transpose(-1, -2) / math.sqrt(8) + mask).softmax(-1) @ v


def inputs(batch, length):
    mask = torch.zeros(batch, length)
    mask[-1, length // 2 :] = torch.finfo(torch.float32).min
    return torch.randn(batch, length, 24), mask


def exported(module, opset):
    """With dynamic batch and length. Without an `opset`, by today's exporter."""
    axes = {0: "batch", 1: "length"}
    if opset is None:
        shapes = {"x": axes, "mask": axes}
        return torch.onnx.export(module, inputs(2, 5), dynamic_shapes=shapes).model_proto
    options = {"input_names": ["x", "mask"], "dynamic_axes": {"x": axes, "mask": axes}}
    torch.onnx.export(
        module, inputs(2, 5), file := io.BytesIO(), dynamo=False, opset_version=opset, **options
    )
    return onnx.load_from_string(file.getvalue())


def kernels_of(module, opset):
    """Check the results at two sizes, and give the ops of each kernel that ran."""
    model = tvm_ext.compile(exported(module.eval(), opset))
    for size in ((1, 3), (3, 70)):
        x, mask = inputs(*size)
        right = module.double()(x.double(), mask.double()).detach()
        np.testing.assert_allclose(model(x, mask), right, 0, 2e-5)
    rows = model.profile({"x": x, "mask": mask}, 1).rows
    assert all(row.layers for row in rows if "ext.packed_matmul" in row.ops)
    return [row.ops for row in rows]


@pytest.mark.parametrize(
    ("opset", "attend", "gelu"),
    [
        (11, spelled_out, "tanh"),
        (17, functional.scaled_dot_product_attention, "none"),
        (None, functional.scaled_dot_product_attention, "none"),
    ],
    ids=["opset 11", "opset 17", "today"],
)
def test_a_layer_is_five_kernels(opset, attend, gelu):
    ops = [op for each in kernels_of(Layer(attend, gelu), opset) for op in each]
    ours = [op.removeprefix("ext.") for op in ops if op.startswith("ext.")]
    assert ours == ["packed_matmul", "attention", "packed_matmul", "norm", "packed_matmul"]
    assert not {"transpose", "erf", "tanh", "concatenate", "take", "dyn.reshape"} & set(ops)


def test_a_near_miss_stays_as_it_is():
    def across_queries(q, k, v, mask):
        return (q @ k.transpose(-1, -2) + mask.exp()).softmax(-2) @ v

    assert not any("ext.attention" in each for each in kernels_of(Layer(across_queries), 13))


@pytest.mark.parametrize(
    ("view", "mask", "constant", "fused"),
    [
        ((1, 4, 3), (1, 4, 1), False, True),
        ((2, 2, 3), (1, 2, 1), True, True),
        ((2, 2, 3), (1, 2, 1), False, False),
        ((3, 4), (3, 1), True, True),
        ((3, 4), (3, 1), False, False),
        ((12,), (12,), False, True),
    ],
)
def test_a_mask_on_scores_in_another_shape(view, mask, constant, fused):
    """Swin cuts the batch into images and windows to add its mask."""
    x, mask = torch.randn(4, 3, 5, 8), torch.randn(*mask, 5, 5)

    class Windows(nn.Module):
        def forward(self, x, given):
            scores = (x @ x.transpose(-1, -2)).view(*view, 5, 5) + (mask if constant else given)
            return scores.view(4, 3, 5, 5).softmax(-1) @ x

    torch.onnx.export(Windows(), (x, mask.clone()), file := io.BytesIO(), dynamo=False)
    model = tvm_ext.compile(onnx.load_from_string(file.getvalue()))
    feeds = dict(zip((each.name for each in model.inputs), (x, mask), strict=False))
    np.testing.assert_allclose(model(**feeds), Windows()(x.double(), mask.double()), 0, 2e-5)
    assert any("ext.attention" in row.ops for row in model.profile(feeds, 1).rows) == fused
