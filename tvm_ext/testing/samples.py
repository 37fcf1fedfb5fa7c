"""Samples for `opcheck` of every built-in op."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from topi_ext.window import Window

from . import references
from .decoder_samples import decoder_samples
from .imported_samples import imported_samples
from .layer_samples import layer_samples
from .sample import Sample, seeded

__all__ = ["builtin_samples"]

_bad = Sample.refused
#: Seven sequences of 30 rows, with empty ones first, inside and last.
_OFFSETS = np.array([0, 0, 3, 4, 4, 21, 30, 30])
#: Not from 0, decreasing, far outside in the middle, and ending past the rows.
_BAD_OFFSETS = [
    np.where(np.arange(8) == at, value, _OFFSETS) for at, value in [(0, -1), (3, 2), (4, 2**40)]
] + [_OFFSETS * 2]


def builtin_samples() -> dict[str, list[Sample]]:
    """The samples of each built-in op, by its name. The first of each is the most typical."""
    samples = _pools() | _slices() | _sequences() | layer_samples() | imported_samples()
    samples |= decoder_samples()
    return {f"ext.{name}": each for name, each in samples.items()}


def _right(reference: Callable[..., Any]) -> Callable[..., Sample]:
    return functools.partial(Sample, reference)


def _spiked(data: np.ndarray) -> np.ndarray:
    """`data` with ties, a few NaNs and infinities, and a stretch of -inf."""
    flat = data.round(1).ravel()
    flat[5::97], flat[11::131], flat[: flat.size // 8] = np.nan, np.inf, -np.inf
    return flat.reshape(data.shape)


def _pools() -> dict[str, list[Sample]]:
    stem = Window((3, 3), (2, 2), (1, 1, 1, 1))
    blocked = Window((3, 3), padding="SAME_UPPER", layout="NCHW8c")
    ceil = Window((3,), (2,), (1, 0), (2,), ceil_mode=True, layout="NWC")
    past_the_end = Window((2,), (3,), ceil_mode=True, keep_last=True)
    volume = Window((2, 2, 2), (2, 1, 2), ceil_mode=True)
    bins, whole = Window(output_size=(3, 4)), Window(output_size=(1, 1))
    image, gradient = seeded(2, 3, 7, 21), seeded(2, 3, 4, 11)
    chosen = references.max_pool_indices(image, stem)
    everywhere = references.max_pool_indices(image, stem, "tensor").astype("int32")
    extents = np.array([7, 21])
    largest, where = _right(references.max_pool), _right(references.max_pool_indices)
    mean, norm, unpool = (
        _right(references.avg_pool),
        _right(references.lp_pool),
        _right(references.max_unpool),
    )
    spread, scale = _right(references.pool_spread), _right(references.pool_scale)
    return {
        "max_pool": [
            largest(_spiked(image), window=stem),
            largest(seeded(1, 2, 5, 6, 8, dtype="int8"), window=blocked),
            largest(_spiked(seeded(2, 12, 19, dtype="float16")), window=ceil),
            largest(seeded(3, 9, dtype="float64"), window=past_the_end),
            largest(seeded(1, 2, 3, 4, 9, dtype="bfloat16"), window=volume),
            largest(image, window=bins),
            largest(_spiked(image), window=whole),
            _bad(image, window=Window((9, 9))),
        ],
        "max_pool_indices": [
            where(_spiked(image), window=stem),
            where(seeded(2, 12, 5, dtype="uint8"), window=ceil, numbering="tensor"),
            where(seeded(1, 2, 7, 9, dtype="float64"), window=bins, column_major=True),
            where(seeded(3, 9), window=past_the_end),
        ],
        "avg_pool": [
            mean(image, window=stem),
            mean(seeded(1, 2, 5, 6, 8, dtype="int8"), window=blocked, count_include_pad=True),
            mean(seeded(2, 12, 19, dtype="float16"), window=ceil, count_include_pad=True),
            mean(seeded(3, 9, dtype="int64"), window=past_the_end),
            mean(seeded(1, 2, 3, 4, 9, dtype="bfloat16"), window=volume, divisor=3),
            mean(_spiked(image), window=bins),
            mean(image, window=whole),
        ],
        "lp_pool": [
            norm(image, window=stem),
            norm(seeded(2, 12, 5, dtype="float16"), window=ceil, p=1.0),
            norm(image, window=whole, p=2.5),
        ],
        "max_unpool": [
            unpool(gradient, chosen, window=stem),
            unpool(
                seeded(*gradient.shape, dtype="int8"), everywhere, window=stem, numbering="tensor"
            ),
            *(_bad(gradient, chosen + shift, window=stem) for shift in (-50, 50, 2**32)),
        ],
        "dynamic_max_unpool": [
            unpool(gradient, chosen, extents, window=stem),
            *(_bad(gradient, chosen, each, window=stem) for each in (extents - 3, -extents)),
        ],
        "pool_spread": [
            spread(gradient, image, window=stem),
            spread(seeded(2, 5, 3, dtype="float16"), seeded(2, 12, 3), window=ceil),
            spread(seeded(2, 3, 4), seeded(2, 7, 3), window=bins),
        ],
        "max_pool_spread": [
            Sample(references.max_pool_spread, gradient, image, chosen, window=stem)
        ],
        "pool_scale": [
            scale(gradient, image, window=stem),
            scale(seeded(2, 5, 3), seeded(2, 12, 3), window=ceil, count_include_pad=True),
        ],
    }


def _slices() -> dict[str, list[Sample]]:
    batches = {"axis": 0, "other_axis": 0, "names": ("a", "b", "batch")}
    block, flags, shorts = (seeded(3, 6, 37, dtype=each) for each in ("float32", "bool", "int16"))
    cut, dynamic_cut = _right(references.slice), _right(references.dynamic_slice)
    split, is_empty = _right(references.split), _right(references.is_empty)
    return {
        "slice": [
            cut(block, starts=(1, 2), ends=(5, -1), steps=(1, 1), axes=(1, -1)),
            cut(flags, starts=(-1, 0), ends=(-(2**40), 2**40), steps=(-1, 2), axes=(2, 0)),
            cut(shorts, starts=(1,), ends=(99,), steps=(2,), axes=(2,)),
            cut(block, starts=(4,), ends=(2,), steps=(1,), axes=(1,)),
        ],
        "dynamic_slice": [
            dynamic_cut(block, *np.array([[2], [-1], [1], [0]]), axes=(-1,)),
            dynamic_cut(block, *np.array([[2**63 - 1, 0], [-(2**63), 3], [-3, 2**62], [2, 0]])),
            dynamic_cut(flags, *np.array([[4], [2], [1], [0]], "int32"), axes=(1,)),
            _bad(block, *np.array([[1, 2], [5, -1], [1, 0], [1, -1]])),
            _bad(block, *np.array([[1, 2], [5, -1], [1, 1], [1, 3]])),
        ],
        "split": [
            split(block, axis=-1, sizes=(17, 0, -1, 9)),
            split(flags, axis=1, sections=3),
            split(shorts, axis=1, sections=4, uneven=True),
            split(block, cuts=(1, 9)),
        ],
        "dynamic_split": [
            split(block, np.array([17, 0, -1]), axis=-1),
            split(flags, np.array([2, 4], "int32"), axis=1),
            _bad(block, np.array([17, 0, 21]), axis=-1),
            _bad(block, np.array([40, -3, 0]), axis=-1),
        ],
        "output": [Sample(lambda data, index: data, seeded(3, 21), index=1)],
        "same_extent": [
            Sample(lambda data, *_, **__: data, seeded(3, 5), seeded(3, 2), **batches),
            _bad(seeded(3, 5), seeded(4, 2), **batches),
        ],
        "is_empty": [is_empty(block), is_empty(seeded(2, 0, dtype="bool"), keepdims=True)],
    }


def _sequences() -> dict[str, list[Sample]]:
    offsets, narrow, lengths = _OFFSETS, _OFFSETS.astype("int32"), np.diff(_OFFSETS)
    rows, table, heads, factors = seeded(30, 19), seeded(11, 19), seeded(7, 19), seeded(30)
    small, padded = seeded(30, 2, 3, dtype="int8"), seeded(7, 17, 5)
    ids, starts = np.arange(30) * 7 % 11, np.array([0, 5, 29, 30, 13, 0, 7])
    bad_ids = [np.where(np.arange(30) == 29, each, ids) for each in (-1, 11, 2**32)]
    # An op whose offsets give the number of rows accepts any last offset.
    unordered = _BAD_OFFSETS[:3]
    pool, bag = _right(references.sequence_pool), _right(references.embedding_bag)
    parts = (3, (("mode", "mean"), ("padding_idx", 4))), (1, ()), (4, (("mode", "sum"),))

    def stacked(ids: np.ndarray, count: int = 7) -> list[np.ndarray]:
        return [table, ids % 11, offsets, seeded(count, 5), seeded(11, 3), ids, narrow, factors]

    return {
        "sequence_pool": [
            pool(rows, offsets, mode="mean", pad_value=-1.5),
            pool(_spiked(rows), narrow, mode="max"),
            pool(small, offsets, mode="mean"),
            pool(small, offsets, mode="min", pad_value=7),
            pool(seeded(30, dtype="float16"), offsets, mode="sum"),
            pool(seeded(30, 8, dtype="bfloat16"), offsets, mode="sqrt"),
            pool(rows, offsets, mode="last", pad_value=2),
            *(_bad(rows, each, mode="mean", pad_value=-1.5) for each in _BAD_OFFSETS),
        ],
        "embedding_bag": [
            bag(table, ids, offsets, mode="sum"),
            bag(table, ids.astype("int32"), narrow, mode="mean", padding_idx=-1),
            bag(table, ids * 3 - 9, offsets, mode="max", outside="wrap"),
            bag(table, ids * 3 - 9, offsets, mode="first", outside="clip"),
            *(_bad(table, each, offsets, mode="sum") for each in bad_ids),
            *(_bad(table, ids, each, mode="sum") for each in _BAD_OFFSETS),
        ],
        "weighted_embedding_bag": [
            bag(table, ids, offsets, factors, mode="sum", padding_idx=3),
            *(_bad(table, each, offsets, factors, mode="sum", padding_idx=3) for each in bad_ids),
        ],
        "stacked_bags": [
            Sample(references.stacked_bags, *stacked(ids), parts=parts),
            *(_bad(*stacked(each), parts=parts) for each in bad_ids),
            _bad(*stacked(ids, 6), parts=parts),
        ],
        "embedding": [
            Sample(references.embedding, table, ids),
            *(_bad(table, each) for each in bad_ids),
        ],
        "sequence_reverse": [
            Sample(references.sequence_reverse, rows, offsets),
            Sample(references.sequence_reverse, seeded(30, dtype="bool"), narrow),
            *(_bad(rows, each) for each in _BAD_OFFSETS),
        ],
        "sequence_repeat": [
            Sample(references.sequence_repeat, heads, offsets),
            *(_bad(heads, each) for each in unordered),
        ],
        "sequence_expand_as": [
            Sample(references.sequence_repeat, heads, offsets, small),
            _bad(heads, offsets * 2, small),
        ],
        "sequence_take": [
            Sample(references.sequence_take, rows, starts, offsets),
            *(_bad(rows, starts + shift, offsets) for shift in (-1, 1)),
        ],
        "sequence_concat": [
            Sample(references.sequence_concat, rows, offsets, heads, np.arange(8)),
            _bad(rows, offsets, heads, offsets),
        ],
        "sequence_pad": [
            Sample(references.sequence_pad, rows, offsets, np.float32(-2), length=18),
            Sample(references.sequence_pad, small, narrow, small[0]),
            _bad(rows, np.array([0, 0, 0, 0, 0, 0, 0, 30]), np.float32(-2), length=18),
            _bad(rows, offsets * 2, np.float32(-2), length=18),
        ],
        "sequence_unpad": [
            Sample(references.sequence_unpad, padded, offsets),
            *(_bad(padded, each) for each in _BAD_OFFSETS),
        ],
        "sequence_context": [
            Sample(references.sequence_context, rows, offsets, start=-1, size=3),
            Sample(references.sequence_context, small, narrow, start=2, size=2, pad_value=5),
            *(_bad(rows, each, start=-1, size=3) for each in _BAD_OFFSETS),
        ],
        "lengths_to_offsets": [
            Sample(references.lengths_to_offsets, lengths),
            Sample(references.lengths_to_offsets, np.arange(1500, dtype="int32") % 7),
            _bad(lengths - 1),
        ],
        "sequence_lengths": [
            Sample(references.sequence_lengths, rows, offsets),
            *(_bad(rows, each) for each in _BAD_OFFSETS),
        ],
        "sequence_slice_starts": [
            Sample(references.sequence_slice_starts, rows, offsets, lengths // 2, lengths // 3),
            _bad(rows, offsets, lengths // 2, lengths),
        ],
        "sequence_reshape_offsets": [
            Sample(references.sequence_reshape_offsets, small, offsets, width=2),
            _bad(small, offsets, width=4),
        ],
        "sequence_mask": [
            Sample(references.sequence_mask, lengths, length=9, dtype="float32"),
            Sample(references.sequence_mask, lengths.astype("int32"), dtype="bool"),
            _bad(lengths - 1, length=9, dtype="float32"),
        ],
    }
