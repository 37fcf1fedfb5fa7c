"""from_pytorch against PyTorch. The cases of one input share a model, and so a build."""

import sys

import numpy as np
import pytest
import torch
import tvm
from torch import nn
from torch.nn import functional as F
from tvm import relay
from tvm.relay.frontend import pytorch as stock

import tvm_ext
from tests.executors import on_graph, on_vm

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit")


class Cases(nn.Module):
    """All results of all cases, in one flat tuple."""

    def __init__(self, cases, layers):
        super().__init__()
        self.cases = cases
        self.layers = nn.ModuleList(layers)

    def named(self, *inputs):
        for name, case in self.cases.items():
            result = case(*inputs)
            yield from ((name, t) for t in (result if isinstance(result, tuple) else [result]))

    def forward(self, *inputs):
        return tuple(result for _, result in self.named(*inputs))


def imported(model, *inputs, **options):
    infos = [(f"x{i}", tuple(each.shape)) for i, each in enumerate(inputs)]
    return tvm_ext.from_pytorch(torch.jit.trace(model, inputs), infos, **options)


def exported(model, *inputs):
    infos = [(f"x{i}", tuple(each.shape)) for i, each in enumerate(inputs)]
    return tvm_ext.from_pytorch(torch.export.export(model, inputs), infos)


@pytest.fixture(params=[imported, pytest.param(exported, marks=pytest.mark.slow)])
def route(request):
    return request.param


def feeds(inputs):
    return {f"x{i}": each.numpy() for i, each in enumerate(inputs)}


def check(cases, *batches, layers=(), executor=on_graph, route=imported):
    """Trace on the first batch of inputs, and compare on each. Returns the compiled model."""
    model = Cases(cases, layers).eval()
    run = executor(*route(model, *batches[0]))
    for inputs in batches:
        for got, (name, want) in zip(run(feeds(inputs)), model.named(*inputs), strict=True):
            want = want.detach().numpy()
            assert (got.dtype, got.shape) == (want.dtype, want.shape), name
            np.testing.assert_allclose(got, want, 1e-4, 1e-5, err_msg=name)
    return run


def random(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("rank", "shape"),
    [(1, (2, 3, 11)), (2, (3, 7, 8)), (3, (1, 2, 5, 7, 8))],
    ids=["1d", "2d", "3d"],
)
def test_pools(rank, shape, route):
    def op(name):
        return getattr(F, f"{name}{rank}d")

    def unpool(x):
        return op("max_unpool")(
            *op("max_pool")(x, 2, return_indices=True), 2, output_size=shape[-rank:]
        )

    cases = {
        "max, a last window past the input": lambda x: op("max_pool")(x, 2, 2, 1, ceil_mode=True),
        "max, indices": lambda x: op("max_pool")(x, 2, 3, 1, 2, True, return_indices=True),
        "avg, ceil": lambda x: op("avg_pool")(x, 3, 3, 1, True),
        "avg, without padding": lambda x: op("avg_pool")(x, 3, 2, 1, True, False),
        "adaptive max": lambda x: op("adaptive_max_pool")(x, 3, return_indices=True),
        "adaptive avg": lambda x: op("adaptive_avg_pool")(x, (None, 2, 3)[-rank:]),
        "Lp rescales a clipped window": lambda x: op("lp_pool")(x, 2, 3, ceil_mode=True),
        "unpool": unpool,
    }
    if rank > 1:
        cases["divisor"] = lambda x: op("avg_pool")(x, 2, divisor_override=[5, -3][rank - 2])
    else:
        cases["Lp keeps signs"] = lambda x: (F.lp_pool1d(x, 1, 2), F.lp_pool1d(x, 3, 2))
        cases["L-infinity"] = lambda x: F.lp_pool1d(x, float("inf"), 2)
    check(cases, [random(*shape)], route=route)


