"""Models as PyTorch exports them by default, against PyTorch."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import tvm_ext
from tests.executors import on_graph, on_vm
from tests.onnx_models import assert_same
from tvm_ext.importers.onnx_file import graphs_in


class Model(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, *inputs):
        return self.function(*self.layers, *inputs)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def export(model, inputs, **options):
    return torch.onnx.export(model.eval(), inputs, verbose=False, **options).model_proto


def nodes_of(exported):
    return [node for graph in graphs_in(exported.graph) for node in graph.node]


def check(model, exported, *samples, executor=on_graph):
    """Returns the text of the imported module."""
    mod, params = tvm_ext.from_onnx(exported)
    run, names = executor(mod, params), [each.name for each in exported.graph.input]
    for inputs in samples:
        got = run({name: each.numpy() for name, each in zip(names, inputs, strict=True)})
        assert_same(got, [each.detach().numpy() for each in model(*inputs)])
    return mod.astext(show_meta_data=False)


def test_splits_and_pools():
    def function(x):
        return (
            *x.split(4, 3),
            *x.chunk(4, 1),
            *x.tensor_split([2, 5], 2),
            x.narrow(2, 1, 3),
            torch.cat([x[:, :, 4:2], x[:, :, ::3]], 2),
            F.adaptive_avg_pool2d(x, 1),
            F.adaptive_avg_pool2d(x, (3, 4)),
            F.adaptive_max_pool2d(x, 1),
            F.lp_pool2d(x, 2, 2, ceil_mode=True),
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
            F.max_pool2d(x[0], 2),
            *F.max_pool2d(x, 3, 2, return_indices=True),
            F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2),
            F.normalize(x),
        )

    model, inputs = Model(function), (torch.randn(2, 5, 7, 10),)
    check(model, export(model, inputs), inputs)


def test_dynamic_batch_through_a_classifier():
    def function(conv, head, x):
        pooled = F.adaptive_avg_pool2d(F.max_pool2d(conv(x).relu(), 2), 1)
        return (head(pooled.flatten(1)),)

    model = Model(function, nn.Conv2d(3, 4, 3), nn.Linear(4, 2))
    two, five = (torch.randn(2, 3, 18, 18),), (torch.randn(5, 3, 18, 18),)
    exported = export(model, two, dynamic_shapes=[({0: "batch"},)])
    check(model, exported, two, five, executor=on_vm)


def test_embedding_bags_become_one_op_each():
    def function(total, mean, largest, closed, padded, ids, starts, factors):
        return (
            total(ids, starts, factors),
            mean(ids, starts),
            largest(ids.view(2, 4)),
            closed(ids, torch.cat([starts, torch.tensor([8])])),
            padded(ids, starts),
        )

    options = [
        *({"mode": mode} for mode in ("sum", "mean", "max")),
        {"mode": "sum", "include_last_offset": True},
        {"mode": "mean", "padding_idx": 2},
    ]
    model = Model(function, *(nn.EmbeddingBag(10, 3, **each) for each in options))
    inputs = torch.tensor([1, 2, 4, 5, 4, 3, 2, 9]), torch.tensor([0, 3, 3, 6, 7]), torch.rand(8)
    exported = export(model, inputs)
    text = check(model, exported, inputs)
    assert (text.count("ext.embedding_bag("), text.count("ext.weighted_embedding_bag(")) == (4, 1)

    # The exporter orders a loop's two values by chance, so try the other order too.
    for loop in (node for node in nodes_of(exported) if node.op_type == "Loop"):
        body = loop.attribute[0].g
        for values in (loop.input, loop.output, body.input, body.output):
            values.insert(len(values) - 2, copy.copy(values[-1]))
            del values[-1]
    assert tvm_ext.from_onnx(exported)[0].astext(show_meta_data=False) == text


def test_embedding_bag_takes_any_number_of_bags():
    model = Model(lambda bag, ids, starts: (bag(ids, starts),), nn.EmbeddingBag(10, 3, mode="max"))
    first = torch.tensor([1, 2, 4, 5, 4]), torch.tensor([0, 3, 3])
    second = torch.tensor([9, 0, 7]), torch.tensor([0, 1, 1, 3])
    exported = export(model, first, dynamic_shapes=[({0: "ids"}, {0: "bags"})])
    assert "ext.embedding_bag(" in check(model, exported, first, second, executor=on_vm)

    # A loop that only resembles a bag must not be taken for one.
    for node in nodes_of(exported):
        node.op_type = node.op_type.replace("ReduceMax", "ReduceMin")
    with pytest.raises(ValueError, match="Loop node"):
        tvm_ext.from_onnx(exported)
