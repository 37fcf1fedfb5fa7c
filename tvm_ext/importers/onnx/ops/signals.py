"""Converters of Fourier transforms, as products with constant matrices, and of mel filters."""

from typing import Any

import numpy as np

import relay_ops
from relay_ops.graph import extents, nodes, stock
from relay_ops.graph.nodes import Node

from ... import tensors
from ...recipes import indexing
from ...tensors import reshape, shape, static, tensor_of
from ..converters import OnnxNode, standard
from ..dtypes import dtype_named

#: The matrix of a transform grows with the square of its length.
_LONGEST = 4096


def _length(name: str, value: object) -> int:
    if not isinstance(value, int) or not 0 < value <= _LONGEST:
        raise ValueError(f"{name} must be static, and from 1 to {_LONGEST}")
    return value


def _transform(x: Node, length: int, inverse: bool, onesided: bool) -> Node:
    """The transform of `x` of [..., samples, parts], with or without an imaginary part."""
    *lead, samples, parts = shape(x)
    if not (static(parts) and parts in (1, 2)):
        raise ValueError("its last axis must have 1 or 2 elements")
    transform: Any = np.fft.fft if not inverse else np.fft.irfft if onesided else np.fft.ifft
    impulses = np.eye(_length("its signal", samples))[:, None] * np.array([[1], [1j]])[:parts]
    answers = transform(impulses, length)[..., : length // 2 + 1 if onesided > inverse else None]
    matrix = np.stack([answers.real, answers.imag][: 2 - (inverse and onesided)], -1)
    wide = reshape(tensors.widened(x), [*lead, samples * parts])
    weight = nodes.const(matrix.reshape(samples * parts, -1).astype(tensors.dtype(wide)))
    result = reshape(relay_ops.matmul(wide, weight), [*lead, *matrix.shape[2:]])
    return tensors.cast(result, tensors.dtype(x))


@standard("DFT", "axis inverse onesided")
def _dft(node: OnnxNode) -> Node:
    x, (axis,) = node.inputs[0], node.integers(2, "axis") or [-2 if node.opset >= 20 else 1]
    if not static(axis) or (axis := tensors.axis(x, axis)) == tensors.rank(x) - 1:
        raise ValueError("axis must be a constant, and not the last")
    inverse, onesided = (bool(node.attributes.get(name)) for name in ("inverse", "onesided"))
    samples = _length("its signal", shape(x)[axis])
    (length,) = node.integers(1) or [2 * samples - 2 if inverse and onesided else samples]
    x = _transform(tensors.move_axis(x, axis, -2), _length("dft_length", length), inverse, onesided)
    return tensors.move_axis(x, -2, axis)


@standard("STFT", "onesided")
def _stft(node: OnnxNode) -> Node:
    x, window, (step,) = node.inputs[0], node.input(2), node.integers(1) or [0]
    if tensors.rank(x) != 3 or not static(step) or step <= 0:
        raise ValueError("it needs a signal of rank 3, and a positive constant frame_step")
    (length,) = node.integers(3) or [shape(x)[1] if window is None else shape(window)[0]]
    room = (shape(x)[1]) - (_length("frame_length", length))
    count = extents.maximum(room // step + 1, 0)
    starts = stock.expand_dims(tensors.count_to(count) * tensor_of([step]), 1)
    frames = indexing.take(x, starts + tensors.count_to(length), 1)
    frames = frames if window is None else frames * reshape(window, [length, 1])
    return _transform(frames, length, False, bool(node.attributes.get("onesided", 1)))


@standard("MelWeightMatrix", "output_datatype")
def _mel_weight_matrix(node: OnnxNode) -> Node:
    """Triangles between frequencies that are evenly spaced in mels, each rounded down to a bin."""
    names = ("num_mel_bins", "dft_length", "sample_rate", "lower_edge_hertz", "upper_edge_hertz")
    count, length, rate, *edges = (np.ravel(node.constant(*each))[0] for each in enumerate(names))
    tensors.expect_shape([int(length) // 2 + 1, int(count)])
    if not (length > 0 and 0 <= edges[0] <= edges[1] <= rate / 2 > 0):
        raise ValueError("it needs a positive length, and edges from 0 to half the sample rate")
    first, last = np.log1p(np.array(edges) / 700)
    mels = np.linspace(first, last, count + 2, endpoint=False)
    corners, bins = (length + 1) * 700 * np.expm1(mels) // rate, np.arange(length // 2 + 1)[:, None]
    low, peak, high = corners[:-2], corners[1:-1], corners[2:]
    rising, falling = (
        (bins - low) / np.maximum(peak - low, 1),
        (high - bins) / np.maximum(high - peak, 1),
    )
    weights = np.where(bins == peak, 1, np.maximum(np.where(bins < peak, rising, falling), 0))
    return nodes.const(weights.astype(dtype_named(node.attributes.get("output_datatype", 1))))
