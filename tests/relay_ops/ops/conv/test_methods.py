"""Every method and chain of methods against PyTorch, on seeded odd shapes, each access checked.

The cache is made so small that images are cut into many boxes, and deep panels into blocks.
"""

import dataclasses
import math
import os
import random
import re

import numpy as np
import pytest
import torch
from torch.nn import functional

from relay_ops.op import registered_ops
from tests.executors import HOST
from topi_ext import methods
from topi_ext.conv.costs import band_of, is_narrow
from topi_ext.conv.cpu import planar
from topi_ext.conv.layers import CHANNELWISE, DYNAMIC, SQUARES, Layer
from topi_ext.conv.transforms import PAIRS
from topi_ext.matmul import sparse, tile
from topi_ext.targets.cores import Core
from topi_ext.targets.cpu import Cpu
from topi_ext.vectors import fitting_lanes
from tvm_ext.testing import opcheck, packed_samples
from tvm_ext.testing.sample import seeded

CHAINS = [
    *("direct", "transposed", "depthwise", "winograd2", "winograd4"),
    *("direct+depthwise", "direct+max+direct", "direct+depthwise+direct", "max+direct"),
    *("grouped", "direct+grouped+direct", "winograd+max", "winograd+depthwise"),
]
ACTIVATIONS = [(), ("clip", 0.0, 6.0), ("silu", 1.0), ("gelu",), ("hard_swish", 1 / 6, 0.5)]
ROUNDS = int(os.environ.get("TVM_EXT_ROUNDS", 1))


def in_pytorch(layer, x, weight, bias):
    rank = len(layer.kernel)
    x, weight, bias = (torch.tensor(np.array(each, "float64")) for each in (x, weight, bias))
    x, pads = x.movedim(-1, 1), np.reshape(layer.padding, (2, -1)).T[::-1].ravel()
    steps = {"stride": layer.strides, "dilation": layer.dilation}
    if layer.method == "max":
        x = functional.pad(x, pads.tolist(), value=-math.inf)
        x = getattr(functional, f"max_pool{rank}d")(x, layer.kernel, **steps)
    elif layer.method == "transposed":
        weight = torch.cat(weight.chunk(layer.groups, -1), -2).permute(-2, -1, *range(rank))
        x = getattr(functional, f"conv_transpose{rank}d")(x, weight, groups=layer.groups, **steps)
        x = functional.pad(x, (-pads).tolist()) + bias.reshape(-1, *[1] * rank)
    else:
        x, weight = functional.pad(x, pads.tolist()), weight.permute(-1, -2, *range(rank))
        x = getattr(functional, f"conv{rank}d")(x, weight, bias, groups=layer.groups, **steps)
    return x.movedim(1, -1).numpy()


def draw_layer(draw, method, inputs, rank, lanes, alone, pointwise):
    def per_axis(*choices):
        return tuple(draw.choice(choices) for _ in range(rank))

    ones, grouped = (1,) * rank, alone and method in ("direct", "transposed", "winograd")
    kernel, strides, dilation = per_axis(1, 2, 3, 3, 5), per_axis(1, 1, 2, 3), per_axis(1, 1, 2)
    if pointwise or method in SQUARES:
        kernel, strides, dilation = (1 if pointwise else 3,) * rank, ones, ones
    if method == "max":
        kernel, dilation = per_axis(2, 3), ones
    reach = [size - (method == "max" or pointwise) for size in kernel]
    padding = tuple(draw.randint(-(method == "transposed"), each) for each in reach * 2)
    groups = draw.choice([n for n in (1, 1, 2, 3) if inputs % n == 0]) if grouped else 1
    outputs = groups * draw.choice([1, 3, 8, 13, 24, 37])
    if method in CHANNELWISE:
        groups = outputs = inputs
    lanes = fitting_lanes(lanes, outputs if method in CHANNELWISE else outputs // groups)
    if method == "grouped":
        groups //= draw.choice(
            [n for n in (1, 2, 4, 8) if inputs % n == 0 and n < lanes][-2:] or [1]
        )
    geometry = kernel, strides, padding, dilation, groups
    layer = Layer(
        method, inputs, outputs, *geometry, lanes, draw.randint(1, 3), draw.choice(ACTIVATIONS)
    )
    return draw_tiles(draw, layer) if method == "winograd" else layer


def draw_tiles(draw, layer):
    """Any transforms along one axis or two, whether or not they suit the window."""
    tiles, dilation = [(1, 1)] * len(layer.kernel), list(layer.dilation)
    axes = draw.sample(range(len(tiles)), min(draw.randint(1, 2), len(tiles)))
    for axis in axes:
        points = draw.choice(list(PAIRS)[: 4 - len(axes)])
        taps = draw.randint(2, min(points - 1, 4))
        tiles[axis] = points + 1 - taps, taps
        dilation[axis] = 1 if layer.strides[axis] > 1 else dilation[axis]
    return layer._replace(tiles=tuple(tiles), dilation=tuple(dilation))


