"""Imports traced PyTorch models: stock's importer, with the plugin's pools, slices and bags."""

import importlib.util
import types
from typing import Any

import tvm
from tvm.relay.frontend import pytorch as stock

from relay_ops.relay.optimize import simplify

from .converter import Converter

__all__ = ["from_pytorch"]


def from_pytorch(
    script_module: Any, input_infos: list[tuple[str, Any]], *args: Any, **kwargs: Any
) -> tuple[tvm.IRModule, dict[str, tvm.nd.NDArray]]:
    """A traced model as a Relay module and its parameters.

    Parameters
    ----------
    script_module : What `torch.jit.trace` returned.
    input_infos : For each input, (name, shape) or (name, (shape, dtype)).
    args, kwargs : As for `relay.frontend.from_pytorch`. A `custom_convert_map` has the last word.
    """
    if importlib.util.find_spec("torch") is None:
        raise ImportError("from_pytorch needs PyTorch: pip install 'tvm-ext[torch]'")
    if not hasattr(script_module, "graph") or not hasattr(script_module.graph, "return_node"):
        kind = type(script_module).__name__
        raise TypeError(f"from_pytorch: needs the result of torch.jit.trace, not a {kind}")
    # Stock's function with globals of its own: its module stays as it is, for other threads too.
    original, scope = stock.from_pytorch, vars(stock) | {"PyTorchOpConverter": Converter}
    convert = types.FunctionType(original.__code__, scope, argdefs=original.__defaults__)
    mod, params = convert(script_module, input_infos, *args, **kwargs)
    return simplify(mod), params
