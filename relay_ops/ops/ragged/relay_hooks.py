"""What Relay's own passes do with `sequence_pool`: its gradient, and joining a gather."""

from typing import Any

from tvm import relay

from topi_ext.reduce.reductions import working_type

from ...host import Expr
from ...hosts.relay.expressions import count_to, op_name
from ...hosts.relay.types import from_relay, type_of
from ...infer_shape import INDICES, Type
from .lengths import sequence_lengths_op
from .reducing import embedding_bag_op, sequence_pool_op
from .repeating import sequence_expand_as_op

#: What `relay.take` does with an index outside the table, in the words of `embedding_bag`.
_TAKE_MODES = {"clip": "clip", "wrap": "wrap", "fast": "error"}


@sequence_pool_op.gradient
def _gradient(seed: Expr, result: Expr, data: Expr, offsets: Expr, *, mode: str, **_: Any) -> Expr:
    """Tied maxima or minima share the gradient equally."""
    found = from_relay(data.checked_type)
    dtype = working_type(found.dtype)

    def expand(per_sequence: Expr) -> Expr:
        return sequence_expand_as_op(per_sequence, offsets, data)

    if mode == "sum":
        return expand(seed)
    if mode in ("first", "last"):
        rows = count_to(relay.take(relay.shape_of(data), relay.const(0)), found.shape[0])
        chosen = relay.equal(rows, expand(sequence_pool_op(rows, offsets, mode=mode)))
        return relay.where(_as_column(chosen, found), expand(seed), relay.zeros_like(data))
    if mode in ("max", "min"):
        chosen = relay.equal(data, expand(result)).astype(dtype)
        count = sequence_pool_op(chosen, offsets, mode="sum")
    else:
        chosen = relay.const(1, dtype)
        count = _as_column(sequence_lengths_op(data, offsets).astype(dtype), found)
    shares = seed.astype(dtype) / (relay.sqrt(count) if mode == "sqrt" else count)
    return (expand(shares) * chosen).astype(found.dtype)


def _as_column(vector: Expr, like: Type) -> Expr:
    return relay.expand_dims(vector, 1, like.rank - 1) if like.rank > 1 else vector


@sequence_pool_op.legalize
def _fuse_gather(data: Expr, offsets: Expr, **attributes: Any) -> Expr | None:
    """Pool gathered rows straight from their table."""
    if op_name(data) == "ext.embedding":
        outside = "error"
    elif op_name(data) == "take" and _gathers_rows(data):
        outside = _TAKE_MODES[str(data.attrs.mode)]
    else:
        return None
    return embedding_bag_op(*data.args, offsets, **attributes, outside=outside)


def _gathers_rows(take: relay.Call) -> bool:
    table, ids = map(type_of, take.args)
    if table is None or ids is None or take.attrs.axis is None or int(take.attrs.batch_dims):
        return False
    return int(take.attrs.axis) % table.rank == 0 and ids.rank == 1 and ids.dtype in INDICES
