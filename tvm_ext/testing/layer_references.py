"""What a network's layers compute, in float64 NumPy that shares no code with the kernels."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from topi_ext.attention.geometry import Heads

_erf = np.vectorize(math.erf, otypes=["float64"])
_ACTIVATIONS: dict[str, Any] = {
    "clip": np.clip,
    "leaky_relu": lambda x, slope: np.where(x < 0, x * slope, x),
    "hard_sigmoid": lambda x, slope, offset: np.clip(x * slope + offset, 0, 1),
    "hard_swish": lambda x, slope, offset: x * np.clip(x * slope + offset, 0, 1),
    "exp": np.exp,
    "erf": _erf,
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "silu": lambda x, slope: x / (1 + np.exp(-slope * x)),
    "gelu": lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
}


def _exact(values: ndarray) -> ndarray:
    return values.astype("int64" if values.dtype.kind in "iu" else "float64")


def activation(data: ndarray, activation: Sequence[Any]) -> ndarray:
    return _ACTIVATIONS[activation[0]](_exact(data), *activation[1:]) if activation else data


def _grouped(pixels: ndarray, weight: ndarray, groups: int) -> ndarray:
    pairs = zip(np.split(pixels, groups, -1), np.split(weight, groups, -1), strict=True)
    return np.concatenate([_exact(a) @ _exact(b) for a, b in pairs], -1)


def _cells(
    tap: Sequence[int], counts: Sequence[int], strides: Any, dilation: Any
) -> tuple[slice, ...]:
    steps = zip(tap, counts, strides, dilation, strict=True)
    return slice(None), *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, n, s, d in steps)


def conv(
    data: ndarray,
    weight: ndarray,
    bias: Any = None,
    *,
    kernel: Any,
    strides: Any,
    padding: Any,
    dilation: Any,
    groups: int = 1,
) -> ndarray:
    padded = np.pad(data, [(0, 0), *np.reshape(padding, (2, -1)).T, (0, 0)])
    counts = (padded.shape[1:-1] - np.subtract(kernel, 1) * dilation - 1) // strides + 1
    parts = (
        _grouped(padded[_cells(tap, counts, strides, dilation)], weight[tap], groups)
        for tap in np.ndindex(kernel)
    )
    return np.asarray(sum(parts) + (0 if bias is None else _exact(bias)))


def conv_transpose(
    data: ndarray,
    weight: ndarray,
    bias: Any = None,
    *,
    kernel: Any,
    strides: Any,
    padding: Any,
    dilation: Any,
    groups: int = 1,
) -> ndarray:
    counts, cuts = data.shape[1:-1], np.reshape(padding, (2, -1)).T
    extents = np.subtract(counts, 1) * strides + np.subtract(kernel, 1) * dilation + 1
    whole = np.zeros([len(data), *extents, weight.shape[-1]], _exact(data).dtype)
    for tap in np.ndindex(kernel):
        whole[_cells(tap, counts, strides, dilation)] += _grouped(data, weight[tap], groups)
    whole = np.pad(whole, [(0, 0), *np.maximum(-cuts, 0), (0, 0)])
    kept = (slice(start, -end or None) for start, end in np.maximum(cuts, 0))
    return whole[(slice(None), *kept)] + (0 if bias is None else _exact(bias))


def matmul(a: ndarray, b: ndarray, a_axes: Any = (), b_axes: Any = ()) -> ndarray:
    return _exact(a).transpose(a_axes or range(a.ndim)) @ _exact(b).transpose(
        b_axes or range(b.ndim)
    )


def norm(
    data: ndarray,
    scale: Any = None,
    shift: Any = None,
    residual: Any = None,
    axis: int = -1,
    epsilon: float = 1e-5,
    centred: bool = True,
) -> ndarray:
    x, axes = (
        _exact(data if residual is None else data + residual),
        tuple(range(axis % data.ndim, data.ndim)),
    )
    x = x - x.mean(axes, keepdims=True) * centred
    x = x / np.sqrt((x * x).mean(axes, keepdims=True) + epsilon)
    return x * (1 if scale is None else _exact(scale)) + (0 if shift is None else _exact(shift))


def softmax(data: ndarray, axis: int = -1, log: bool = False) -> ndarray:
    gaps = _exact(data) - _exact(data).max(axis, keepdims=True, initial=-np.inf)
    logarithms = gaps - np.log(np.exp(gaps).sum(axis, keepdims=True))
    return logarithms if log else np.exp(logarithms)


def resize(
    data: ndarray,
    axis: int,
    sizes: Any,
    scales: Any,
    method: str = "nearest",
    coordinates: str = "half_pixel",
    rounding: str = "round_prefer_floor",
) -> ndarray:
    for at, (size, scale) in enumerate(zip(sizes, scales, strict=True), axis):
        extent = data.shape[at]
        index = np.arange(size or int(extent * scale))
        scale = scale or size / extent
        places = {
            "half_pixel": (index + 0.5) / scale - 0.5,
            "asymmetric": index / scale,
            "align_corners": index * (extent - 1) / max(len(index) - 1, 1),
        }[coordinates].clip(0, extent - 1)
        if method == "nearest":
            whole = {"round_prefer_floor": np.ceil(places - 0.5), "floor": np.floor(places)}[
                rounding
            ]
            data = data.take(whole.astype(int), at)
        else:
            hats = np.maximum(1 - abs(places - np.arange(extent)[:, None]), 0)
            data = np.moveaxis(np.moveaxis(_exact(data), at, -1) @ hats, -1, at)
    return data


def attention(
    query: ndarray,
    key: ndarray,
    value: ndarray,
    mask: Any = None,
    lengths: Any = None,
    *,
    heads: Heads,
) -> ndarray:
    def apart(x: ndarray, start: int, count: int, size: int) -> ndarray:
        if x.ndim == 3:
            x = (
                x[..., start : start + count * size]
                .reshape(*x.shape[:2], count, size)
                .swapaxes(1, 2)
            )
        return _exact(x).repeat(heads.heads // count, 1)

    counts, sizes = (
        (heads.heads, *[heads.key_heads] * 2),
        (heads.size, heads.size, heads.value_size),
    )
    q, k, v = map(apart, (query, key, value), heads.starts, counts, sizes)
    scores = q @ k.swapaxes(2, 3) * heads.scale
    if mask is not None:  # in the dtype of the data, where the lowest float swallows a score
        mask = np.pad(mask, [(0, 0)] * 3 + [(0, k.shape[2] - mask.shape[3])])
        scores = (
            np.where(mask, scores, -np.inf)
            if mask.dtype == bool
            else _exact(scores.astype(mask.dtype) + mask)
        )
    rows, columns = np.ogrid[: q.shape[2], : k.shape[2]]
    keys = k.shape[2] if lengths is None else lengths.reshape(-1, 1, 1, 1)
    leads = {
        "": keys,
        "start": 0,
        "end": keys - q.shape[2],
        "cache": np.maximum(keys - q.shape[2], 0),
    }
    ages = rows + leads[heads.causal] - columns
    scores = np.where(
        (columns < keys) & (ages >= 0) & (ages < (heads.window or np.inf)), scores, -np.inf
    )
    blind = scores.max(-1, keepdims=True, initial=-np.inf) == -np.inf
    result = np.where(blind, 0 if heads.zero_if_masked else np.nan, softmax(scores) @ v)
    merged = result.swapaxes(1, 2).reshape(len(q), q.shape[2], heads.heads * heads.value_size)
    return merged if heads.merged else result


def sequence_attention(
    query: ndarray,
    key: ndarray,
    value: ndarray,
    offsets: ndarray,
    key_offsets: ndarray,
    heads: Heads,
) -> ndarray:
    pairs = zip(itertools.pairwise(offsets), itertools.pairwise(key_offsets), strict=True)
    parts = [
        attention(query[None, a:b], key[None, c:d], value[None, c:d], heads=heads)[0]
        for (a, b), (c, d) in pairs
    ]
    return np.concatenate(parts)


def window_of(
    *kernel: int, stride: int = 1, pad: int = 0, dilation: int = 1, groups: int = 1
) -> dict[str, Any]:
    """The attributes of a convolution that is alike along each axis."""
    steps = {"strides": (stride,) * len(kernel), "dilation": (dilation,) * len(kernel)}
    return {"kernel": kernel, "padding": (pad,) * 2 * len(kernel), "groups": groups, **steps}
