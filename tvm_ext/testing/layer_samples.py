"""Samples for `opcheck` of the layers of a network."""

import dataclasses
import functools
import math

import numpy as np

from topi_ext.attention.geometry import Heads

from . import layer_references as references
from .layer_references import window_of
from .packed_samples import packed_samples
from .sample import Sample, seeded

_bad = Sample.refused
_RELU = ("clip", 0.0, math.inf)


def layer_samples() -> dict[str, list[Sample]]:
    """By the names of their ops, without the prefix."""
    return _products() | packed_samples() | _rows() | _attention()


def _products() -> dict[str, list[Sample]]:
    image, line = seeded(2, 5, 7, 6), seeded(1, 19, 4, dtype="float16")
    conv, spread, product = (
        functools.partial(Sample, f)
        for f in (references.conv, references.conv_transpose, references.matmul)
    )
    return {
        "conv": [
            conv(image, seeded(3, 3, 6, 19), seeded(19), **window_of(3, 3, pad=1)),
            conv(image, seeded(2, 3, 1, 12), **window_of(2, 3, stride=2, pad=1, groups=6)),
            conv(line, seeded(3, 2, 6, dtype="float16"), **window_of(3, dilation=2, groups=2)),
            _bad(image, seeded(3, 3, 5, 4), **window_of(3, 3)),
        ],
        "conv_transpose": [
            spread(image, seeded(3, 3, 6, 9), seeded(9), **window_of(3, 3, stride=2, pad=1)),
            spread(
                line, seeded(2, 2, 4, dtype="float16"), **window_of(2, stride=3, pad=-1, groups=2)
            ),
            _bad(image, seeded(3, 3, 6, 9), **window_of(3, 3, pad=4)),
        ],
        "matmul": [
            product(seeded(2, 1, 7, 9), seeded(3, 9, 21)),
            product(seeded(9, 2, 7), seeded(21, 2, 9), a_axes=(1, 2, 0), b_axes=(1, 2, 0)),
            product(seeded(21, 3, 2), seeded(21, 2, 3)),
            product(
                seeded(3, 5, dtype="int8").astype("int32"),
                seeded(5, 2, dtype="int8").astype("int32"),
            ),
            _bad(seeded(2, 7, 9), seeded(3, 9, 21)),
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
    step = seeded(2, 6, 1, 16), seeded(2, 2, 160, 16), seeded(2, 2, 160, 20)
    windowed = Heads(6, 2, 16, 20, 0.3, causal="end", window=140)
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
            attend(*step, seeded(2, 1, 1, 150), np.array([150, 1], "int32"), heads=windowed),
            attend(
                query,
                *(x.astype("float16") for x in (key, value)),
                None,
                np.array([7, 3], "int32"),
                heads=dataclasses.replace(grouped, causal="cache", window=3),
            ),
            _bad(query, key, value, None, np.array([7, 8], "int32"), heads=grouped),
        ],
        "sequence_attention": [
            Sample(references.sequence_attention, rows, rows, rows, offsets, offsets, heads=fused),
            _bad(rows, rows, rows, offsets, offsets * 2, heads=fused),
        ],
    }
