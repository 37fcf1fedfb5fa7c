"""A convolutional model and Paddle's text model, under qemu and on the CUDA emulator."""

import json
import pathlib
import types

import numpy as np
import pytest
import torch
import tvm
from torch.nn import functional
from tvm import relay
from tvm.contrib.graph_executor import GraphModule
from tvm.runtime.vm import VirtualMachine

import tvm_ext
from tvm_ext.testing.cuda_emulator import emulated_cuda
from tvm_ext.testing.qemu import AARCH64, ARMV7, Emulator

TARGETS = {"aarch64": AARCH64, "armv7": ARMV7, "cuda": "cuda -arch=sm_90"}
TEXT_MODEL = pathlib.Path(__file__).parents[1] / "data" / "paddle_textcnn"


@pytest.fixture(params=TARGETS)
def machine(request):
    """What has a `target` and a `device`, and can `load` a build."""
    target = TARGETS[request.param]
    if request.param == "cuda":
        with emulated_cuda():
            yield types.SimpleNamespace(target=target, device=tvm.cuda(), load=lambda lib: lib)
    else:
        with Emulator(target) as emulator:
            yield emulator


class ConvNet(torch.nn.Module):
    """A stem, a split and a pyramid of pools, squeeze and excite, and a classifier."""

    def __init__(self):
        super().__init__()
        self.stem, self.mix = torch.nn.Conv2d(3, 8, 3, padding=1), torch.nn.Conv2d(12, 8, 1)
        self.head = torch.nn.Linear(32, 5)

    def forward(self, x):
        left, right = functional.max_pool2d(self.stem(x).relu(), 3, 2, 1).chunk(2, 1)
        pyramid = [
            left,
            functional.max_pool2d(right, 7, 1, 3),
            functional.avg_pool2d(right, 3, 1, 1),
        ]
        x = self.mix(torch.cat(pyramid, 1))
        x = x * functional.adaptive_avg_pool2d(x, 1).sigmoid()
        return self.head(functional.adaptive_max_pool2d(x[:, :, 1:, 1:], 2).flatten(1))


def test_a_convolutional_model(machine):
    torch.manual_seed(0)
    model, image = ConvNet().eval(), torch.randn(1, 3, 16, 16)
    mod, params = tvm_ext.from_pytorch(torch.jit.trace(model, image), [("image", image.shape)])
    with tvm.transform.PassContext(opt_level=3):
        library = relay.build(mod, machine.target, params=params)
    assert "ext_max_pool" in library.get_graph_json()
    executor = GraphModule(machine.load(library)["default"](machine.device))
    executor.run(image=image.numpy())
    right = model(image).detach().numpy()
    np.testing.assert_allclose(executor.get_output(0).numpy(), right, 1e-4, 1e-5)


@pytest.mark.slow
def test_the_paddle_text_model_on_one_vm_that_survives_bad_input(machine):
    mod, params = tvm_ext.from_paddle(TEXT_MODEL / "model.pdmodel")
    with tvm.transform.PassContext(opt_level=3):
        executable = relay.vm.compile(mod, machine.target, params=params)
    vm = VirtualMachine(machine.load(executable), machine.device, memory_cfg="naive")

    def run(*inputs):
        arrays = [tvm.nd.array(each, machine.device) for each in inputs]  # a remote VM holds none
        vm.invoke_stateful("main", *arrays)
        return [each.numpy() for each in vm.get_outputs()]

    def array(spec):
        return np.array(spec["data"], spec["dtype"]).reshape(spec["shape"])

    for case in json.loads((TEXT_MODEL / "cases.json").read_text()):
        [words], [scores, empty] = case["inputs"], case["outputs"]
        ids, offsets = array(words), np.array(words["lod"][0])
        with pytest.raises(tvm.TVMError, match="an id lies outside the table"):
            run(ids + 10**6, offsets)
        outputs = run(ids, offsets)
        np.testing.assert_allclose(outputs[0], array(scores), 1e-4, 1e-5)
        assert outputs[1] == array(empty)
