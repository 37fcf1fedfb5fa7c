"""Where the plugin has no tiled convolution, Relay gets stock's."""

from typing import Any

from tvm import relay

from topi_ext.reduce.reductions import working_type
from topi_ext.scalar import known

from ...host import Expr
from ...hosts.relay.types import type_of
from ...op import Op
from ..matmul.relay_hooks import is_stocks
from .conv import conv_op, conv_transpose_op, layer_of


def _as_stock(op: Op, data: Expr, weight: Expr, bias: Expr | None, **found: Any) -> Expr | None:
    image, kernel = type_of(data), type_of(weight)
    if image is None or kernel is None or not is_stocks(image.dtype):
        return None
    if not (known(*image.shape, *kernel.shape) and all((*image.shape, *kernel.shape))):
        return None
    rank, groups = image.rank - 2, found["groups"]
    axes = layer_of(op, kernel.shape, **found).axes(image.shape[1:-1])
    padding = [axis.before for axis in axes] + [axis.after for axis in axes]
    settings = {
        "strides": found["strides"],
        "padding": padding,
        "out_dtype": working_type(image.dtype),
    }
    data = relay.transpose(data, [0, rank + 1, *range(1, rank + 1)])
    if op is conv_op and (groups == 1 or rank == 2):
        weight = relay.transpose(weight, [rank + 1, rank, *range(rank)])
        result = getattr(relay.nn, f"conv{rank}d")(
            data, weight, dilation=found["dilation"], groups=groups, **settings
        )
    elif op is conv_transpose_op and {groups, *found["dilation"]} == {1} and min(padding) >= 0:
        weight = relay.transpose(weight, [rank, rank + 1, *range(rank)])
        result = getattr(relay.nn, f"conv{rank}d_transpose")(
            data, weight, output_padding=(0,) * rank, **settings
        )
    else:
        return None
    result = relay.transpose(result, [0, *range(2, rank + 2), 1]).astype(image.dtype)
    return result if bias is None else result + bias


conv_op.legalize(lambda *inputs, **found: _as_stock(conv_op, *inputs, **found))
conv_transpose_op.legalize(lambda *inputs, **found: _as_stock(conv_transpose_op, *inputs, **found))
