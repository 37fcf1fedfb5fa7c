"""What a plain `relay.build` does to one call of an op, once its types are known."""

from collections.abc import Sequence
from typing import Any

from tvm import relay
from tvm.relay.op import op as registry

from topi_ext.checks import requirements_of

from .. import kernel
from ..host import Expr
from ..infer_shape import INDICES
from ..op import Op, registered_ops
from . import attrs
from .graph import op_name
from .types import from_relay, type_of

#: What `relay.take` does with an index outside the table, in the words of `embedding_bag`.
_TAKE_MODES = {"clip": "clip", "wrap": "wrap", "fast": "error"}


def register(op: Op) -> None:
    """Register the rule that `op` needs, if any."""
    if op.name == "ext.sequence_pool":
        registry.register_legalize(op.name, lambda found, args, _: _fuse_gather(op, found, *args))
    elif op.fusion == "inline":
        registry.register_legalize(op.name, lambda *args: _keep_assertions(op, *args))


def _fuse_gather(op: Op, found: Any, data: Expr, offsets: Expr) -> Expr | None:
    """Pool gathered rows straight from their table."""
    if op_name(data) == "ext.embedding":
        outside = "error"
    elif op_name(data) == "take" and _gathers_rows(data):
        outside = _TAKE_MODES[str(data.attrs.mode)]
    else:
        return None
    bag = registered_ops()["ext.embedding_bag"]
    return bag(*data.args, offsets, **attrs.decode(op, found), outside=outside)


def _gathers_rows(take: relay.Call) -> bool:
    table, ids = map(type_of, take.args)
    if table is None or ids is None or take.attrs.axis is None or int(take.attrs.batch_dims):
        return False
    return int(take.attrs.axis) % table.rank == 0 and ids.rank == 1 and ids.dtype in INDICES


def _keep_assertions(op: Op, found: Any, args: Sequence[Expr], types: Sequence[Any]) -> Expr | None:
    """Keep an op out of its neighbours' kernels if only its own would check its input's shape.

    Relay runs no shape function for a static output, such as that of a split into given sizes.
    """
    inputs = kernel.Unknowns().types(op, [from_relay(each) for each in types[: len(args)]])
    with requirements_of(op.label) as requirements:
        op.rule(*inputs, **attrs.decode(op, found))
    if not requirements.deferred:
        return None
    alone = relay.annotation.stop_fusion
    return alone(relay.Call(relay.op.get(op.name), list(map(alone, args)), found))
