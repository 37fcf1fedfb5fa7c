"""`enabled`."""

import contextlib
from collections.abc import Iterator

from relay_ops.hosts.relay.scope import optimizing
from topi_ext.conv.methods import Allowed

from .workarounds import stock_onnx


@contextlib.contextmanager
def enabled(winograd: bool = True, precision: str = "float32") -> Iterator[None]:
    """Within this block, each Relay build starts with `tvm_ext.optimize`, for its own target and
    with its own weights. ``relay.frontend.from_onnx`` also works, with any `onnx` package.

    Blocks nest and apply to all threads. Stock is restored when the last one is left.
    """
    with optimizing(Allowed(winograd, precision), stock_onnx.mended):
        yield
