"""The names, types and named dimensions of a model's inputs and outputs."""

import numbers
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..console import shape_text

#: Per axis: its extent, the name of a dynamic one, or None for one without a name.
Shape = tuple[int | str | None, ...]


@dataclass(frozen=True)
class Spec:
    """An input or an output. `dtype` and `shape` are None where a library does not record them."""

    name: str
    dtype: Any = None
    shape: Any = None

    def __post_init__(self) -> None:
        if self.dtype is not None:
            object.__setattr__(self, "dtype", numpy_dtype(self.dtype))
        if self.shape is not None:
            object.__setattr__(self, "shape", tuple(map(_extent, self.shape)))

    @property
    def is_static(self) -> bool:
        """Whether every extent is fixed."""
        return self.shape is not None and all(isinstance(each, int) for each in self.shape)

    def __repr__(self) -> str:
        return self.name if self.shape is None else f"{self.name}: {self.type_text}"

    @property
    def type_text(self) -> str:
        """Such as ``float32[batch, 3]``."""
        return f"{self.dtype}{shape_text(self.shape)}"


def _extent(given: Any) -> int | str | None:
    if isinstance(given, numbers.Integral):
        return None if int(given) == -1 else int(given)
    # Some exporters write "?" or "None" for every extent that they do not know.
    return None if given in (None, "", "?", "None", "-1") else given


def numpy_dtype(dtype: Any) -> np.dtype[Any]:
    """NumPy's form of a dtype. It knows bfloat16 and the like only once `ml_dtypes` is imported."""
    try:
        return np.dtype(dtype)
    except TypeError:
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, dtype, dtype))


def levels_of(name: str, names: Iterable[str]) -> list[str]:
    """The inputs that hold the offsets of the ragged input `name`, outermost first."""
    return [each for each in names if re.fullmatch(rf"{re.escape(name)}\.lod\d+", each)]


def expect_inputs(what: str, names: Iterable[Any], inputs: Sequence[Spec]) -> None:
    """Refuse `names` that are no inputs."""
    known = [each.name for each in inputs]
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"{what} names {unknown}, but the model's inputs are {known}")


def expect_dimensions(what: str, extents: Mapping[str, int], inputs: Sequence[Spec]) -> None:
    """Refuse `extents` that belong to no named dimension."""
    known = sorted({e for each in inputs for e in each.shape or () if isinstance(e, str)})
    if unknown := [name for name in extents if name not in known]:
        raise ValueError(f"{what} names {unknown}, but the model's named dimensions are {known}")
    if negative := [name for name, extent in extents.items() if extent < 0]:
        raise ValueError(f"{what} gives the dimension {negative[0]} a negative extent")


class Dimensions:
    """The extents that named dimensions have taken so far, and where."""

    def __init__(self, extents: Mapping[str, int] | None = None) -> None:
        self.extents = dict(extents or {})
        self._origins: dict[str, str] = {}

    def match(self, spec: Spec, shape: Sequence[Any], ties: Sequence[Any] | None = None) -> None:
        """Refuse a `shape` that input `spec` does not take. Its dynamic extents match any.

        Axes must agree if they have the same name, or else the same entry in their `ties`.
        """
        if len(shape) != len(spec.shape):
            raise _mismatch(spec, shape)
        for declared, given, key in zip(spec.shape, shape, ties or spec.shape, strict=True):
            if isinstance(declared, int):
                if declared != given and isinstance(given, int):
                    raise _mismatch(spec, shape)
            elif declared is not None and isinstance(given, int):
                if key not in self.extents:
                    self.extents[key], self._origins[key] = given, spec.name
                elif (taken := self.extents[key]) != given:
                    origin = self._origins.get(key)
                    other = f"input {origin} has" if origin else "it is fixed at"
                    raise ValueError(
                        f"input {spec.name} has {given} for the dimension {declared}, "
                        f"but {other} {taken}"
                    )


def _mismatch(spec: Spec, shape: Sequence[Any]) -> ValueError:
    wanted, given = shape_text(spec.shape), shape_text(shape)
    return ValueError(f"input {spec.name} takes the shape {wanted}, not {given}")


def read_shape(name: str, given: Any) -> Shape:
    """A shape that a user gave for input `name`."""
    is_list = isinstance(given, Iterable) and not isinstance(given, str)
    shape = tuple(map(_extent, given)) if is_list else (-2,)
    if not all(e >= 0 if isinstance(e, int) else isinstance(e, str | None) for e in shape):
        raise ValueError(f"the shape of input {name} must list extents, names or None: {given!r}")
    return shape


def fix(
    inputs: Sequence[Spec], shapes: Mapping[str, Any], dimensions: Mapping[str, int] | None = None
) -> list[Spec]:
    """`inputs` with `shapes` and named `dimensions` fixed. A name has one extent in all inputs."""
    seen, fixed = Dimensions(dimensions), []
    given = {name: read_shape(name, shape) for name, shape in shapes.items()}
    if lacking := [each.name for each in inputs if each.shape is None and each.name not in given]:
        raise ValueError(f"input {lacking[0]} declares no rank: give its shape in shapes (--shape)")
    inputs = [replace(s, shape=given[s.name]) if s.shape is None else s for s in inputs]
    for spec in (each for each in inputs if each.name in given):
        seen.match(spec, given[spec.name])
    for spec in inputs:
        pairs = zip(spec.shape, given.get(spec.name, spec.shape), strict=True)
        shape = [
            new if isinstance(new, int) else seen.extents.get(old, new if old is None else old)
            for old, new in pairs
        ]
        fixed.append(replace(spec, shape=shape))
    return fixed


def named_outputs(declared: Sequence[Spec], inferred: Sequence[Spec]) -> list[Spec]:
    """The types that TVM `inferred`, with the names that the model gives them and their extents."""
    if len(declared) != len(inferred):
        return list(inferred)

    def merged(theirs: Spec, ours: Spec) -> Spec:
        if None in (theirs.shape, ours.shape) or len(theirs.shape) != len(ours.shape):
            return replace(ours, name=theirs.name)
        pairs = zip(theirs.shape, ours.shape, strict=True)
        shape = [a if isinstance(a, str) and not isinstance(b, int) else b for a, b in pairs]
        return Spec(theirs.name, ours.dtype, shape)

    return list(map(merged, declared, inferred))
