"""Made-up inputs for a model: giving them sizes, and values that it accepts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from relay_ops.graph import nodes, vocabulary
from relay_ops.graph.rewriting import Graph
from relay_ops.op import registered_ops
from topi_ext.scalar import known

from .console import shape_text
from .serving.signature import Spec, levels_of

#: A made-up ragged input has this many sequences, and each level this many items per sequence.
_SEQUENCES, _FAN_OUT = 8, 8

Arrays = dict[str, np.ndarray]

#: Ops whose result holds values of their first input.
_CARRIERS = {"cast", "concatenate", "ext.slice", "take", *vocabulary.RESHAPES}


def fix_batch(inputs: Sequence[Spec]) -> list[Spec]:
    """`inputs` with a dynamic first axis made small. Any other has no sensible default."""
    by_name = {each.name: each for each in inputs}
    firsts: dict[str, int] = {}
    batch = 1
    for name in by_name:
        if levels := levels_of(name, by_name):
            outer = by_name[levels[0]]
            batch = outer.shape[0] - 1 if outer.is_static else _SEQUENCES
            firsts |= {level: batch * _FAN_OUT**depth + 1 for depth, level in enumerate(levels)}
            firsts[name] = batch * _FAN_OUT ** len(levels)
    fixed = []
    for each in inputs:
        if each.shape and not isinstance(each.shape[0], int):
            each = replace(each, shape=(firsts.get(each.name, batch), *each.shape[1:]))
        if not each.is_static:
            raise ValueError(
                f"input {each.name} has the dynamic shape {shape_text(by_name[each.name].shape)}: "
                "fix it with --dim NAME=N or --shape INPUT=N,N,..."
            )
        fixed.append(each)
    return fixed


def make_up(inputs: Sequence[Spec], declared: Mapping[str, np.ndarray], seed: int) -> Arrays:
    """Seeded random data for static `inputs`.

    Some have values that the ops which read them have `declared`. LoD offsets are valid, floats
    are normal, and other integers are 0 or 1.
    """
    shapes, values = {each.name: each.shape for each in inputs}, dict(declared)
    for name, shape in shapes.items():
        total = shape[0] if shape else 0
        for level in reversed(levels_of(name, shapes)):
            values[level], total = _offsets(shapes[level][0] - 1, total, seed), shapes[level][0] - 1
    random = np.random.default_rng(seed)
    for each in (each for each in inputs if each.name not in values):
        is_float = "float" in each.dtype.name
        values[each.name] = (
            random.standard_normal(each.shape) if is_float else random.integers(2, size=each.shape)
        )
    return {each.name: np.asarray(values[each.name]).astype(each.dtype) for each in inputs}


def _offsets(count: int, total: int, seed: int) -> np.ndarray:
    """Inputs of equal sizes get equal offsets, as models that combine them row by row need."""
    if count <= 0:
        return np.zeros(count + 1)
    least = min(total // count, 1)
    spread = np.random.default_rng(seed).multinomial(total - least * count, [1 / count] * count)
    return np.concatenate([[0], np.cumsum(spread + least)])


def declared_samples(graph: Graph, seed: int) -> dict[str, np.ndarray]:
    """Values for those inputs of a static graph whose readers declare their `sample_inputs`."""
    found: dict[str, np.ndarray] = {}
    for node in graph.nodes():
        op, types = registered_ops().get(node.op), [each.type for each in node.inputs]
        if not (op and "sample_inputs" in op.hooks and known(*nodes.axes_of(types))):
            continue
        arguments, keywords = op.arrange(types, node.attributes)
        declared = op.hooks["sample_inputs"](np.random.default_rng(seed), *arguments, **keywords)
        for slot, source in zip(op.slots(len(types), node.attributes), node.inputs, strict=True):
            while source.op in _CARRIERS:
                source = source.inputs[0]
            if slot.name in declared and source.op == "input":
                name, values = (
                    source.attributes["name"],
                    np.resize(declared[slot.name], source.shape),
                )
                # Ids that index several tables must fit the smallest.
                found[name] = np.minimum(values, found.get(name, values))
    return found
