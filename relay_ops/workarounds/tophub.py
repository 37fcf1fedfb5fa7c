"""Unless some log is in force, a Relay build fetches other people's from the internet."""

import contextlib
from typing import Any

from tvm import autotvm


def without_downloads() -> contextlib.AbstractContextManager[Any]:
    """A block in which it does not."""
    untuned = isinstance(autotvm.DispatchContext.current, autotvm.FallbackContext)
    return autotvm.apply_history_best([]) if untuned else contextlib.nullcontext()
