"""Picking or repeating whole sequences, with all levels below them."""

from collections.abc import Callable
from typing import Any

from ...arguments import integer
from ...host import Expr
from ...nested import type_of
from ...ragged import Ragged
from ..copy.slice import slice
from ..copy.split import split
from .arranging import sequence_take_op
from .lengths import sequence_lengths_op
from .offsets import lengths_to_offsets
from .operands import as_ragged
from .repeating import sequence_expand_as_op, sequence_repeat_op


def slice_sequences(data: Ragged, start: Any = None, end: Any = None, step: Any = None) -> Ragged:
    """``data[start:end:step]`` among the outermost sequences, with all offsets rebased.

    Parameters
    ----------
    data : A Ragged.
    start, end, step : As for `slice`.
    """
    source = as_ragged("slice_sequences", data, None)
    return _select(source, lambda items: slice(items, start, end, step))


def split_sequences(data: Ragged, sections: Any, *, uneven: bool = False) -> list[Ragged]:
    """Divide the outermost sequences among parts, with the offsets of each rebased.

    Parameters
    ----------
    data : A Ragged.
    sections, uneven : As for `split`, counted in sequences.
    """
    source = as_ragged("split_sequences", data, None)
    starts, lengths = (split(each, sections, uneven=uneven) for each in _runs(source)[0])
    return [_gather(source, *pair) for pair in zip(starts, lengths, strict=True)]


def sequence_expand(data: Any, reference: Any, level: int = -1) -> Any:
    """Repeat item i of `data` as often as sequence i of `reference` is long.

    Parameters
    ----------
    data : (Tensor) One row per sequence; or a Ragged, whose sequences are then the items.
    reference : A Ragged, or (Tensor) its offsets.
    level : Which level of a ragged `reference` gives the lengths.
    """
    type_of("sequence_expand", data)
    levels = reference.offsets if isinstance(reference, Ragged) else (reference,)
    if not -len(levels) <= integer("sequence_expand", "level", level) < len(levels):
        raise ValueError(f"sequence_expand: level {level} is outside {len(levels)} levels")
    if isinstance(data, Ragged):
        return _select(data, lambda items: sequence_repeat_op(items, levels[level]))
    if isinstance(reference, Ragged):  # its size may be static, which that of the offsets is not
        below = [slice(each, 1, None) for each in levels[1:]] + [reference.data]
        return sequence_expand_as_op(data, levels[level], below[level])
    return sequence_repeat_op(data, reference)


def _runs(source: Ragged) -> list[tuple[Expr, Expr]]:
    """For each level, where its sequences start and how long they are. This checks the offsets."""
    runs: list[tuple[Expr, Expr]] = []
    items = source.data
    for level in reversed(source.offsets):
        items = sequence_lengths_op(items, level)
        runs.insert(0, (slice(level, 0, -1), items))
    return runs


def _select(source: Ragged, choose: Callable[[Expr], Expr]) -> Ragged:
    """The outermost sequences that `choose` picks from a vector with one item for each."""
    return _gather(source, *map(choose, _runs(source)[0]))


def _gather(source: Ragged, starts: Expr, lengths: Expr) -> Ragged:
    """The outermost sequences that have these `starts` and `lengths`, with all below them."""
    levels = [lengths_to_offsets(lengths)]
    for run in _runs(source)[1:]:
        starts, lengths = (sequence_take_op(each, starts, levels[-1]) for each in run)
        levels.append(lengths_to_offsets(lengths))
    return Ragged(sequence_take_op(source.data, starts, levels[-1]), levels)
