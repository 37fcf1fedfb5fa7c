"""`optimize`, on either TVM."""

import importlib
from collections.abc import Mapping
from typing import Any

from topi_ext.conv.methods import Allowed

from .installed import installed_ir


def optimize(
    mod: Any,
    target: Any,
    params: Mapping[str, Any] | None = None,
    *,
    winograd: bool = True,
    precision: str = "float32",
) -> Any:
    """A module that computes what `mod` does, on the plugin's kernels. Build it for `target`.

    Parameters
    ----------
    mod : A Relay or Relax module, which is left unchanged.
    target : As for ``relay.build`` or ``tvm.compile``.
    params : The weights, by the names of their inputs. They become constants.
    winograd : Let convolutions use Winograd's method where it is faster.
    precision : ``"bfloat16"`` lets products and convolutions round their operands on a CPU. Their
        sums stay float32.
    """
    module = (
        "relay_ops.hosts.relay.optimize"
        if installed_ir() == "Relay"
        else "relay_ops.hosts.relax.legalize"
    )
    return importlib.import_module(module).optimize(
        mod, target, params, Allowed(winograd, precision)
    )
