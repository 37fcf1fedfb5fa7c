"""Samples for `opcheck` of the ops that importers and rewrites emit, with NumPy references."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from topi_ext.index.picks import Picks
from topi_ext.window import Window

from .sample import Sample, seeded

Array = np.ndarray
_bad = Sample.refused


def _key(data: Array, indices: Array, picks: Picks) -> tuple[Any, ...]:
    """What NumPy's own indexing takes."""
    if picks.form == "slices":
        return (slice(None),) * picks.axis + (indices,)
    if picks.form == "tuples":
        shared = np.indices(indices.shape[:-1], sparse=True)[: picks.axis]
        return (*shared, *np.moveaxis(indices, -1, 0))
    key: list[Array] = list(np.indices(indices.shape, sparse=True))
    key[picks.axis] = indices
    return tuple(key)


def _gather(data: Array, indices: Array, picks: Picks) -> Array:
    return data[_key(data, indices, picks)]


def _scatter(data: Array, indices: Array, updates: Array, picks: Picks, reduction: str = "") -> Any:
    ufuncs: Any = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
    if reduction:
        ufuncs[reduction].at(data, _key(data, indices, picks), updates)
    else:
        data[_key(data, indices, picks)] = updates
    return data


def _extremum(data: Array, axes: Any, keepdims: bool = False, smallest: bool = False) -> Any:
    high = np.iinfo(data.dtype).max if data.dtype.kind in "iu" else np.inf
    low = np.iinfo(data.dtype).min if data.dtype.kind in "iu" else -np.inf
    reduce = data.min if smallest else data.max
    return reduce(axes, keepdims=keepdims, initial=high if smallest else low)  # type: ignore


def _spread(values: Array, data: Array, axis: int = 0, block_size: int = 0) -> Array:
    if block_size:
        return values.repeat(block_size, axis).take(np.arange(data.shape[axis]), axis)
    return values.reshape(values.shape + (1,) * (data.ndim - axis - 1) * values.ndim)


def _quantize(data: Array, scale: Array, zero_point: Array, **where: int) -> Array:
    limits = np.iinfo(zero_point.dtype)
    steps = np.rint(data / _spread(scale, data, **where)) + _spread(zero_point, data, **where)
    return steps.clip(limits.min, limits.max).astype(zero_point.dtype)


def _dequantize(data: Array, scale: Array, zero_point: Array, **where: int) -> Array:
    steps = data.astype("int64") - _spread(zero_point, data, **where)
    return (steps * _spread(scale, data, **where)).astype(scale.dtype)


def _dynamic_quantize(data: Array) -> list[Any]:
    low, high = data.min(initial=0), data.max(initial=0)
    scale = np.array((high - low) / np.float32(255) or 1, "float32")
    zero_point = np.array(np.rint(-low / scale), "uint8")
    return [_quantize(data, scale, zero_point), scale, zero_point]


def _integer_matmul(a: Array, b: Array, a_zero: Array, b_zero: Array) -> Array:
    b_zero = b_zero[..., None, :] if b_zero.ndim else b_zero
    return (a.astype("int32") - a_zero[..., None]) @ (b.astype("int32") - b_zero)


def _integer_conv(x: Array, w: Array, x_zero: Array, w_zero: Array, **attributes: Any) -> Array:
    window, groups = attributes["window"], attributes["groups"]
    widths = [(0, 0), (0, 0), *np.reshape(window.padding, (2, 2)).T]
    padded = np.pad(x.astype("int32") - x_zero, widths)
    reach = (np.array(window.kernel) - 1) * window.dilation + 1
    taps = np.lib.stride_tricks.sliding_window_view(padded, reach, (2, 3))  # type: ignore
    steps: Any = (..., *(slice(None, None, step) for step in window.strides + window.dilation))
    taps = taps[steps]
    factors = w.astype("int32") - w_zero.reshape(-1, 1, 1, 1)
    pairs = zip(np.split(taps, groups, 1), np.split(factors, groups), strict=True)
    return np.concatenate([np.einsum("nchwij,fcij->nfhw", *pair) for pair in pairs], 1)


