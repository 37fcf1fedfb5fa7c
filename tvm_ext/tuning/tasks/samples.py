"""Inputs to measure a task on."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from tvm.autotvm.task import Task

from relay_ops import kernel
from relay_ops.attributes import from_strings
from relay_ops.hosts.relay.templates import template_of
from relay_ops.infer_shape import Type
from relay_ops.op import Op, as_list
from topi_ext.vectors import is_float

#: What stands in for dynamic extents.
_EXTENT, _ROWS = 64, 256
#: A first axis counts images or the like, and is 1, if each item has this many elements.
_LARGE_ITEM = 4096


def sample_inputs(task: Task) -> list[np.ndarray]:
    """Arrays for the inputs, and then the outputs, of a task of the plugin.

    Offsets, ids and indices are valid, and sequences have uneven lengths. A stock AutoTVM runner
    takes the list as its ``ref_input``; without it, the runner makes up offsets that are refused.
    """
    template = template_of(task)
    if template is None:
        raise ValueError(f"sample_inputs: {task.name} is not a task of the plugin")
    op, attributes = template.op, from_strings(template.op, task.args[-1] or ())
    inputs, outputs = _static_types(op, task.args[:-1], attributes)
    rng, declared = np.random.default_rng(0), {}
    if rule := op.hooks.get("sample_inputs"):
        arguments, keywords = op.arrange(inputs, attributes)
        declared = rule(rng, *arguments, **keywords)
    # Zeros are the likeliest integers to pass checks that nothing is known of.
    guessed = noise if rule or not kernel.implementation_of(op).checks else _cautious
    arrays = [
        np.asarray(declared[slot.name], each.dtype)
        if slot.name in declared
        else guessed(each.shape, each.dtype, rng)
        for slot, each in zip(op.slots(len(inputs), attributes), inputs, strict=True)
    ]
    return arrays + [np.zeros(each.shape, each.dtype) for each in outputs]


def noise(shape: Sequence[int], dtype: str, rng: np.random.Generator) -> np.ndarray:
    """Small random numbers of any dtype."""
    if is_float(dtype):
        return rng.uniform(-1, 1, shape).astype(dtype)
    return rng.integers(0, 2 if dtype == "bool" else 8, shape).astype(dtype)


def _cautious(shape: Sequence[int], dtype: str, rng: np.random.Generator) -> np.ndarray:
    return noise(shape, dtype, rng) if is_float(dtype) else np.zeros(shape, dtype)


def _static_types(
    op: Op, described: Sequence[Any], attributes: Mapping[str, Any]
) -> tuple[list[Type], list[Type]]:
    """The types of the inputs and outputs, with the first likely dynamic extents that fit."""

    rule = op.hooks.get("sample_extents")
    declared = rule(**op.arrange([], attributes)[1]) if rule else {}
    item = math.prod(_EXTENT if size is None else size for size in described[0][1][1:])
    first = [1, _ROWS] if item >= _LARGE_ITEM else [_ROWS, 1]

    def extents(name: str, axis: int, size: int | None) -> Sequence[int]:
        if size is not None:
            return [size]
        return [_EXTENT, _EXTENT**2] if axis else declared.get(name, [*first, _EXTENT**2])

    names = [slot.name for slot in op.slots(len(described), attributes)]
    choices = [
        [
            Type(shape, dtype)
            for shape in itertools.product(*(extents(name, *pair) for pair in enumerate(given)))
        ]
        for name, (_, given, dtype) in zip(names, described, strict=True)
    ]
    for inputs in itertools.product(*choices):
        try:
            result = kernel.result_types(op, inputs, attributes)
        except ValueError:
            continue
        return list(inputs), as_list(result)
    raise ValueError(f"{op.label}: no sample shapes fit its dynamic extents")
