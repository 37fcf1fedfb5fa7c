"""An ONNX model as stock Relay imports it: the baseline of ``run`` for a whole model."""

import contextlib
import sys
import types
import warnings
from typing import Any

import onnx
import tvm
from tvm import relay
from tvm.relay.frontend import onnx as frontend

from relay_ops.hosts.relay.expressions import nodes_of, op_name
from relay_ops.hosts.relay.folding import fold_constants
from relay_ops.hosts.relay.types import from_relay

from ..importers import onnx_file
from ..serving.relay.build import quietly


def imported_by_stock(proto: onnx.ModelProto, ours: tvm.IRModule) -> tvm.IRModule:
    """`proto` with the static input shapes of `ours`, which the plugin imported from it."""
    main = relay.transform.InferType()(ours)["main"]
    results = [each.checked_type for each in nodes_of(main.body) if op_name(each)]
    if any(isinstance(each, relay.TensorType) and 0 in from_relay(each).shape for each in results):
        raise NotImplementedError("stock cannot express empty tensors")  # they may crash it
    shapes = {
        name: list(each.checked_type.concrete_shape)
        for name, each in zip(onnx_file.declared_inputs(proto), main.params, strict=True)
    }
    with contextlib.ExitStack() as undo, quietly(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # Stock's folding gives the same constants, but compiles a kernel for each.
        undo.callback(setattr, frontend, "fold_constant", frontend.fold_constant)
        frontend.fold_constant = fold_constants
        if "onnx.mapping" not in sys.modules:
            sys.modules["onnx.mapping"] = _mapping()
            undo.callback(sys.modules.pop, "onnx.mapping")
        return frontend.from_onnx(proto, shapes)[0]


def _mapping() -> types.ModuleType:
    """Stock imports this module, which onnx has dropped."""
    module: Any = types.ModuleType("onnx.mapping")
    module.TENSOR_TYPE_TO_NP_TYPE = {
        element: onnx.helper.tensor_dtype_to_np_dtype(element)
        for element in onnx.helper.get_all_tensor_dtypes()
    }
    return module
