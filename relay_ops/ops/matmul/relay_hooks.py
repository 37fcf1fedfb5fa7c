"""Where the plugin has no tiled product, Relay gets stock's."""

import math

from tvm import relay
from tvm.target import Target

from topi_ext.reduce.reductions import working_type
from topi_ext.scalar import known

from ...host import Expr
from ...hosts.relay.types import type_of
from .matmul import matmul_op, swapped


def is_stocks(dtype: str) -> bool:
    """Whether stock has the better kernel for a product or convolution of `dtype`."""
    target = Target.current()
    if target is None or target.kind.name == "cuda":
        return False
    return "gpu" in target.keys or dtype in ("float64", "int32", "int64")


@matmul_op.legalize
def _as_stock(a: Expr, b: Expr, *, a_axes: tuple[int, ...], b_axes: tuple[int, ...]) -> Expr | None:
    a, b = (relay.transpose(x, axes) if axes else x for x, axes in ((a, a_axes), (b, b_axes)))
    left, right = type_of(a), type_of(b)
    if left is None or right is None or not is_stocks(left.dtype):
        return None
    if not (known(*left.shape, *right.shape) and all((*left.shape, *right.shape))):
        return None
    b, wide = relay.transpose(b, swapped(right.rank)), working_type(left.dtype)
    batch = relay.transform.InferTypeLocal(
        matmul_op(a, b, b_axes=swapped(right.rank))
    ).concrete_shape
    if math.prod(right.shape[:-2]) == 1:
        flat = (relay.reshape(each, [-1, left.shape[-1]]) for each in (a, b))
        result = relay.nn.dense(*flat, out_dtype=wide)
    else:
        sizes = zip((a, b), batch[-2:], strict=True)
        spread = (relay.broadcast_to(x, [*batch[:-2], n, left.shape[-1]]) for x, n in sizes)
        stacks = (
            relay.reshape(x, [-1, n, left.shape[-1]])
            for x, n in zip(spread, batch[-2:], strict=True)
        )
        result = relay.nn.batch_matmul(*stacks, out_dtype=wide)
    return relay.reshape(result, batch).astype(left.dtype)
