"""Lists of integers, each an int or else an int64 vector of one element, known at run time."""

from collections.abc import Sequence
from typing import Any

from tvm import relay

import relay_ops
from relay_ops.relay.folding import fold_constants
from topi_ext.builder.scalar import known


def entries_of(tensor: relay.Expr, count: int) -> list[Any]:
    """The `count` integers in a tensor, as ints if they depend on no input."""
    if not relay.analysis.free_vars(tensor):
        tensor = fold_constants(tensor)
    if isinstance(tensor, relay.Constant):
        return [int(each) for each in tensor.data.numpy().ravel()]
    flat = relay.cast(relay.reshape(tensor, [-1]), "int64")
    return [relay_ops.slice(flat, at, at + 1) for at in range(count)]


def vector(entries: Sequence[Any]) -> Any:
    """`entries` as a list if all are ints, else as one int64 tensor."""
    if known(*entries):
        return list(entries)
    parts = [relay.const([each], "int64") if known(each) else each for each in entries]
    return relay.concatenate(parts, 0)