def draw_integers(draw, layers, operand_dtype):
    """`layers` on 8 bits, but for what the first takes and the last gives."""
    takes = draw.choice([("uint8", 0), ("uint8", 201), ("int8", -5), DYNAMIC])
    takes = ("int8", 0) if layers[0].method == "max" else takes
    for layer in layers:
        zero = draw.randint(0, 127)
        ends = [("uint8", zero)] if layer is not layers[-1] else [(), ("int8", zero), ("int32", 0)]
        gives = () if takes == DYNAMIC else takes if layer.method == "max" else draw.choice(ends)
        activation = layer.activation * (not gives)
        if gives and gives[0] != "int32" and layer.method != "max":
            activation = ("clip", -float(zero), 127.0 - zero)
        dense = "float32" if layer.method in CHANNELWISE else operand_dtype
        yield layer._replace(
            quantized_input=takes,
            operand_dtype=dense,
            quantized_output=gives,
            activation=activation,
        )
        takes = gives
        if not takes:
            yield from layers[layers.index(layer) + 1 :]
            return


def draw_sample(draw, chain, lanes, operand_dtype=None):
    names = chain.split("+")
    while True:
        rank = 2 if chain in SQUARES else draw.choice([1, 2, 2, 2, 3])
        size = [draw.randint(1, (150, 33, 9)[rank - 1]) for _ in range(rank)]
        data = seeded(draw.randint(1, 2), *size, draw.choice([1, 3, 6, 17, 36]))
        layers = []
        for at, name in enumerate(names):
            inputs = layers[-1].outputs if layers else data.shape[-1]
            pointwise = at > 0 and name == "direct"
            layers.append(draw_layer(draw, name, inputs, rank, lanes, names == [name], pointwise))
        if any(each.method == "grouped" and each.groups == each.inputs for each in layers):
            continue
        if operand_dtype:
            layers = list(draw_integers(draw, layers, operand_dtype))
            data = seeded(*data.shape, dtype=layers[0].quantized_input[0])
        try:
            shape = packed_samples.packed_sample(layers, data).expected()[0].shape
        except (RuntimeError, ValueError):  # the reference finds the image too small
            continue
        if all(shape):
            residual = (
                seeded(*shape) if draw.random() < 0.3 and not layers[-1].quantized_output else None
            )
            return packed_samples.packed_sample(layers, data, None, None, residual)


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize("width", [32, 64])
def test_against_pytorch(monkeypatch, width, chain, seed):
    draw = random.Random(f"{width} {chain} {seed}")
    cpu = Cpu("x86", width, width, width // 2, has_sse=True)
    cpu = dataclasses.replace(cpu, core=Core("small", "", draw.choice([4, 16, 128])))
    monkeypatch.setattr(Cpu, "of", lambda _: cpu)
    monkeypatch.setattr(packed_samples, "_apply", in_pytorch)
    sample, checks = draw_sample(draw, chain, width // 4), ["bounds", "values"]
    checks += ["dynamic"] * (draw.random() < 0.25 and sample.inputs[0].ndim < 5)
    op = registered_ops()["ext.packed_conv"]
    with methods() as chosen:
        passed = opcheck(op, sample, HOST, checks=checks, tolerance=1e-4)
    assert {
        re.sub(r"(?<=winograd)[\dx]+", "", x) if chain not in SQUARES else x for x in chosen
    } == {chain}
    assert passed == dict.fromkeys(checks, 1)


@pytest.mark.parametrize("seed", range(10 * ROUNDS))
def test_any_tiling_keeps_nan_and_inf_to_their_windows(monkeypatch, seed):
    draw, cpu = (
        random.Random(seed),
        Cpu("x86", 32, 32, 16, has_sse=True, core=Core("small", "", 16)),
    )
    monkeypatch.setattr(Cpu, "of", lambda _: cpu)
    monkeypatch.setattr(packed_samples, "_apply", in_pytorch)
    drawn = draw_sample(draw, "winograd", 8)
    data, (layer,) = drawn.inputs[0].copy(), drawn.attributes["layers"]
    data.flat[draw.sample(range(data.size), min(data.size, 2))] = np.nan, -np.inf
    spoiled = packed_samples.packed_sample([Layer(*layer)._replace(activation=())], data)
    op, checks = registered_ops()["ext.packed_conv"], ["bounds", "values"]
    assert opcheck(op, spoiled, HOST, checks=checks, tolerance=1e-4) == dict.fromkeys(checks, 1)


@pytest.mark.parametrize("seed", range(8 * ROUNDS))
def test_skipping_zeros(monkeypatch, seed):
    """Always, in chunks and parts that divide nothing, on two runs of channels or one."""
    draw, lanes = random.Random(seed), (8, 16)[seed % 2]
    core = Core("small", "", draw.choice([16, 32, 512]), near_kib=draw.choice([12, 48]))
    cpu = Cpu("x86", 4 * lanes, 4 * lanes, 2 * lanes, has_sse=True, core=core)
    monkeypatch.setattr(Cpu, "of", lambda _: cpu)
    monkeypatch.setattr(packed_samples, "_apply", in_pytorch)
    monkeypatch.setattr(sparse, "_TILE_LOSS", 100)
    inputs, rank = draw.choice([5, 37, 150]), draw.randint(1, 2)
    first = draw_layer(draw, "direct", inputs, rank, lanes, False, seed % 3 == 0)
    first = first._replace(outputs=lanes * draw.randint(6, 17) + draw.choice([0, 3]), lanes=lanes)
    layers = [first._replace(sparse=True, storage=("float16",) * (seed % 8 == 5))]
    if seed % 4 == 2:
        layers.append(draw_layer(draw, "depthwise", first.outputs, rank, lanes, False, False))
    data, cut = seeded(2, *[(70,), (21, 19)][rank - 1], inputs).clip(0), draw.randint(1, inputs - 1)
    data.flat[draw.sample(range(data.size), 2)] = (np.nan, 0) if seed % 8 == 7 else (-1, -0.0)
    picks = ((0, cut, inputs - cut), (0, 0, cut)) if seed % 4 == 3 else ((0, 0, inputs),)
    sample = packed_samples.packed_sample(layers, data, picks=picks)
    checks = ["bounds", "values"] + ["dynamic"] * (seed % 8 == 1)
    with methods() as chosen:
        op = registered_ops()["ext.packed_conv"]
        passed = opcheck(op, sample, HOST, checks=checks, tolerance=1e-4)
    assert {each.split("+")[0] for each in chosen} == {"sparse"} and band_of(cpu, layers[0])
    assert passed == dict.fromkeys(checks, 1)


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize("chain", ["direct", "depthwise", "direct+max", "direct+depthwise+direct"])
@pytest.mark.parametrize("operand_dtype", ["uint8", "int16"])
def test_integers_are_exact(operand_dtype, chain, seed):
    draw = random.Random(f"{operand_dtype} {chain} {seed}")
    sample = draw_sample(draw, chain, draw.choice([4, 8, 16]), operand_dtype)
    checks = ["bounds", "values"] + ["dynamic"] * (
        draw.random() < 0.25 and sample.inputs[0].ndim < 5
    )
    with methods() as chosen:
        passed = opcheck(registered_ops()["ext.packed_conv"], sample, HOST, checks=checks)
    assert set(chosen) == {chain}
    assert passed == dict.fromkeys(checks, 1)


ONE_ROW = {
    "floats": ({}, 3),
    "wide, with a long activation": ({"vectors": 4, "activation": ("gelu",)}, 3),
    "two panels": ({"outputs": 19}, 2),
    "bfloat16": ({"storage": ("bfloat16",)}, 3),
    "blocks": ({"storage": ("uint4", 32, "float32", True)}, 2),
    "rounded": ({"storage": ("uint4", 32, "float32", True, 32)}, 2),
    "integers": ({"quantized_input": DYNAMIC, "operand_dtype": "int16"}, 3),
    "groups": ({"inputs": 320, "outputs": 218, "groups": 2}, 1),
}


@pytest.mark.parametrize("name", ONE_ROW)
def test_one_row_streams_several_panels(monkeypatch, name):
    """Their number is no multiple of the streams, and the depth none of its parts."""
    (changes, count), stream, counts = ONE_ROW[name], tile.stream, set()
    monkeypatch.setattr(Cpu, "of", lambda _: Cpu("x86", 32, 32, 16, has_sse=True))
    monkeypatch.setattr(tile, "stream", lambda *given: counts.add(len(given[3])) or stream(*given))
    window = ((1,), (1,), (0, 0), (1,)) if name == "groups" else ((),) * 4
    layer = Layer("direct", 1120, 109, *window, lanes=8, vectors=2)._replace(**changes)
    pixel = (1, *layer.kernel)
    data, residual = seeded(*pixel, layer.inputs), seeded(*pixel, layer.outputs)
    sample = packed_samples.packed_sample([layer], data, None, None, residual)
    op = registered_ops()["ext.packed_conv" if layer.kernel else "ext.packed_matmul"]
    passed = opcheck(op, sample, HOST, checks=["bounds", "values"], tolerance=1e-4)
    assert passed == {"bounds": 1, "values": 1} and counts == {count}


PADDED = (3, 3), (1, 1), (1,) * 4, (1, 1)
#: Each with the size of its image.
NARROW = {
    "mono": (Layer("direct", 1, 1, *PADDED), (9, 150)),
    "colour": (Layer("direct", 3, 3, (2, 3), (2, 1), (0,) * 4, (1, 2), 1, 2, 2), (7, 41)),
    "strided": (Layer("direct", 2, 4, (5,), (2,), (2, 1), (1,), lanes=4), (23,)),
    "by channel": (Layer("direct", 11, 7, (3, 2), (1, 2), (1,) * 4, (1, 1), 1, 4, 2), (3, 37)),
    "dealt": (Layer("direct", 21, 3, (1,), (1,), (0, 0), (1,)), (37,)),
    "one output": (Layer("direct", 7, 1, (3, 3), (1, 1), (1, 0, 0, 1), (1, 1)), (6, 23)),
    "blur": (Layer("depthwise", 3, 3, *PADDED, 3, 2), (5, 37)),
    "stereo": (Layer("depthwise", 2, 2, (4,), (2,), (0, 3), (2,), 2, 2), (75,)),
}
OTHERS = {
    "dots": (Layer("direct", 13, 1, (3, 3), (1, 1), (1, 0, 0, 1), (1, 1)), (6, 7)),
    "window wider than the row": (Layer("direct", 7, 1, *PADDED), (6, 7)),
    "last vector trimmed": (Layer("direct", 3, 17, (1,), (1,), (0, 0), (1,), 1, 16, 2), (37,)),
    "paired depthwise": (Layer("depthwise", 7, 7, *PADDED, 7, 4), (6, 11)),
    "transposed to one": (Layer("transposed", 21, 1, (4,), (2,), (1, 1), (1,)), (19,)),
    "transposed depthwise": (
        Layer("transposed", 19, 19, (4, 3), (2, 3), (1, 0, 1, -1), (1, 2), 19, 8),
        (5, 6),
    ),
}


@pytest.mark.parametrize("name", NARROW | OTHERS)
def test_layers_whose_groups_fill_no_vector(monkeypatch, name):
    (layer, size), cpu = (NARROW | OTHERS)[name], Cpu("x86", 64, 64, 32, has_sse=True)
    assert is_narrow(cpu, layer, layer.output_extents(size)) == (name in NARROW)
    monkeypatch.setattr(Cpu, "of", lambda _: cpu)
    monkeypatch.setattr(packed_samples, "_apply", in_pytorch)
    # A long store is not trimmed.
    activation = ("leaky_relu", 0.1) if "trimmed" in name else ("silu", 1.0)
    layers, data = [layer._replace(activation=activation)], seeded(2, *size, layer.inputs)
    shape = packed_samples.packed_sample(layers, data).expected()[0].shape
    sample = packed_samples.packed_sample(layers, data, None, None, seeded(*shape))
    checks = ["bounds", "values", "epilogue", "dynamic"]
    passed = opcheck(registered_ops()["ext.packed_conv"], sample, HOST, checks=checks)
    assert passed == dict.fromkeys(checks, 1)


@pytest.mark.parametrize("seed", range(8 * ROUNDS))
def test_planar_layers(monkeypatch, seed):
    """Boxes are so small that images are cut along each axis."""
    draw, rank, width = random.Random(seed), 1 + seed % 3, 16 << seed % 4 % 3
    monkeypatch.setattr(Cpu, "of", lambda _: Cpu("x86", width, width, width // 2, has_sse=True))
    monkeypatch.setattr(packed_samples, "_apply", in_pytorch)
    monkeypatch.setattr(planar, "_BOX_FLOATS", 0)
    monkeypatch.setattr(planar, "_LEAST_PIXELS", draw.choice([24, 200, 5000]))
    layer = draw_layer(draw, "direct", draw.choice([1, 2, 3, 6]), rank, 1, True, seed % 4 == 3)
    layer = layer._replace(outputs=layer.groups * [1, 13, 2, 5, 1, 24, 1, 29][seed % 8])
    size = [draw.randint(9, 14) for _ in range(rank - 1)] + [draw.choice([9, 13, 70])]
    sample = packed_samples.planar_sample(layer, seeded(2, layer.inputs, *size))
    checks = ["bounds", "values", "epilogue"] + ["dynamic"] * (rank < 3)
    with methods() as chosen:
        op = registered_ops()["ext.planar_conv"]
        passed = opcheck(op, sample, HOST, checks=checks, tolerance=1e-4)
    assert set(chosen) == {"planar"}
    assert passed == dict.fromkeys(checks, 1)
