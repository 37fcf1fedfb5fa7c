"""What `state=` and `slices=` of `compile` mean for a model."""

import dataclasses
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import relay_ops
from relay_ops.graph import nodes
from relay_ops.graph.nodes import Node
from relay_ops.graph.rewriting import Graph

from ..importers.recipes import indexing
from ..serving.signature import Spec

_PAST, _PRESENT = "past_key_values.", "present."


def _number_of(option: str, name: str, kind: str, names: Sequence[str]) -> int:
    if name not in names:
        raise ValueError(f"{option} names {name!r}, but the model's {kind} are {list(names)}")
    return names.index(name)


def state_pairs(
    state: Mapping[str, str] | None, inputs: Sequence[Spec], outputs: Sequence[Spec]
) -> list[tuple[int, int]]:
    """The numbers of each input that is a state, and of the output that it takes."""
    if not isinstance(state, Mapping | None):
        raise TypeError(f"state must map inputs to outputs, not be a {type(state).__name__}")
    given, made = ([each.name for each in specs] for specs in (inputs, outputs))
    usual = {x: _PRESENT + x.removeprefix(_PAST) for x in given if x.startswith(_PAST)}
    pairs = []
    for past, present in (usual if state is None else state).items():
        if state is None and present not in made:
            continue
        a, b = (
            _number_of("state", past, "inputs", given),
            _number_of("state", present, "outputs", made),
        )
        if _fits(inputs[a], outputs[b]):
            pairs.append((a, b))
        elif state is not None:
            raise ValueError(f"state: the input {inputs[a]} cannot take the output {outputs[b]}")
    return pairs


def _fits(past: Spec, present: Spec) -> bool:
    if present.shape is None or (past.dtype, len(past.shape)) != (
        present.dtype,
        len(present.shape),
    ):
        return False
    pairs = zip(past.shape, present.shape, strict=True)
    return all(a == b for a, b in pairs if isinstance(a, int) and isinstance(b, int))


def described_state(
    state: Mapping[str, str] | None, inputs: Sequence[Spec], outputs: Sequence[Spec]
) -> dict[str, list[Any]]:
    """See `Manifest.state`."""
    pairs = dict(state_pairs(state, inputs, outputs))
    others = [each for at, each in enumerate(inputs) if at not in pairs]
    return {
        inputs[a].name: [outputs[b].name, _first_shape(inputs[a], outputs[b], others)]
        for a, b in pairs.items()
    }


def _first_shape(past: Spec, present: Spec, others: Sequence[Spec]) -> list[Any]:
    """An axis that does not grow follows one of its name among the `others`, or their batch."""
    axes = [(x.name, axis, name) for x in others for axis, name in enumerate(x.shape)]

    def extent(own: Any, later: Any) -> Any:
        if isinstance(own, int) or isinstance(later, int):
            return own if isinstance(own, int) else later
        stays = own == later
        named = (x for x in axes if own is not None and x[2] == own and (stays or x[1] == 0))
        following = (x for x in axes if isinstance(later, str) and x[2] == later and x[1] == 0)
        found = next(named, None) or next(following, None) or (stays and own and axes and axes[0])
        return list(found[:2]) if found else 0

    return list(map(extent, past.shape, present.shape))


def take_slices(model: Any, slices: Mapping[str, Any], outputs: Sequence[Spec]) -> list[Spec]:
    """Cut the results of `model`, whose `outputs` are declared. Gives what is left of those."""
    if not isinstance(slices, Mapping):
        raise TypeError(f"slices must map outputs to indices, not be a {type(slices).__name__}")
    if not isinstance(model, Graph):
        raise TypeError(
            "slices: a Relax module, or a Relay one with control flow, must take its slices itself"
        )
    results = model.results
    outputs = list(outputs) or [Spec(f"output_{at}") for at in range(len(results))]
    with model.scope():
        for name, key in slices.items():
            at = _number_of("slices", name, "outputs", [each.name for each in outputs])
            try:
                results[at] = _indexed(results[at], key if isinstance(key, tuple) else (key,))
            except ValueError as error:
                raise ValueError(f"slices of {name}: {error}") from None
            outputs[at] = dataclasses.replace(outputs[at], shape=None)
        model.result = nodes.pack(results) if results[1:] else results[0]
    return outputs


def _indexed(data: Node, key: Sequence[Any]) -> Node:
    def is_whole(value: Any) -> bool:
        return isinstance(value, numbers.Integral) and not isinstance(value, bool)

    dots = [at for at, each in enumerate(key) if each is Ellipsis]
    if len(dots) > 1 or len(key) - len(dots) > data.rank:
        raise ValueError(f"{key} does not fit an output of rank {data.rank}")
    for at in dots:
        key = [*key[:at], *[slice(None)] * (data.rank + 1 - len(key)), *key[at + 1 :]]
    for axis, each in reversed(list(enumerate(key))):
        bounds = (each.start, each.stop, each.step) if isinstance(each, slice) else (each, each)
        if each is None or not all(x is None or is_whole(x) for x in bounds):
            raise ValueError(f"an index must be a slice, a whole number or ..., not {each!r}")
        if not isinstance(each, slice):
            data = indexing.take(data, nodes.const(int(each)), axis)
        elif each != slice(None):
            data = relay_ops.slice(data, each.start, each.stop, each.step, axis)
    return data
