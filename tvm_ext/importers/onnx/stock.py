"""Calling stock's converters, which were written for an older onnx package."""

import contextlib
import functools
import sys
import threading
import types
from collections.abc import Iterator, Mapping
from typing import Any

import onnx
from tvm.relay.frontend import onnx as frontend

from relay_ops.relay.folding import fold_constants

from .node import Node

#: Stock goes by an op's name alone. These are the domains that its ops come from.
_DOMAINS = ("", "ai.onnx.ml", "com.microsoft", "org.pytorch.aten")
_lock = threading.RLock()

_converters = functools.cache(frontend._get_convert_map)


def supports(domain: str, op_type: str, opset: int) -> bool:
    """Whether stock has a converter for an op."""
    return domain in _DOMAINS and op_type in _converters(opset)


def convert(node: Node) -> Any:
    """What stock makes of `node`."""
    attributes = {name: _encoded(value) for name, value in node.attributes.items()}
    attributes["tvm_custom"] = {"name": node.op_type, "num_outputs": node.outputs}
    inputs = frontend.onnx_input(node.inputs)
    return _converters(node.opset)[node.op_type](inputs, attributes, node.params)


def _encoded(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_encoded, value))
    return value.encode() if isinstance(value, str) else value


@contextlib.contextmanager
def adapted(graph_class: type, config: Mapping[str, Any]) -> Iterator[None]:
    """Within this block, stock has `onnx.mapping`, quick folding, and `graph_class` for graphs."""
    settings = {
        "GraphProto": graph_class,
        "fold_constant": fold_constants,
        "ONNX_DEFAULT_CONFIGS": {**frontend.ONNX_DEFAULT_CONFIGS, **config},
    }
    with _lock, contextlib.ExitStack() as undo:
        for name, value in settings.items():
            undo.callback(setattr, frontend, name, getattr(frontend, name))
            setattr(frontend, name, value)
        if "onnx.mapping" not in sys.modules:
            sys.modules["onnx.mapping"] = _mapping()
            undo.callback(sys.modules.pop, "onnx.mapping")
        yield


def _mapping() -> types.ModuleType:
    module: Any = types.ModuleType("onnx.mapping")
    module.TENSOR_TYPE_TO_NP_TYPE = {
        element: onnx.helper.tensor_dtype_to_np_dtype(element)
        for element in onnx.helper.get_all_tensor_dtypes()
    }
    return module
