"""Samples for `opcheck` of the layers of a network."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from topi_ext.attention.geometry import Heads
from topi_ext.conv.compute import aligned
from topi_ext.conv.layers import Layer
from topi_ext.window import Window

from . import layer_references as references
from .references import max_pool
from .sample import Sample, seeded

_bad = Sample.refused
_RELU = ("clip", 0.0, math.inf)


def layer_samples() -> dict[str, list[Sample]]:
    """By the names of their ops, without the prefix."""
    return _products() | _packed() | _rows() | _attention()


def _window(
    *kernel: int, stride: int = 1, pad: int = 0, dilation: int = 1, groups: int = 1
) -> dict[str, Any]:
    steps = {"strides": (stride,) * len(kernel), "dilation": (dilation,) * len(kernel)}
    return {"kernel": kernel, "padding": (pad,) * 2 * len(kernel), "groups": groups, **steps}


def _products() -> dict[str, list[Sample]]:
    image, line = seeded(2, 5, 7, 6), seeded(1, 19, 4, dtype="float16")
    conv, spread, product = (
        functools.partial(Sample, f)
        for f in (references.conv, references.conv_transpose, references.matmul)
    )
    return {
        "conv": [
            conv(image, seeded(3, 3, 6, 19), seeded(19), **_window(3, 3, pad=1)),
            conv(image, seeded(2, 3, 1, 12), **_window(2, 3, stride=2, pad=1, groups=6)),
            conv(line, seeded(3, 2, 6, dtype="float16"), **_window(3, dilation=2, groups=2)),
            _bad(image, seeded(3, 3, 5, 4), **_window(3, 3)),
        ],
        "conv_transpose": [
            spread(image, seeded(3, 3, 6, 9), seeded(9), **_window(3, 3, stride=2, pad=1)),
            spread(
                line, seeded(2, 2, 4, dtype="float16"), **_window(2, stride=3, pad=-1, groups=2)
            ),
            _bad(image, seeded(3, 3, 6, 9), **_window(3, 3, pad=4)),
        ],
        "matmul": [
            product(seeded(2, 1, 7, 9), seeded(3, 9, 21)),
            product(seeded(9, 2, 7), seeded(21, 2, 9), a_axes=(1, 2, 0), b_axes=(1, 2, 0)),
            product(
                seeded(3, 5, dtype="int8").astype("int32"),
                seeded(5, 2, dtype="int8").astype("int32"),
            ),
            _bad(seeded(2, 7, 9), seeded(3, 9, 21)),
        ],
    }


def packed_sample(
    layers: Sequence[Layer], data: np.ndarray, *more: Any, **attributes: Any
) -> Sample:
    """A sample of a packed op with seeded weights. Its reference has those as they were."""
    random, packed, plain = np.random.default_rng(0), [], []
    for layer in layers:
        shape = (*layer.kernel, layer.inputs // layer.groups, layer.outputs)
        weight = random.normal(0, math.prod(shape[:-1]) ** -0.5, shape).astype("float32")
        plain.append((weight, seeded(layer.outputs)))
        packed.append(np.resize(layer.pack(*plain[-1]), aligned(layer.size)))
    attributes.setdefault("picks", ((0, 0, layers[0].inputs),))

    def reference(
        data: Any,
        _: Any,
        scale: Any = None,
        shift: Any = None,
        residual: Any = None,
        *others: Any,
        **given: Any,
    ) -> Any:
        parts = [np.moveaxis(data, 1, -1) if given.get("planar") else data, *others]
        x = np.concatenate([parts[i][..., at : at + n] for i, at, n in given["picks"]], -1)
        x = x.repeat(given.get("repeat", 1), -1)
        if scale is not None:
            x = x * np.expand_dims(scale, tuple(range(scale.ndim - 1, x.ndim - 1)))
        x = references.activation(x if shift is None else x + shift, given.get("before", ()))
        for layer, (weight, bias) in zip(layers, plain, strict=True):
            x = _apply(layer, x, weight, bias)
            x = x + residual if residual is not None and layer is layers[-1] else x
            x = references.activation(x, layer.activation)
        return x

    return Sample(
        reference,
        data,
        np.concatenate(packed),
        *more,
        layers=tuple(map(tuple, layers)),
        **attributes,
    )


def _apply(layer: Layer, x: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    window = {key: getattr(layer, key) for key in ("kernel", "strides", "padding", "dilation")}
    if layer.method == "max":
        return max_pool(x, Window(**window, layout=f"N{'DHW'[-len(layer.kernel) :]}C"))
    if not layer.kernel:
        return references.matmul(x, weight) + bias
    function = references.conv_transpose if layer.method == "transposed" else references.conv
    return function(x, weight, bias, **window, groups=layer.groups)


def _packed() -> dict[str, list[Sample]]:
    def layer(
        method: str, inputs: int, outputs: int, *kernel: int, activation: Any = (), **window: Any
    ) -> Layer:
        return Layer(
            method,
            inputs,
            outputs,
            **_window(*kernel, **window),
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
    return {
        "packed_conv": [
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
        ],
        "packed_matmul": [
            packed_sample(dense, seeded(2, 7, 5), None, None, seeded(2, 7, 13)),
            packed_sample(dense, seeded(1, 5)),
        ],
    }


def _rows() -> dict[str, list[Sample]]:
    rows, image, hard = seeded(3, 2, 37), seeded(2, 5, 4, 19), seeded(4, 21) * 200
    hard[0], hard[1, :9], hard[2, 3] = -np.inf, -np.inf, np.nan
    norm, softmax, resize, activation = (
        functools.partial(Sample, getattr(references, name))
        for name in ("norm", "softmax", "resize", "activation")
    )
    return {
        "activation": [
            activation(hard / 50, activation=("silu", 1.0)),
            activation(hard, activation=("clip", 0.0, 6.0)),
            activation(seeded(9, dtype="float16"), activation=("gelu_tanh",)),
        ],
        "norm": [
            norm(rows, seeded(37), seeded(37) + 1, rows[::-1]),
            norm(rows + 1e6, axis=1),
            norm(seeded(2, 19, dtype="float16") * 99, seeded(19, dtype="float16"), centred=False),
            _bad(rows, seeded(36)),
        ],
        "softmax": [
            softmax(hard),
            softmax(hard, axis=0, log=True),
            softmax(seeded(2, 3, 5, dtype="float16"), axis=1),
            _bad(hard, axis=2),
        ],
        "resize": [
            resize(image, axis=1, sizes=(0, 7), scales=(2.0, 0.0), method="linear"),
            resize(
                seeded(2, 3, 9, dtype="uint8"),
                axis=2,
                sizes=(0,),
                scales=(2.25,),
                coordinates="asymmetric",
                rounding="floor",
            ),
            resize(
                image,
                axis=2,
                sizes=(3, 40),
                scales=(0.0, 0.0),
                method="linear",
                coordinates="align_corners",
            ),
            _bad(image, axis=3, sizes=(2, 2), scales=(0.0, 0.0)),
        ],
        "transpose": [
            Sample(np.transpose, seeded(2, 19, 3, 7), axes=(0, 2, 3, 1)),
            Sample(np.transpose, seeded(2, 3, 21, dtype="int8"), axes=(1, 0, 2)),
        ],
        "concat": [
            Sample(
                lambda *parts, axis: np.concatenate(parts, axis),
                rows,
                seeded(3, 2, 3),
                rows,
                axis=2,
            ),
            _bad(rows, seeded(2, 2, 3), axis=2),
        ],
    }


def _attention() -> dict[str, list[Sample]]:
    attend = functools.partial(Sample, references.attention)
    query, key, value = seeded(2, 4, 5, 6), seeded(2, 2, 7, 6), seeded(2, 2, 7, 3)
    grouped, joint, rows = Heads(4, 2, 6, 3, 0.4), seeded(2, 9, 24), seeded(12, 24)
    fused, offsets = (
        Heads(2, 2, 4, 4, 0.5, (0, 8, 16), True, "start"),
        np.array([0, 0, 5, 12], "int32"),
    )
    return {
        "attention": [
            attend(query, key, value, seeded(2, 1, 1, 7), heads=grouped),
            attend(
                joint,
                joint,
                joint,
                seeded(1, 2, 9, 9, dtype="bool"),
                np.array([9, 4], "int32"),
                heads=fused,
            ),
            _bad(query, key, value, None, np.array([7, 8], "int32"), heads=grouped),
        ],
        "sequence_attention": [
            Sample(references.sequence_attention, rows, rows, rows, offsets, offsets, heads=fused),
            _bad(rows, rows, rows, offsets, offsets * 2, heads=fused),
        ],
    }
