"""Comparing what an op gave with what is right, and putting a failure into words."""

import itertools
import re
import traceback
from typing import Any

import numpy as np
import tvm

from relay_ops import kernel
from relay_ops.op import Op

TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 1e-5, "float64": 1e-12}


def expect_equal(what: str, value: Any, source: str, right: Any) -> None:
    """`value` equals what `source` says is `right`."""
    if value != right:
        raise AssertionError(f"{what} is {value}, but {source} has {right}")


def expect_close(actual: np.ndarray, expected: np.ndarray, tolerance: float | None) -> None:
    """Floats may differ by `tolerance`; anything else, given None, must be equal."""
    if tolerance is None:
        right = actual.astype(object) == expected.astype(object)
    else:
        with np.errstate(all="ignore"):  # a total too large for the dtype is infinite
            rounded = expected.astype(actual.dtype)
            found, wanted = (each.astype("float64") for each in (actual, rounded))
        right = np.isclose(found, wanted, rtol=tolerance, atol=tolerance, equal_nan=True)
    if len(wrong := np.argwhere(~np.asarray(right, bool))):
        at = tuple(wrong[0].tolist())
        raise AssertionError(
            f"{len(wrong)} of {actual.size} elements are wrong, first at {list(at)}:"
            f" {actual[at]} for {expected[at]}"
        )


def summary(error: Exception) -> str:
    """The message of `error`, without the backtrace that TVM puts in front."""
    lines = str(error).strip().splitlines() or [""]
    last = max((at for at, line in enumerate(lines) if re.match(r"\w*Error: ", line)), default=0)
    text = re.sub(r"^.*?Assert fail: .*, (?=[\w ]+: |an? )", "", " ".join(lines[last:]))
    plain = isinstance(error, AssertionError | tvm.TVMError)
    return text if plain else f"{type(error).__name__}: {text}"


def users_line(op: Op, error: Exception) -> str:
    """The line at which the compute, a schedule or the checks of `op` raised `error`; else ""."""
    parts = kernel.implementation_of(op)
    functions = [
        getattr(f, "emit", f) for f in (parts.compute, parts.checks, *parts.schedules.values())
    ]
    entries = {getattr(each, "__code__", None) for each in functions}
    steps = traceback.walk_tb(error.__traceback__)
    inside = list(itertools.dropwhile(lambda step: step[0].f_code not in entries, steps))
    own = [step for step in inside if step[0].f_code.co_filename == inside[0][0].f_code.co_filename]
    return "\n  " + "".join(traceback.StackSummary.extract(iter(own[-1:])).format()) if own else ""
