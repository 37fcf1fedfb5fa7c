"""What a converter sees of an op, and the table of converters."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from relay_ops import Ragged
from relay_ops.graph.nodes import Node
from relay_ops.infer_shape import FLOATS
from relay_ops.nested import rows_of
from topi_ext.scalar import Int

from .. import tensors
from . import schema
from .program import Operation

Value: TypeAlias = Node | Ragged


class PaddleOp:
    """One op, with checked access to its inputs and attributes."""

    def __init__(self, operation: Operation, values: Mapping[str, Value]) -> None:
        self.operation, self._values = operation, values
        #: The inputs that the converter has not asked for, and so would silently ignore.
        self.unread = set(operation.inputs)

    def has(self, slot: str) -> bool:
        """Whether an optional input is given."""
        return slot in self.operation.inputs

    def values(self, slot: str) -> list[Value]:
        """The inputs in a slot, with their LoD."""
        if not self.has(slot):
            raise ValueError(f"input {slot} is missing")
        self.unread.discard(slot)
        return [value_named(self._values, name) for name in self.operation.inputs[slot]]

    def value(self, slot: str = "X") -> Value:
        """The one input in a slot, with its LoD."""
        first, *others = self.values(slot)
        if others:
            raise ValueError(f"input {slot} must be one tensor, not {1 + len(others)}")
        return first

    def tensor(self, slot: str = "X") -> Node:
        """The one input in a slot, without its LoD."""
        return rows_of(self.value(slot))

    def floats(self, slot: str = "X") -> Node:
        """As `tensor`, for an input that must hold floats."""
        if (dtype := tensors.dtype(self.tensor(slot))) not in FLOATS:
            raise ValueError(f"input {slot} must hold floats, not {dtype}")
        return self.tensor(slot)

    def ragged(self, slot: str = "X") -> Ragged:
        """The one input in a slot, which must have LoD."""
        if not isinstance(value := self.value(slot), Ragged):
            raise ValueError(f"input {slot} has no LoD")
        return value

    def attribute(self, name: str, default: Any) -> Any:
        """An attribute of the type of `default`. A type as `default` makes it required."""
        kind = default if isinstance(default, type) else type(default)
        value = self.operation.attributes.get(name, default)
        if isinstance(value, type):
            raise ValueError(f"attribute {name} is missing")
        if not isinstance(value, int | float if kind is float else kind):
            raise ValueError(f"attribute {name} must be a constant {kind.__name__}, not {value}")
        return value

    def integers(self, name: str, default: Any = list) -> list[int]:
        """An attribute that lists integers."""
        if isinstance(single := self.operation.attributes.get(name), int):
            return [single]
        values = self.attribute(name, default)
        if not all(isinstance(each, int) for each in values):
            raise ValueError(f"attribute {name} must list integers, not {values}")
        return values

    def choice(self, name: str, choices: Sequence[str]) -> str:
        """An attribute that is one of `choices`, by default the first."""
        if (value := self.attribute(name, choices[0])) not in choices:
            raise ValueError(f"attribute {name} is {value!r}, none of {tuple(choices)}")
        return value

    def dtype(self, name: str, default: str = "") -> str:
        """An attribute that numbers a dtype. With a `default`, it may be missing or -1."""
        code = self.attribute(name, -1 if default else int)
        return default if default and code == -1 else schema.dtype_named(code, f"attribute {name}")

    def extents(self, name: str, *slots: str) -> list[Int]:
        """Integers from the first of the input `slots` that is given, else from an attribute."""
        given = [self.values(slot) for slot in slots if self.has(slot)]
        if not given:
            return list(self.integers(name))
        return [each for value in given[0] for each in tensors.elements(rows_of(value))]

    def constant(self, name: str, slot: str, default: int) -> int:
        """An integer from an input that must be constant if it is given, else from an attribute."""
        if not self.has(slot):
            return self.attribute(name, default)
        found = tensors.elements(self.tensor(slot))
        if len(found) != 1 or not isinstance(found[0], int):
            raise ValueError(f"input {slot} must be one constant")
        return found[0]


def value_named(values: Mapping[str, Value], name: str) -> Value:
    """The value of a variable."""
    if name not in values:
        raise ValueError(
            f"{name} is no input, no parameter and no supported result of an earlier op"
        )
    return values[name]


@dataclass(frozen=True)
class Converter:
    """See `converter`."""

    convert: Callable[[PaddleOp], Any]
    outputs: Sequence[str]
    lod_from: str | None


CONVERTERS: dict[str, Converter] = {}


def converter(
    *kinds: str, outputs: Sequence[str] = ("Out",), lod_from: str | None = "X"
) -> Callable[[Callable[[PaddleOp], Any]], Callable[[PaddleOp], Any]]:
    """Decorator for a function that gives the value, or the list of values, of an op's `outputs`.

    A plain result gets the LoD of the input `lod_from` if it keeps the rows of that input. Where
    Paddle drops the LoD although it could stay, `lod_from` is None.
    """

    def register(convert: Callable[[PaddleOp], Any]) -> Callable[[PaddleOp], Any]:
        CONVERTERS.update(dict.fromkeys(kinds, Converter(convert, outputs, lod_from)))
        return convert

    return register
