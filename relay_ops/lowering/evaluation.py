"""The value of one of the plugin's ops on constants, by its own kernel."""

from typing import Any

import numpy as np
import tvm

from topi_ext import compat

from ..graph import nodes
from ..graph.nodes import Node
from ..op import as_list, registered_ops
from .functions import Function
from .fusion import Group

_MOST_KEPT = 64
_kernels: dict[tuple[Any, str], Any] = {}


def evaluate(node: Node) -> Node | None:
    """The constant that `node` is. None if its op refuses the data: it may never have to run."""
    op = registered_ops()[node.op]
    if any(op.reads_values):
        return None
    function = Function(Group([node], node), tvm.target.Target("llvm"), {})
    if (key := (id(op.implementation), function.text)) not in _kernels:
        if len(_kernels) > _MOST_KEPT:
            _kernels.clear()
        _kernels[key] = op.implementation, compat.build({"fold": function.emit()}, function.target)
    outputs = [compat.to_tensor(np.empty(x.shape, x.dtype)) for x in as_list(node.type)]
    try:
        _kernels[key][1]["fold"](*(compat.to_tensor(x.value) for x in function.inputs), *outputs)
    except (ValueError, RuntimeError):
        return None
    fields = [nodes.const(compat.to_array(each)) for each in outputs]
    return nodes.pack(fields) if isinstance(node.type, list) else fields[0]