def _bilinear(image: Array, y: float, x: float) -> Any:
    """Every pixel of [channels, height, width], weighted by its nearness to a point."""
    near = [
        (1 - abs(np.arange(n) - at)).clip(0) for n, at in zip(image.shape[1:], (y, x), strict=True)
    ]
    return near[0] @ image @ near[1]


def _grid_sample(data: Array, grid: Array) -> Array:
    points = ((grid[..., ::-1].astype("float64") + 1) * data.shape[2:] - 1) / 2
    result = np.zeros((*data.shape[:2], *grid.shape[1:-1]), data.dtype)
    for image, row, column in np.ndindex(grid.shape[:-1]):
        result[image, :, row, column] = _bilinear(data[image], *points[image, row, column])
    return result


def _roi_align(data: Array, boxes: Array, images: Array, size: Sequence[int]) -> Array:
    result, extents = np.zeros((len(boxes), data.shape[1], *size), data.dtype), data.shape[2:]
    for box, row, column in np.ndindex(len(boxes), *size):
        start, end = boxes[box].reshape(2, 2)[:, ::-1] - 0.5
        step = (end - start) / size
        counts = np.ceil(step).astype(int)
        for sample in itertools.product(*map(range, counts)):
            point = start + step * ((row, column) + (np.array(sample) + 0.5) / counts)
            if np.all((point >= -1) & (point <= extents)):
                value = _bilinear(data[images[box]], *point.clip(0, np.subtract(extents, 1)))
                result[box, :, row, column] += value / counts.prod()
    return result


def imported_samples() -> dict[str, list[Sample]]:
    """The samples of each op, by its name."""
    return _indexing() | _quantized() | _sampling() | _ordering()


def _indexing() -> dict[str, list[Sample]]:
    block, ids = seeded(3, 5, 19), np.array([[4, -5], [-1, 0], [4, 2]])
    slices, elements, tuples = Picks(axis=1), Picks("elements", 1), Picks("tuples", 0, 2)
    pairs, spots = np.array([[2, -1], [-3, 0], [2, 4]]), ids.reshape(3, 2, 1).repeat(4, 2)
    gather, scatter = (functools.partial(Sample, each) for each in (_gather, _scatter))
    spiked = np.where(block > 2, np.nan, np.where(np.arange(5)[:, None] == 1, -np.inf, block))
    spiked = spiked.astype("float32")
    return {
        "gather": [
            gather(block, ids, picks=slices),
            gather(block > 0, spots.astype("int32"), picks=elements),
            gather(block, pairs[:, 1:], picks=Picks("tuples", 1)),
            *(_bad(block, ids + shift, picks=slices) for shift in (-1, 1, 2**32)),
        ],
        "scatter": [
            scatter(block, spots % 2, seeded(3, 2, 4), picks=elements, reduction="add"),
            scatter(block, pairs, seeded(3, 19), picks=tuples),
            scatter(spiked, ids, seeded(3, 3, 2, 19), picks=slices, reduction="max"),
            _bad(block, pairs[:, ::-1], seeded(3, 19), picks=tuples),
        ],
        "guard": [
            Sample(lambda data, *_, **__: data, block, ids < 5, message="too large"),
            _bad(block, ids < 4, message="too large"),
        ],
        "extremum": [
            Sample(_extremum, spiked, axes=(2,)),
            Sample(_extremum, spiked.astype("float16"), axes=(0, 2), keepdims=True, smallest=True),
        ],
    }


