"""Relay's own ONNX importer needs a module that onnx has dropped, and is slow to fold constants.

It compiles a kernel for each op that it folds, and an exported transformer has thousands.
"""

import contextlib
import sys
import types
from collections.abc import Iterator
from typing import Any

import onnx
from tvm import relay
from tvm.relay.frontend import onnx as frontend

from relay_ops.hosts.relay.crossing import on_nodes


@contextlib.contextmanager
def mended() -> Iterator[None]:
    """A block in which ``relay.frontend.from_onnx`` works."""
    stock = frontend.fold_constant

    def fold(expr: relay.Expr, mod: Any = None) -> relay.Expr:
        return stock(_by_numpy(expr), mod)

    with contextlib.ExitStack() as undo:
        undo.callback(setattr, frontend, "fold_constant", stock)
        frontend.fold_constant = fold
        if "onnx.mapping" not in sys.modules:
            sys.modules["onnx.mapping"] = _mapping()
            undo.callback(sys.modules.pop, "onnx.mapping")
        yield


def _by_numpy(expr: relay.Expr) -> relay.Expr:
    """`expr` as a constant, if it is made of those and of ops that the graph folds."""
    if not isinstance(expr, relay.Call) or relay.analysis.free_vars(expr):
        return expr
    return on_nodes(lambda node: node, [expr], relay.transform.InferTypeLocal, everything=True)


def _mapping() -> types.ModuleType:
    """Stock imports this module, which onnx has dropped."""
    module: Any = types.ModuleType("onnx.mapping")
    module.TENSOR_TYPE_TO_NP_TYPE = {
        element: onnx.helper.tensor_dtype_to_np_dtype(element)
        for element in onnx.helper.get_all_tensor_dtypes()
    }
    return module
