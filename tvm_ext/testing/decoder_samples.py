"""Samples for `opcheck` of the ops of decoders, with their NumPy references."""

import functools
import itertools
from typing import Any

import numpy as np

from topi_ext.attention.geometry import Heads
from topi_ext.attention.rotary import Turn

from . import layer_references as references
from .sample import Sample, seeded

Array = np.ndarray
_bad = Sample.refused


def round_blocks(data: Array, block_size: int) -> Array:
    """The reference of ``ext.round_blocks``. Its factor is a float32, as in ONNX Runtime."""
    parts = []
    for block in np.split(data, range(block_size, data.shape[-1], block_size), -1):
        largest = abs(block).max(-1, keepdims=True, initial=1e-30).astype("float32")
        parts.append(
            np.rint(block.astype("float32") * (127 / largest)) * (largest.astype("float64") / 127)
        )
    return np.concatenate(parts, -1)


def real_weights(
    weight: Array, scales: Array, zeros: Any = None, bits: int = 4, block_size: int = 32
) -> Array:
    """What weights in blocks stand for, as far as there are both bytes and scales."""
    fields = np.unpackbits(weight, axis=1, bitorder="little").reshape(
        len(weight), weight.shape[1] * 8 // bits, bits
    )
    steps = (fields @ 2.0 ** np.arange(bits))[:, : scales.shape[1] * block_size]
    blocks = np.arange(steps.shape[1]) // block_size
    return (steps - (2 ** (bits - 1) if zeros is None else zeros[:, blocks])) * scales[
        :, blocks
    ].astype("float64")


def _quantized_matmul(data: Array, *weights: Any, **form: Any) -> Array:
    return data.astype("float64") @ real_weights(*weights, **form)[:, : data.shape[-1]].T


def _quantized_rows(ids: Array, *weights: Any, **form: Any) -> Array:
    return real_weights(*weights, **form)[ids]


def _rotary(data: Array, cos: Array, sin: Array, turn: Turn) -> Array:
    x, half = data.astype("float64"), turn.width // 2
    if data.ndim < 4:
        x = x[..., turn.start : turn.start + turn.heads * turn.size]
        x = x.reshape(*x.shape[:-1], turn.heads, turn.size)
    cos, sin = (np.expand_dims(each, -2 if data.ndim < 4 else -3) for each in (cos, sin))
    pairs = (
        np.arange(turn.width).reshape(half, 2).T
        if turn.interleaved
        else np.arange(turn.width).reshape(2, half)
    )
    first, second = pairs if cos.shape[-1] > half else [np.arange(half)] * 2
    a, b = x[..., pairs[0]], x[..., pairs[1]]
    x[..., pairs[0]] = a * cos[..., first] - b * sin[..., first]
    x[..., pairs[1]] = b * cos[..., second] + a * sin[..., second]
    return x if data.ndim == 4 else x.reshape(*data.shape[:-1], turn.heads * turn.size)


def _append(
    past: Array, new: Array, starts: Any = None, places: Any = None, axis: int = 2, column: int = 0
) -> Array:
    if new.ndim < past.ndim:
        _, heads, _, size = past.shape
        new = (
            new[..., column : column + heads * size]
            .reshape(*new.shape[:2], heads, size)
            .swapaxes(1, 2)
        )
    if starts is None:
        return np.concatenate([past, new], axis)
    result = np.zeros((*past.shape[:2], len(places), past.shape[3]), past.dtype)
    for item, start in enumerate(starts):
        result[item, :, : start + new.shape[2]] = np.concatenate(
            [past[item, :, :start], new[item]], 1
        )
    return result


def _packed_attention(
    query: Array, key: Array, value: Array, offsets: Array, mask: Array, heads: Heads
) -> Array:
    parts = [
        references.attention(query[:, a:b], key[:, a:b], value[:, a:b], mask[..., a:b], heads=heads)
        for a, b in itertools.pairwise(offsets)
    ]
    return np.concatenate(parts, 1)


def decoder_samples() -> dict[str, list[Sample]]:
    """By the names of their ops, without the prefix."""
    product, rotary, append = (
        functools.partial(Sample, f) for f in (_quantized_matmul, _rotary, _append)
    )
    weight, scales = seeded(21, 32, dtype="uint8"), seeded(21, 2) / 8
    zeros, rows, table = seeded(21, 2, dtype="uint8"), seeded(2, 5, 70), seeded(2, 5, 20)
    past, starts, fused = (
        seeded(2, 3, 4, 18),
        np.array([4, 1], "int32"),
        Heads(2, 2, 4, 4, 0.5, (0, 8, 16), True),
    )
    joint, offsets = seeded(1, 12, 24), np.array([0, 0, 5, 12], "int32")
    return {
        "quantized_matmul": [
            product(seeded(2, 5, 57), weight, scales, zeros % 16),
            product(seeded(1, 32), weight, scales, zeros, bits=8, block_size=16),
            product(
                seeded(3, 10, dtype="float16"),
                weight,
                scales.astype("float16"),
                bits=2,
                block_size=5,
            ),
            _bad(seeded(3, 65), weight, scales),
        ],
        "round_blocks": [
            Sample(round_blocks, rows, block_size=32),
            Sample(round_blocks, rows * 0, block_size=3),
            _bad(rows, block_size=0),
        ],
        "quantized_rows": [
            Sample(
                _quantized_rows, np.array([[0, 20], [-1, 7]], "int64"), weight, scales, zeros % 16
            ),
            _bad(np.array([[0, 21], [1, 7]], "int64"), weight, scales),
        ],
        "rotary": [
            rotary(rows, table[..., :10], table[..., 10:], turn=Turn(3, 22, 20, start=2)),
            rotary(seeded(2, 3, 5, 20), table[:1], table[1:], turn=Turn(3, 20, 20)),
            rotary(rows[0], table[0, :, :9], table[1, :, :9], turn=Turn(3, 22, 18, True)),
            _bad(rows, table, table, turn=Turn(3, 22, 22)),
        ],
        "append": [
            append(past, rows, starts, np.arange(10), column=3),
            append(past.astype("float16"), seeded(2, 1, 4, 18, dtype="float16"), axis=1),
            _bad(past, rows, starts + 1, np.arange(10)),
        ],
        "packed_attention": [
            Sample(
                _packed_attention, joint, joint, joint, offsets, seeded(1, 1, 1, 12), heads=fused
            ),
            _bad(joint, joint, joint, offsets * 2, seeded(1, 1, 1, 12), heads=fused),
        ],
    }
