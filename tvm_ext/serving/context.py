"""`Context`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .. import forks
from . import memory, tensors
from .feeds import Feeds
from .runner import Runner
from .signature import Spec


class Context:
    """The state of one sequence of calls; see `Model.context`.

    Attributes
    ----------
    inputs, outputs : The model's, less those of the state.
    """

    def __init__(self, runner: Runner, threads: int) -> None:
        self._runner, self._threads, manifest = runner, threads, runner.manifest
        self._outputs = {present for present, _ in manifest.state.values()}
        self.inputs: list[Spec] = [x for x in manifest.inputs if x.name not in manifest.state]
        self.outputs: list[Spec] = [x for x in manifest.outputs if x.name not in self._outputs]
        self._feeds = Feeds(self.inputs, manifest.device, manifest.ties)
        self._state: Any = None
        #: The shapes that the state has started with; None before the first call.
        self._shapes: dict[str, list[int]] | None = None
        self._room = 0
        self._running = forks.Lock()

    def run(self, inputs: Mapping[str, Any]) -> list[np.ndarray]:
        """As `Model.run`. A call that fails leaves the state as it was."""
        arrays = self._feeds.arrays(inputs)
        with self._running:
            shapes = self._first_shapes(arrays) if self._shapes is None else self._shapes
            state = self._start(shapes) if self._shapes is None else self._state
            try:
                self._state, outputs = self._step(arrays, state)
            except (RuntimeError, ValueError):
                if self._first_shapes(arrays) == shapes:
                    raise
                raise ValueError(
                    "the context holds the state of another batch size; reset() starts anew"
                ) from None
            self._shapes = shapes
            del state
            self._release_outgrown()
        return outputs

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        """As `run`, by position or by name. It gives one array, or a tuple of several."""
        outputs = self.run(self._feeds.by_position(args, named))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def reset(self) -> None:
        """Start anew. The memory of a cache is kept for the next sequence."""
        with self._running:
            self._shapes = None

    def _release_outgrown(self) -> None:
        program: Any = self._runner.program()
        if self._runner.manifest.step and (room := program.room_in(self._state)) != self._room:
            self._room = room
            memory.release_idle()

    def _first_shapes(self, arrays: Sequence[Any]) -> dict[str, list[int]]:
        given = {spec.name: each.shape for spec, each in zip(self.inputs, arrays, strict=True)}
        return {
            name: [n if isinstance(n, int) else int(given[n[0]][n[1]]) for n in shape]
            for name, (_, shape) in self._runner.manifest.state.items()
        }

    def _start(self, shapes: Mapping[str, Sequence[int]]) -> Any:
        manifest = self._runner.manifest
        zeros = {
            x.name: np.zeros(shapes[x.name], x.dtype) for x in manifest.inputs if x.name in shapes
        }
        program: Any = self._runner.program()
        return program.first_state(zeros, self._state) if manifest.step else zeros

    def _step(self, arrays: Sequence[Any], state: Any) -> tuple[Any, list[np.ndarray]]:
        """The next state, and the outputs. Without a function for that, the state is copied."""
        runner, manifest = self._runner, self._runner.manifest
        if manifest.step:
            return runner.call("step", self._threads, arrays, state)
        given = state | {spec.name: each for spec, each in zip(self.inputs, arrays, strict=True)}
        inputs = [given[each.name] for each in manifest.inputs]
        results = runner.run(inputs, self._threads, to_host=False)
        named = {spec.name: each for spec, each in zip(manifest.outputs, results, strict=True)}
        state = {name: named[present] for name, (present, _) in manifest.state.items()}
        outputs = (named[each.name] for each in self.outputs)
        return state, [x if isinstance(x, np.ndarray) else tensors.to_numpy(x) for x in outputs]
