"""Whole models for the bundle, and their builds."""

import pathlib
import tempfile
from dataclasses import dataclass

import numpy as np
import onnx
from tvm.target import Target

import tvm_ext

NAMES = ("resnet18", "mobilenet-v2", "encoder", "decoder")
#: Weights repeat after so many, so that a model takes little room in the bundle.
_PERIOD = 509


@dataclass(frozen=True)
class Model:
    """A model of one output, its inputs, and what it must give."""

    proto: onnx.ModelProto
    feeds: dict[str, np.ndarray]
    right: np.ndarray

    @classmethod
    def of(cls, name: str) -> "Model":
        """One of `networks`, with PyTorch's result on the CPU."""
        import torch

        from .. import networks

        module, feeds = networks.make(name)
        for each in module.parameters():
            each.copy_(torch.from_numpy(np.resize(each.flatten()[:_PERIOD].numpy(), each.shape)))
        for norm in (x for x in module.modules() if isinstance(x, torch.nn.BatchNorm2d)):
            assert norm.running_mean is not None and norm.running_var is not None
            norm.running_mean.zero_()
            norm.running_var.fill_(norm.running_var.mean())  # or folding it would end the repeats
        with tempfile.TemporaryDirectory() as folder:
            networks.export(module, feeds, path := pathlib.Path(folder, "model.onnx"))
            proto = onnx.load(path)
        return cls(proto, feeds, module(*map(torch.from_numpy, feeds.values())).numpy())

    def export(self, target: Target, path: pathlib.Path) -> None:
        """Write its library, which is one for the graph executor."""
        tvm_ext.compile(self.proto, target).save(path)
