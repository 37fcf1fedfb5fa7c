"""Whole networks of stock ops, through the pipeline, against PyTorch."""

import dataclasses
import os

import numpy as np
import pytest
import tvm
from torch.nn import functional
from tvm import relay

import relay_ops
import tvm_ext
from tests.executors import HOST, as_module, on_aot, on_graph, on_vm
from tests.networks import BLOCKS, Both, Network
from topi_ext.conv.cpu import direct
from topi_ext.matmul.tile import _Product
from topi_ext.targets.cores import Core
from topi_ext.targets.cpu import Cpu
from tvm_ext.testing.sample import seeded

ROUNDS = int(os.environ.get("TVM_EXT_ROUNDS", 1))


def check(executor, x, *outputs, **options):
    with tvm_ext.enabled(**options):
        run = executor(as_module(each.expr for each in outputs), target=HOST)
    for ours, theirs in zip(run({"x": x.value.float().numpy()}), outputs, strict=True):
        right = theirs.value.numpy()
        np.testing.assert_allclose(ours, right, 0, 1e-4 * np.nanmax(np.abs(right)))


def calls(y, **options):
    found = []
    body = tvm_ext.optimize(as_module([y.expr]), HOST, **options)["main"].body
    relay.analysis.post_order_visit(body, found.append)
    return [each for each in found if isinstance(each, relay.Call)]


def names(y):
    return [call.op.name.removeprefix("ext.") for call in calls(y)]


@pytest.mark.parametrize("seed", range(4 * ROUNDS))
def test_seeded_networks(seed):
    net = Network(seed)
    size = [net.draw.randint(5, 24) for _ in "HW"]
    x = net.input(net.draw.randint(1, 2), net.draw.choice([1, 3, 10]), *size)
    steps = [net.conv(x)]
    for block in net.draw.sample(BLOCKS[seed % 4 :: 4] if seed < 4 else BLOCKS, 3):
        steps.append(getattr(net, block)(steps[-1]))
    check(
        on_aot if seed % 4 == 1 else on_graph, x, steps[-1], *net.draw.sample(steps[:-1], seed % 2)
    )


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_dynamic_batch_and_image(seed):
    net = Network(seed)
    y = x = net.input(2, 3, 13, 18, declared=(relay.Any(), 3, relay.Any(), relay.Any()))
    for block in ["conv", *net.draw.sample(BLOCKS[:8], 2)]:
        y = getattr(net, block)(y)
    assert "nn.conv2d" not in names(y)
    check(on_vm, x, y)


@pytest.mark.parametrize("block", [each for each in BLOCKS if each != "pool"])
def test_no_copy_stands_between_layers(block):
    net = Network(0)
    y = net.conv(getattr(net, block)(net.conv(net.input(1, 3, 12, 12), 16)), 8, 1)
    *inner, last = names(y)
    assert last == "transpose"
    assert set(inner) <= {"packed_conv", "avg_pool", "max_pool", "resize", "reshape"}


