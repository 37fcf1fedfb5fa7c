"""The model that is being tuned: building it under some choices, and timing it."""

import functools
import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from relay_ops.graph.rewriting import Graph
from relay_ops.packing.choices import Choices, following
from relay_ops.rewrite import pipeline
from topi_ext.conv.methods import Allowed

from .. import samples
from ..build import compiling
from ..build.interrupts import interruptible
from ..build.sources import Source
from ..console import Progress
from ..pipeline import optimize
from ..serving import Model, signature
from ..serving.signature import Spec

T = TypeVar("T")
#: Stands in for a dynamic extent that is no batch.
_EXTENT = 64
#: Models take turns for about so long, within these numbers of rounds.
_SECONDS, _LEAST_ROUNDS, _MOST_ROUNDS = 0.8, 3, 40


@dataclass
class Subject:
    """`source`, built with the shapes of `inputs`, and run on the arrays that are `given`."""

    source: Source
    inputs: Sequence[Spec]
    target: Any
    allowed: Allowed
    given: Mapping[str, Any]
    threads: int | None
    #: `Manifest.state`, once it has been built.
    _state: Mapping[str, Any] = field(default_factory=dict)

    @property
    def has_own_sizes(self) -> bool:
        """Whether it is run at sizes that the user has chosen, and not at stand-ins."""
        return all(each.is_static or each.name in self.given for each in self.inputs)

    def has_layers(self) -> bool:
        """Whether packing it takes any decision."""
        with compiling.building, following(Choices()) as choices:
            if isinstance(model := self.source.convert(self.inputs), Graph):
                pipeline.optimize(model, self.target, self.allowed)
            else:
                optimize(model, self.target, **vars(self.allowed))
        return bool(choices.seen)

    @interruptible
    def build(self, context: Any) -> Model:
        """Within a `context` that overrules the defaults."""
        with compiling.building, context:
            imported = self.source.convert(self.inputs)
            built = compiling.build_model(
                self.source, self.inputs, imported, self.target, self.allowed, Progress()
            )
        self._state = built.manifest.state
        return Model(compiling.runner_of(built), self.threads)

    @functools.cached_property
    def feeds(self) -> dict[str, Any]:
        """The arrays that are given, and made-up ones for the other inputs. For after a `build`."""
        fixed = signature.fix(self.inputs, {k: np.shape(v) for k, v in self.given.items()})
        if all(each.name in self.given for each in fixed):
            return dict(self.given)
        # A state is as a context starts it, so a decoder reads a prompt.
        empty = {
            name: [n if isinstance(n, int) else None for n in shape]
            for name, (_, shape) in self._state.items()
            if name not in self.given
        }
        fixed = signature.fix(fixed, empty)
        named = (n for each in fixed for n in each.shape[1:] if isinstance(n, str))
        fixed = signature.fix(fixed, {}, dict.fromkeys(named, _EXTENT))
        fixed = samples.fix_batch(list(map(_with_stand_ins, fixed)))
        graph = self.source.convert(fixed)
        declared = samples.declared_samples(graph, 0) if isinstance(graph, Graph) else {}
        return samples.make_up(fixed, declared, 0) | dict(self.given)

    def race(self, models: Sequence[Model]) -> list[float]:
        """The microseconds of a call of each: the median of many, in turns."""

        def timed(model: Model) -> float:
            model.run(self.feeds)  # as in a server, no other model has just had the caches
            start = time.perf_counter()
            model.run(self.feeds)
            return (time.perf_counter() - start) * 1e6

        return list(map(statistics.median, by_turns(timed, models, care=4)))


def _with_stand_ins(spec: Spec) -> Spec:
    others = (each if isinstance(each, int) else _EXTENT for each in spec.shape[1:])
    return replace(spec, shape=(*spec.shape[:1], *others))


def by_turns(measure: Callable[[Model], T], models: Sequence[Model], care: int = 1) -> list[Any]:
    """For each model, some measurements. Turns keep a change of load from favouring one."""
    start = time.monotonic()
    rounds = [list(map(measure, models))]
    count = math.ceil(_SECONDS / (time.monotonic() - start))
    count = care * min(max(count, _LEAST_ROUNDS), _MOST_ROUNDS)
    rounds += [list(map(measure, models)) for _ in range(count - 1)]
    return list(zip(*rounds, strict=True))
