"""Implementing a ragged op by one of the two primitives, `Bags` and `RowMap`."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from topi_ext.ragged import rows
from topi_ext.ragged.bags import Bags
from topi_ext.ragged.cpu import bags as cpu_bags
from topi_ext.ragged.cpu import rows as cpu_rows
from topi_ext.ragged.cuda import bags as cuda_bags
from topi_ext.ragged.cuda import rows as cuda_rows

from ...infer_shape import Type
from ...op import Op
from .operands import narrows_unless_it_grows

#: An op with dynamic shapes is tuned on so many rows, in so many sequences.
SAMPLE_ROWS, SAMPLE_SEQUENCES = 4096, 256


def _implement(op: Op, describe: Callable[..., Any], cpu_schedule: Any, cuda_schedule: Any) -> None:
    """Implement an op by an object that has both its `compute` and its `checks`."""

    def compute(*args: Any, **attributes: Any) -> Any:
        return describe(*args, **attributes).compute()

    compute.__signature__ = inspect.signature(describe)  # type: ignore[attr-defined]
    declare_samples(op)
    op.implement(
        compute,
        cpu=cpu_schedule,
        cuda=cuda_schedule,
        checks=lambda *views, **attributes: describe(*views, **attributes).checks(),
    )


def implement_bags(op: Op, describe: Callable[..., Bags]) -> None:
    """Give `op` the kernels that reduce sequences."""
    op.mixed_precision(narrows_unless_it_grows)
    gathers = "ids" in op.inputs
    _implement(
        op, describe, cpu_bags.schedule_bags(describe, gathers), cuda_bags.schedule_bags(describe)
    )


def implement_rows(op: Op, describe: Callable[..., rows.RowMap]) -> None:
    """Give `op` the kernels that move rows."""
    _implement(
        op, describe, cpu_rows.schedule_row_map(describe), cuda_rows.schedule_row_map(describe)
    )


def declare_samples(op: Op) -> None:
    """Say what `op` is tuned on. An input has an item for each row, or for each sequence."""
    extents = {
        name: [SAMPLE_SEQUENCES + 1]
        if name.endswith("offsets")
        else [SAMPLE_ROWS, SAMPLE_SEQUENCES]
        for name in op.inputs
    }
    op.sample_extents(lambda **_: extents)
    op.sample_inputs(functools.partial(valid_inputs, op))


def valid_inputs(op: Op, random: Any, *types: Type, **attributes: Any) -> dict[str, Any]:
    """The `Op.sample_inputs` of a built-in ragged op: uneven sequences, and ids of any row."""
    given, arrays = dict(zip(op.inputs, types, strict=True)), {}
    rows = {"offsets": op.rows_from, "other_offsets": "other"}
    for name in filter(given.__contains__, rows):
        count, total = given[name].shape[0] - 1, given[rows[name]].shape[0]
        arrays[name] = np.arange(count + 1) * total // max(count, 1)
        if count and attributes.get("length") is None:  # many short or empty, and a few long
            arrays[name][1:-1] = np.sort(random.integers(0, total + 1, count - 1))
    if "ids" in given:
        arrays["ids"] = random.integers(0, max(given["weight"].shape[0], 1), given["ids"].shape)
    return arrays
