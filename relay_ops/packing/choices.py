"""What packing decides about each layer, where a tuner sees it and a tuning log overrules it."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..graph.nodes import Node

#: By knob, a value; or the values on offer, of which the first is the rule's.
Settings = Mapping[str, Any]
Knobs = Mapping[str, Sequence[Any]]

#: Among the names of a kernel's layers, this starts the key of a decision.
MARK = "\0"


@dataclass(eq=False)
class Choices:
    """Decisions are known by a line of text, in which ``?`` stands for a dynamic extent.

    Attributes
    ----------
    settings : What overrules the rules.
    marks : Whether a profile is to name the decisions that each kernel follows from; see `MARK`.
    seen : The decisions that were taken.
    used : The keys of `settings` that those have asked for.
    may_round : Whether a layer may round to fewer bits, which amplifies any change before it.
    """

    settings: Mapping[str, Settings] = field(default_factory=dict)
    marks: bool = False
    seen: dict[str, Knobs] = field(default_factory=dict)
    used: set[str] = field(default_factory=set)
    may_round: bool = False

    def settings_for(self, key: str) -> Settings:
        """Its own; or else those of one whose extents agree wherever both are static."""
        variants = (each for each in reversed(list(self.settings)) if _is_variant(key, each))
        if (found := key if key in self.settings else next(variants, None)) is None:
            return {}
        self.used.add(found)
        return self.settings[found]


def _is_variant(one: str, other: str) -> bool:
    a, b = (re.split(r"[][,]", each) for each in (one, other))
    return len(a) == len(b) and all(x == y or "?" in (x, y) for x, y in zip(a, b, strict=True))


#: The last one counts. As AutoTVM's records do, they apply to all threads.
_blocks: list[Choices] = []


@contextlib.contextmanager
def following(choices: Choices) -> Iterator[Choices]:
    """A block in which packing follows `choices`."""
    _blocks.append(choices)
    try:
        yield choices
    finally:
        _blocks.remove(choices)


def decide(key: str, nodes: Sequence[Node], knobs: Knobs, rounds: bool = False) -> dict[str, Any]:
    """For each knob of `nodes`: the value that is set, if it is on offer, and else the first."""
    choices = _blocks[-1] if _blocks else Choices()
    choices.seen[key], given = knobs, choices.settings_for(key)
    choices.may_round |= rounds
    for node in nodes if choices.marks else ():
        node.layers = (*node.layers, MARK + key)
    return {
        name: given[name] if name in given and given[name] in values else values[0]
        for name, values in knobs.items()
    }
