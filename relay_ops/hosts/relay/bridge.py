"""Hands a fused group that was lowered to TIR back to Relay, which asks for a TE schedule."""

from collections.abc import Mapping, Sequence
from typing import Any

import tvm
from tvm import te, tir

from topi_ext.builder import stages
from topi_ext.builder.lowering import Anchor, LoopNest, is_single_pass, lower
from topi_ext.compat import PrimFunc, Target, Tensor, buffers_of
from topi_ext.scalar import dims, known
from topi_ext.workarounds import comparisons

from ... import kernel
from ...op import Op

_PASSES = tir.transform
#: From the blocks of a TIR schedule to plain loops, which is all that a TE schedule can carry.
_UNBLOCK = tvm.transform.Sequential(
    [
        _PASSES.LowerCrossThreadReduction(),
        _PASSES.LowerInitBlock(),
        _PASSES.PlanAndUpdateBufferAllocationLocation(),
        _PASSES.ConvertBlocksToOpaque(),
        _PASSES.LiftThreadBinding(),
        _PASSES.CompactBufferAllocation(),
        _PASSES.UnifyThreadBinding(),
        _PASSES.LowerMatchBuffer(),
        _PASSES.Simplify(),
        _PASSES.LowerOpaqueBlock(),
    ]
)


def seal(op: Op, anchor: Anchor) -> list[Tensor]:
    """Stand-ins for the results of an op that checks its data.

    auto_scheduler and meta_schedule leave a group with an extern op alone. They would otherwise
    drop the checks, and then measure the kernel on random offsets.
    """
    message = tir.StringImm(f"{op.label} was lowered without its schedule")
    sealed = te.extern(
        [tensor.shape for tensor in anchor.results],
        list(anchor.inputs),
        lambda *_: tir.AssertStmt(tir.const(0, "bool"), message, tir.Evaluate(0)),
        name=op.label,
        dtype=[tensor.dtype for tensor in anchor.results],
    )
    return sealed if isinstance(sealed, list) else [sealed]


def schedule(
    op: Op, anchor: Anchor, outputs: Sequence[Tensor], target: Target, knobs: Mapping[str, Any]
) -> te.Schedule:
    """The schedule of the fused group that ends in `outputs`."""
    outputs = list(outputs)
    arguments = [tensor for tensor in stages.upstream(outputs) if stages.is_placeholder(tensor)]
    used = set(anchor.results) & set(stages.upstream(outputs))
    arguments += [
        t for t in anchor.inputs if used and stages.is_placeholder(t) and t not in set(arguments)
    ]
    vanishes = op.fusion in kernel.VANISHING and not is_single_pass(arguments, outputs, anchor)
    if vanishes and not any(map(_is_empty, outputs)):
        # Stock inlines the op into its neighbours, and so moves no data for it at all. But on a
        # GPU, it divides by an extent of 0, or launches a thread for it.
        return tvm.target.get_native_generic_func("schedule_injective")(outputs)
    chosen = kernel.schedule_of(op, target)
    function = lower(
        arguments, outputs, anchor, chosen, kernel.machine_of(target), knobs, may_broadcast=True
    )
    if chosen is not None and not isinstance(chosen, LoopNest):
        function = _UNBLOCK(tvm.IRModule({"main": function}))["main"]
    return _splice(function, [*arguments, *outputs])


def _is_empty(tensor: Tensor) -> bool:
    return any(known(extent) and extent == 0 for extent in dims(tensor))


def _splice(function: PrimFunc, tensors: Sequence[Tensor]) -> te.Schedule:
    """A schedule of one extern op, whose body is `function` bound to the group's own tensors."""
    body = comparisons.protect(function.body)
    for buffer, tensor in zip(buffers_of(function), tensors, strict=True):
        region = [bound for size in buffer.shape for bound in (tir.const(0, size.dtype), size)]
        whole = tir.call_intrin("handle", "tir.tvm_tuple", *region)
        body = tir.AttrStmt([buffer, tensor], "buffer_bind_scope", whole, body)
    return te.create_schedule(te.extern((1,), [], lambda *_: body, dtype="int8", name="group").op)
