"""Samples of the packed ops. The references have the weights as they were before packing."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from topi_ext.conv.compute import aligned
from topi_ext.conv.layers import DYNAMIC, Layer
from topi_ext.matmul.formats import Format
from topi_ext.window import Window

from ..serving.signature import numpy_dtype
from . import layer_references as references
from .decoder_samples import round_blocks
from .references import max_pool
from .sample import Sample, seeded

_RELU = ("clip", 0.0, math.inf)


def _weights(random: np.random.Generator, layer: Layer) -> tuple[Any, ...]:
    """The arguments of `Layer.pack`. The scales of integers are powers of 2, and so exact."""
    shape = (*layer.kernel, layer.inputs // layer.groups, layer.outputs)
    size = math.prod(shape[:-1]) ** -0.5
    if (found := layer.format).block:
        blocks = (layer.inputs // found.block, layer.outputs)
        scales = random.normal(0, size / found.middle, blocks).astype(numpy_dtype(found.scales))
        steps, zeros = (
            random.integers(2**found.bits, size=x, dtype="uint8") for x in (shape, blocks)
        )
        zeros = zeros if found.has_zeros else np.full_like(zeros, found.middle)
        return steps, seeded(layer.outputs), 1, 0, scales.astype("float32"), zeros
    if not layer.quantized_input:
        weight = random.normal(0, size, shape).astype(numpy_dtype(found.dtype))
        return weight.astype("float32"), seeded(layer.outputs) * layer.biased
    low, high = (-128, 127) if layer.operand_dtype in ("int8", "uint8") else (-255, 255)
    scale = 2.0 ** (round(math.log2(size / 256)) + random.integers(0, 2, layer.outputs))
    bias, offset = random.integers(-9, 9, (2, layer.outputs))
    weight = random.integers(low - 40, high + 40, shape).clip(low, high)
    return weight, bias, scale, offset * (layer.quantized_input != DYNAMIC)


def packed_sample(
    layers: Sequence[Layer], data: np.ndarray, *more: Any, **attributes: Any
) -> Sample:
    """A sample with seeded weights."""
    random = np.random.default_rng(0)
    plain = [_weights(random, layer) for layer in layers]
    packed = [
        np.resize(layer.pack(*each), aligned(layer.size))
        for layer, each in zip(layers, plain, strict=True)
    ]
    attributes.setdefault("picks", ((0, 0, layers[0].inputs),))

    def reference(data: Any, _: Any, *others: Any, **given: Any) -> Any:
        scale, shift, residual = [*others, None, None, None][:3]
        parts = list(others[3:])
        parts.insert(0, np.moveaxis(data, 1, -1) if given.get("planar") else data)
        x = np.concatenate([parts[i][..., at : at + n] for i, at, n in given["picks"]], -1)
        x = x.repeat(given.get("repeat", 1), -1)
        if scale is not None:
            x = x * np.expand_dims(scale, tuple(range(scale.ndim - 1, x.ndim - 1)))
        x = references.activation(x if shift is None else x + shift, given.get("before", ()))
        for layer, weights in zip(layers, plain, strict=True):
            apply = (
                _on_blocks
                if layer.format.block
                else _on_integers
                if layer.quantized_input
                else _apply
            )
            x = apply(layer, x, *weights)
            x = x + residual if residual is not None and layer is layers[-1] else x
            x = references.activation(x, layer.activation)
            x = (
                (np.rint(x) + layer.quantized_output[1]).astype(layer.dtype)
                if layer.quantized_output
                else x
            )
        return x

    weights = np.concatenate(packed)
    return Sample(reference, data, weights, *more, layers=tuple(map(tuple, layers)), **attributes)


def planar_sample(layer: Layer, data: np.ndarray) -> Sample:
    """A sample of a layer that stays channels first, with seeded weights."""

    def reference(data: Any, weight: Any, bias: Any, **_: Any) -> Any:
        sums = _apply(layer, np.moveaxis(data, 1, -1), weight, bias)
        return np.moveaxis(references.activation(sums, layer.activation), -1, 1)

    return Sample(reference, data, *_weights(np.random.default_rng(0), layer), layer=tuple(layer))


def rows_sample(layer: Layer, ids: np.ndarray) -> Sample:
    """A sample of a lookup in seeded weights."""
    given = _weights(np.random.default_rng(0), layer)
    table = _real(layer, given[0], *given[4:]) if layer.format.block else given[0]
    weights = np.resize(layer.pack(*given), aligned(layer.size))
    return Sample(lambda ids, *_, **__: table.T[ids], ids, weights, layer=tuple(layer))


def _real(layer: Layer, steps: np.ndarray, scales: np.ndarray, zeros: np.ndarray) -> np.ndarray:
    scales, zeros = (
        each.repeat(layer.format.block, 0).astype("float64") for each in (scales, zeros)
    )
    return (steps - zeros) * scales


def _on_blocks(layer: Layer, x: np.ndarray, steps: np.ndarray, bias: Any, *more: Any) -> np.ndarray:
    x = round_blocks(x, layer.format.rounded) if layer.format.rounded else x
    return x @ _real(layer, steps, *more[2:]) + bias


def _on_integers(
    layer: Layer, x: np.ndarray, weight: np.ndarray, bias: Any, scale: Any, offset: Any
) -> np.ndarray:
    """float64 holds these sums exactly."""
    zero = layer.quantized_input[1]
    if layer.quantized_input == DYNAMIC:
        x = x.astype("float32")
        low, high = x.min(initial=0), x.max(initial=0)
        step = (high - low) / np.float32(255) or np.float32(1)
        zero, scale = np.rint(-low / step), scale * step
        x = (np.rint(x / step) + zero).clip(0, 255)
    sums = _apply(layer, x.astype("float64") - zero, weight.astype("float64"), offset)
    return sums * scale + bias if layer.is_scaled else sums


def _apply(layer: Layer, x: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    window = {key: getattr(layer, key) for key in ("kernel", "strides", "padding", "dilation")}
    if layer.method == "max":
        return max_pool(x, Window(**window, layout=f"N{'DHW'[-len(layer.kernel) :]}C"))
    if not layer.kernel:
        return references.matmul(x, weight) + bias
    function = references.conv_transpose if layer.method == "transposed" else references.conv
    return function(x, weight, bias, **window, groups=layer.groups)


def packed_samples() -> dict[str, list[Sample]]:
    """By the names of their ops, without the prefix."""

    def layer(
        method: str, inputs: int, outputs: int, *kernel: int, activation: Any = (), **window: Any
    ) -> Layer:
        return Layer(
            method,
            inputs,
            outputs,
            **references.window_of(*kernel, **window),
            lanes=4,
            vectors=2,
            activation=activation,
        )

    block = [
        layer("direct", 5, 10, 1, 1, activation=_RELU),
        layer("depthwise", 10, 10, 3, 3, pad=1, groups=10, activation=("silu", 1.0)),
        layer("direct", 10, 5, 1, 1),
    ]
    stem = [
        layer("direct", 3, 9, 3, 3, stride=2, pad=1),
        layer("max", 9, 9, 3, 3, stride=2, pad=1, groups=9),
    ]
    image, dense = seeded(2, 5, 6, 5), [layer("direct", 5, 13, activation=("gelu",))]
    staged = (seeded(2, 7), seeded(7), None, seeded(2, 5, 6, 3))
    narrow: Any = {
        "quantized_input": ("uint8", 9),
        "quantized_output": ("uint8", 9),
        "activation": ("clip", -9.0, 246.0),
    }
    integers = [layer("direct", 5, 10, 3, 3, pad=1)._replace(operand_dtype="int16"), block[1]]
    integers = [each._replace(**narrow) for each in integers]
    ranged = [dense[0]._replace(quantized_input=DYNAMIC, operand_dtype="uint8")]
    sparse = layer("direct", 70, 52)._replace(lanes=8, sparse=True)
    formats = Format("uint4", 16, "bfloat16", True), Format("bfloat16")
    stored = [layer("direct", 64, 13)._replace(storage=tuple(each)) for each in formats]
    return {
        "packed_conv": [
            packed_sample(integers, seeded(1, 4, 5, 5, dtype="uint8")),
            packed_sample([layer("direct", 5, 11, 3, 3, pad=1, activation=_RELU)], image),
            packed_sample(block, image, None, None, image),
            packed_sample(stem, seeded(1, 3, 9, 13), planar=True),
            packed_sample(
                [layer("winograd4", 7, 9, 3, 3, pad=1)],
                image,
                *staged,
                picks=((1, 0, 3), (0, 1, 4)),
                before=_RELU,
            ),
            packed_sample(
                [layer("direct", 5, 6, 5, stride=2, pad=2).tiled(((3, 2),))], seeded(2, 17, 5)
            ),
        ],
        "planar_conv": [
            planar_sample(block[1]._replace(method="direct"), seeded(2, 10, 5, 11)),
            planar_sample(layer("direct", 5, 3, 1, 1, activation=_RELU), seeded(2, 5, 3, 7)),
            planar_sample(layer("direct", 4, 6, 3, stride=2, groups=2), seeded(1, 4, 39)),
        ],
        "packed_matmul": [
            packed_sample(dense, seeded(2, 7, 5), None, None, seeded(2, 7, 13)),
            packed_sample([dense[0]._replace(biased=False)], seeded(1, 5)),
            packed_sample(ranged, seeded(9, 5)),
            packed_sample([sparse], (seeded(25, 70) - 1).clip(0)),
            *(packed_sample([each], seeded(7, 64)) for each in stored),
        ],
        "packed_rows": [
            rows_sample(each, np.array([[0, 12], [-2, 5]])) for each in [*stored, *dense]
        ],
    }