def _quantized() -> dict[str, list[Sample]]:
    ties = (seeded(2, 3, 21) * 128).round() / 4
    scales, zeros = np.array([0.5, 0.25, 2], "float32"), np.array([3, -128, 0], "int8")
    signed, unsigned = (functools.partial(seeded, dtype=each) for each in ("int8", "uint8"))
    blocks = np.abs(seeded(2, 3, 3)), signed(2, 3, 3)
    image, filters = unsigned(2, 4, 6, 7), signed(6, 2, 3, 2)
    window = Window((3, 2), (2, 1), (1, 0, 2, 1), (1, 2))
    return {
        "quantize": [
            Sample(_quantize, ties, scales, zeros, axis=1),
            Sample(_quantize, ties, *blocks, axis=2, block_size=8),
        ],
        "dequantize": [Sample(_dequantize, signed(2, 3, 21), scales, zeros, axis=1)],
        "dynamic_quantize": [Sample(_dynamic_quantize, ties)],
        "integer_matmul": [
            Sample(_integer_matmul, unsigned(2, 3, 9), signed(9, 19), np.uint8(255), signed(19)),
            Sample(_integer_matmul, signed(2, 5, 9), signed(2, 9, 3), signed(2, 5), signed(2, 3)),
        ],
        "integer_conv": [
            Sample(_integer_conv, image, filters, np.uint8(9), signed(6), window=window, groups=2)
        ],
    }


def _sampling() -> dict[str, list[Sample]]:
    image, images = seeded(2, 3, 6, 7), np.array([1, 0, 1])
    boxes = np.array([[1.2, 2, 6.5, 5.1], [-3, -1, 2, 9], [2, 2, 2.25, 2.5]], "float32")
    return {
        "grid_sample": [Sample(_grid_sample, image, seeded(2, 3, 4, 2))],
        "roi_align": [
            Sample(_roi_align, image, boxes, images, size=(2, 3)),
            _bad(image, boxes, images + 1, size=(2, 3)),
            _bad(image, boxes * np.inf, images, size=(2, 3)),
        ],
    }


def _accumulate(
    data: Array, axis: int, kind: str = "sum", exclusive: bool = False, backward: bool = False
) -> Array:
    ufunc: Any = np.add if kind == "sum" else np.multiply
    lines = np.moveaxis(data, axis, 0)[:: -1 if backward else 1]
    if exclusive:
        lines = np.concatenate([np.full_like(lines[:1], ufunc.identity), lines[:-1]])
    totals = ufunc.accumulate(lines, dtype=data.dtype)[:: -1 if backward else 1]
    return np.moveaxis(totals, 0, axis)


def _argsort(keys: Array, axis: int, count: int = -1) -> Array:
    order = keys.argsort(axis, "stable")
    return order if count < 0 else order.take(range(count), axis)


def _suppress(boxes: Array, order: Array, counts: Array, most: Array, overlap: Array) -> Array:
    result = np.full_like(order, -1)
    for item, kind in np.ndindex(order.shape[:2]):
        low, high = boxes[item, :, :2], boxes[item, :, 2:]
        sides = np.minimum(high, high[:, None]) - np.maximum(low, low[:, None])
        shared, areas = sides.clip(0).prod(-1), (high - low).prod(-1)
        ratios, chosen = shared / (areas + areas[:, None] - shared), list[int]()
        for box in order[item, kind, : counts[item, kind]]:
            if len(chosen) < most and not (ratios[box, chosen] > overlap).any():
                chosen.append(box)
        result[item, kind, : len(chosen)] = chosen
    return result


def _ordering() -> dict[str, list[Sample]]:
    keys, corners = seeded(3, 37, 2, dtype="int32") % 9, seeded(2, 9, 2)
    boxes, order = np.concatenate([corners, corners + 2], -1), seeded(2, 3, 9).argsort()
    limits = np.array([[9, 4, 0], [7, 9, 1]]), np.int64(4), np.float32(0.2)
    backward = {"exclusive": True, "backward": True}
    return {
        "accumulate": [
            Sample(_accumulate, seeded(3, 5, 4), axis=1),
            Sample(_accumulate, keys[:, :5], axis=1, kind="product", **backward),
        ],
        "argsort": [Sample(_argsort, keys, axis=1), Sample(_argsort, keys, axis=1, count=5)],
        "suppress": [Sample(_suppress, boxes, order, *limits)],
    }
