"""What packing decides about each layer, where a tuner sees it and a tuning log overrules it."""

import contextlib
import contextvars
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

#: By knob, a value; or the values on offer, of which the first is the rule's.
Settings = Mapping[str, Any]
Knobs = Mapping[str, Sequence[Any]]


@dataclass
class Choice:
    """One decision, for all layers of a model that are alike."""

    knobs: Knobs
    #: For each place where it is taken, the names of the model's layers there.
    places: list[tuple[str, ...]] = field(default_factory=list)


@dataclass
class Choices:
    """The `settings` that hold, and the decisions that were `seen`. Both are by a line of text."""

    settings: Mapping[str, Settings] = field(default_factory=dict)
    seen: dict[str, Choice] = field(default_factory=dict)


_current: contextvars.ContextVar[Choices | None] = contextvars.ContextVar("choices", default=None)


@contextlib.contextmanager
def following(choices: Choices) -> Iterator[Choices]:
    """A block in which packing follows `choices`."""
    token = _current.set(choices)
    try:
        yield choices
    finally:
        _current.reset(token)


def decide(key: str, layers: tuple[str, ...], **knobs: Sequence[Any]) -> dict[str, Any]:
    """A value for each knob: the one that is set, if it is on offer, and else the first."""
    choices = _current.get() or Choices()
    choices.seen.setdefault(key, Choice(knobs)).places.append(layers)
    given = choices.settings.get(key, {})
    return {
        name: given[name] if name in given and given[name] in values else values[0]
        for name, values in knobs.items()
    }
