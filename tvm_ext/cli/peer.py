"""Comparing a model with ONNX Runtime."""

import functools
import importlib.util
import time
from collections.abc import Callable
from typing import Any

from ..errors import cause_of
from .baseline import Session, agreement, in_turns

_ROUND_SECONDS = 0.02


def with_onnx_runtime(ours: Session, model: Any, rounds: int) -> dict[str, Any] | None:
    """The times of a call from Python, and how far the results differ. None if it is missing.

    `model` is a path or serialized bytes.
    """
    if importlib.util.find_spec("onnxruntime") is None:
        return None
    feeds = ours.feeds
    try:
        theirs = functools.partial(_session(model, ours.model.threads).run, None, feeds)
        verdict = agreement(ours.outputs, theirs(), "ONNX Runtime")
    except Exception as error:  # whatever stops it, the plugin's result stands
        return {"us": None, "call_us": None, "max_difference": None, "note": cause_of(error)}
    calls = [theirs, functools.partial(ours.model.run, feeds)]
    us, call_us = in_turns([functools.partial(_time, each) for each in calls], rounds)
    return {"us": us, "call_us": call_us, **verdict}


def _session(model: Any, threads: int) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or it slows our turn
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _time(call: Callable[[], object]) -> float:
    call()
    start, count = time.perf_counter(), 0
    while not count or time.perf_counter() - start < _ROUND_SECONDS:
        call()
        count += 1
    return (time.perf_counter() - start) / count * 1e6
