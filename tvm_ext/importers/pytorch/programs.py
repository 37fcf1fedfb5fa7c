"""Exported programs go by way of ONNX. Their pools and bags get the converters of a trace."""

import json
from typing import Any

from relay_ops.graph import stock

from ..onnx.converters import OnnxNode, converter
from ..torch_export import DOMAIN
from . import bags, pooling

#: The aten ops that the exporter must leave as they are.
KEPT = pooling.OPS | bags.OPS


@converter(*KEPT, domain=DOMAIN)
def _aten(node: OnnxNode) -> Any:
    text = node.attributes["arguments"]
    result = KEPT[node.op_type](*json.loads(text, object_hook=lambda at: node.inputs[at["input"]]))
    if isinstance(result, tuple):
        return [stock.const(0) if each is None else each for each in result]
    return result
