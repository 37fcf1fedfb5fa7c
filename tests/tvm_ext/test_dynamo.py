"""`torch.compile(backend="tvm_ext")`, against PyTorch itself."""

import importlib
import warnings

import numpy as np
import pytest
import safetensors.torch
import torch

import tvm_ext


@pytest.fixture(autouse=True)
def builds(monkeypatch):
    """The models that are built. Any warning of the back end is an error."""
    torch._dynamo.reset()
    torch.manual_seed(0)
    importlib.import_module("tvm_ext.dynamo.backend")._warned.clear()
    models, build = [], tvm_ext.compile

    def counted(*args, **options):
        models.append(build(*args, **options))
        return models[-1]

    monkeypatch.setattr(tvm_ext, "compile", counted, raising=False)
    with torch.no_grad(), warnings.catch_warnings():
        warnings.filterwarnings("error", "tvm_ext")
        yield models


def network():
    layers = torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.ReLU(inplace=True)
    return torch.nn.Sequential(*layers).eval()


def assert_as_eager(fast, module, *args):
    torch.testing.assert_close(fast(*args), module(*args), rtol=1e-4, atol=1e-5, check_stride=True)


def test_one_build_serves_all_shapes(builds):
    module = network()
    fast = torch.compile(module, backend="tvm_ext", dynamic=True)
    for shape in ((2, 3, 9, 12), (5, 3, 20, 7), (4, 3, 6, 11)):
        assert_as_eager(fast, module, torch.randn(shape))
    assert len(builds) == 1


def test_no_weight_is_stale(builds):
    module, x = network(), torch.randn(1, 3, 6, 6)
    shared = module[0].bias.detach().numpy()
    fast = torch.compile(module, backend="tvm_ext")
    changes = [
        lambda: None,
        lambda: module[0].weight.data.mul_(2),
        lambda: np.add(shared, 1, out=shared),
        lambda: module[1].running_mean.sub_(1),
        lambda: module.load_state_dict(network().state_dict(), assign=True),
    ]
    for count, change in enumerate(changes, 1):
        change()
        for _ in range(2):
            assert_as_eager(fast, module, x)
        assert len(builds) == count


def test_weights_that_lie_in_a_file_are_not_read_at_each_call(tmp_path, monkeypatch):
    from tvm_ext.dynamo import weights

    safetensors.torch.save_file({"w": torch.ones(4096)}, tmp_path / "weights")
    weight = safetensors.torch.load_file(tmp_path / "weights")["w"].detach()
    first = weights.fingerprint(weight)
    with monkeypatch.context() as patch:
        patch.setattr(weights, "hashlib", None)
        assert weights.fingerprint(weight) == first
    weight.numpy()[7] = 2
    assert weights.fingerprint(weight) != first


def test_views_stay_views(builds):
    def function(x):
        y = x.exp()
        return y, y[1:].t(), x[0]

    whole, part, row = torch.compile(function, backend="tvm_ext")(x := torch.zeros(3, 2))
    part += 1
    row += 5
    assert whole.tolist() == [[1, 1], [2, 2], [2, 2]] and x[0, 0] == 5 and len(builds) == 1


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x.add_(1) * 2, "changes its inputs"),
        (lambda x: x + torch.rand(3, 3), "random"),
        (lambda x: torch.linalg.eigvalsh(x) * 2, "cannot export"),
    ],
)
def test_what_it_cannot_take_runs_eagerly_with_one_warning(function, reason):
    fast, ours, theirs = torch.compile(function, backend="tvm_ext"), torch.eye(3), torch.eye(3)
    with pytest.warns(UserWarning, match=reason) as caught:
        for seed in range(3):
            torch.manual_seed(seed)
            got = fast(ours)
            torch.manual_seed(seed)
            torch.testing.assert_close((got, ours), (function(theirs), theirs))
    assert sum("tvm_ext" in str(each.message) for each in caught) == 1


def test_gradients_come_from_pytorch():
    module = torch.nn.Linear(3, 1)
    with torch.enable_grad(), pytest.warns(UserWarning, match="no_grad"):
        torch.compile(module, backend="tvm_ext")(torch.ones(2, 3)).sum().backward()
    assert module.weight.grad.tolist() == [[2, 2, 2]]


def test_an_example_by_name_and_outputs_that_keep_theirs():
    class Module(torch.nn.Module):
        def forward(self, ids, unused=None, mask=None):
            return {"add": (ids + 1) * mask, "parts": [ids * 2, None, ids * 3]}

    example = {"mask": [[1, 0], [1, 1]], "ids": np.int64([[1, 2], [3, 4]])}
    model = tvm_ext.compile(Module(), example=example, shapes=dict.fromkeys(example, ("b", "n")))
    assert [each.name for each in model.outputs] == ["add", "parts.0", "parts.2"]
    outputs = model(ids=[[1, 2, 3]], mask=[[1, 0, 1]])
    assert [each.tolist() for each in outputs] == [[[2, 0, 4]], [[2, 4, 6]], [[3, 6, 9]]]