def test_pools_with_and_without_a_batch_axis(route):
    cases = {
        "1-D, unbatched": lambda x: F.max_pool1d(x[0, 0], 3, return_indices=True),
        "2-D": lambda x: F.avg_pool2d(x, [3], [], [1]),
        "3-D, unbatched": lambda x: F.max_pool3d(x, (2, 3, 2), ceil_mode=True),
        "a kernel from the size": lambda x: F.avg_pool2d(x, (x.size(2), x.size(3) // 2)),
    }
    check(cases, [random(2, 3, 5, 6)], route=route)


def assigned(x):
    y = x * 2
    y[:, 1:9:3] = x[:, :3]
    y[-1, 5:] = x[0, :1]
    return y


def test_slices_and_splits():
    cases = {
        "5 into 4": lambda x: x.chunk(4),
        "10 into 3": lambda x: x.chunk(3, -1),
        "chunks of nothing": lambda x: x[:0].chunk(2),
        "split": lambda x: x.split(4, 1),
        "split, one part": lambda x: x.split(99),
        "split by sizes": lambda x: x.split([x.size(0) - 2, 0, 2]),
        "tensor_split": lambda x: x.tensor_split(4, 1),
        "more parts than rows": lambda x: x[:2].tensor_split(3),
        "cuts in any order": lambda x: x.tensor_split([7, -8, 99], 1),
        "cuts in a tensor": lambda x: x.tensor_split(torch.tensor([1, 3])),
        "hsplit": lambda x: x.hsplit(2),
        "narrow": lambda x: (x.narrow(1, -3, 3), x.narrow(0, 2, 0)),
        "slices": lambda x: (x[4:2], x[:, -99:99:3], x[1:, : x.size(1) // 3], x[9:].relu()),
        "cat with an empty slice": lambda x: torch.cat([x[:, 3:3], x + 1, x[:, 8:]], -1),
        "cat of empty slices": lambda x: torch.cat([x[:0], x[4:2]]),
        "cat with a bare empty": lambda x: torch.cat([torch.tensor([]), x, x], 1),
        "cat promotes": lambda x: torch.cat([x.long(), x]),
        "assignment": assigned,
    }
    check(cases, [random(5, 10)])


def test_bounds_that_depend_on_data():
    cases = {
        "slice": lambda x, at: x[:, at[0] : at[1]],
        "narrow": lambda x, at: x.narrow(1, at[0], 2),
        "tensor_split": lambda x, at: x.tensor_split(at, 1),
    }
    x = random(2, 7)
    run = check(cases, [x, torch.tensor([1, 4])], [x, torch.tensor([-3, 2])], executor=on_vm)
    with pytest.raises(tvm.TVMError, match="split: "):
        run(feeds([x, torch.tensor([6, 7])]))


def test_embedding_bags(route):
    torch.manual_seed(0)
    layers = {
        mode: nn.EmbeddingBag(9, 5, mode=mode, padding_idx=padding)
        for mode, padding in [("sum", 2), ("mean", -1), ("max", None)]
    }
    last = nn.EmbeddingBag(9, 5, mode="sum", include_last_offset=True)
    cases = {
        **{mode: lambda ids, at, _, bag=bag: bag(ids, at[:-1]) for mode, bag in layers.items()},
        "weights, with the last offset": last,
        "int32": lambda ids, at, _: layers["max"](ids.int(), at[:-1].int()),
        "2-D": lambda ids, *_: layers["mean"](ids.reshape(2, 3)),
        "2-D weights": lambda ids, _, weights: last(ids.reshape(3, 2), None, weights.reshape(3, 2)),
    }

    def batch(ids, offsets):
        return [torch.tensor(ids), torch.tensor(offsets), random(6)]

    good = batch([1, 2, 8, 8, 0, 2], [0, 2, 2, 4, 6]), batch([8, 2, 3, 4, 5, 6], [0, 0, 1, 6, 6])
    run = check(cases, *good, layers=[*layers.values(), last], route=route)
    with pytest.raises(tvm.TVMError, match="embedding_bag: an id lies outside the table"):
        run(feeds(batch([1, 2, 9, 8, 0, 2], [0, 2, 2, 4, 6])))
    with pytest.raises(tvm.TVMError, match="embedding_bag: offsets must not decrease"):
        run(feeds(batch([1, 2, 8, 8, 0, 2], [0, 4, 2, 4, 6])))


def test_a_small_network():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, ceil_mode=True)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4)
    network = nn.Sequential(*layers, *head)
    check({"network": network}, [random(1, 3, 10, 10)], layers=[network])


class Ranker(nn.Module):
    def __init__(self):
        super().__init__()
        self.bag = nn.EmbeddingBag(9, 4, mode="mean", padding_idx=2)
        self.head = nn.Sequential(nn.Dropout(), nn.AvgPool2d(2, divisor_override=3, ceil_mode=True))

    def forward(self, image, ids):
        return self.head(image), self.bag(ids)


def test_compile_exports_a_module_and_keeps_what_the_exporter_drops():
    module, ids = Ranker(), torch.tensor([[1, 2], [8, 8], [2, 2]])
    example, shapes = (random(2, 1, 3, 3), ids), {"image": ("batch", 1, 3, 3)}
    model = tvm_ext.compile(module, example=example, shapes=shapes)
    assert module.head.training
    assert repr(model.inputs) == "[image: float32[batch, 1, 3, 3], ids: int64[3, 2]]"
    image = random(5, 1, 3, 3).requires_grad_()
    for got, want in zip(model(image, ids), module.eval()(image, ids), strict=True):
        np.testing.assert_allclose(got, want.detach(), 1e-6)
    layers = {
        name for row in model.profile({"image": image, "ids": ids}).rows for name in row.layers
    }
    assert "head.1/avg_pool2d" in layers
    with pytest.raises(TypeError, match="needs example="):
        tvm_ext.compile(module)


def test_an_exported_program_and_a_trace_know_their_inputs():
    module, x = nn.AdaptiveMaxPool1d(2), random(1, 2, 5)
    program = torch.export.export(module, (x,))
    mod, _ = tvm_ext.from_pytorch(program, [("signal", ((1, 2, 5), "float32"))])
    assert "ext.max_pool" in mod.astext()
    narrow, _ = tvm_ext.from_pytorch(program, [("signal", ((1, 2, 5), "float16"))])
    assert narrow["main"].params[0].checked_type.dtype == "float16"
    for source, name in ((mod, "signal"), (torch.jit.trace(module, x), "input")):
        np.testing.assert_array_equal(tvm_ext.compile(source).run({name: x})[0], module(x))


def test_stock_stays_as_it_is_and_its_options_work():
    before, pool, x = dict(vars(stock)), nn.MaxPool2d(2), random(1, 1, 4, 4)
    assert "ext.max_pool" in imported(pool, x)[0].astext()
    custom = {"aten::max_pool2d": lambda inputs, _: relay.exp(inputs[0])}
    assert "exp(" in imported(pool, x, custom_convert_map=custom)[0]["main"].astext()
    assert vars(stock) == before
    mod, _ = relay.frontend.from_pytorch(torch.jit.trace(pool, x), [("x", (1, 1, 4, 4))])
    assert "nn.max_pool2d" in mod["main"].astext()


def test_what_cannot_be_imported_is_named(monkeypatch):
    with pytest.raises(TypeError, match=r"export or torch\.jit\.trace, not a ReLU"):
        tvm_ext.from_pytorch(nn.ReLU(), [("x", (1,))])
    with pytest.raises(NotImplementedError, match="embedding_renorm_"):
        imported(nn.EmbeddingBag(3, 2, max_norm=1.0), torch.tensor([[1]]))
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ImportError, match=r"pip install 'tvm-ext\[torch\]'"):
        tvm_ext.from_pytorch(None, [])


def test_gathers_and_scatters():
    table = nn.Embedding(4, 2)
    cases = {
        "index": lambda x, i: (x[i - 4], x[:, i - 5], x[i - 4, i[0]], x[-1], x[:, 2]),
        "select": lambda x, i: (x.index_select(1, i[0]), x.take(i - 20), x.gather(1, i)),
        "embedding": lambda x, i: (table(i), F.one_hot(i, 4)),
        "put": lambda x, i: x.index_put((i[0] - 4,), x[0], accumulate=True),
        "scatter": lambda x, i: (x.scatter(1, i, 2.0), x.scatter_add(0, i, x)),
        "mean": lambda x, i: x.scatter_reduce(1, i, x, "mean", include_self=False),
        "max": lambda x, i: x.scatter_reduce(1, i, x, "amax", include_self=False),
    }
    check(cases, (random(4, 5), torch.tensor([[3, 0, 3], [1, 2, 0]])), layers=[table])


@pytest.mark.parametrize(
    ("case", "index"),
    [
        (lambda x, i: F.embedding(i, x), -1),
        (lambda x, i: x[i], -5),
        (lambda x, i: x.index_put((i,), x[0]), 4),
        (lambda x, i: F.one_hot(i, 4), 4),
    ],
)
def test_an_index_out_of_range_is_an_error(case, index):
    x = random(4, 5)
    run = check({"": case}, (x, torch.tensor([3])))
    with pytest.raises(tvm.TVMError, match="an index is out of range"):
        run(feeds((x, torch.tensor([index]))))


def test_an_index_within_control_flow_is_checked():
    @torch.jit.script
    def pick(x, ids):
        if bool(x.sum() > 0):  # noqa: SIM108
            y = torch.index_select(x, 0, ids)
        else:
            y = torch.gather(x, 0, ids)
        return y

    infos = [("x", ((3,), "float32")), ("ids", ((2,), "int64"))]
    run = on_vm(*tvm_ext.from_pytorch(pick, infos))
    for x in np.float32([[1, 2, 3], [-1, -2, -3]]):
        assert run({"x": x, "ids": np.int64([2, 0])})[0].tolist() == [x[2], x[0]]
        with pytest.raises(tvm.TVMError, match="out of range"):
            run({"x": x, "ids": np.int64([3, 0])})


def test_a_view_with_its_negative_bit_set():
    model = tvm_ext.compile(nn.ReLU(), example=(torch.zeros(2),))
    assert model(torch.tensor([1 + 1j, 2 - 2j]).conj().imag).tolist() == [0, 2]