#: The channels of an image, and of each layer its outputs, size, stride and groups.
LIGHT = {
    "grey": (3, [(1, 1, 1, 1)]),
    "mask": (19, [(1, 1, 2, 1)]),
    "edges of grey": (1, [(2, 3, 1, 1)]),
    "bank of filters": (1, [(17, 5, 1, 1)]),
    "edges of colours": (3, [(6, 3, 1, 3)]),
    "two blurs": (3, [(3, 5, 1, 3), (3, 3, 1, 3)]),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", LIGHT)
def test_light_layers_stay_channels_first(name, dynamic):
    net, (channels, layers) = Network(1), LIGHT[name]
    declared = (relay.Any(), channels, relay.Any(), 64) if dynamic else None
    y = x = net.input(2, channels, 21, 64, declared=declared)
    for layer in layers:
        y = net.activation(net.norm(net.conv(y, *layer)))
    assert [each for each in names(y) if each != "reshape"] == ["planar_conv"] * len(layers)
    check(on_vm if dynamic else on_graph, x, y)


@pytest.mark.parametrize(
    ("shape", "layer"),
    [((1, 3, 32, 32), (48, 3)), ((1, 16, 32, 32), (16, 3)), ((1, 256, 7, 7), (256, 3, 2, 256))],
)
def test_many_outputs_and_short_rows_go_channels_last(shape, layer):
    net = Network(0)
    assert "packed_conv" in names(net.conv(net.input(*shape), *layer))


@pytest.mark.parametrize(
    ("shape", "dynamic", "tile"),
    [
        pytest.param((35, 2, 530), False, {"box": 1}, id="thin and wide"),
        pytest.param((35, 2, 530), True, {"height": 1}, id="thin and wide, dynamic"),
        pytest.param((35, 9, 32), False, {"box": 35, "height": 1}, id="shallow"),
        pytest.param((4, 9, 530), False, {"height": 4}, id="shallow, and one tile of rows"),
        pytest.param((40, 20, 5), False, {"lanes": 4, "vectors": 2}, id="paired"),
        pytest.param((40, 75, 3), False, {"lanes": 1, "vectors": 1}, id="dots"),
        pytest.param((40, 75, 4), False, {"lanes": 1}, id="four dots"),
        pytest.param((40, 7001, 4), False, {"lanes": 4}, id="four outputs of far rows"),
        pytest.param((1, 75, 17), False, {"lanes": 1, "height": 1}, id="dots of one row"),
        pytest.param((1, 700, 390), False, {"vectors": 2, "height": 1}, id="far weights"),
    ],
)
def test_the_tile_suits_extreme_products(monkeypatch, shape, dynamic, tile):
    def finish(self, index):
        panels = dataclasses.asdict(self.weights.layer.panels)
        found.update(panels, height=self.height, box=self.table.most)
        return real(self, index)

    found, real, (rows, depth, columns) = {}, direct.Convolution.finish, shape
    monkeypatch.setattr(direct.Convolution, "finish", finish)
    monkeypatch.setattr(Cpu, "of", lambda _: Cpu("x86", 64, 64, 32, core=Core("any", "", 1024)))
    data, weight = seeded(rows, depth), seeded(columns, depth)
    x = relay.var("x", shape=(relay.Any() if dynamic else rows, depth))
    with tvm_ext.enabled():
        mod = as_module([relay.nn.dense(x, relay.const(weight))])
        run = (on_vm if dynamic else on_graph)(mod, target=HOST)
    assert {key: int(found[key]) for key in tile} == tile
    np.testing.assert_allclose(run({"x": data})[0], data @ weight.T.astype("float64"), 1e-5, 1e-3)


@pytest.mark.parametrize(
    ("depth", "columns", "height"), [(3, 4, 1), (13, 8, 6), (7, 7, 6), (10, 13, 4), (24, 21, 3)]
)
def test_short_rows_on_avx2(monkeypatch, depth, columns, height):
    def tiles(product):
        found = []
        for each in real(product):
            found.append(len(each[1]))
            yield each
        heights.append(found)

    heights, real = [], _Product._tiles
    monkeypatch.setattr(_Product, "_tiles", tiles)
    monkeypatch.setattr(Cpu, "of", lambda _: Cpu("x86", 32, 32, 16, core=Core("any", "", 32)))
    data, weight = seeded(1001, depth), seeded(columns, depth)
    with tvm_ext.enabled():
        dense = relay.nn.dense(relay.var("x", shape=(relay.Any(), depth)), relay.const(weight))
        run = on_vm(as_module([dense]), target=HOST)
    assert heights[-1] == ([height, 1] if height > 1 else [1] * 5)
    np.testing.assert_allclose(run({"x": data})[0], data @ weight.T.astype("float64"), 1e-5, 1e-3)


@pytest.mark.parametrize("bias", [0, 1])
def test_a_thin_wide_layer_packs_no_zero_biases(bias):
    net = Network(0)
    x, weight = net.input(2, 3), net.tensor(1100, 3)
    y = relay.nn.dense(x.expr, weight.expr) + relay.const(bias, "float32")
    y = Both(y, x.value @ weight.value.T + bias)
    (call,) = calls(y)
    assert call.args[0].fields[1].data.shape[0] // 1100 == 3 + bias
    check(on_graph, x, y)


def test_dots_of_a_huge_odd_depth_take_vectors(monkeypatch):
    monkeypatch.setattr(Cpu, "of", lambda _: Cpu("x86", 32, 32, 16, core=Core("any", "", 4)))
    monkeypatch.setattr(_Product, "_step", lambda *_: pytest.fail("one element at a time"))
    data, weight = seeded(24, 701), seeded(2, 701)
    with tvm_ext.enabled():
        dense = relay.nn.dense(relay.var("x", shape=data.shape), relay.const(weight))
        run = on_graph(as_module([dense]), target=HOST)
    np.testing.assert_allclose(run({"x": data})[0], data @ weight.T.astype("float64"), 1e-5, 1e-3)


@pytest.mark.parametrize(
    ("image", "groups", "stride", "padding", "dilation", "kernel"),
    [
        ((6, 1, 40), 1, 1, (1, 1, 1, 1), 1, (1, 3)),
        ((3, 1, 1), 1, 1, (1, 1, 1, 1), 1, (1, 1)),
        ((6, 2, 2), 6, 2, (1, 1, 1, 1), 1, (2, 2)),
        ((6, 5, 9), 1, 1, (6, 6, 6, 6), 6, (1, 3)),
        ((6, 1, 2), 2, 1, (0, 3, 2, 0), 1, (1, 2)),
        ((6, 1, 1), 1, 1, (1, 1, 3, 3), 2, (2, 2)),
    ],
)
def test_taps_that_meet_only_padding_are_dropped(image, groups, stride, padding, dilation, kernel):
    net = Network(0)
    x, weight = net.input(2, *image), net.tensor(6, image[0] // groups, 3, 3)
    padded = functional.pad(x.value, [padding[at] for at in (1, 3, 0, 2)])
    y = Both(
        relay.nn.conv2d(x.expr, weight.expr, stride, padding, dilation, groups, 6, 3),
        functional.conv2d(padded, weight.value, None, stride, 0, dilation, groups),
    )
    (attrs,) = (str(call.attrs) for call in calls(y) if call.op.name.endswith("_conv"))
    assert f", 6, {list(kernel)}, " in attrs
    check(on_graph, x, y)


def test_winograd_can_be_turned_off():
    net = Network(3)
    x = net.input(1, 32, 24, 24)
    x.value[0, 0, 5, 5] = np.nan
    y = net.conv(x, 32, 3)
    assert "winograd" in str(calls(y)[1].attrs)
    check(on_graph, x, y, winograd=False)


def test_a_library_target_keeps_stocks_layers():
    net = Network(0)
    mod = as_module([net.conv(net.input(1, 3, 8, 8)).expr])
    assert "nn.conv2d" in tvm_ext.optimize(mod, tvm.target.Target("llvm -libs=cblas")).astext()


def test_one_row_of_a_dynamic_product_of_4_bits_has_a_tile_of_its_own(monkeypatch):
    heights, real = [], _Product.at_once
    monkeypatch.setattr(_Product, "at_once", lambda self: heights.append(self.height) or real(self))
    blocks = map(relay.const, (seeded(32, 128, dtype="uint8"), seeded(32, 8)))
    x = relay.var("x", shape=(relay.Any(), 256))
    y = relay_ops.quantized_matmul(x, *blocks, bits=4, block_size=32, round_inputs=True)
    with tvm_ext.enabled():
        relay.vm.VMCompiler().lower(as_module([y]), "llvm -mcpu=haswell")
    assert heights == [1, 4]
