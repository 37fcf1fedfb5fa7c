"""Auto-tuning of a model's layers, of its other ops and, on request, of those left to stock."""

from typing import Any

from .. import environment

environment.require(None, "tvm_ext.tuning")

from ..logs.applying import apply_log  # noqa: E402
from ..logs.files import read_log  # noqa: E402
from .report import Report, Row, Trial  # noqa: E402
from .session import tune  # noqa: E402

__all__ = ["Report", "Row", "Trial", "apply_log", "read_log", "sample_inputs", "tune"]


def __getattr__(name: str) -> Any:
    if name != "sample_inputs":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    environment.require("Relay", "tvm_ext.tuning.sample_inputs")
    from .tasks.samples import sample_inputs

    return sample_inputs
