"""Ragged values: rows, plus one tensor of offsets per level of nesting."""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import host
from .nested import Nested, rows_of
from .ops.ragged.offsets import lengths_to_offsets

__all__ = ["Ragged"]


class Ragged(Nested):
    """Nested sequences, stored as their rows and the offsets of each level (Paddle's LoD).

    The parts are graph expressions while a model is built, and NumPy arrays around a run of it.

    Parameters
    ----------
    data : (Tensor) The rows of all innermost sequences, shape [rows, ...].
    offsets : (Tensor, or one per level, outermost first) Where each sequence starts among the
        items of the next level, shape [sequences + 1].
    """

    def __init__(self, data: Any, offsets: Any) -> None:
        nested = isinstance(offsets, list | tuple) and not any(map(np.isscalar, offsets))
        levels = tuple(offsets) if nested else (offsets,)
        if not levels:
            raise ValueError("Ragged: needs at least one level of offsets")
        if _is_expr(data):
            levels = tuple(_as_expr(depth, level) for depth, level in enumerate(levels))
        else:
            data, levels = _array(data), tuple(map(_array, levels))
            _validate(data, levels)
        super().__init__(data, levels)

    @classmethod
    def from_lengths(cls, data: Any, *lengths: Any) -> "Ragged":
        """From rows and the lengths of each level, outermost first: numbers or expressions."""
        return cls(data, list(map(_offsets_of, lengths)))

    @classmethod
    def from_list(
        cls,
        sequences: Sequence[Any],
        levels: int = 1,
        dtype: Any = None,
        row_shape: Sequence[int] = (),
    ) -> "Ragged":
        """From rows in lists nested `levels` deep. `row_shape` serves if there is no row."""
        lengths, items = [], list(sequences)
        try:
            for _ in range(levels):
                lengths.append([len(item) for item in items])
                items = list(itertools.chain.from_iterable(items))
        except TypeError:
            raise ValueError(f"Ragged: the lists are not nested {levels} deep") from None
        if len(set(map(np.shape, items))) > 1:
            raise ValueError(f"Ragged: the rows below {levels} levels differ in shape")
        data = np.array(items, dtype) if items else np.empty((0, *row_shape), dtype)
        return cls.from_lengths(data, *lengths)

    def to_list(self) -> list[Any]:
        """The nested lists that NumPy parts stand for."""
        self._expect_arrays("to_list")
        items = self.data.tolist()
        for level in reversed(self.offsets):
            items = [items[start:stop] for start, stop in itertools.pairwise(level)]
        return items

    def lengths(self) -> list[list[int]]:
        """The lengths of the sequences of each level of NumPy parts."""
        self._expect_arrays("lengths")
        return [np.diff(level).tolist() for level in self.offsets]

    def feed(self, name: str) -> dict[str, Any]:
        """The parts under the names that a model gives them: x, x.lod0, x.lod1, ..."""
        return {name: self.data} | {f"{name}.lod{i}": each for i, each in enumerate(self.offsets)}

    def map(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """``function(rows, *args, **kwargs)`` with these offsets; it must keep every row in place.

        Elementwise ops, dense, and concatenate off axis 0 do. Other ragged arguments are passed as
        their rows. Several results come as a list.
        """
        if not _is_expr(self.data):
            raise TypeError("Ragged.map: needs expressions, not arrays")
        named = {name: rows_of(value) for name, value in kwargs.items()}
        result = function(self.data, *map(rows_of, args), **named)
        make = host.current()
        parts = [result] if make.is_expr(result) else list(result)
        if not all(make.keeps_rows(part, self.data) for part in parts):
            raise ValueError(
                "Ragged.map: the result does not keep the rows of its input, so the offsets would"
                " be stale; apply the function to .data for a dense result"
            )
        kept = [Ragged(part, self.offsets) for part in parts]
        return kept[0] if make.is_expr(result) else kept

    def __add__(self, other: Any) -> "Ragged":
        return self.map(operator.add, other)

    def __sub__(self, other: Any) -> "Ragged":
        return self.map(operator.sub, other)

    def __mul__(self, other: Any) -> "Ragged":
        return self.map(operator.mul, other)

    def __truediv__(self, other: Any) -> "Ragged":
        return self.map(operator.truediv, other)

    def __repr__(self) -> str:
        return f"Ragged({self.data!r}, {list(self.offsets)!r})"

    def _expect_arrays(self, method: str) -> None:
        if _is_expr(self.data):
            raise TypeError(f"Ragged.{method}: needs arrays, not expressions")


def _is_expr(value: Any) -> bool:
    return host.is_installed() and host.current().is_expr(value)


def _array(value: Any) -> np.ndarray:
    if _is_expr(value):
        raise TypeError("Ragged: offsets that are expressions need data that is one too")
    return value.numpy() if hasattr(value, "numpy") else np.asarray(value)


def _as_expr(depth: int, level: Any) -> host.Expr:
    if _is_expr(level):
        return level
    _validate_level(depth, _array(level))
    return host.current().const(_array(level), "int64")


def _offsets_of(lengths: Any) -> Any:
    if _is_expr(lengths):
        return lengths_to_offsets(lengths)
    found = _array(lengths)
    if found.ndim != 1 or (found.size and (found.dtype.kind not in "iu" or found.min() < 0)):
        raise ValueError(f"Ragged: lengths must be a vector of integers from 0 up, not {found}")
    return np.concatenate([[0], found.astype("int64").cumsum()])


def _validate(data: np.ndarray, levels: Sequence[np.ndarray]) -> None:
    if data.ndim == 0:
        raise ValueError("Ragged: data must have rows, not be a scalar")
    items = len(data)
    for depth, level in reversed(list(enumerate(levels))):
        _validate_level(depth, level)
        if level[-1] != items:
            raise ValueError(f"Ragged: the offsets of level {depth} must end at {items}: {level}")
        items = len(level) - 1


def _validate_level(depth: int, level: np.ndarray) -> None:
    vector = level.ndim == 1 and len(level) > 0 and level.dtype.kind in "iu"
    if not vector or level[0] != 0 or (level[1:] < level[:-1]).any():
        raise ValueError(
            f"Ragged: the offsets of level {depth} must be integers that ascend from 0: {level}"
        )
