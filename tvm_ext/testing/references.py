"""What pools, copies and sequence ops do, in plain NumPy that shares no code with the kernels.

Each function has the name and the arguments of its op, and also serves that op's variants.
"""

import builtins
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import ml_dtypes
import numpy as np
from numpy import ndarray

from topi_ext.window import Window

#: An output's index, the input cells that it sees, and its size with the padding.
_Cells = tuple[tuple[int, ...], list[tuple[int, ...]], int]


def _pooled_axes(rank: int, window: Window) -> list[int]:
    count = len(window.kernel or window.output_size)
    letters = [letter for letter in window.layout if letter.isalpha()]
    if letters:
        return [letters.index(letter) for letter in "DHW"[-count:]]
    return list(range(rank - count, rank))


def _spans(extent: int, window: Window, axis: int) -> list[tuple[list[int], int]]:
    """For each output along a pooled axis: the positions it sees, and their count with padding."""
    if window.output_size:
        count = extent if window.output_size[axis] == -1 else window.output_size[axis]
        bins = [range(i * extent // count, -((i + 1) * extent // -count)) for i in range(count)]
        return [(list(each), len(each)) for each in bins]
    rank = len(window.kernel)
    stride, dilation = ((each or [1] * rank)[axis] for each in (window.strides, window.dilation))
    reach, ceil = (window.kernel[axis] - 1) * dilation + 1, window.ceil_mode
    if window.padding in ("SAME_UPPER", "SAME_LOWER"):
        need = max((math.ceil(extent / stride) - 1) * stride + reach - extent, 0)
        before = need // 2 if window.padding == "SAME_UPPER" else need - need // 2
        after, ceil = need - before, False
    else:
        pads: Any = [0] * 2 * rank if window.padding in ((), "VALID") else window.padding
        before, after = pads[axis::rank]
    last = (math.ceil if ceil else math.floor)((extent + before + after - reach) / stride)
    starts = [i * stride - before for i in range(last + 1)]
    if ceil and not window.keep_last and starts[-1] >= extent:
        starts.pop()
    taps = [range(start, start + reach, dilation) for start in starts]
    return [
        ([at for at in each if 0 <= at < extent], sum(at < extent + after for at in each))
        for each in taps
    ]


def _windows(shape: Sequence[int], window: Window) -> tuple[list[int], Iterator[_Cells]]:
    """The shape of the output, and each of its elements."""
    spans = [[([at], 1) for at in range(extent)] for extent in shape]
    for axis, at in enumerate(_pooled_axes(len(shape), window)):
        spans[at] = _spans(shape[at], window, axis)

    def cells(index: tuple[int, ...]) -> _Cells:
        seen, padded = zip(*(span[i] for span, i in zip(spans, index, strict=True)), strict=True)
        return index, list(itertools.product(*seen)), math.prod(padded)

    pooled = list(map(len, spans))
    return pooled, map(cells, np.ndindex(*pooled))


def _is_integer(values: ndarray) -> bool:
    return values.dtype.kind in "iu"


def _exact(values: ndarray) -> ndarray:
    """`values` in a type whose sums neither overflow nor round visibly."""
    return values.astype(object if _is_integer(values) else "float64")


def _mean(total: Any, count: int, integer: bool) -> Any:
    return np.sign(total) * (abs(total) // count) if integer else total / count


def max_pool(data: ndarray, window: Window) -> ndarray:
    shape, windows = _windows(data.shape, window)
    lowest = (np.iinfo if _is_integer(data) else ml_dtypes.finfo)(data.dtype).min
    result, exact = np.full(shape, lowest, data.dtype), _exact(data)
    for index, cells, _ in windows:
        if cells:
            result[index] = data[cells[np.argmax([exact[cell] for cell in cells])]]
    return result


def _counted_axes(rank: int, window: Window, numbering: str, column_major: bool) -> list[int]:
    pooled = _pooled_axes(rank, window)
    others = [at for at in range(rank) if at not in pooled] if numbering == "tensor" else []
    return others + (pooled[::-1] if column_major else pooled)


def max_pool_indices(
    data: ndarray, window: Window, numbering: str = "plane", column_major: bool = False
) -> ndarray:
    shape, windows = _windows(data.shape, window)
    axes = _counted_axes(data.ndim, window, numbering, column_major)
    result, exact = np.full(shape, -1), _exact(data)
    for index, cells, _ in windows:
        if cells:
            best = np.array(cells[np.argmax([exact[cell] for cell in cells])])
            result[index] = np.ravel_multi_index(best[axes], np.array(data.shape)[axes])
    return result


def avg_pool(
    data: ndarray, window: Window, count_include_pad: bool = False, divisor: int = 0
) -> ndarray:
    shape, windows = _windows(data.shape, window)
    exact = _exact(data)
    result = np.zeros(shape, exact.dtype)
    for index, cells, padded in windows:
        count = divisor or (padded if count_include_pad else len(cells)) or 1
        total = sum(exact[cell] for cell in cells)
        result[index] = _mean(np.array([total], exact.dtype), count, _is_integer(data))[0]
    return result.astype(data.dtype)


def lp_pool(data: ndarray, window: Window, p: float = 2.0) -> ndarray:
    shape, windows = _windows(data.shape, window)
    result, powers = np.zeros(shape), abs(_exact(data)) ** p
    for index, cells, _ in windows:
        result[index] = sum(powers[cell] for cell in cells) ** (1 / p)
    return result


def max_unpool(
    data: ndarray,
    indices: ndarray,
    output_shape: Any = (),
    *,
    window: Window,
    numbering: str = "plane",
) -> ndarray:
    pooled, shape = _pooled_axes(data.ndim, window), np.array(data.shape)
    if len(output_shape):
        shape[pooled if len(output_shape) == len(pooled) else ...] = output_shape
    else:
        pads = np.reshape(window.padding or [0] * 2 * len(pooled), (2, -1)).sum(0)
        shape[pooled] = (shape[pooled] - 1) * (window.strides or 1) + window.kernel - pads
    axes, result = _counted_axes(data.ndim, window, numbering, False), np.zeros(shape, data.dtype)
    for source in np.ndindex(data.shape):
        target = np.array(source)
        target[axes] = np.unravel_index(indices[source], shape[axes])
        result[tuple(target)] = data[source]
    return result


def pool_spread(gradient: ndarray, data: ndarray, window: Window) -> ndarray:
    result = np.zeros(data.shape)
    for index, cells, _ in _windows(data.shape, window)[1]:
        for cell in cells:
            result[cell] += float(gradient[index])
    return result


def max_pool_spread(gradient: ndarray, data: ndarray, indices: ndarray, window: Window) -> ndarray:
    result, pooled = np.zeros(data.shape), _pooled_axes(data.ndim, window)
    for source in np.argwhere(indices >= 0):
        target = source.copy()
        target[pooled] = np.unravel_index(indices[tuple(source)], np.array(data.shape)[pooled])
        result[tuple(target)] += float(gradient[tuple(source)])
    return result


def pool_scale(
    gradient: ndarray,
    data: ndarray,
    window: Window,
    count_include_pad: bool = False,
    divisor: int = 0,
) -> ndarray:
    result = _exact(gradient)
    for index, cells, padded in _windows(data.shape, window)[1]:
        result[index] /= divisor or (padded if count_include_pad else len(cells)) or 1
    return result


def slice(data: ndarray, starts: Any, ends: Any, steps: Any, axes: Any) -> ndarray:
    index = [builtins.slice(None)] * data.ndim
    for start, end, step, axis in zip(starts, ends, steps, axes, strict=True):
        index[axis] = builtins.slice(start, end, step)
    return data[tuple(index)]


def dynamic_slice(data: ndarray, *bounds: ndarray, axes: Any = None) -> ndarray:
    starts, ends, steps, given_axes = bounds
    return slice(data, starts, ends, steps, given_axes if axes is None else axes)


def split(
    data: ndarray,
    sizes: Any = (),
    *,
    axis: int = 0,
    sections: int = 0,
    uneven: bool = False,
    cuts: Any = (),
) -> list[ndarray]:
    extent = data.shape[axis]
    if len(sizes):
        cuts = np.cumsum([extent - sum(sizes) - 1 if size == -1 else size for size in sizes])[:-1]
    elif uneven:
        cuts = math.ceil(extent / sections) * np.arange(1, sections)
    return np.split(data, sections if sections and not uneven else cuts, axis)


def is_empty(data: ndarray, keepdims: bool = False) -> ndarray:
    return np.array([data.size == 0] if keepdims else data.size == 0)


def _sequences(data: ndarray, offsets: ndarray) -> list[ndarray]:
    return [data[start:stop] for start, stop in itertools.pairwise(offsets)]


def _joined(parts: Sequence[ndarray], like: ndarray) -> ndarray:
    return np.concatenate([like[:0], *parts])


def _reduced(bags: Sequence[ndarray], like: ndarray, mode: str, pad_value: float) -> ndarray:
    reduce = {
        "sum": lambda rows: rows.sum(0),
        "mean": lambda rows: _mean(rows.sum(0, keepdims=True), len(rows), _is_integer(like))[0],
        "sqrt": lambda rows: rows.sum(0) / math.sqrt(len(rows)),
        "max": lambda rows: rows.max(0),
        "min": lambda rows: rows.min(0),
        "first": lambda rows: rows[0],
        "last": lambda rows: rows[-1],
    }[mode]
    result = np.full((len(bags), *like.shape[1:]), pad_value, _exact(like).dtype)
    for at, rows in enumerate(bags):
        if len(rows):
            result[at] = reduce(_exact(rows))
    return result.astype(like.dtype)


def sequence_pool(data: ndarray, offsets: ndarray, mode: str, pad_value: float = 0) -> ndarray:
    return _reduced(_sequences(data, offsets), data, mode, pad_value)


def embedding_bag(
    weight: ndarray,
    ids: ndarray,
    offsets: ndarray,
    factors: ndarray | None = None,
    *,
    mode: str,
    pad_value: float = 0,
    padding_idx: int | None = None,
    outside: Any = "raise",
) -> ndarray:
    rows = weight.take(ids, 0, mode=outside)
    if factors is not None:
        rows = (_exact(rows).T * _exact(factors)).T
    counts = ids != (None if padding_idx is None else padding_idx % len(weight))
    bags = zip(_sequences(rows, offsets), _sequences(counts, offsets), strict=True)
    return _reduced([bag[kept] for bag, kept in bags], weight, mode, pad_value)


def stacked_bags(*operands: ndarray, parts: Sequence[Any]) -> ndarray:
    rest, columns = iter(operands), []
    for count, attributes in parts:
        own = [next(rest) for _ in range(count)]
        columns.append(embedding_bag(*own, **dict(attributes)) if attributes else own[0])
    return np.hstack(columns)


def embedding(weight: ndarray, ids: ndarray) -> ndarray:
    return weight[ids]


def sequence_reverse(data: ndarray, offsets: ndarray) -> ndarray:
    return _joined([rows[::-1] for rows in _sequences(data, offsets)], data)


def sequence_repeat(data: ndarray, offsets: ndarray, like: ndarray | None = None) -> ndarray:
    return np.repeat(data, np.diff(offsets), 0)


def sequence_take(data: ndarray, starts: ndarray, offsets: ndarray) -> ndarray:
    runs = zip(starts, np.diff(offsets), strict=True)
    return _joined([data[start : start + count] for start, count in runs], data)


def sequence_concat(
    data: ndarray, offsets: ndarray, other: ndarray, other_offsets: ndarray
) -> ndarray:
    pairs = zip(_sequences(data, offsets), _sequences(other, other_offsets), strict=True)
    return _joined([part for pair in pairs for part in pair], data)


def sequence_pad(
    data: ndarray, offsets: ndarray, pad_value: ndarray, length: int | None = None
) -> ndarray:
    length = np.diff(offsets).max(initial=0) if length is None else length
    result = np.full((len(offsets) - 1, length, *data.shape[1:]), pad_value, data.dtype)
    for padded, rows in zip(result, _sequences(data, offsets), strict=True):
        padded[: len(rows)] = rows
    return result


def sequence_unpad(data: ndarray, offsets: ndarray) -> ndarray:
    return data[np.arange(data.shape[1]) < np.diff(offsets)[:, None]]


def sequence_context(
    data: ndarray, offsets: ndarray, start: int, size: int, pad_value: float = 0
) -> ndarray:
    result = np.full((len(data), size, *data.shape[1:]), pad_value, data.dtype)
    for first, stop in itertools.pairwise(offsets):
        for row, tap in itertools.product(range(first, stop), range(size)):
            if first <= row + start + tap < stop:
                result[row, tap] = data[row + start + tap]
    return result.reshape(len(data), math.prod(result.shape[1:]))


def lengths_to_offsets(lengths: ndarray) -> ndarray:
    return np.cumsum([0, *lengths], dtype="int64")


def sequence_lengths(data: ndarray, offsets: ndarray) -> ndarray:
    return np.diff(offsets)


def sequence_slice_starts(
    data: ndarray, offsets: ndarray, starts: ndarray, lengths: ndarray
) -> ndarray:
    return offsets[:-1] + starts


def sequence_reshape_offsets(data: ndarray, offsets: ndarray, width: int) -> ndarray:
    return offsets * math.prod(data.shape[1:]) // width


def sequence_mask(lengths: ndarray, length: int | None = None, dtype: str = "int64") -> ndarray:
    columns = np.arange(lengths.max(initial=0) if length is None else length)
    return (columns < lengths[:, None]).astype(dtype)
