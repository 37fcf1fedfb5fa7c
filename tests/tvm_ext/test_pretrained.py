"""A ResNet-18 with its published weights sees in a photograph what PyTorch sees."""

import re

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from matplotlib import cbook, image
from safetensors.torch import load_file

import tvm_ext
from benchmarks import networks


def place(name):
    """Where a tensor comes in the network: its block, its layer, and its role."""
    *block, layer, role = re.sub(r"downsample\.", "downsample", name).split(".")
    layers = ["conv1", "bn1", "conv2", "bn2", "downsample0", "downsample1", "fc"]
    roles = ["weight", "bias", "running_mean", "running_var", "num_batches_tracked"]
    return layer == "fc", block, layers.index(layer), roles.index(role)


def test_the_top_five_classes_are_pytorchs():
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    module = networks.NETWORKS["resnet18"]()[0].eval()
    names = zip(module.state_dict(), sorted(weights, key=place), strict=True)
    module.load_state_dict({ours: weights[theirs] for ours, theirs in names})
    pixels = image.imread(cbook.get_sample_data("grace_hopper.jpg"))[:448:2, 32:480:2] / 255
    pixels = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    x = torch.tensor(pixels, dtype=torch.float32).permute(2, 0, 1)[None].contiguous()

    found, right = tvm_ext.compile(module, example=(x,))(x)[0], module(x)[0].detach().numpy()
    assert 652 in np.argsort(-right)[:5]  # a military uniform
    assert np.argsort(-found)[:5].tolist() == np.argsort(-right)[:5].tolist()
    np.testing.assert_allclose(found, right, atol=1e-3)
