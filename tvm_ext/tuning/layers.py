"""Tuning the method, tile and fusion of each layer, inside the whole model.

A trial builds the model with one new setting for every group of layers, and profiles it in turns
with the default. So each layer meets the caches as its neighbours leave them, and a few builds try
many candidates.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from relay_ops.packing.choices import MARK, Choices, Knobs, Settings, following

from ..build.interrupts import interruptible
from ..console import listed
from ..errors import cause_of
from ..logs.files import Decision, Log, Status
from ..serving import Model
from ..serving.profile import KernelTime
from .budget import Budget
from .report import WHOLE, Row
from .subject import Subject, by_turns

#: A candidate must take less than this share of the best time, and this when it is timed anew.
_WORTHWHILE, _CONFIRMED = 0.98, 0.99
#: Layers that take less of the model's time are not worth their builds.
_LEAST_SHARE = 0.002
#: By how much of its largest value an output may differ from the default's. Narrow numbers round.
_TOLERANCE, _NARROW_TOLERANCE = 2e-3, 0.1
_MOST_NAMES = 2
#: The seconds that AutoTVM gives a failure.
_FAILED = 1e9

#: The key of a decision, one of its knobs, and a value for that.
_Move = tuple[str, str, Any]


@dataclass(eq=False)
class _Group:
    """The decisions that share kernels, or may come to. `us` is their time by default."""

    knobs: dict[str, Knobs]
    names: list[str]
    us: float = 0
    #: The best settings so far, and their time as a share of the default's.
    best: dict[str, Settings] = field(default_factory=dict)
    ratio: float = 1
    tried: set[_Move] = field(default_factory=set)

    @property
    def label(self) -> str:
        """The names of its layers, and what the first of them is."""
        first = next(iter(self.knobs))
        return f"{listed(self.names, _MOST_NAMES)} ({first})" if self.names else first

    def moves(self) -> Iterator[_Move]:
        """Those that are untried. Knobs take turns, since each has its likeliest values first."""
        each = [
            [(key, name, value) for value in values[1:]]
            for key, knobs in self.knobs.items()
            for name, values in knobs.items()
        ]
        ordered = itertools.chain(*itertools.zip_longest(*each))
        return (move for move in ordered if move and move not in self.tried)

    def after(self, move: _Move | None) -> dict[str, Settings]:
        """The best settings, with one change."""
        if move is None:
            return self.best
        key, name, value = move
        return self.best | {key: {**self.best.get(key, {}), name: value}}

    def time_in(self, rows: Sequence[KernelTime]) -> float:
        """That of its kernels in a profile."""
        return sum(row.us for row in rows if not self.knobs.keys().isdisjoint(_keys(row)))


def _keys(row: KernelTime) -> list[str]:
    return [name.removeprefix(MARK) for name in row.layers if name.startswith(MARK)]


def _groups(rows: Sequence[KernelTime], seen: Mapping[str, Knobs]) -> list[_Group]:
    linked = {key: {key} for key in seen}
    for row in rows:
        together = set().union(*(linked[key] for key in _keys(row)))
        linked |= dict.fromkeys(together, together)
    groups = []
    for keys in dict.fromkeys(map(frozenset, linked.values())):
        own = (row for row in rows if keys.intersection(_keys(row)))
        names = dict.fromkeys(x for row in own for x in row.layers if not x.startswith(MARK))
        groups.append(_Group({key: seen[key] for key in seen if key in keys}, list(names)))
    return [each for each in groups if each.time_in(rows)]


def _changes(settings: Mapping[str, Settings]) -> str:
    return "; ".join(
        " ".join(f"{name}={value}" for name, value in each.items())
        for each in settings.values()
        if each
    )


class LayerTuner:
    """Builds and runs `subject` by default, and is then ready to `search`."""

    def __init__(self, subject: Subject, log: Log, budget: Budget) -> None:
        self.subject, self.log, self.budget, choices = subject, log, budget, Choices(marks=True)
        self.default = subject.build(following(choices))
        first, again = (self.default.run(subject.feeds) for _ in range(2))
        #: By position, the outputs that a candidate must match: floats that repeat in each call.
        self._wanted = {
            at: each
            for at, each in enumerate(first)
            if each.dtype.kind == "f" and np.array_equal(each, again[at], equal_nan=True)
        }
        self._tolerance = _NARROW_TOLERANCE if choices.may_round else _TOLERANCE
        #: The kernels of the default.
        self.profile = self.default.profile(subject.feeds)
        self.groups = _groups(self.profile.rows, choices.seen)
        won = Choices({x.key: x.settings for x in log.decisions if x.status and x.settings})
        for group in self.groups:
            group.us = group.time_in(self.profile.rows)
            group.best = {key: found for key in group.knobs if (found := won.settings_for(key))}
            own = (each for each in log.decisions if each.key in group.knobs)
            group.tried = {(each.key, *pair) for each in own for pair in each.settings.items()}

    @property
    def settings(self) -> dict[str, Settings]:
        """The best for each decision."""
        return {key: each.best.get(key, {}) for each in self.groups for key in each.knobs}

    def search(self, until: float) -> None:
        """Try candidates until so many seconds of the budget are spent."""
        budget, total = self.budget, self.profile.us
        budget.resume()
        budget.note(WHOLE, total, "")
        self._confirm()  # what an earlier run has found
        worthy = [each for each in self.groups if each.us >= _LEAST_SHARE * total]
        while budget.spent < until:
            moves = {
                group: move
                for group in worthy
                if len(group.tried) + 1 < budget.trials and (move := next(group.moves(), None))
            }
            if not moves:
                break
            self._try(moves, total)
        self._confirm()

    def _try(self, moves: Mapping[_Group, _Move], total: float) -> None:
        settings = {k: v for x in self.groups for k, v in x.after(moves.get(x)).items()}
        knobs = _changes({key: {name: value} for key, name, value in moves.values()})
        for group, move in moves.items():
            group.tried.add(move)
        try:
            ratios = self._ratios(settings)
        except Exception as error:  # halving finds the candidate that is at fault
            self.budget.note(WHOLE, None, knobs, cause_of(error))
            pairs = list(moves.items())
            for half in (pairs[::2], pairs[1::2]) if pairs[1:] else ():
                if self.budget.spent < self.budget.seconds:
                    self._try(dict(half), total)
            for _, (key, *_) in () if pairs[1:] else pairs:
                self.log.decide(Decision(key, settings[key], Status.TRIED, _FAILED))
            return
        for group, move in moves.items():
            wins, key = ratios[group] < _WORTHWHILE * group.ratio, move[0]
            status, seconds = Status.WON if wins else Status.TRIED, group.us * ratios[group] / 1e6
            self.log.decide(Decision(key, settings[key], status, seconds))
            if wins:
                group.best, group.ratio = group.after(move), ratios[group]
        self.budget.note(WHOLE, total + sum(x.us * (ratios[x] - 1) for x in self.groups), knobs)

    def _confirm(self) -> None:
        """Time the winners anew and with more care, since some have only been lucky."""
        if not any(each.best for each in self.groups):
            return
        try:
            ratios = self._ratios(self.settings, care=3)
        except ValueError:  # they were found on other inputs
            ratios = dict.fromkeys(self.groups, math.inf)
        for group, ratio in ratios.items():
            group.best, group.ratio = (
                (group.best, ratio) if group.best and ratio < _CONFIRMED else ({}, 1)
            )

    @interruptible
    def _ratios(self, settings: Mapping[str, Settings], care: int = 1) -> dict[_Group, float]:
        """The time of each group under `settings`, as a share of the default's."""
        model = self.subject.build(following(Choices(settings, marks=True)))
        feeds = self.subject.feeds
        self._check(model)
        old, new = by_turns(lambda each: each.profile(feeds, 1).rows, [self.default, model], care)
        return {
            group: (min(map(group.time_in, new)) or math.inf) / min(map(group.time_in, old))
            for group in self.groups
        }

    def _check(self, model: Model) -> None:
        outputs = model.run(self.subject.feeds)
        for at, wanted in self._wanted.items():
            found, scale = outputs[at], np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            if found.shape != wanted.shape:  # it depends on the data, and so on roundings
                continue
            if not np.allclose(found, wanted, 0, self._tolerance * scale, equal_nan=True):
                raise ValueError("wrong results")

    def conclude(self, kept: bool) -> None:
        """Write to the log and the report what builds are to follow: the winners, if `kept`."""
        report, rows = self.budget.report, []
        for group in sorted(self.groups, key=lambda each: -each.us):
            best, us = (group.best, group.us * group.ratio) if kept else ({}, group.us)
            for key in group.knobs:
                self.log.decide(Decision(key, best.get(key, {}), Status.KEPT, us / 1e6))
            rows.append(Row(group.label, group.us, us))
            report.changes[group.label] = _changes(best)
        report.rows[:0] = rows
