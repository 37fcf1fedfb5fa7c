"""Auto-tuning of the plugin's kernels and, on request, of the rest of a model."""

from .. import environment

environment.require("Relay", "tvm_ext.tuning")

from .applying import apply_log  # noqa: E402
from .log import read_log  # noqa: E402
from .report import Report, Row, Trial  # noqa: E402
from .samples import sample_inputs  # noqa: E402
from .session import tune  # noqa: E402

__all__ = ["Report", "Row", "Trial", "apply_log", "read_log", "sample_inputs", "tune"]
