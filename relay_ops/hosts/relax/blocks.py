"""Reading what a Relax call computes from the TIR blocks that stock would legalize it to.

This spares a table of Relax's elementwise ops, and serves a user's own ``call_tir`` as well.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import tvm
import tvm_ffi
from tvm import relax, s_tir, te

from topi_ext.compat import PrimFunc, Tensor, dtype_of, substitute, tir
from topi_ext.scalar import as_expr, fold, known

from ...host import Expr
from .types import has_shape


def op_name(expr: Expr) -> str:
    """The name of the op that `expr` calls; "" if it is anything else."""
    is_op = isinstance(expr, relax.Call) and isinstance(expr.op, tvm.ir.Op)
    return expr.op.name if is_op else ""


def called(mod: tvm.IRModule, expr: Expr) -> tuple[PrimFunc, list[Expr]] | None:
    """The function and the arguments of a ``call_tir``."""
    if op_name(expr) != "relax.call_tir":
        return None
    return mod[expr.args[0]], list(expr.args[1].fields)


def legalized(mod: tvm.IRModule, call: Expr) -> tuple[PrimFunc, list[Expr]] | None:
    """`called`, also for a stock op that legalizes to one ``call_tir``."""
    legalize = call.op.get_attr("FLegalize") if op_name(call) else None
    if legalize is None:
        return called(mod, call)
    if not all(has_shape(a.ty) for a in call.args if isinstance(a.ty, relax.TensorType)):
        return None
    scratch = relax.BlockBuilder()
    with scratch.testing_scope([]):
        result = legalize(scratch, call)
        found = called(scratch.get(), result)
        steps = found and any(
            isinstance(each, relax.Var) and scratch.lookup_binding(each) is not None
            for each in found[1]
        )
    return None if steps else found


def blocks_of(function: PrimFunc) -> list[Any] | None:
    """The blocks of a function that is nothing but blocks in plain loops."""

    def leaves(statement: Any) -> Iterator[Any]:
        if isinstance(statement, tir.SeqStmt):
            for each in statement.seq:
                yield from leaves(each)
        elif isinstance(statement, tir.For):
            yield from leaves(statement.body)
        else:
            yield statement

    def is_plain(statement: Any) -> bool:
        return isinstance(statement, s_tir.SBlockRealize) and known(fold(statement.predicate))

    if not isinstance(function.body, s_tir.SBlockRealize):
        return None
    found = list(leaves(function.body.block.body))
    return [each.block for each in found] if all(map(is_plain, found)) else None


def as_compute(function: PrimFunc, arguments: Sequence[Tensor | Expr]) -> Tensor | None:
    """The output of `function` as a TE tensor; None unless each block maps whole tensors."""
    blocks = blocks_of(function)
    if blocks is None or len(function.params) != len(arguments) + 1:
        return None
    given = dict(zip(function.params, arguments, strict=False))
    tensors = {buffer: each for buffer, each in given.items() if isinstance(each, te.Tensor)}
    extents = [
        pair
        for buffer, tensor in tensors.items()
        for pair in zip(buffer.shape, tensor.shape, strict=True)
    ]
    scalars = [pair for pair in [*given.items(), *extents] if tvm.ir.is_prim_var(pair[0])]
    values = {theirs: as_expr(ours, dtype_of(theirs)) for theirs, ours in scalars}

    def translated(extent: Expr) -> Expr:
        same = (ours for theirs, ours in extents if tvm_ffi.structural_equal(theirs, extent))
        return next(same, substitute(extent, values))

    for block in blocks:
        if not _is_map(block) or block.body.buffer in tensors:
            return None
        buffer = block.body.buffer
        if not all(read.source in tensors for read in block.reads):
            return None

        def element(*index: Expr) -> Expr:
            axes = zip(block.iter_vars, index, strict=True)
            place = {axis.var: as_expr(at, dtype_of(axis.var)) for axis, at in axes}
            return tvm_ffi.structural_map(
                substitute(block.body.value, values | place),
                (tvm.ir.TensorLoad, lambda load: tensors[load.source](*load.indices)),
            )

        tensors[buffer] = te.compute(list(map(translated, buffer.shape)), element)
    return tensors.get(function.params[-1])


def _is_map(block: Any) -> bool:
    """Whether `block` assigns each element of a buffer, once."""
    store, axes = block.body, list(block.iter_vars)
    if not isinstance(store, tir.BufferStore) or len(store.indices) != len(axes):
        return False
    return all(
        axis.var.same_as(index) and tvm_ffi.structural_equal(axis.dom.extent, extent)
        for axis, index, extent in zip(axes, store.indices, store.buffer.shape, strict=True)
    )
