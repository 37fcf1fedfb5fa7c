"""Imports PyTorch models: exported programs through ONNX, and traces through stock's importer."""

import re
import types
from collections.abc import Sequence
from typing import Any

from .. import onnx_file, torch_export
from ..onnx import from_onnx
from .programs import KEPT

__all__ = ["from_pytorch"]

InputInfos = Sequence[tuple[str, Any]]


def from_pytorch(
    script_module: Any, input_infos: InputInfos | None = None, *args: Any, **kwargs: Any
) -> tuple[Any, dict[str, Any]]:
    """An exported or traced model as a Relay module and its parameters.

    Parameters
    ----------
    script_module : What `torch.export.export` or `torch.jit.trace` returned.
    input_infos : For each input, (name, shape) or (name, (shape, dtype)). By default, the model's.
    args, kwargs : For a trace, as for `relay.frontend.from_pytorch`; a `custom_convert_map` has the
        last word. For a program, the keywords of `from_onnx`.
    """
    torch_export.expect_installed("torch")
    import torch
    from tvm.relay.frontend import pytorch as stock

    from relay_ops.hosts.relay.optimize import simplify

    from .trace_converter import Converter

    if isinstance(script_module, torch.export.ExportedProgram):
        return _from_program(script_module, input_infos, *args, **kwargs)
    if not hasattr(getattr(script_module, "graph", None), "return_node"):
        raise TypeError(
            "from_pytorch: needs the result of torch.export.export or torch.jit.trace, "
            f"not a {type(script_module).__name__}"
        )
    # Stock's function with globals of its own: its module stays as it is, for other threads too.
    original, scope = stock.from_pytorch, vars(stock) | {"PyTorchOpConverter": Converter}
    convert = types.FunctionType(original.__code__, scope, argdefs=original.__defaults__)
    infos = traced_inputs(script_module) if input_infos is None else input_infos
    mod, params = convert(script_module, infos, *args, **kwargs)
    return simplify(mod), params


def traced_inputs(trace: Any, example: Any = None) -> InputInfos:
    """The inputs of a trace, with the types of `example` or else those that it was made with."""
    values = [each for each in trace.graph.inputs() if each.type().kind() != "ClassType"]
    if example is not None:
        found = [(each.shape, each.dtype) for each in torch_export.as_tensors(example)]
    else:
        kinds = [each.type() for each in values if each.type().kind() == "TensorType"]
        found = [(each.sizes(), each.dtype()) for each in kinds if each.sizes() is not None]
    if len(found) != len(values):
        raise ValueError(
            f"the trace takes {len(values)} inputs, but the types of {len(found)} are known; "
            "give all as compile's example, or as from_pytorch's input_infos"
        )
    return [
        (
            re.sub(r"\.\d+$", "", value.debugName()),
            (tuple(shape), str(dtype).removeprefix("torch.")),
        )
        for value, (shape, dtype) in zip(values, found, strict=True)
    ]


def _from_program(
    program: Any, infos: InputInfos | None, **options: Any
) -> tuple[Any, dict[str, Any]]:
    from tvm import relay

    model = torch_export.to_onnx(program, kept=KEPT)
    if infos is None:
        return from_onnx(model, **options)
    names = list(onnx_file.declared_inputs(model))
    if len(infos) != len(names):
        raise ValueError(f"from_pytorch: input_infos has {len(infos)} entries, for inputs {names}")
    typed = [
        len(x) == 2 and isinstance(x[0], tuple | list) and isinstance(x[1], str) for _, x in infos
    ]
    shapes = [info[0] if has else info for (_, info), has in zip(infos, typed, strict=True)]
    pairs = zip(names, infos, typed, strict=True)
    options = {"dtype": {name: info[1] for name, (_, info), has in pairs if has}} | options
    mod, params = from_onnx(model, dict(zip(names, shapes, strict=True)), **options)
    main, renamed = mod["main"], dict(zip(names, (name for name, _ in infos), strict=True))
    variables = {
        each: relay.Var(renamed.get(each.name_hint, each.name_hint), each.checked_type)
        for each in main.params
    }
    mod["main"] = relay.Function(list(variables.values()), relay.bind(main.body, variables))
    return relay.transform.InferType()(mod), params
